"""From a profiler's scans to verdicts, and trays of parts."""

import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.profiler.bracket import FLAW_MM, FLAW_RADIUS_MM, cloud, depth_frame, flaw, height_map, placed, scene
from tests.profiler.test_scenes import PANELS
from trt3dad import (
    Bank,
    Detector,
    HeightMap,
    PointCloud,
    Settings,
    calibrate,
    inspect_each_part,
    read_camera,
    read_scan,
)
from trt3dad.cli import app
from trt3dad.errors import BankError
from trt3dad.io.heatmap import render_heatmap
from trt3dad.io.scans import encode_scan

SETTINGS = Settings(checks=("shape",), unit="mm")
FORMS = {
    "height map": (lambda scan: scan, (1, 1), (0, 0)),
    "z up, raised, with a code": (
        lambda scan: cloud(scan, belt=False, shift_mm=(40, 0, 100), code=-99.9999),
        (1, 1),
        (40, 0),
    ),
    "z down, on its belt": (lambda scan: cloud(scan, belt=True, side=-1, shift_mm=(0, 0, 200)), (1, -1), (0, 0)),
}


def teach(sense):
    return calibrate([sense(seed, scene(seed)[0]) for seed in range(4)], settings=SETTINGS, device="cpu")


@pytest.mark.parametrize("form", FORMS)
def test_dents_and_bumps_have_their_sign_depth_area_and_place(form, tmp_path):
    convert, axes, shift_mm = FORMS[form]
    teach(lambda seed, heights: convert(height_map(seed, heights))).save(tmp_path / "a.bank")
    with Detector(Bank.load(tmp_path / "a.bank"), device="cpu") as detector:
        for seed in range(10, 14):
            assert detector.inspect(convert(height_map(seed, scene(seed)[0]))).verdict == "pass"
        for seed, kind, depth_mm in (20, "dent", -FLAW_MM), (21, "bump", FLAW_MM):
            heights, (at_mm,) = scene(seed, [depth_mm])
            scan, at_mm = convert(height_map(seed, heights)), at_mm * axes + shift_mm
            result = detector.inspect(scan, maps=True)
            defect = result.defects[0]
            assert (result.verdict, defect.kind) == ("reject", kind)
            assert defect.depth_mm == pytest.approx(depth_mm, rel=0.2)
            assert defect.area_mm2 == pytest.approx(np.pi * FLAW_RADIUS_MM**2, rel=0.25)
            assert defect.center_mm[:2] == pytest.approx(at_mm, abs=1)
            over_limit_mm = scan.points_mm("mm")[result.point_scores > 1]
            assert np.median(over_limit_mm[:, :2], axis=0) == pytest.approx(at_mm, abs=1)


def test_a_panels_dent_is_rejected():
    def panel(seed, depth_mm=0):
        dx, dy = np.random.default_rng(seed).uniform(-2, 2, 2)
        return depth_frame(seed, lambda x, y: PANELS["rib"](x - dx, y - dy) + flaw(x, y, depth_mm, (-8, 0), 7))

    with Detector(calibrate(map(panel, range(5)), settings=SETTINGS, device="cpu"), device="cpu") as detector:
        assert [detector.inspect(panel(seed)).verdict for seed in range(10, 14)] == ["pass"] * 4
        assert [defect.kind for defect in detector.inspect(panel(20, -1)).defects] == ["dent"]


@pytest.mark.slow
def test_one_real_scan_teaches_a_disc_that_is_then_turned(data):
    camera = read_camera(data / "profiler/disc.camera.json")
    settings = SETTINGS.changed(scene={"box_mm": (15, 10, 109, 146, 142, 150)})
    bank = calibrate([data / "profiler/disc_a.png"], settings=settings, camera=camera, device="cpu")
    scan, pin_mm = read_scan(data / "profiler/disc_b.png", camera), (89.3, 117.7)
    (x, y), z_mm = np.meshgrid(*camera.axes_mm(scan.heights.shape)), scan.z_mm()
    around = np.hypot(x - pin_mm[0], y - pin_mm[1] + 0.8)
    erased = np.where(around < 4.5, np.nanmedian(z_mm[abs(around - 5.5) < 1]), z_mm)
    dents = [(z_mm + flaw(x, y, -1, at_mm, 2.5), "dent", at_mm) for at_mm in [(88, 78), (85, 50), (110, 95)]]
    with Detector(bank, device="cpu") as detector:
        assert detector.inspect(scan).verdict == "pass"
        for faulty, kind, at_mm in (erased, "missing", pin_mm), *dents:
            (defect,) = detector.inspect(HeightMap.from_mm(faulty, camera)).defects
            assert (defect.kind, defect.center_mm[:2]) == (kind, pytest.approx(at_mm, abs=2))


def tray(columns, rows, bad, slope=0.0):
    places_mm = [(58 * (c - (columns - 1) / 2), 58 * (r - (rows - 1) / 2)) for r in range(rows) for c in range(columns)]
    places_mm = [(x - slope * y, y + slope * x) for x, y in places_mm]
    return (*scene(7, [-FLAW_MM * (number in bad) for number in range(1, len(places_mm) + 1)], places_mm), places_mm)


