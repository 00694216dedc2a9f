from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from trt3dad.errors import Trt3dadError
from trt3dad.io.heatmap import render_heatmap, score_colours
from trt3dad.io.maps import choose_stems, remove_maps, write_maps
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.result import Defect, Result
from trt3dad.runtime.scan import DepthFrame, PointCloud

DIRECTIONS = np.random.default_rng(0).normal(size=(20_000, 3))
EGG = DIRECTIONS / np.linalg.norm(DIRECTIONS, axis=1, keepdims=True) * (50, 30, 12) + (5e6, 0, 0)
CAMERA = Camera(width=160, height=120, fx=150, fy=150, cx=80, cy=60, depth_scale=0.001)


def judged(scores, **fields):
    verdict = "reject" if np.nanmax(scores) > 1 else "pass"
    return Result(verdict=verdict, score=np.nanmax(scores), point_scores=scores.astype(np.float32), **fields)


def shares(scan, result):
    """Of the view between the title and the legend: how much is warm, and how much cool."""
    red, _, blue = np.array(render_heatmap(scan, result, "mm", (400, 300)), int)[35:-35].T
    return (red > blue + 40).mean(), (blue > red + 40).mean()


def test_colours_turn_warm_exactly_past_the_limit():
    colours = score_colours(np.array([0, 1, 1.0001, 2, 50, np.nan])).astype(int)
    assert (colours[:, 0] > colours[:, 1] + 40).tolist() == [False, False, True, True, True, False]
    assert np.ptp(colours[-1]) < 15


def test_a_good_scan_is_not_rescaled_to_look_bad():
    warm, cool = shares(PointCloud(EGG), judged(0.2 + 0.004 * EGG[:, 1]))
    assert warm == 0
    assert cool > 0.3


@pytest.mark.parametrize("place", range(12))
def test_the_view_shows_the_worst_place_wherever_it_is(place):
    scores = np.where(np.linalg.norm(EGG - EGG[place], axis=1) < 6, 1.9, 0.2)
    assert shares(PointCloud(EGG), judged(scores))[0] > 0.004


def test_a_frame_is_cropped_to_the_part_and_its_defect_is_ringed():
    scores = np.full((120, 160), np.nan)
    scores[10:50, 100:150], scores[28:32, 123:127] = 0.2, 1.9
    frame = DepthFrame(np.full((120, 160), 300, np.uint16), CAMERA)
    dent = Defect(kind="dent", center_mm=(89, -61, 300), depth_mm=-1, area_mm2=50)
    assert shares(frame, judged(scores))[1] > 0.4
    picture = np.array(render_heatmap(frame, judged(scores, defects=[dent]), "m", (400, 300)), int)
    warm = np.argwhere(picture[35:-35, :, 0] > picture[35:-35, :, 2] + 40).mean(axis=0)
    ring = np.flatnonzero(picture[35 + round(warm[0])].min(axis=1) > 170)
    assert abs((ring.min() + ring.max()) / 2 - warm[1]) < 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("score", [None, 0.5, np.inf])
@pytest.mark.parametrize(
    "scan",
    [
        PointCloud(np.ones((1, 3))),
        PointCloud(np.full((9, 3), np.nan)),
        PointCloud(np.linspace(1, 2, 99)[:, None] * np.ones(3)),
        PointCloud(np.r_[EGG[:99], [[1e300, 0, 0], [1e14, 0, 0]]]),
        PointCloud(np.ones((5, 7, 3), np.int32)),
        DepthFrame(np.zeros((120, 160), np.uint16), CAMERA),
        DepthFrame(np.eye(120, 160, 159, np.float32), CAMERA),
    ],
)
def test_anything_readable_gets_its_maps(tmp_path, scan, score):
    result = judged(np.full(len(scan), score)) if score else Result(verdict="invalid", reason="too few\n" * 99)
    write_maps(tmp_path, "a.b", scan, result, "m")
    np.testing.assert_array_equal(np.load(tmp_path / "a.b.npy"), np.full(len(scan), score or np.nan))
    with Image.open(tmp_path / "a.b.png") as picture:
        assert picture.size == (960, 720)


def test_the_coloured_cloud_opens_elsewhere_with_its_points_in_order(tmp_path):
    points, scores = EGG[:50].copy(), np.linspace(0, 2, 50)
    points[3], scores[3] = np.nan, np.nan
    write_maps(tmp_path, "a", PointCloud(points), judged(scores), "mm")
    cloud = trimesh.load(tmp_path / "a.ply")
    np.testing.assert_array_equal(cloud.vertices, np.delete(points, 3, axis=0))
    np.testing.assert_array_equal(cloud.colors[:, :3], score_colours(np.delete(scores, 3)))


def test_files_that_share_a_stem_get_their_own_maps(tmp_path):
    names = ["one/a.ply", "one/a.pcd", "one/b.ply", "two/B.ply", "one/c.ply", "one/d.ply", "one/d.ply", "one/d_1.ply"]
    stems = choose_stems(tmp_path / "maps", [Path(name) for name in names])
    assert stems == ["a_ply", "a_pcd", "one_b", "two_B", "c", "d_2", "d_3", "d_1"]


def test_only_earlier_maps_are_replaced(tmp_path):
    scan, result = PointCloud(EGG[:50]), judged(np.zeros(50))
    write_maps(tmp_path, "a", scan, result, "mm")
    write_maps(tmp_path, "a", scan, result, "mm")
    with pytest.raises(Trt3dadError, match="taken for scans"):
        choose_stems(tmp_path, [tmp_path / "a.ply"])
    remove_maps(tmp_path, "a")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.png").write_bytes(b"a photograph")
    with pytest.raises(Trt3dadError, match="not a map"):
        write_maps(tmp_path, "a", scan, result, "mm")
    assert (tmp_path / "a.png").read_bytes() == b"a photograph"
