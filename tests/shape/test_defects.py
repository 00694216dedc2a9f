import numpy as np
import pytest

from tests.parts import FIRST_TEST_SEED, GEOMETRY, good_scans, sampler, taught
from trt3dad import DepthFrame, Detector, add_scans, calibrate
from trt3dad.runtime.devices import CpuDevice
from trt3dad.runtime.shape.components import label_patches

VIEWS = pytest.mark.parametrize("view", ["whole", "frame"])


@VIEWS
@pytest.mark.parametrize("seed", range(3))
def test_a_dent_is_placed_and_measured_in_mm(device, view, seed):
    sample = sampler(view=view).sample(FIRST_TEST_SEED + seed, "areal", "easy")
    result = Detector(taught(view=view), device=device).inspect(sample.scan, maps=True)
    defect = result.defects[0]
    assert result.verdict == "reject"
    assert defect.kind == ("dent" if sample.depth_mm < 0 else "bump")
    assert defect.depth_mm == pytest.approx(sample.depth_mm, rel=0.25)
    points_mm = sample.scan.points_mm("m")
    assert sample.mask[np.nanargmin(np.linalg.norm(points_mm - defect.center_mm, axis=1))]
    assert sample.mask[np.nanargmax(result.point_scores)]
    assert np.nanmax(result.point_scores) == pytest.approx(result.score, rel=0.02)


@VIEWS
@pytest.mark.parametrize("kind", ["oversize", "mirrored", "missing_corner", "two_parts"])
def test_the_bad_part_kit_is_rejected(device, view, kind):
    result = Detector(taught(view=view), device=device).inspect(sampler(view=view).sample(FIRST_TEST_SEED, kind).scan)
    assert result.verdict == "reject"
    assert kind != "oversize" or "mm too long" in result.reason


def test_a_hole_is_missing_surface_of_the_right_area(device):
    scan = good_scans(count=1, first_seed=FIRST_TEST_SEED)[0]
    cut = np.linalg.norm(scan.points - scan.points[0], axis=1) < 0.012
    defects = Detector(taught(), device=device).inspect(scan.points[~cut]).defects  # one in each face of the wall
    assert {defect.kind for defect in defects} == {"missing"}
    assert max(np.linalg.norm(defect.center_mm - scan.points[0] * 1000) for defect in defects) < 12
    assert sum(defect.area_mm2 for defect in defects) == pytest.approx(
        cut.sum() * taught().sensor.spacing_mm ** 2, rel=0.4
    )


def test_lone_spikes_raise_no_alarm(device):
    frame = good_scans(count=1, first_seed=FIRST_TEST_SEED, view="frame")[0]
    depth = frame.depth.copy()
    depth[::23, ::29] += (depth[::23, ::29] > 0) * np.uint16(1.5 / frame.mm_per_count)
    assert Detector(taught(view="frame"), device=device).inspect(DepthFrame(depth, frame.camera)).verdict == "pass"


def test_a_few_pixels_together_are_a_dent_though_none_is_alone(device):
    frame, bank = good_scans(count=1, first_seed=FIRST_TEST_SEED, view="frame")[0], taught(view="frame")
    detector, depth = Detector(bank, device=device), frame.depth.copy()
    scores = np.nan_to_num(detector.inspect(frame, maps=True).point_scores, nan=9).reshape(depth.shape)
    calm = np.lib.stride_tricks.sliding_window_view(scores, (31, 31)).max(axis=(2, 3))
    row, column = np.add(np.unravel_index(calm.argmin(), calm.shape), 13)
    depth[row : row + 4, column : column + 4] += np.uint16(4.5 * bank.sensor.noise_mm / frame.mm_per_count)
    assert [defect.kind for defect in detector.inspect(DepthFrame(depth, frame.camera)).defects] == ["dent"]


def test_a_noisier_scan_of_a_good_part_passes(device):
    scans = good_scans(count=3, first_seed=FIRST_TEST_SEED, view="frame", noise=3e-4)
    assert {Detector(taught(view="frame"), device=device).inspect(scan).verdict for scan in scans} == {"pass"}


