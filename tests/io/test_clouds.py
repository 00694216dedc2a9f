import json
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.io import writers
from tests.io.writers import CLOUD_WRITERS, ply_header
from trt3dad.errors import ScanError
from trt3dad.io.info import describe_file
from trt3dad.io.scans import decode_scan, encode_scan, read_scan
from trt3dad.runtime.scan import PointCloud

POINTS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32).astype(np.float64)


def points_of(data, name):
    return decode_scan(data, name).points.reshape(-1, 3)


def pcd_header(fields="x y z", size="4 4 4", kind="F F F", count="1 1 1", points=40, data="binary"):
    return (
        f"# .PCD\nVERSION .5\nFIELDS {fields}\nSIZE {size}\nTYPE {kind}\nCOUNT {count}\n"
        f"WIDTH {points}\nHEIGHT 1\nPOINTS {points}\nDATA {data}\n"
    ).encode()


def test_public_samples_give_their_known_boxes(data):
    samples = json.loads((data / "formats/expected.json").read_text())
    assert len(samples) == 34
    for name, expected in samples.items():
        info = describe_file(data / "formats" / name)
        assert (info.points, info.dropped_points) == (expected["finite_points"], 0), name
        if not expected["points"]:
            assert (info.kind, info.bbox_min) == ("empty", None)
            with pytest.raises(ScanError, match="is empty"):
                read_scan(data / "formats" / name)
            continue
        # Some references were read as float32, and others need float64.
        tolerance = 1e-12 if max(expected["bbox_max"]) > 1e4 else 1e-7
        np.testing.assert_allclose(info.bbox_min, expected["bbox_min"], rtol=tolerance, err_msg=name)
        np.testing.assert_allclose(info.bbox_max, expected["bbox_max"], rtol=tolerance, err_msg=name)
        assert (info.faces > 0) == (expected.get("faces", 0) > 0), name


@pytest.mark.parametrize("name", CLOUD_WRITERS)
@given(points=arrays(np.float64, st.tuples(st.integers(1, 30), st.just(3)), elements=st.floats()))
def test_every_format_returns_the_points_exactly_and_in_order(name, points):
    points = np.r_[points, [[5e6 + 1e-4, 0.25, -1.5]]]
    np.testing.assert_array_equal(points_of(CLOUD_WRITERS[name](points), name), points)


@pytest.mark.parametrize(
    "name", [name for name in CLOUD_WRITERS if not name.endswith(("obj", "xyz", "asc", "csv", "txt"))]
)
@pytest.mark.parametrize("share", [0.02, 0.6, 0.9])
def test_a_half_written_file_is_refused(name, share):
    whole = CLOUD_WRITERS[name](POINTS)
    with pytest.raises(ScanError, match=f"^{name}: .*cut short"):
        decode_scan(whole[: int(share * len(whole))], name)


@pytest.mark.parametrize(("encoding", "row"), [("ascii", b"0.125 0.25 0.5\n"), ("binary_big_endian", bytes(24))])
def test_a_cut_ply_says_how_far_it_got(encoding, row):
    with pytest.raises(ScanError, match=r"part.ply: .* declares 1,000 points and ends after 600"):
        decode_scan(ply_header(1000, encoding) + row * 600, "part.ply")


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_ply_data_may_begin_with_a_line_feed(line_end):
    body = b"\x0a" + POINTS.astype("<f4").tobytes()[1:]
    header = ply_header(40, "binary_little_endian", "float").replace(b"\n", line_end)
    np.testing.assert_array_equal(points_of(header + body, "a.ply").ravel(), np.frombuffer(body, "<f4"))


def test_ply_with_other_elements_first_and_other_properties_between():
    header = (
        b"ply\nformat binary_big_endian 1.0\ncomment end_header \xe9\nelement camera 2\nproperty list uchar short a\n"
        b"element vertex 40\nproperty uchar red\nproperty float32 Z\nproperty uchar red\nproperty double y\n"
        b"property float x\nelement range_grid 9\nproperty list uchar int vertex_indices\nend_header\n"
    )
    body = struct.pack(">BhBhh", 1, 5, 2, 6, 7) + b"".join(struct.pack(">BfBdf", 1, z, 2, y, x) for x, y, z in POINTS)
    np.testing.assert_array_equal(points_of(header + body, "a.ply"), POINTS)


