import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt3dad.calib.scene import teach_scene
from trt3dad.errors import ScanError
from trt3dad.runtime.blobs import count_tiles, find_blobs
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import DepthFrame, PointCloud
from trt3dad.runtime.scene import Scene, SceneSettings

CAMERA = Camera(width=322, height=241, fx=300, fy=300, cx=160, cy=120, depth_scale=1e-4)
BLOCK = np.s_[90:150, 120:200]


def belt(seed, *blocks, rail=True):
    """A tilted belt with a rail, noise, holes and wild specks, and blocks 20 mm high on it."""
    rng = np.random.default_rng(seed)
    depth_mm = 400 / (1 + 0.2 * CAMERA.rays()[..., 0].astype(float)) + rng.normal(0, 0.3, (241, 322))
    depth_mm[20:30] -= 30 * rail
    for block in blocks:
        depth_mm[block] -= 20
    depth_mm[rng.random(depth_mm.shape) < 0.01] = 0
    depth_mm[rng.random(depth_mm.shape) < 0.0005] = 350
    return DepthFrame((depth_mm * 10).round().astype(np.uint16), CAMERA)


def as_cloud(frame):
    return PointCloud((frame.points_mm() / 1000).astype(np.float32))


def kept(scan):
    return np.isfinite(scan.points_mm("m")[:, 0]).reshape(241, 322)


def test_the_clearance_does_not_slice_through_a_low_part():
    def sheet(seed):
        depth = belt(seed).depth
        depth[BLOCK] -= (depth[BLOCK] > 0) * np.uint16(24)  # eight times the noise
        return DepthFrame(depth, CAMERA)

    scene = teach_scene(SceneSettings(), "m", [belt(seed) for seed in range(3)], [sheet(10)])
    assert kept(scene.isolate(sheet(11)))[BLOCK].mean() > 0.95
    assert not kept(scene.isolate(belt(12))).any()


def same(frame):
    return frame


@pytest.mark.parametrize("taught_as", [same, as_cloud])
@pytest.mark.parametrize("seen_as", [same, as_cloud])
@pytest.mark.parametrize("backgrounds", [0, 1, 4])
def test_only_the_part_is_left(taught_as, seen_as, backgrounds):
    rail = backgrounds > 0
    empty = [taught_as(belt(seed)) for seed in range(backgrounds)]
    scene = teach_scene(SceneSettings(remove_plane=not rail), "m", empty, [taught_as(belt(10, BLOCK, rail=rail))])
    assert not kept(scene.isolate(seen_as(belt(11, rail=rail)))).any()
    part = kept(scene.isolate(seen_as(belt(12, BLOCK, rail=rail))))
    assert part[BLOCK].mean() > 0.97
    assert part.sum() - part[BLOCK].sum() < 10
    with pytest.raises(ScanError, match="cut by the edge"):
        scene.isolate(seen_as(belt(13, np.s_[90:150, :40], rail=rail)))


@pytest.mark.parametrize("taught_as", [same, as_cloud])
@pytest.mark.parametrize("seen_as", [same, as_cloud])
@pytest.mark.parametrize("backgrounds", [0, 4])
@pytest.mark.parametrize("closer_mm", [3, -8])
def test_the_background_is_followed_and_a_rail_does_not_sink_with_it(taught_as, seen_as, backgrounds, closer_mm):
    rail = backgrounds > 0
    empty = [taught_as(belt(seed)) for seed in range(backgrounds)]
    scene = teach_scene(SceneSettings(remove_plane=not rail), "m", empty, [taught_as(belt(10, BLOCK, rail=rail))])
    depth, thin = belt(12, rail=rail).depth.astype(int), np.s_[60:220, 30:290]  # over half of the view
    depth[np.r_[:20, 30:241] if rail else slice(None)] -= 10 * closer_mm
    depth[thin] -= 40
    part = kept(scene.isolate(seen_as(DepthFrame(np.where(depth > 1000, depth, 0).astype(np.uint16), CAMERA))))
    assert part[thin].mean() > 0.97
    assert part.sum() - part[thin].sum() < 30


