from dataclasses import replace

import numpy as np
import pytest
import trimesh

from tests.measure.plates import PLATE, SENSOR, SETTINGS, good_scans, judged, scan, taught
from trt3dad import Bank, DepthFrame, Settings, add_scans, calibrate, read_camera
from trt3dad.bench.accuracy.cases import Plan, synthetic_part
from trt3dad.errors import BankError
from trt3dad.io.picture import draw_part
from trt3dad.io.scans import read_mesh
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.optics import Pinhole
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS

TRUTH_MM = {
    "part.length": 52,
    "part.width": 34,
    "part.height": 7,
    "hole_1.diameter": 6,
    "hole_2.diameter": 4,
    "slot_1.length": 12,
    "slot_1.width": 4,
    "pin_1.diameter": 5,
    "pin_1.height": 4,
}


def test_features_are_found_in_the_parts_frame_and_none_is_invented():
    spec = taught().drawing.spec()
    assert list(spec.features) == ["part", "hole_1", "hole_2", "slot_1", "pin_1"]
    for feature in PLATE.features:
        assert spec.features[feature.name].at_mm == pytest.approx((feature.x_mm, feature.y_mm, 3), abs=0.1)


def test_sizes_are_measured_to_a_fraction_of_a_pixel_at_any_turn(tmp_path):
    taught().save(tmp_path / "a.bank")
    results = judged(Bank.load(tmp_path / "a.bank"), *(scan(seed=seed) for seed in range(100, 112)))
    assert {result.verdict for result in results} == {"pass"}
    errors = [[result.measurements[key].value_mm - mm for key, mm in TRUTH_MM.items()] for result in results]
    assert np.abs(np.mean(errors, axis=0)).max() < SENSOR.pixel_mm / 4
    assert np.sqrt(np.var(errors, axis=0).mean()) < SENSOR.pixel_mm / 6


def test_faults_are_named():
    parts = [PLATE.without("pin_1"), PLATE.without("hole_2"), PLATE.changed("hole_1", x_mm=-17.4, y_mm=9.8)]
    no_pin, no_hole, moved = judged(taught(), *map(scan, parts))
    assert (no_pin.reason, no_hole.reason) == ("pin_1 missing", "hole_2 missing")
    assert no_pin.measurements["pin_1.height"].value_mm is None
    assert moved.measurements["hole_1.position"].value_mm == pytest.approx(1, abs=0.15)
    assert moved.reason.startswith("hole_1 is ")
    assert moved.defects[0].name == "hole_1 out of position"


def test_a_pin_that_the_sensor_did_not_see_neither_passes_nor_is_called_missing():
    frame = scan()
    up, origin = SENSOR.optics.T_scan_belt[:3, 2], SENSOR.optics.T_scan_belt[:3, 3]
    on_pin = ((frame.points_mm() - origin) @ up > 3.4).reshape(frame.depth.shape)
    (result,) = judged(taught(), DepthFrame(frame.depth * ~on_pin, frame.camera))
    assert result.verdict != "pass"
    assert "missing" not in result.reason and "too low" not in result.reason
    assert result.measurements["pin_1.height"].value_mm is None


@pytest.mark.slow
def test_the_frame_stays_put_when_scans_are_added():
    more = add_scans(taught(), good_scans(count=2, first_seed=7))
    before, after = (judged(bank, scan())[0] for bank in (taught(), more))
    T_before, T_after = (
        bank.drawing.T_drawing_template @ result.pose.T_template_scan @ SENSOR.optics.T_scan_belt
        for bank, result in ((taught(), before), (more, after))
    )
    np.testing.assert_allclose(T_after, T_before, atol=0.04)
    assert [each.at_mm for each in more.drawing.callouts.values()] == [
        each.at_mm for each in taught().drawing.callouts.values()
    ]


@pytest.mark.slow
def test_a_scan_that_would_cost_the_bank_a_measurement_is_refused():
    frame, filled = scan(yaw=0.3), scan(PLATE.without("hole_2"), yaw=0.3)
    _, columns = np.nonzero((np.abs(frame.depth.astype(int) - filled.depth) > 100) & (filled.depth * frame.depth > 0))
    in_view = np.arange(frame.depth.shape[1]) < np.median(columns) + 45  # short of the pin
    with pytest.raises(BankError, match=r"pin_1\.height.* would no longer be measured"):
        add_scans(taught(), [DepthFrame(frame.depth * in_view, frame.camera)])


