"""A machined plate in depth frames: its features, its size, and the places where the sensor has no data."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from trt3dad import DepthFrame, Detector, Settings, Trt3dadError, add_scans, calibrate, reset_limits
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.measure import specified
from trt3dad.runtime.shape.template import Zone
from trt3dad.sim.catalogue import draw_part
from trt3dad.sim.flaws import Flaw
from trt3dad.sim.machined import Feature
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS

SHAPE = Settings(checks=("shape",))
SCANNER = Scanner(draw_part("plate", 2, SENSORS["fine"].pixel_mm), SENSORS["fine"])
PART, PIXEL_MM = SCANNER.part, SENSORS["fine"].pixel_mm


def teach(scans, **changes):
    return calibrate(scans, settings=SHAPE.changed(**changes), background=[SCANNER.empty_belt(0)], device="cpu")


def good(count, first=0):
    return [SCANNER.sample(first + seed).scan for seed in range(count)]


@cache
def bank():
    return teach(good(6))


@cache
def detector(**limits):
    return Detector(bank().changed(settings=SHAPE.changed(shape=limits)), device="cpu")


def open_place_mm():
    """The place on the top face that is farthest from every feature."""
    places = np.mgrid[-0.3:0.3:20j, -0.25:0.25:20j].reshape(2, -1).T * (PART.length_mm, PART.width_mm)
    gaps = [np.hypot(*(places - (each.x_mm, each.y_mm)).T) - each.length_mm / 2 for each in PART.features]
    return np.append(places[np.min(gaps, axis=0).argmax()], PART.thickness_mm)


def blanked(shot, radius_mm, place_mm=None):
    centre_mm = (shot.T_scan_part @ [*(open_place_mm() if place_mm is None else place_mm), 1])[:3]
    inside = np.linalg.norm(shot.scan.points_mm() - centre_mm, axis=1) < radius_mm
    return DepthFrame(np.where(inside.reshape(shot.scan.depth.shape), 0, shot.scan.depth), shot.scan.camera)


def test_good_parts_pass_whole_and_in_their_true_pose():
    corners_mm = np.array([[x * PART.length_mm / 2, y * PART.width_mm / 2, 0, 1] for x in (-1, 1) for y in (-1, 1)])
    shots = [SCANNER.sample(100 + seed) for seed in range(8)]
    results = [detector().inspect(shot.scan) for shot in shots]
    assert [(result.verdict, result.coverage > 0.98) for result in results] == [("pass", True)] * 8
    found_mm = np.array(
        [corners_mm @ (r.pose.T_template_scan @ shot.T_scan_part).T for r, shot in zip(results, shots, strict=True)]
    )
    assert np.linalg.norm(found_mm - np.median(found_mm, axis=0), axis=2).max() < 0.6 * PIXEL_MM


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("absent_hole", ("hole", "missing")),
        ("absent_pin", ("pin", "missing")),
        ("absent_notch", ("extra material at an edge",)),
        ("extra_hole", ("extra hole",)),
        ("extra_pin", ("extra pin",)),
        ("extra_notch", ("missing at an edge",)),
    ],
)
def test_a_feature_is_named_and_placed(kind, words):
    shot = SCANNER.sample(200, kind)
    result = detector().inspect(shot.scan)
    assert result.verdict == "reject"
    assert all(word in result.reason for word in words), result.reason
    assert np.linalg.norm(result.defects[0].center_mm - shot.center_mm) < 3 + shot.feature.length_mm


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"longer_mm": 1.2}, ("too long",)),
        ({"thicker_mm": 0.25}, ("too high", "too thick")),
        ({"bow_mm": 1.0}, ("bowed", "flat")),
    ],
)
def test_size_and_bow_are_not_fitted_away(change, words):
    result = detector(defect_depth_mm=0.3).inspect(SCANNER.scan(PART.resized(**change), 201).scan)
    assert result.verdict == "reject"
    assert any(word in result.reason for word in words), result.reason


def test_no_data_is_no_flaw():
    shot = SCANNER.sample(202)
    speck, patch = (detector().inspect(blanked(shot, radius_mm)) for radius_mm in (0.4, 4.0))
    assert speck.verdict == "pass"
    assert (patch.verdict, patch.defects) == ("invalid", [])
    assert "no data on" in patch.reason
    assert 1 - patch.coverage == pytest.approx(np.pi * 16 / (PART.length_mm * PART.width_mm), rel=0.4)


def test_a_glint_of_just_a_missing_holes_size_does_not_stand_for_it():
    """The hole is too small to be a named feature, and the good views saw the belt through it."""
    x_mm, y_mm, _ = open_place_mm()
    hole = Feature(x_mm, y_mm, 7 * PIXEL_MM, 7 * PIXEL_MM, name="small", kind="hole")
    sheet = replace(PART, thickness_mm=2.0)
    scanner = Scanner(sheet.adding(hole), SENSORS["fine"])
    with Detector(teach([scanner.sample(seed).scan for seed in range(6)]), device="cpu") as taught:
        assert taught.inspect(scanner.sample(10).scan).verdict == "pass"
        result = taught.inspect(blanked(scanner.scan(sheet, 11), 3.5 * PIXEL_MM, (x_mm, y_mm, 2.0)))
    assert (result.verdict, "no data on" in result.reason) == ("invalid", True)


@pytest.mark.parametrize("seed", range(3))
def test_a_notch_that_slid_along_its_edge_by_three_pixels_is_found(seed):
    shot = SCANNER.sample(210 + seed, "moved_notch")
    result = detector().inspect(shot.scan)
    assert result.verdict == "reject"
    assert np.linalg.norm(result.defects[0].center_mm - shot.center_mm) < shot.feature.length_mm


def test_surface_under_a_mask_is_not_missing():
    shot = SCANNER.sample(203)
    centre_mm = (shot.T_scan_part @ [*open_place_mm(), 1])[:3]
    mask_mm = [*(centre_mm - 4), *(centre_mm + 4)]
    masked = bank().changed(settings=SHAPE.changed(scene={"masks_mm": [mask_mm]}))
    result = Detector(masked, device="cpu").inspect(shot.scan)
    assert result.verdict == "pass"
    assert result.coverage < detector().inspect(shot.scan).coverage - 0.005


def test_a_burr_does_not_excuse_the_dent_beside_it():
    place_mm = open_place_mm()
    flaws = [Flaw(place_mm, 8.0, -0.4), Flaw(place_mm + np.array([4.5, 0, 0]), 1.5, 1.2)]
    result = detector(defect_area_mm2=12.0).inspect(SCANNER.scan(PART, 204, flaws).scan)
    assert [defect.kind for defect in result.defects] == ["dent"]


def test_a_stated_depth_lets_a_shallower_dent_through_and_costs_no_good_part():
    scans = [SCANNER.scan(PART, 205, [Flaw(open_place_mm(), 6.0, -depth_mm)]).scan for depth_mm in (0.25, 0.6)]
    assert [detector().inspect(scan).verdict for scan in scans] == ["reject", "reject"]
    verdicts = [detector(defect_depth_mm=0.45).inspect(scan).verdict for scan in scans + good(6, first=110)]
    assert verdicts == ["pass", "reject"] + ["pass"] * 6


def test_a_stated_depth_excuses_no_hole_in_a_thin_part():
    assert detector(defect_depth_mm=50.0).inspect(SCANNER.sample(206, "extra_hole").scan).verdict == "reject"


@pytest.mark.parametrize(("half_mm", "verdict"), [(1.0, "reject"), (8.0, "pass")])
def test_a_lenient_zone_excuses_only_a_dent_that_lies_in_it(half_mm, verdict, monkeypatch):
    scan = SCANNER.scan(PART, 207, [Flaw(open_place_mm(), 8.0, -0.5)]).scan
    found = detector().inspect(scan)
    centre_mm = (np.array(found.pose.T_template_scan) @ [*found.defects[0].center_mm, 1])[:3]
    zone = Zone(transform(np.eye(3) / half_mm, -centre_mm / half_mm), defect_depth_mm=1.0)
    monkeypatch.setattr(specified, "user_zones", lambda drawing: [zone])
    assert Detector(bank(), device="cpu").inspect(scan).verdict == verdict


def test_a_wrong_object_is_rejected_and_not_drawn_as_sound():
    other = Scanner(draw_part("flange", 2, SENSORS["fine"].pixel_mm), SENSORS["fine"]).sample(0).scan
    result = detector().inspect(other, maps=True)
    assert result.verdict == "reject"
    assert "any pose" not in result.reason or np.isnan(result.point_scores).all()


def test_calibration_reports_the_sizes_that_it_catches():
    smallest_px = {name: size_mm / PIXEL_MM for name, size_mm in bank().report.smallest_mm.items()}
    assert 2 < smallest_px["hole"] <= 8
    assert 2 < smallest_px["pin"] <= 8
    assert 1 < smallest_px["shift"] <= 4


@pytest.mark.slow
def test_two_like_bad_references_are_both_named_and_left_out():
    hole = next(feature.name for feature in PART.features if feature.kind == "hole")
    scans = good(7)
    for row in (0, 4):
        scans.insert(row, SCANNER.scan(PART.without(hole), 300 + row).scan)
    screened = teach(scans)
    assert [warning.split(" is unlike")[0] for warning in screened.report.warnings] == ["scan 1", "scan 5"]
    assert Detector(screened, device="cpu").inspect(SCANNER.scan(PART.without(hole), 310).scan).verdict == "reject"


def test_another_object_is_no_resting_pose_unless_declared():
    other = Scanner(draw_part("flange", 2, SENSORS["fine"].pixel_mm), SENSORS["fine"])
    with pytest.raises(Trt3dadError, match=r"scan 3, scan 4 are unlike scan 1.*--resting-poses 2"):
        teach(good(2) + [other.sample(seed).scan for seed in range(2)])


def test_a_trial_counts_what_does_not_pass_and_each_scan_once():
    scans = [*good(3, first=120), blanked(SCANNER.sample(123), 4.0), SCANNER.sample(124, "dent").scan]
    tried, clean = reset_limits(bank(), [*scans, scans[0]]), reset_limits(bank(), scans[:3])
    assert (tried.report.trial_scans, tried.report.trial_rejects) == (5, 2)
    assert [warning[:6] for warning in tried.report.warnings[:2]] == ["scan 4", "scan 5"]
    assert tried.limits == clean.limits
    assert reset_limits(clean, scans[:3] + good(2)).report.distinct_parts == clean.report.distinct_parts == 9


def test_sensitivity_divides_the_margins():
    keen = add_scans(bank(), [], settings=SHAPE.changed(sensitivity=2))
    usual = np.mean(bank().good_measures["deviation"])
    assert keen.limits["deviation"] - usual == pytest.approx((bank().limits["deviation"] - usual) / 2, rel=0.01)


def test_a_stacked_part_is_rejected_on_a_belt_that_gives_no_data():
    def cut_out(part, seed):
        return bank().scene.isolate(SCANNER.scan(part, seed).scan)

    dark = Detector(calibrate([cut_out(PART, seed) for seed in range(5)], settings=SHAPE), device="cpu")
    assert dark.inspect(cut_out(PART, 9)).verdict == "pass"
    assert "too high" in dark.inspect(cut_out(PART.resized(thicker_mm=3.0), 9)).reason
