"""Height maps, point maps, and the formats that come through optional libraries."""

import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tests.io import writers
from tests.io.test_depth import CAMERA
from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.cameras import read_camera, write_camera
from trt3dad.io.info import describe_file
from trt3dad.io.scans import decode_scan, encode_scan, list_scans
from trt3dad.runtime.camera import OrthographicCamera, PointMapCamera

STEPS = {"x_step_mm": 0.16, "y_step_mm": 0.8, "z_step_mm": 0.001, "z_offset_mm": -20}
PROFILER = OrthographicCamera(**STEPS)
COUNTS = np.random.default_rng(0).integers(1, 30000, (24, 32))
POINTS = np.random.default_rng(0).normal(size=(24, 32, 3)).round(3).astype(np.float32)


def through_a_path(name, save):
    with tempfile.TemporaryDirectory() as folder:
        save(str(Path(folder, name)))
        return Path(folder, name).read_bytes()


def exr(tiled=False, **channels):
    library = pytest.importorskip("OpenEXR")
    channels = {name: np.ascontiguousarray(image, np.float32) for name, image in channels.items()}
    tiles = library.TileDescription()
    tiles.xSize = tiles.ySize = 16
    header = {"type": library.tiledimage, "tiles": tiles} if tiled else {"type": library.scanlineimage}
    return through_a_path("a.exr", library.File(header, channels).write)


def las(points, point_format=0, packed=False):
    data = pytest.importorskip("laspy").create(point_format=point_format)
    data.header.offsets = [1, 2, 3]
    data.header.scales = [1e-3] * 3
    data.x, data.y, data.z = points.reshape(-1, 3).T.astype(float)
    return writers.saved(lambda file: data.write(file, do_compress=packed))


def e57(points):
    def save(path):
        with pytest.importorskip("pye57").E57(path, mode="w") as file:
            for half in np.split(points.reshape(-1, 3).astype(float), 2):
                file.write_scan_raw({f"cartesian{axis}": half[:, at].copy() for at, axis in enumerate("XYZ")})

    return through_a_path("a.e57", save)


def pfm(image):
    return b"Pf\n32 24\n-1.0\n" + image[::-1].astype("<f4").tobytes()


def coded(dtype, code):
    counts = COUNTS.astype(dtype)
    counts[3, 5] = code
    return counts


HEIGHT_FILES = {
    "zero.png": lambda: writers.png(coded(np.uint16, 0)),
    "saturated.png": lambda: writers.png(coded(np.uint16, 65535)),
    "signed.tif": lambda: writers.tiff(coded(np.int16, -32768), byteorder=">"),
    "long.npy": lambda: writers.npy(coded(np.int32, -(2**31))),
    "nan.tif": lambda: writers.tiff(coded(np.float32, np.nan)),
    "nines.npy": lambda: writers.npy(coded(np.float32, -99.9999)),
    "a.pfm": lambda: pfm(coded(np.float32, np.inf)),
    "one.exr": lambda: exr(Y=coded(np.float32, -32768)),
    "grey.exr": lambda: exr(**dict.fromkeys("RGB", coded(np.float32, np.nan))),
}
POINT_FILES = {
    "a.las": lambda: las(POINTS),
    "a.laz": lambda: las(POINTS, 6, packed=True),
    "a.e57": lambda: e57(POINTS),
    "xyz.exr": lambda: exr(X=POINTS[..., 0], Y=POINTS[..., 1], Z=POINTS[..., 2]),
    "rgb.exr": lambda: exr(tiled=True, R=POINTS[..., 0], G=POINTS[..., 1], B=POINTS[..., 2]),
}


@pytest.mark.parametrize("name", HEIGHT_FILES)
def test_height_maps(name):
    scan = decode_scan(HEIGHT_FILES[name](), name, PROFILER)
    rows, columns = np.indices(COUNTS.shape)
    expected = np.dstack([columns * 0.16, rows * 0.8, COUNTS * 0.001 - 20])
    expected[3, 5] = np.nan
    np.testing.assert_allclose(scan.points_mm(), expected.reshape(-1, 3), atol=1e-5)
    np.testing.assert_array_equal(decode_scan(encode_scan(scan), "a.npz").points_mm(), scan.points_mm())


