from dataclasses import replace

import numpy as np
import pytest

from trt3dad.sim.machined import MachinedPart
from trt3dad.sim.optics import Pinhole, Profiler
from trt3dad.sim.poses import moved
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import Sensor

BLOCK = MachinedPart(60, 40, 10, 0)
EXACT = Sensor(Profiler(steps_mm=(0.25, 0.25), shape=(400, 400)), noise_mm=0.0)
TRUE_MM = Scanner(BLOCK, EXACT).scan(BLOCK, 0, place=(0, 0, 0)).scan.z_mm()
TOP, BOTTOM = 120, 280  # the block's rows


def errors_mm(yaw_rad=0.0, **faults):
    return Scanner(BLOCK, replace(EXACT, **faults)).scan(BLOCK, 0, place=(0, 0, yaw_rad)).scan.z_mm() - TRUE_MM


def test_a_shadow_lies_on_one_side_and_is_as_long_as_the_projector_s_angle_makes_it():
    rows = np.flatnonzero(np.isnan(errors_mm(shadow_deg=30)[:, 200]))
    assert rows.tolist() == list(range(TOP - int(10 * np.tan(np.radians(30)) / 0.25), TOP))


def test_a_camera_s_shadow_falls_along_its_rows():
    shot = Scanner(BLOCK, Sensor(Pinhole(), 0.0, shadow_deg=20)).scan(BLOCK, 0, place=(0, 0, 0))
    rows, columns = np.nonzero(~shot.scan.valid())
    assert np.ptp(rows) > 100
    assert np.ptp(columns) + 1 == int(10 * np.tan(np.radians(20)) / 0.36)


@pytest.mark.parametrize("sigma", [0, 1.5])
def test_noise_has_its_spread_and_its_correlation(sigma):
    noise = errors_mm(noise_mm=0.1, correlation_pixels=sigma)
    assert noise.std() == pytest.approx(0.1, rel=0.03)
    for shifted in (np.roll(noise, 2, 0), np.roll(noise, 2, 1)):
        assert np.mean(noise * shifted) / noise.var() == pytest.approx(np.exp(-1 / sigma**2) if sigma else 0, abs=0.03)


def test_noise_grows_with_incidence_until_the_data_is_lost():
    cosine = np.repeat(np.float32([[1], [0.5], [0.05]]), 5000, axis=1)
    measured = replace(EXACT, noise_mm=0.1).measure(0 * cosine, cosine, cosine > 0, np.random.default_rng(0))
    assert measured[:2].std(axis=1) == pytest.approx([0.1, 0.2], rel=0.05)
    assert np.isnan(measured[2]).all()


@pytest.mark.parametrize("yaw_rad", [0, np.pi])
def test_edge_bias_stays_with_the_sensor_when_the_part_turns(yaw_rad):
    bias = errors_mm(yaw_rad, edge_bias_mm=0.5)
    assert bias[[TOP - 1, TOP, BOTTOM - 1, BOTTOM], 200] == pytest.approx([-0.5, -0.5, 0.5, 0.5], abs=0.01)
    assert 2 <= (bias[TOP : TOP + 20, 200] < -0.1).sum() <= 3
    assert np.abs(bias[TOP + 6 : BOTTOM - 6]).max() < 0.01


def test_jitter_frays_edges_and_leaves_faces_alone():
    errors = errors_mm(jitter_pixels=0.5)
    beyond_one_sigma = 0.159
    assert np.mean(errors[[TOP, BOTTOM - 1], 90:310] < -9) == pytest.approx(beyond_one_sigma, abs=0.05)
    assert np.abs(errors[TOP + 3 : BOTTOM - 3, 90:310]).max() < 0.01


def test_flying_pixels_hang_between_an_edge_and_the_belt():
    errors = errors_mm(flying_share=0.2)
    flying = np.abs(errors) > 0.01
    assert flying.sum() == pytest.approx(0.2 * 2 * (240 + 160), rel=0.25)
    assert ((errors[flying] < 0) & (errors[flying] >= -10.01)).all()
    assert not flying[TOP + 1 : BOTTOM - 1, 81:319].any()


def test_glints_are_small_blind_spots_on_the_part_with_wild_depths_around_them():
    errors = errors_mm(noise_mm=0.01, glints=20)
    assert 20 * 3 < np.isnan(errors).sum() < 20 * 30
    assert np.isnan(errors[TRUE_MM > 5]).sum() > 0.9 * np.isnan(errors).sum()
    assert (np.abs(errors) > 0.06).sum() > 10


@pytest.mark.parametrize("optics", [Pinhole(tilt_deg=15), Profiler()])
def test_the_empty_belt_is_the_plane_that_parts_rest_on(optics):
    belt = Scanner(BLOCK, Sensor(optics, 0.04, dropout_share=0.01)).empty_belt(0)
    heights = moved(np.linalg.inv(optics.T_scan_belt), belt.points_mm())[:, 2]
    assert np.isnan(heights).mean() == pytest.approx(0.01, rel=0.1)
    assert abs(np.nanmean(heights)) < 0.002
    assert np.nanstd(heights) == pytest.approx(0.04, rel=0.1)