@pytest.mark.slow
def test_a_tray_of_24_names_its_bad_parts(tmp_path):
    teach(height_map).save(tmp_path / "a.bank")
    heights, flaws_mm, places_mm = tray(6, 4, {7, 18}, slope=0.15)
    scan = height_map(7, heights, half_mm=(195, 145))
    (tmp_path / "tray.npz").write_bytes(encode_scan(scan))
    arguments = [tmp_path / "a.bank", tmp_path / "tray.npz", "--each-part", "--json", "--maps", tmp_path / "maps"]
    run = CliRunner().invoke(app, ["inspect", *map(str, arguments)])
    parts = [json.loads(line) for line in run.stdout.splitlines()]
    assert run.exit_code == 1
    assert [(part["part"], part["row"], part["column"]) for part in parts] == [
        (at + 1, at // 6 + 1, at % 6 + 1) for at in range(24)
    ]
    np.testing.assert_allclose([part["center_mm"][:2] for part in parts], places_mm, atol=2.5)
    assert {part["part"]: part["verdict"] for part in parts if part["verdict"] != "pass"} == {7: "reject", 18: "reject"}
    assert parts[17]["defects"][0]["center_mm"][:2] == pytest.approx(flaws_mm[17], abs=1)
    over_limit_mm = scan.points_mm()[np.load(tmp_path / "maps/tray.npy") > 1, :2]
    distances_mm = np.linalg.norm(over_limit_mm[:, None] - [flaws_mm[6], flaws_mm[17]], axis=2)
    assert distances_mm.min(axis=0).max() < 1
    assert distances_mm.min(axis=1).max() < 4 * FLAW_RADIUS_MM
    with Image.open(tmp_path / "maps/tray.png") as picture:
        assert picture.size == (1920, 1440)


@pytest.mark.parametrize("as_cloud", [False, True])
def test_a_depth_cameras_scatter(as_cloud):
    def sense(seed, heights):
        frame = depth_frame(seed, heights, (400, 380))
        return PointCloud(frame.points_mm()) if as_cloud else frame

    empty = sense(9, lambda x, y: 0 * x)
    good = [sense(seed, scene(seed)[0]) for seed in range(5)]
    with Detector(calibrate(good, background=[empty], settings=SETTINGS, device="cpu"), device="cpu") as detector:
        heights, flaws_mm = scene(8, [0, -FLAW_MM, 0, 0], [(-30, -30), (30, -27), (-28, 30), (62, 30)])
        parts, summary = inspect_each_part(detector, sense(8, heights))
        assert [part.verdict for part in parts] == ["pass", "reject", "pass", "invalid"]
        assert parts[1].defects[0].center_mm[:2] == pytest.approx(flaws_mm[1], abs=1)
        assert (summary.verdict, summary.reason) == ("reject", "1 reject (2), 1 invalid (4), 2 pass")
        assert inspect_each_part(detector, empty).summary.verdict == "empty"


def plate(seed, thick_mm, noise_mm, tab=False, places_mm=((0, 0),), half_mm=(24, 24)):
    """24 by 16 mm, with a hole."""
    rng = np.random.default_rng(seed)
    turn = rng.uniform(-np.pi, np.pi) * (len(places_mm) == 1)

    def heights(x, y):
        z = rng.normal(0, noise_mm, x.shape)
        for u, v in (placed(x, y, turn, at_mm) for at_mm in places_mm):
            body = (abs(u) < 12) & (abs(v) < 8) | tab & (abs(u + 4) < 2) & (abs(v - 8) < 3)
            z += thick_mm * (body & (np.hypot(u - 6, v - 2) > 2.5))
        return z

    return height_map(seed, heights, (0.3, 0.3), half_mm)


def teach_plate(thick_mm, noise_mm, **view):
    good = [plate(seed, thick_mm, noise_mm, **view) for seed in range(5)]
    return calibrate(good, background=[plate(9, 0, noise_mm, **view)], settings=SETTINGS, device="cpu")


@pytest.mark.parametrize(("thick_mm", "noise_mm"), [(0.6, 0.1), (0.25, 0)], ids=["near the noise", "under a pixel"])
def test_a_thin_parts_outline_is_judged(thick_mm, noise_mm):
    with Detector(teach_plate(thick_mm, noise_mm), device="cpu") as detector:
        for tab, verdict in (False, "pass"), (True, "reject"):
            scans = (plate(seed, thick_mm, noise_mm, tab) for seed in range(10, 14))
            assert [detector.inspect(scan).verdict for scan in scans] == [verdict] * 4


def test_a_part_that_is_lost_in_the_belts_noise_is_not_taught():
    with pytest.raises(BankError, match=r"too low to be told from its background.* must stand 0\.[56]\d* mm high"):
        teach_plate(0.35, 0.1)


def test_a_tray_may_be_full_from_side_to_side():
    view = {"half_mm": (39, 27)}
    places_mm = [(x, y) for y in (-17.7, 0, 17.7) for x in (-25.8, 0, 25.8)]
    with Detector(teach_plate(3, 0, **view), device="cpu") as detector:
        assert inspect_each_part(detector, plate(10, 3, 0, places_mm=places_mm, **view)).summary.reason == "9 pass"
        bar = height_map(11, lambda x, y: 3.0 * (abs(y) < 8), (0.3, 0.3), **view)
        assert "across the whole view" in inspect_each_part(detector, bar).summary.reason


def test_a_trays_picture_shows_its_invalid_parts():
    scan = plate(10, 3, 0, places_mm=[(-20, 0), (50, 0)], half_mm=(60, 24))
    with Detector(teach_plate(3, 0, half_mm=(60, 24)), device="cpu") as detector:
        parts, summary = inspect_each_part(detector, scan, maps=True)
    assert [part.verdict for part in parts] == ["pass", "invalid"]
    pixels = np.asarray(render_heatmap(scan, summary, "mm", parts=parts))[80:-80]
    assert (pixels == (255, 176, 48)).all(axis=2).sum() > 100  # its number's amber