@pytest.mark.slow
def test_a_tall_part_is_as_long_as_its_rim_whichever_wall_faces_the_sensor():
    rim = trimesh.creation.box(bounds=[(-24, -21, 36), (24, 21, 38)])
    boxes = trimesh.util.concatenate(rim, trimesh.creation.box(bounds=[(-22, -19, 0), (22, 19, 36)]))
    tin = CurvedPart(np.array(boxes.vertices), np.array(boxes.faces), np.eye(4))
    sensor = replace(SENSOR, optics=replace(SENSOR.optics, shape=(320, 320)))
    scanner = Scanner(tin, sensor)
    scans = [scanner.scan(tin, seed, place=(0, 0, 0.8 * seed)).scan for seed in range(12)]
    bank = calibrate(scans[:8:2], background=[scanner.empty_belt(0)], settings=SETTINGS)
    sizes_mm = [
        [each.measurements[f"part.{key}"].value_mm for key in ("length", "width")] for each in judged(bank, *scans)
    ]
    np.testing.assert_allclose(sizes_mm, [[48, 42]] * len(scans), atol=SENSOR.pixel_mm)


@pytest.mark.slow
def test_a_tower_that_hides_ends_and_holes_neither_moves_the_frame_nor_fails_a_good_part(data):
    tray = CurvedPart.of(read_mesh(data / "meshes/tray.obj"), 115.0)
    part = synthetic_part("tray:7000", Scanner(tray, SENSORS["fine"]), Plan(7000, good=16, kinds=()))
    bank = calibrate(part.references, background=part.background, settings=Settings(checks=("shape",)))
    bore = max(bank.drawing.survey.features, key=lambda feature: feature.width_mm)
    assert abs(bore.centre) < SENSOR.pixel_mm
    results = judged(bank, *(case.load().scan for case in part.cases))
    assert [result.reason for result in results if "hole_" in result.reason] == []


def test_the_picture_shows_each_place_where_its_map_says():
    picture = draw_part(taught().drawing, labels=False)
    hole, face, pin = (
        picture.image.convert("L").getpixel(tuple(picture.pixels([x, y, 0]).astype(int)))
        for x, y in ((-18, 9), (5, 0), (17, 8))
    )
    assert hole < face < pin
    box_mm = picture.box_mm(*picture.pixels([5, -2, 0]), *picture.pixels([20, -12, 0]))
    assert (*box_mm[:2], *box_mm[3:5]) == (5, -12, 20, -2)


@pytest.mark.slow
def test_the_holes_and_studs_of_a_real_profiler_scan(data):
    camera = read_camera(data / "profiler/blocks.camera.json")
    drawing = calibrate([data / "profiler/blocks.png"], camera=camera, settings=Settings(checks=("shape",))).drawing
    found = sorted((feature.kind, round(feature.width_mm / 5) * 5) for feature in drawing.survey.features)
    assert found == [("hole", 10), ("hole", 10), ("hole", 30), *[("pin", 20)] * 4, *[("slot", 10)] * 4]


def test_a_glint_in_the_place_of_a_hole_is_no_hole():
    filled, frame = scan(PLATE.without("hole_1"), yaw=0.3), scan(yaw=0.3)
    through = np.abs(frame.depth.astype(int) - filled.depth) > 100
    (result,) = judged(taught(), DepthFrame(filled.depth * ~(through & (filled.depth > 0)), filled.camera))
    assert (result.verdict, result.measurements["hole_1.diameter"].value_mm) == ("invalid", None)


def test_the_foot_of_a_cone_is_no_pin():
    def with_cone(seed):
        shot = Scanner(PLATE, replace(SENSOR, optics=Pinhole(shape=(232, 232)))).scan(PLATE, seed)
        x_mm, y_mm, _ = ((shot.scan.points_mm() - shot.T_scan_part[:3, 3]) @ shot.T_scan_part[:3, :3]).T
        lifts_mm = np.nan_to_num(9 - np.hypot(x_mm - 8, y_mm + 5)).clip(0, 5).reshape(shot.scan.depth.shape)
        return DepthFrame(shot.scan.depth - (lifts_mm / shot.scan.mm_per_count).astype(np.uint16), shot.scan.camera)

    drawing = calibrate(map(with_cone, range(4)), settings=SETTINGS).drawing
    assert [round(each.width_mm) for each in drawing.survey.features if each.kind == "pin"] == [5]