@pytest.mark.parametrize(
    ("header", "layout"),
    [
        (pcd_header(kind="f f f"), lambda x, y, z: struct.pack("<3f", x, y, z)),
        (pcd_header(size="8 8 8"), lambda x, y, z: struct.pack("<3d", x, y, z)),
        (pcd_header().replace(b"\n", b"\r\n"), lambda x, y, z: struct.pack("<3f", x, y, z)),
        (pcd_header().replace(b"COUNT 1 1 1\n", b""), lambda x, y, z: struct.pack("<3f", x, y, z)),
        (
            pcd_header("x _ y z _", "4 1 4 4 1", "F U F F U", "1 4 1 1 12"),
            lambda x, y, z: struct.pack("<f4x2f12x", x, y, z),
        ),
        (pcd_header("label x y z", "2 4 4 4", "U F F F", "1 1 1 1"), lambda x, y, z: struct.pack("<H3f", 9, x, y, z)),
        (
            pcd_header("h x y z", "4 4 4 4", "F F F F", "2 1 1 1", data="ascii"),
            lambda x, y, z: f" 7\t8  {x} {y} {z} \r\n".encode(),
        ),
    ],
)
def test_pcd_dialects(header, layout):
    np.testing.assert_array_equal(points_of(header + b"".join(layout(*point) for point in POINTS), "a.pcd"), POINTS)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", ">f8", np.longdouble, ">i4"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda p: p,
        np.asfortranarray,
        lambda p: p.T,
        lambda p: p[None],
        lambda p: p.reshape(2, 20, 3),
        lambda p: p.T.reshape(3, 2, 20),
        lambda p: np.c_[p, p[::-1]].astype(p.dtype),
        lambda p: np.rec.fromarrays([p[:, 2], p[:, 0], p[:, 1]], names="z,x,y"),
    ],
)
def test_arrays_of_any_type_and_arrangement(dtype, arrange):
    stored = (POINTS * 100).astype(dtype)
    for name, file in (("a.npy", writers.npy(arrange(stored))), ("a.npz", writers.npz(scan=arrange(stored)))):
        points = points_of(file, name)
        assert points.dtype in (np.float32, np.float64)
        np.testing.assert_array_equal(points, stored)


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("a.npy", writers.npy(np.array([{}])), "pickled"),
        ("a.npy", writers.npy(np.zeros((50, 2))), r"shape is \(50, 2\)"),
        ("a.npy", writers.npy(np.zeros((50, 3), complex)), "not real numbers"),
        ("a.npy", writers.npy(np.zeros((0, 3))), "is empty"),
        ("a.npz", writers.npz(left=POINTS, right=POINTS), "name the scan's array"),
        ("a.npz", writers.npz(trt3dad_scan=2, points=POINTS), "newer trt3dad"),
        ("a.ply", b"", "is empty"),
        ("a.ply", writers.text(POINTS), "not a PLY"),
        ("a.ply", ply_header(1).replace(b" z", b" w") + b"1 2 3\n", "one x, y and z"),
        ("a.zdf", b"LASF", "extension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(name, file, cause):
    with pytest.raises(ScanError, match=cause):
        decode_scan(file, name)


@pytest.mark.parametrize("count", [19_000_000, 10**12])
def test_a_header_that_promises_too_much_takes_no_memory(count):
    header = {"descr": "<f8", "fortran_order": False, "shape": (count, 3)}
    files = {
        "a.ply": ply_header(count),
        "b.ply": ply_header(count, "binary_little_endian"),
        "a.pcd": pcd_header(points=count),
        "b.pcd": pcd_header(points=count, data="ascii"),
        "c.pcd": pcd_header(points=count, data="binary_compressed") + struct.pack("<II", 20, 12 * count % 2**32),
        "d.pcd": pcd_header(count=f"1 1 {count}"),
        "a.npy": writers.saved(lambda file: np.lib.format.write_array_header_1_0(file, header)),
        "a.off": b"OFF\n%d 0 0\n" % count,
        "a.stl": bytes(80) + struct.pack("<I", count % 2**27),
        "a.pts": b"%d\n" % count,
    }
    decode_scan(writers.MESH_FILES["box.off"], "imports.off")
    for name, start in files.items():
        tracemalloc.start()
        with pytest.raises(ScanError, match=r"cut short|the limit is"):
            decode_scan(start + b"1 2 3\n" * 20, name)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10e6, name


def test_a_file_over_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.xyz").open("wb") as sparse:
        sparse.truncate(3 << 30)
    with pytest.raises(ScanError, match="bytes and the limit is"):
        read_scan(tmp_path / "huge.xyz")


@pytest.mark.parametrize("unit", [None, "mm"])
def test_encoded_clouds_come_back_exactly(unit):
    cloud = decode_scan(encode_scan(PointCloud(POINTS.reshape(5, 8, 3) + 5e6, unit)), "kept.npz")
    assert cloud.unit == unit
    np.testing.assert_array_equal(cloud.points, POINTS.reshape(5, 8, 3) + 5e6)


def test_point_scans_are_read_without_heavy_imports(tmp_path):
    for name in ("little.ply", "packed.pcd", "a.npy", "a.xyz"):
        (tmp_path / name).write_bytes(CLOUD_WRITERS[name](POINTS))
    (tmp_path / "a.png").write_bytes(writers.png(np.ones((20, 20), np.uint16)))
    program = (
        "import sys; from trt3dad.io.scans import list_scans, read_stored\n"
        "print(len([read_stored(file) for file in list_scans(sys.argv[1:]).files]),"
        " {'scipy', 'trimesh', 'tifffile'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "5 set()\n"
