"""However a scan is stored, it is the same scan."""

import numpy as np
import pytest

from tests.io import writers
from trt3dad.calib.calibrate import calibrate
from trt3dad.io.judging import inspect_files
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.scan import DepthFrame
from trt3dad.runtime.settings import Settings
from trt3dad.sim.line import Line

TOLERANCE = 0.05
NO_DATA = np.array([[0, 0, 0], [np.nan] * 3, [0.01, np.nan, 0.01], [np.inf, 0, 1], [1, 1, -np.inf]])


# Each change returns the new points, and for each the clean point that it stands for, or -1.
def with_no_data(points, rng):
    origins = np.insert(np.arange(len(points)), rng.integers(len(points), size=2 * len(points)), -1)
    return np.where(origins[:, None] < 0, rng.choice(NO_DATA, len(origins)), points[origins]), origins


def shuffled(points, rng):
    origins = rng.permutation(len(points))
    return points[origins], origins


def tripled(points, rng):
    origins = np.tile(np.arange(len(points)), 3)
    return points[origins], origins


def shifted(points, rng):
    return points + 5e6, np.arange(len(points))


def repeated_to_300_000(points, rng):
    origins = np.r_[np.arange(len(points)), rng.integers(50, size=300_000 - len(points))]
    return points[origins], origins


def all_at_once(points, rng):
    origins = np.arange(len(points))
    for change in (shifted, tripled, with_no_data, shuffled):
        points, step = change(points, rng)
        origins = np.where(step < 0, -1, origins[step])
    return points, origins


@pytest.fixture(scope="module", params=["geometry", "all checks"])
def detector(request, sampler):
    if request.param == "geometry":
        yield request.getfixturevalue("geometry_detector")
        return
    engines = request.getfixturevalue("engines")
    bank = calibrate([sampler.sample(seed).scan for seed in range(5)], engines=engines, device="cpu")
    with Detector(bank, engines, "cpu") as detector:
        yield detector


@pytest.fixture(scope="module", params=[("good", "pass"), ("areal", "reject")], ids=["good", "dented"])
def clean(request, sampler, detector):
    kind, verdict = request.param
    points = sampler.sample(11, kind).scan.points.astype(np.float64)
    result = detector.inspect(points, maps=True)
    assert result.verdict == verdict
    return points, result


def assert_same_result(result, expected, share=0.01):
    assert result.verdict == expected.verdict, result.reason
    assert result.score == pytest.approx(expected.score, abs=TOLERANCE, rel=share)
    for name, check in expected.checks.items():
        assert result.checks[name].ratio == pytest.approx(check.ratio, abs=TOLERANCE, rel=share), name


@pytest.mark.parametrize("change", [with_no_data, shuffled, tripled, shifted, repeated_to_300_000, all_at_once])
def test_the_score_holds_and_maps_stay_in_input_order(detector, clean, change):
    points, expected = clean
    changed, origins = change(points, np.random.default_rng(0))
    result = detector.inspect(changed, maps=True)
    assert_same_result(result, expected)
    assert result.points == expected.points
    expected_scores = np.where(origins < 0, np.nan, expected.point_scores[origins])
    np.testing.assert_array_equal(np.isnan(result.point_scores), np.isnan(expected_scores))
    assert np.nanquantile(np.abs(result.point_scores - expected_scores), 0.99) < TOLERANCE


def test_defects_are_placed_in_a_far_scan_s_own_frame(geometry_detector, sampler):
    dented = sampler.sample(11, "areal")
    defect = geometry_detector.inspect(dented.scan.points.astype(np.float64) + 5e6).defects[0]
    assert np.linalg.norm(np.array(defect.center_mm) - 5e9 - dented.center_mm) < 5


def test_every_format_gives_the_same_result(detector, clean, tmp_path):
    points, expected = clean
    files = {name: write(points) for name, write in writers.CLOUD_WRITERS.items()}
    files["single.npy"] = writers.npy(points.astype(np.float32))
    files["rounded.xyz"] = writers.text(points.round(6))
    files["millimetres.csv"] = writers.text(points * 1000, ",", "x_mm,y_mm,z_mm")
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    results = list(inspect_files(detector, [tmp_path / name for name in files]))
    assert [result.source for result in results] == [str(tmp_path / name) for name in files]
    for result in results:  # rounding can move one of a dent's deepest points into the next patch
        assert_same_result(result, expected, 0.03 if result.source.endswith("rounded.xyz") else 0.01)


def test_a_frame_s_no_data_values_are_alike():
    line = Line(background=False)
    bank = calibrate(line.references(4), settings=Settings(checks=("surface", "shape")), device="cpu")
    depth = next(line.single_parts()).frame.depth
    with Detector(bank, device="cpu") as detector:
        expected = detector.inspect(DepthFrame(depth, line.camera))
        for no_data in (np.uint16(65535), np.nan, np.inf, -1.0):
            assert_same_result(detector.inspect(DepthFrame(np.where(depth, depth, no_data), line.camera)), expected)