def test_a_part_half_out_of_the_picture_does_not_pass_on_its_other_half(device):
    frame = good_scans(count=1, first_seed=FIRST_TEST_SEED, view="frame")[0]
    edge = int(np.quantile(np.nonzero(frame.depth)[1], 0.75))
    cropped = DepthFrame(frame.depth[:, :edge], frame.camera.model_copy(update={"width": edge}))
    result = Detector(taught(view="frame"), device=device).inspect(cropped)
    assert result.verdict in ("invalid", "reject")


def test_limits_in_mm_let_small_defects_through(device):
    sample = sampler().sample(FIRST_TEST_SEED, "areal", "easy")
    area_mm2 = Detector(taught(), device=device).inspect(sample.scan).defects[0].area_mm2

    def verdict(**limits):
        bank = add_scans(taught(), [], settings=GEOMETRY.changed(checks=["shape"], shape=limits))
        return Detector(bank, device=device).inspect(sample.scan).verdict

    assert verdict(defect_depth_mm=1.4 * abs(sample.depth_mm)) == "pass"
    assert verdict(defect_depth_mm=0.7 * abs(sample.depth_mm)) == "reject"
    assert verdict(defect_area_mm2=1.5 * area_mm2) == "pass"
    assert verdict(defect_area_mm2=0.5 * area_mm2) == "reject"


def test_flexible_parts_pass_bent(device):
    bank = calibrate(good_scans("cover", first_seed=0, bend=0.04), settings=GEOMETRY)
    detector = Detector(bank, device=device)
    assert bank.templates[0].surface.flex_mm > 0
    assert {detector.inspect(scan).verdict for scan in good_scans("cover", 5, FIRST_TEST_SEED, bend=0.04)} == {"pass"}


def test_noise_does_not_excuse_a_flexible_parts_dent(device):
    bank = calibrate(good_scans("cover", first_seed=0, bend=0.04), settings=GEOMETRY.changed(checks=["shape"]))
    detector = Detector(bank, device=device)

    def scores(noise):
        noisy = sampler("cover", bend=0.04, noise=noise)
        return [detector.inspect(noisy.sample(FIRST_TEST_SEED + seed, "areal").scan).score for seed in range(5)]

    assert np.median(np.divide(scores(5e-4), scores(2e-4))) > 0.75


@VIEWS
def test_scores_do_not_depend_on_threads(device, view):
    scan, results = sampler(view=view).sample(FIRST_TEST_SEED, "striate").scan, []
    for threads in (1, 2, 7, device.threads):
        result = Detector(taught(view=view), device=CpuDevice(threads)).inspect(scan, maps=True)
        results.append((result.model_dump(exclude={"latency_ms"}), result.point_scores.tobytes()))
    assert results[1:] == results[:-1]


def test_regions_match_scipy():
    graphs = pytest.importorskip("scipy.sparse.csgraph")
    rng = np.random.default_rng(0)
    neighbours, members = (np.arange(400)[:, None] + rng.integers(-4, 5, (400, 3))) % 400, rng.random(400) < 0.7
    links = np.zeros((400, 400), bool)
    np.put_along_axis(links, neighbours, True, axis=1)
    expected = graphs.connected_components(links[members][:, members], directed=False)[1]
    found = label_patches(np.flatnonzero(members), neighbours.T)
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


def test_whole_scans_judge_a_single_view(device):
    detector = Detector(taught(points=40_000), device=device)
    good, dented = (sampler(view="frame").sample(FIRST_TEST_SEED, kind).scan for kind in ("good", "areal"))
    for scans in (good, dented), (good.points_mm() / 1000, dented.points_mm() / 1000):
        passed, rejected = map(detector.inspect, scans)
        assert (passed.verdict, passed.reason, rejected.verdict) == ("pass", "", "reject")
        assert rejected.defects[0].kind in ("dent", "bump")


def test_one_odd_place_in_a_good_scan_does_not_blunt_the_other_filters(device):
    scans = good_scans(count=5)
    points, sensor = scans[0].points.copy(), taught().sensor
    near = np.argsort(np.linalg.norm(points - points[0], axis=1))[:12]
    points[near] += np.random.default_rng(0).normal(0, 4e-3 * sensor.noise_mm, (12, 3))
    bank = calibrate([points, *scans[1:]], settings=GEOMETRY)
    assert len(bank.references) == 5
    assert bank.templates[0].noise.places.min(axis=0).max() > 1.1
    assert bank.limits["deviation"] < 2.2
