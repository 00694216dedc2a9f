import numpy as np
import pytest
import trimesh

from trt3dad.calib.solid import outer_points, resting_poses
from trt3dad.io.meshes import Mesh


def boxes(*bounds):
    joined = trimesh.util.concatenate([trimesh.creation.box(bounds=corners) for corners in bounds])
    return Mesh(joined.vertices, joined.faces)


@pytest.mark.parametrize("winding", [1, -1], ids=["sound", "inside out"])
@pytest.mark.parametrize("foot_mm", [10, 6], ids=["touching", "overlapping"])
def test_faces_between_bodies_are_no_surface(winding, foot_mm):
    mesh = boxes([[0, 0, 0], [40, 30, 10]], [[10, 10, foot_mm], [30, 20, 15]])
    points = outer_points(Mesh(mesh.vertices, mesh.faces[:, ::winding]), 20_000, np.random.default_rng(0))
    outer_mm2, all_mm2 = 3800 + 60 * 5, 3800 + 400 + 60 * (15 - foot_mm)
    assert len(points) / 20_000 == pytest.approx(outer_mm2 / all_mm2, abs=0.01)
    assert not ((points > [10.1, 10.1, 0.1]) & (points < [29.9, 19.9, 14.9])).all(axis=1).any()


def test_thin_sheet_and_open_surfaces_keep_every_face():
    sheet = boxes([[0, 0, 0], [2000, 1000, 0.3]])
    block = boxes([[0, 0, 0], [40, 30, 10]])
    for mesh in (sheet, Mesh(block.vertices, block.faces[2:])):
        assert len(outer_points(mesh, 5000, np.random.default_rng(0))) == 5000


def test_a_plate_rests_on_its_faces_and_a_stud_tilts_it():
    plate = [[-50, -30, 0], [50, 30, 3]]
    np.testing.assert_allclose(sorted(up[2] for up in resting_poses(boxes(plate))), [-1, 1], atol=1e-7)
    tilted, flat = resting_poses(boxes(plate, [[18, -25, 3], [20, 25, 11]]))
    np.testing.assert_allclose(flat, [0, 0, 1], atol=1e-4)
    assert tilted[0] / -tilted[2] == pytest.approx(8 / 68, abs=1e-3)
