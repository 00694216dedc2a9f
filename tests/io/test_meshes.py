import struct

import numpy as np
import pytest

from tests.io.writers import BOX, MESH_FILES, ply_header
from trt3dad.errors import ScanError
from trt3dad.io.meshes import Mesh
from trt3dad.io.scans import decode_scan, read_mesh

HOUSE = np.array([[0, 0, 0], [2, 0, 0], [2, 2, 0], [0, 2, 0], [1, 3, 0]], float)
HOUSE_TRIANGLES = HOUSE[[[0, 1, 2], [0, 2, 3], [3, 2, 4]]]
HOUSE_ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in HOUSE).encode()
FACES = "element face 2\nproperty uchar flag\nproperty list uchar int vertex_indices\n"


def triangles(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    mesh = read_mesh(tmp_path / name)
    return mesh.vertices[mesh.faces]


@pytest.mark.parametrize("name", MESH_FILES)
def test_every_format_gives_the_same_triangles_and_the_same_samples(tmp_path, name):
    np.testing.assert_array_equal(triangles(tmp_path, name, MESH_FILES[name]), BOX.triangles)
    reference = decode_scan(MESH_FILES["box.obj"], "box.obj")
    np.testing.assert_array_equal(decode_scan(MESH_FILES[name], name).points, reference.points)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.ply", ply_header(5, more=FACES) + HOUSE_ROWS + b"9 4 0 1 2 3\n\n9 3 3 2 4\n"),
        (
            "b.ply",
            ply_header(5, "binary_little_endian", more=FACES)
            + HOUSE.tobytes()
            + struct.pack("<BB4iBB3i", 9, 4, 0, 1, 2, 3, 9, 3, 3, 2, 4),
        ),
        ("a.off", b"OFF5 2 0\n" + HOUSE_ROWS + b"4 0 1 2 3 255 0 0\n3 3 2 4 # roof\n"),
        (
            "a.obj",
            b"v 0 0 0\nv\t2 0 0\n v 2 2 0\nv 0 2 0\nvt 0 0\nf -4/1 -3/1 \\\n-2/1 -1/1\nv 1 3 0\nf 4//1 3//1 5//1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_polygons_of_mixed_sizes(tmp_path, name, data):
    def unordered(faces):
        return sorted(sorted(face) for face in faces.tolist())

    found = triangles(tmp_path, name, data)
    assert unordered(found) == unordered(HOUSE_TRIANGLES)
    assert (np.cross(found[:, 1] - found[:, 0], found[:, 2] - found[:, 0])[:, 2] > 0).all()


def test_a_binary_stl_may_begin_with_solid_and_end_in_padding(tmp_path):
    data = b"solid box".ljust(80) + MESH_FILES["binary.stl"][80:] + b"\r\n"
    np.testing.assert_array_equal(triangles(tmp_path, "BOX.STL", data), BOX.triangles)


@pytest.mark.parametrize("name", [name for name in MESH_FILES if name != "box.obj"])
def test_a_mesh_cut_in_its_faces_is_refused(name):
    with pytest.raises(ScanError, match="cut short"):
        decode_scan(MESH_FILES[name][:-40], name)


def test_an_stl_cut_in_its_second_solid_is_refused():
    with pytest.raises(ScanError, match="cut short"):
        decode_scan(MESH_FILES["ascii.stl"] + MESH_FILES["ascii.stl"][:600], "two.stl")


@pytest.mark.parametrize(("face", "cause"), [("1 2 4", "not among"), ("0 1 2", "not among"), ("1 1 2", "no area")])
def test_faces_that_make_no_surface(face, cause):
    with pytest.raises(ScanError, match=cause):
        decode_scan(f"v 0 0 0\nv 1 0 0\nv 0 1 0\nf {face}\n".encode(), "a.obj")


def test_samples_lie_on_the_surface_in_proportion_to_area():
    points, normals = Mesh(np.array(BOX.vertices), np.array(BOX.faces)).sample(50_000, np.random.default_rng(1))
    np.testing.assert_allclose(np.abs(points / (0.5, 1, 2)).max(axis=1), 1)
    np.testing.assert_allclose((points * normals).sum(axis=1), np.abs(normals) @ (0.5, 1, 2))
    np.testing.assert_allclose(np.abs(normals).mean(axis=0), np.array([8, 4, 2]) / 14, atol=0.01)
    np.testing.assert_allclose(
        points[np.abs(normals[:, 0]) > 0.5, 1:].std(axis=0), np.array([2, 4]) / 12**0.5, rtol=0.02
    )