@pytest.mark.parametrize("name", POINT_FILES)
def test_points_through_libraries(name, capfd):
    data = POINT_FILES[name]()
    cloud = decode_scan(data, name)
    np.testing.assert_allclose(cloud.points.reshape(-1, 3), POINTS.reshape(-1, 3), atol=1e-6)
    assert cloud.unit == ("m" if name == "a.e57" else None)
    with pytest.raises(ScanError, match="cut short"):
        decode_scan(data[:-1200], name)
    assert not capfd.readouterr().out


def test_a_missing_library_makes_only_its_files_invalid(monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    monkeypatch.delitem(sys.modules, "trt3dad.io.formats.las", raising=False)
    monkeypatch.delattr(import_module("trt3dad.io.formats"), "las", raising=False)
    with pytest.raises(ScanError, match=r"a\.las: laspy is not installed.*\[formats\]"):
        decode_scan(b"LASF", "a.las")


@pytest.mark.parametrize(("dtype", "code", "offset_mm"), [(np.uint16, 65535, -8192), (np.int16, -32768, 0)])
@pytest.mark.parametrize(("name", "channels"), [("abcy.npy", 4), ("abc.tif", 3)])
def test_point_maps_of_counts(dtype, code, offset_mm, name, channels):
    steps = dict.fromkeys(("x_step_mm", "y_step_mm", "z_step_mm"), 0.25)
    camera = PointMapCamera(projection="point_map", **steps, x_offset_mm=offset_mm, y_offset_mm=offset_mm)
    points_mm = (POINTS * 100).round() + np.array([0, 0, 900])
    counts = np.dstack([(points_mm - (offset_mm, offset_mm, 0)) * 4, COUNTS])[..., :channels].astype(dtype)
    counts[3, 5, :3], points_mm[3, 5] = code, np.nan
    data = (writers.npy if name.endswith("npy") else writers.tiff)(counts)
    np.testing.assert_array_equal(decode_scan(data, name, camera).points_mm("m"), points_mm.reshape(-1, 3))
    if dtype == np.uint16:
        with pytest.raises(ScanError, match=r"65535.*point_map"):
            decode_scan(data, name)


def test_signed_heights_are_not_taken_for_depths():
    with pytest.raises(ScanError, match="orthographic"):
        decode_scan(writers.tiff((COUNTS - 15000).astype(np.float32)), "a.tif", CAMERA)


@pytest.mark.parametrize("projection", ["orthographic", "point_map"])
def test_camera_files_of_steps(tmp_path, projection):
    path = tmp_path / "camera.json"
    path.write_text(json.dumps({"projection": projection, **STEPS, "no_data": 7}))
    camera = read_camera(path)
    assert (camera.projection, camera.y_step_mm, camera.no_data) == (projection, 0.8, 7)
    write_camera(path, camera)
    assert read_camera(path) == camera
    for slip, cause in ({"y_step_mm": 0}, "y_step_mm"), ({"z_ofset_mm": 1}, "z_ofset_mm"):
        path.write_text(json.dumps({"projection": projection, **STEPS, **slip}))
        with pytest.raises(Trt3dadError, match=cause):
            read_camera(path)


def test_what_may_be_a_scan_is_never_skipped(tmp_path):
    unread = {"packed.bmp": b"BM", "alone.zdf": b"1", "counts.tif": writers.tiff(np.ones((20, 20, 3), np.uint16))}
    for name, data in (unread | {"exported.zdf": b"1", "exported.xyz": b"1 2 3\n"}).items():
        (tmp_path / name).write_bytes(data)
    listing = list_scans([tmp_path])
    assert [path.name for path in listing.skipped] == ["exported.zdf"]
    for name, data in unread.items():
        with pytest.raises(ScanError, match=name):
            decode_scan(data, name)


def test_info_gives_a_height_maps_steps_and_leaves_codes_out(tmp_path):
    (tmp_path / "a.png").write_bytes(HEIGHT_FILES["zero.png"]())
    info = describe_file(tmp_path / "a.png", PROFILER)
    assert (info.kind, info.grid, info.steps, info.dropped_points) == ("height map", (32, 24), (0.16, 0.8), 1)
    points = decode_scan(HEIGHT_FILES["zero.png"](), "a.png", PROFILER).points_mm()
    points[np.isnan(points[:, 0])] = 0.8, 2.4, -99.9999
    np.save(tmp_path / "a.npy", points)
    info = describe_file(tmp_path / "a.npy")
    assert info.bbox_min[2] > -21
    assert (info.kind, info.coded_points, info.steps) == ("point cloud", 1, pytest.approx((0.16, 0.8)))
