import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt3dad.runtime.camera import OrthographicCamera
from trt3dad.runtime.no_data import is_measured
from trt3dad.runtime.resampling import resample
from trt3dad.runtime.scan import HeightMap, PointCloud


def sampled(surface, steps_mm, shape=(40, 60)):
    camera = OrthographicCamera(x_step_mm=steps_mm[0], y_step_mm=steps_mm[1], z_step_mm=1, x_offset_mm=3)
    return HeightMap(surface(*np.meshgrid(*camera.axes_mm(shape))), camera)


@given(st.integers(2, 12), st.booleans(), st.sampled_from([1, -1]), st.floats(0, 3), st.integers(0, 99))
def test_binned_points_stay_on_slopes_and_on_their_side_of_a_step(ratio, along_x, sign, edge_mm, seed):
    def surface(x, y):
        return 0.7 * x - 0.4 * y + 5.0 * (np.abs(x - 3) + np.abs(y) > edge_mm + 0.0123456)

    scan = sampled(surface, (sign * 0.5 / ratio, 0.5)[:: 1 if along_x else -1])
    scan.heights[np.random.default_rng(seed).random((40, 60)) < 0.1] = np.nan
    binned = resample(scan, "mm", 1).scan
    assert np.abs([binned.camera.x_step_mm, binned.camera.y_step_mm]) == pytest.approx(0.5)
    x, y, z = binned.points_mm()[binned.valid().ravel()].T
    assert len(z) > 0.7 * len(binned)
    np.testing.assert_allclose(z, surface(x, y), atol=1e-4)


def test_binning_averages_noise_and_keeps_a_crack_narrower_than_a_cell():
    scan = sampled(lambda x, y: np.random.default_rng(0).normal(0, 0.02, x.shape), (0.1, 0.5), (200, 100))
    scan.heights[:, 50] -= 2
    z_mm = resample(scan, "mm", 1).scan.z_mm()
    assert z_mm[:, :9].std() == pytest.approx(0.02 / 5**0.5, rel=0.1)
    assert z_mm[:, 10].mean() == pytest.approx(-2 / 5, abs=0.01)


@given(st.sampled_from([(0.3, 0.3), (0.08, 0.8), (0.7, 0.0713)]), st.sampled_from(["m", "mm"]), st.booleans())
def test_a_grid_is_found_in_any_order_and_its_scores_go_back_to_its_points(steps_mm, unit, rounded):
    scan = sampled(lambda x, y: 100 + 0.01 * x + 0.02 * y, steps_mm, (90, 80))
    rows, columns = np.indices((90, 80)).reshape(2, -1)
    points = scan.points_mm()[np.hypot(rows - 45, columns - 40) < 38]
    points = np.random.default_rng(0).permutation(points.round(3) if rounded else points)
    points[0, 2], points[1] = -99.9999 * (1000 if unit == "m" else 1), np.nan
    resampled = resample(PointCloud((points / (1000 if unit == "m" else 1)).astype(np.float32)), unit, -1)
    assert resampled.scan.camera.sensor_side == -1
    for axis, values in enumerate(resampled.scan.points_mm().T):
        back = resampled.to_input(values)
        assert np.isnan(back[:2]).all()
        assert np.isfinite(back).mean() > 0.9
        assert np.nanmax(np.abs(back - points[:, axis])) < max(steps_mm)


def test_other_clouds_are_not_grids():
    rng, grid = np.random.default_rng(0), sampled(lambda x, y: x * y, (0.5, 0.5)).points_mm()
    scattered = rng.uniform(0, 50, (30_000, 3))
    both_faces, uneven = np.r_[grid, grid + np.array([0, 0, 3])], grid ** (1.2, 1, 1)
    for points in scattered, scattered.round(2), scattered.round(), both_faces, uneven:
        assert isinstance(resample(PointCloud(points), "mm", 1).scan, PointCloud)


def test_a_code_counts_only_beyond_all_heights():
    assert is_measured(np.array([-99.9999, -99.9997, -3, 0, 65535], np.float32)).tolist() == [0, 0, 1, 1, 0]
    assert is_measured(np.array([-524288, -524286, 1 - 2**31, -9], np.int32)).tolist() == [0, 0, 0, 1]
    assert is_measured(np.array([30000, 32767, 40000.0])).all()
    assert is_measured(np.array([0, 7, 32767, 65535], np.uint16), 7).tolist() == [0, 0, 1, 0]
