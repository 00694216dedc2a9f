import numpy as np
import pytest

from tests.parts import FIRST_TEST_SEED, GEOMETRY, good_scans, sampler, taught
from trt3dad import Detector, PointCloud, Settings, Trt3dadError, add_scans, calibrate, reset_limits
from trt3dad.calib import calibrate as calibration
from trt3dad.calib.limits import false_reject_bound
from trt3dad.calib.report import describe_bank
from trt3dad.calib.surface import greedy_coreset
from trt3dad.sim.parts import PART_NAMES, build_part


def verdicts(bank, device, engines=None, **conditions):
    """Of a good part and a dented one."""
    samples = [sampler(**conditions).sample(FIRST_TEST_SEED, kind) for kind in ("good", "areal")]
    with Detector(bank, engines, device) as detector:
        return [detector.inspect(sample.scan).verdict for sample in samples]


@pytest.mark.parametrize("view", ["whole", "frame"])
def test_one_scan_is_enough_to_start(device, engines, view):
    conditions = {"view": view, "free_pose": view == "whole"}
    bank = calibrate(good_scans(count=1, **conditions), engines=engines)
    assert verdicts(bank, device, engines, **conditions) == ["pass", "reject"]


@pytest.mark.parametrize("bad", ["dented", "wrong"])
@pytest.mark.parametrize("row", [0, 3])
def test_a_bad_reference_is_named_and_left_out(device, bad, row):
    scans = good_scans()
    scans.insert(row, sampler().sample(7, "areal").scan if bad == "dented" else good_scans("flange", 1)[0])
    bank = calibrate(scans, settings=GEOMETRY)
    assert [warning.split(" is unlike")[0] for warning in bank.report.warnings] == [f"scan {row + 1}"]
    assert len(bank.references) == 5
    assert Detector(bank, device=device).inspect(scans[row]).verdict == "reject"


def test_frames_of_one_unmoved_part_count_once():
    points, rng = good_scans(count=1)[0].points, np.random.default_rng(0)
    bank = calibrate([rng.normal(points, 1e-5) for _ in range(4)], settings=GEOMETRY)
    assert bank.report.distinct_parts == 1
    assert "4 good scans are near-identical" in bank.report.warnings[0]
    assert taught().report.warnings == []


def test_a_family_of_unlike_shapes_stops_with_the_checks_that_go_on():
    with pytest.raises(Trt3dadError, match=r"scan 2, scan 3, scan 4 are unlike scan 1.*--checks surface$"):
        calibrate([good_scans(name, 1)[0] for name in PART_NAMES[1:5]], settings=GEOMETRY)


@pytest.mark.slow
def test_calibration_works_out_how_the_parts_were_scanned():
    clouds = [PointCloud(frame.points_mm() / 1000) for frame in good_scans(count=3, view="frame")]
    sided, whole = calibrate(clouds, settings=GEOMETRY).sensor, taught().sensor
    assert (sided.single_view, sided.seen.eye_mm, whole.single_view) == (True, (0, 0, 0), False)
    assert whole.noise_mm == pytest.approx(2e-4 * sampler().drawing.diagonal * 1000, rel=0.5)


def test_the_reported_smallest_dent_is_near_what_is_caught(device):
    bank, points = taught(), good_scans(count=1, first_seed=FIRST_TEST_SEED)[0].points.astype(float) * 1000
    detector, radius_mm = Detector(bank, device=device), bank.report.dent_width_mm / 2

    def caught(depth_mm):
        count = 0
        for centre in points[:10]:
            distances = np.linalg.norm(points - centre, axis=1)
            normal = np.linalg.eigh(np.cov(points[distances < radius_mm].T))[1][:, 0]
            dented = points + np.clip(1 - distances / radius_mm, 0, None)[:, None] * normal * depth_mm
            count += detector.inspect(dented / 1000).verdict == "reject"
        return count

    assert caught(1.5 * bank.report.smallest_dent_mm) >= 8
    assert caught(0.2 * bank.report.smallest_dent_mm) <= 2


@pytest.mark.parametrize(("scans", "view"), [(0, "whole"), (3, "whole"), (3, "frame")])
@pytest.mark.slow
def test_a_cad_mesh_as_the_template(device, tmp_path, scans, view):
    trimesh = pytest.importorskip("trimesh")
    mesh = build_part("bracket")
    trimesh.Trimesh(mesh.vertices, mesh.faces).export(tmp_path / "part.stl")
    bank = calibrate([tmp_path / "part.stl", *good_scans(count=scans, view=view)], settings=GEOMETRY)
    assert bank.references[0].is_cad
    assert verdicts(bank, device, view=view) == ["pass", "reject"]


def test_scans_can_be_added(device):
    bank = add_scans(calibrate(good_scans(count=2), settings=GEOMETRY), good_scans(count=2, first_seed=1002))
    assert (len(bank.references), bank.report.distinct_parts) == (4, 4)
    assert verdicts(bank, device) == ["pass", "reject"]


def test_a_trial_moves_the_limits_but_a_bad_part_in_it_does_not():
    good = good_scans(count=6, first_seed=1100)
    clean, spoiled = (reset_limits(taught(), scans) for scans in (good, [*good, sampler().sample(7, "areal").scan]))
    assert clean.limits == spoiled.limits != taught().limits
    assert "scan 7 did not pass" in spoiled.report.warnings[0]
    assert describe_bank(clean)["false rejects"].startswith("0 of 6")


def test_scans_beyond_the_models_share_become_a_trial(monkeypatch):
    monkeypatch.setattr(calibration, "MOST_REFERENCE_POINTS", 1000)
    bank = calibrate(good_scans(count=8), settings=GEOMETRY)
    assert (len(bank.references), bank.report.trial_scans, len(bank.good_measures["surface"])) == (5, 3, 8)


@pytest.mark.parametrize(
    ("scans", "cause"), [([], "at least one"), ([np.ones((900, 3))], "1 distinct points"), (["no.ply"], "no.ply")]
)
def test_unusable_scans_are_refused_with_the_cause(scans, cause):
    with pytest.raises(Trt3dadError, match=cause):
        calibrate(scans, settings=Settings(checks=("shape",)))


def test_the_coreset_is_the_plain_greedy_one(device):
    features = np.random.default_rng(0).normal(size=(1500, 36)).astype(np.float32)
    expected, distances = [0], np.full(len(features), np.inf)
    while len(expected) < 120:
        distances = np.minimum(distances, np.linalg.norm(features - features[expected[-1]], axis=1))
        expected.append(distances.argmax())
    np.testing.assert_array_equal(greedy_coreset(device, features, 120), expected)


def test_299_clean_passes_show_under_one_percent():
    assert false_reject_bound(0, 299) < 0.01 < false_reject_bound(0, 298)
    assert false_reject_bound(2, 100) == pytest.approx(0.0616, abs=1e-4)