def test_parts_larger_than_the_view_are_still_judged():
    wide = np.s_[90:150, :]
    scene = teach_scene(SceneSettings(), "m", [belt(0)], [belt(1, wide)])
    assert not scene.separates_parts
    assert kept(scene.isolate(belt(2, wide)))[wide].mean() > 0.97


def test_a_part_across_the_side_of_the_box_is_cut():
    settings = SceneSettings(box_mm=(-100, -100, 0, 100, 100, 500))
    scene = teach_scene(settings, "m", [belt(0)], [belt(1, BLOCK)])
    with pytest.raises(ScanError, match="cut by the edge"):
        scene.isolate(belt(2, np.s_[90:150, 200:280]))


def test_another_camera_is_refused():
    scene = teach_scene(SceneSettings(), "m", [belt(0)], [belt(1, BLOCK)])
    with pytest.raises(ScanError, match="another camera"):
        scene.isolate(DepthFrame(belt(2).depth, CAMERA.model_copy(update={"fx": 400})))


@pytest.mark.parametrize("settings", [SceneSettings(max_depth_mm=390), SceneSettings(remove_plane=True)])
def test_a_scan_in_the_wrong_unit_is_not_taken_for_empty(settings):
    scene = teach_scene(settings, "m", [], [as_cloud(belt(1, BLOCK))])
    with pytest.raises(ScanError, match="probably in mm"):
        scene.isolate(PointCloud(belt(2, BLOCK).points_mm()))


def test_parts_may_stand_away_from_the_origin():
    def on_a_table(frame):
        return PointCloud(frame.points_mm() * (1, -1, -1) + (2000, 0, 1200), "mm")

    scene = teach_scene(SceneSettings(), "m", [on_a_table(belt(0))], [on_a_table(belt(1, BLOCK))])
    assert scene.separates_parts
    assert kept(scene.isolate(on_a_table(belt(2, BLOCK))))[BLOCK].mean() > 0.97


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.int32])
def test_pixel_limits_agree_with_the_boxes_point_by_point(dtype):
    box, mask = (-90.0, -70.0, 100.0, 120.0, 80.0, 430.0), (-20.0, -30.0, 300.0, 40.0, 10.0, 390.0)
    scene = Scene(SceneSettings(max_depth_mm=410.03, box_mm=box, masks_mm=(mask,)), "m")
    frame = DepthFrame(belt(0, BLOCK).depth.astype(dtype), CAMERA)
    points = frame.points_mm()
    inside, masked = (((points >= b[:3]) & (points <= b[3:])).all(axis=1) for b in (box, mask))
    expected = (inside & ~masked & (points[:, 2] <= 410.03)).reshape(241, 322)
    assert (kept(scene.isolate(as_cloud(frame))) == expected).all()
    from_depth = kept(scene.isolate(frame))
    assert not (from_depth & ~expected).any()
    assert (expected & ~from_depth).sum() < 20  # specks


def test_the_real_table_is_removed(data):
    from trt3dad.io.scans import read_scan

    scan = read_scan(next((data / "tabletop").glob("milk_cartoon*.pcd")))
    scene = teach_scene(SceneSettings(remove_plane=True, max_depth_mm=1200), "m", [], [scan])
    carton = read_scan(data / "tabletop/milk.pcd").points_mm("m")
    left = scene.isolate(scan).points_mm("m")
    left = left[np.isfinite(left[:, 0])]
    assert len(left) < 0.3 * len(scan)
    found = {tuple(point) for point in left.round(1)}
    assert np.mean([tuple(point) in found for point in carton.round(1)]) > 0.9


@given(st.integers(0, 2**32 - 1), st.integers(1, 90), st.integers(1, 90), st.floats(0, 0.25))
def test_blobs_match_scipy(seed, height, width, density):
    ndimage = pytest.importorskip("scipy.ndimage")
    mask = np.random.default_rng(seed).random((height, width)) < density
    counts = count_tiles(mask)
    assert counts.sum() == mask.sum()
    labels, count = ndimage.label(ndimage.binary_dilation(counts >= 5, np.ones((3, 3))))
    blobs = find_blobs(counts, 5, 1)
    assert len(blobs) == count
    for label, blob in enumerate(blobs, 1):
        assert (blob.tiles == (labels[blob.window] == label)).all()
        assert blob.points == counts[(labels == label) & (counts >= 5)].sum()
