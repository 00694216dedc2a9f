import numpy as np
import pytest

from tests.profiler.bracket import cloud, depth_frame, flaw, height_map, scene
from trt3dad.calib.scene import scene_warnings, teach_scene
from trt3dad.errors import ScanError
from trt3dad.runtime.scan import HeightMap, PointCloud
from trt3dad.runtime.scene import SceneSettings

GOOD, BELT = height_map(0, scene(0)[0]), height_map(9, lambda x, y: 0 * x)


def taught(*scans, background=(), viewpoint="auto", **settings):
    return teach_scene(SceneSettings(**settings), "mm", background, scans, viewpoint)


def part_mm(taught_scene, scan):
    points_mm = taught_scene.isolate(taught_scene.resample(scan).scan).points_mm("mm")
    return points_mm[np.isfinite(points_mm[:, 0])]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("origin_mm", [0, 300, -300])
@pytest.mark.parametrize("belt", [True, False])
def test_the_sensors_side_comes_from_the_scan_and_not_from_the_origin(side, origin_mm, belt):
    scan = cloud(GOOD, belt=belt, side=side, shift_mm=(0, 0, origin_mm))
    found = taught(scan)
    assert found.sensor_side == side
    assert bool(scene_warnings(found)) != belt
    assert len(part_mm(found, scan)) * 0.5**2 == pytest.approx(44 * 28 - 28, rel=0.05)


@pytest.mark.parametrize("most_turn", [0, 0.05])
def test_the_top_of_a_part_that_fills_its_grid_is_no_belt(most_turn):
    square = height_map(3, scene(3, most_turn=most_turn)[0], (0.5, 0.5))
    assert taught(cloud(square, belt=False)).floor is None


def test_where_nothing_shows_the_side_calibration_says_which_it_took():
    plate = cloud(height_map(0, lambda x, y: 3.0 * (np.hypot(x, y) < 20)), belt=False)
    (warning,) = scene_warnings(taught(plate))
    assert "+z was taken" in warning
    assert "--viewpoint 0,0,-1e6" in warning
    told = taught(plate, viewpoint=(0, 0, -1e6))
    assert (told.sensor_side, scene_warnings(told)) == (-1, [])


@pytest.mark.parametrize("background", [[], [BELT]], ids=["plane", "empty belt"])
def test_scans_may_differ_in_length(background):
    found = taught(GOOD, background=background)
    assert not found.can_follow
    far_along = height_map(1, scene(1, places_mm=[(0, 60)])[0], half_mm=(32, 100))
    assert part_mm(found, far_along)[:, 1].mean() == pytest.approx(60, abs=3)
    with pytest.raises(ScanError, match="cut by the edge"):
        part_mm(found, height_map(1, scene(1, places_mm=[(0, 25)])[0]))


def test_a_profilers_zero_may_move():
    raised = HeightMap(GOOD.heights, GOOD.camera.model_copy(update={"z_offset_mm": 20.0}))
    assert len(part_mm(taught(GOOD), raised)) == pytest.approx(len(part_mm(taught(GOOD), GOOD)), rel=0.01)


def negated(scan, about_mm=0.0):
    return HeightMap.from_mm(about_mm - scan.z_mm(), scan.camera)


@pytest.mark.parametrize("about_mm", [0, 10])
@pytest.mark.parametrize("background", [[], [BELT]], ids=["plane", "empty belt"])
def test_heights_of_the_wrong_sign_are_named(background, about_mm):
    found = taught(GOOD, background=background)
    with pytest.raises(ScanError, match=r"upside down.*z_step_mm"):
        part_mm(found, negated(GOOD, about_mm))
    assert not len(part_mm(found, BELT))


def test_calibration_names_heights_of_the_wrong_sign():
    (warning,) = scene_warnings(taught(negated(GOOD)))
    assert "z_step_mm" in warning
    with pytest.raises(ScanError, match="upside down"):
        taught(negated(GOOD), background=[negated(BELT)])


def test_an_empty_pocket_is_not_a_part_upside_down():
    def pocket(x, y):
        return -3.0 * (np.hypot(x, y) < 28)

    empty, full = height_map(1, pocket), height_map(2, lambda x, y: pocket(x, y) + scene(0)[0](x, y))
    found = taught(full, background=[empty])
    assert not scene_warnings(found)
    assert not len(part_mm(found, height_map(3, pocket)))


def test_a_stands_corner_in_the_box_is_not_the_part():
    def with_stand(x, y):
        return scene(0)[0](x, y) + 4.0 * (x + y > 52)

    found = taught(GOOD, box_mm=(-30, -30, 1, 30, 30, 20))
    assert len(part_mm(found, height_map(0, with_stand))) == len(part_mm(found, GOOD))


def test_boxes_and_masks_apply_to_height_maps():
    box, mask = (-10, -12, 1, 9, 8, 6), (-3, -3, 0, 3, 3, 20)
    points = GOOD.points_mm()
    inside, masked = (((points >= b[:3]) & (points <= b[3:])).all(axis=1) for b in (box, mask))
    kept = taught(GOOD, box_mm=box, masks_mm=[mask]).isolate(GOOD).valid().ravel()
    assert (kept != (inside & ~masked)).sum() < 10


PANELS = {
    "rib": lambda x, y: np.clip(2.5 - np.hypot(np.maximum(abs(y) - 18, 0), x - 12), 0, 1.2),
    "studs": lambda x, y: 8.0 * (np.hypot(abs(x) - 20, abs(y) - 20) < 3),
}


def point_map(seed, heights):
    return PointCloud(depth_frame(seed, heights).points_mm().reshape(200, 200, 3), "mm")


@pytest.mark.parametrize("sensor", [height_map, depth_frame, point_map])
@pytest.mark.parametrize("name", PANELS)
def test_a_panel_that_fills_the_view_is_the_part(sensor, name):
    scan = sensor(0, PANELS[name])
    found = taught(scan)
    assert found.floor is None
    assert "judged as the part" in scene_warnings(found)[0]
    assert taught(scan, remove_plane=True).floor


@pytest.mark.parametrize("sensor", [height_map, depth_frame, point_map])
def test_a_plane_under_one_small_thing_is_removed_but_its_dent_never_passes(sensor):
    def washer(x, y):
        return 1.0 * (abs(np.hypot(x, y - 10) - 8) < 3)

    good, dented = sensor(0, washer), sensor(1, lambda x, y: washer(x, y) + flaw(x, y, -1, (0, -15), 7))
    assert len(part_mm(taught(good), sensor(2, washer))) < 0.1 * len(good)
    with pytest.raises(ScanError, match="--keep-plane"):
        part_mm(taught(good), dented)
    assert len(part_mm(taught(good, remove_plane=True), dented))
    assert len(part_mm(taught(good, dented), dented))
    assert taught(good, keep_plane=True).floor is None
