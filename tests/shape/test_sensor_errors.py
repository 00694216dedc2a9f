"""What real sensors add to a small plate must neither reject it nor hide its faults."""

from dataclasses import replace

import numpy as np
import pytest

from tests.measure.plates import PLATE, SENSOR, judged
from tests.measure.plates import taught as plain_bank
from trt3dad import DepthFrame, Settings, calibrate
from trt3dad.sim.flaws import Flaw
from trt3dad.sim.machined import Feature
from trt3dad.sim.optics import Pinhole
from trt3dad.sim.scanner import Scanner

SHAPE = Settings(checks=("shape",))


def scans(sensor, yaws, part=PLATE, flaws=(), first_seed=100):
    scanner = Scanner(part, sensor)
    return [scanner.scan(part, seed, flaws, (0.0, 0.0, yaw)).scan for seed, yaw in enumerate(yaws, first_seed)]


def taught(sensor, yaws=(0.2, 1.5, 2.8, 4.1, 5.4), part=PLATE):
    belt = [Scanner(part, sensor).empty_belt(seed) for seed in range(2)]
    return calibrate(scans(sensor, yaws, part, first_seed=0), background=belt, settings=SHAPE)


def verdicts(bank, scans):
    return [result.verdict for result in judged(bank, *scans)]


def test_a_bias_at_rims_turns_with_the_sensor_and_a_burr_does_not():
    sensor, flat = replace(SENSOR, edge_bias_mm=0.12, optics=Pinhole(shape=(232, 232))), PLATE.without("pin_1")
    bank, turned = taught(sensor, (1.3, 1.5, 1.7, 1.9, 3.0), flat), (4.5, 4.7, 4.9)
    burr = Flaw((0, PLATE.width_mm / 2, PLATE.thickness_mm), 3.0, 0.5, (PLATE.length_mm / 2, 0, 0))
    assert verdicts(bank, scans(sensor, turned, flat)) == ["pass"] * 3
    assert verdicts(bank, scans(sensor, turned, flat, [burr])) == ["reject"] * 3


def test_smooth_noise_leaves_a_part_rigid():
    sensor = replace(SENSOR, noise_mm=0.22, correlation_pixels=1.5, optics=Pinhole(shape=(232, 232)))
    bank, drilled = taught(sensor), PLATE.adding(Feature(8, -6, 3.2, 3.2, name="extra", kind="hole"))
    assert not any("vary" in warning for warning in bank.report.warnings)
    assert (
        verdicts(bank, scans(sensor, (1.0, 3.0)) + scans(sensor, (1.0, 3.0), drilled)) == ["pass"] * 2 + ["reject"] * 2
    )


def test_each_face_has_a_height_of_its_own():
    part = PLATE.adding(Feature(12, -7, 14.0, 14.0, name="hub", kind="pin", height_mm=4.0))
    bank = taught(SENSOR, part=part)
    within, proud = (part.changed("pin_1", height_mm=4.0 + sigmas * SENSOR.noise_mm) for sigmas in (1.2, 5))
    assert verdicts(bank, scans(SENSOR, (1.0, 3.0, 5.0), within)) == ["pass"] * 3
    assert verdicts(bank, scans(SENSOR, (1.0, 3.0, 5.0), proud)) == ["reject"] * 3


def test_a_part_on_a_belt_that_gives_no_data_is_held_to_its_thickness():
    def on_black(part, yaws, first_seed):
        belt = Scanner(part, SENSOR).empty_belt(0).depth.astype(int)
        return [
            DepthFrame(np.where(belt - each.depth > 100, each.depth, 0), each.camera)
            for each in scans(SENSOR, yaws, part, first_seed=first_seed)
        ]

    bank = calibrate(on_black(PLATE, np.arange(6) + 0.2, 0), settings=SHAPE)
    thick = PLATE.resized(thicker_mm=5 * SENSOR.noise_mm)
    assert (
        verdicts(bank, on_black(PLATE, (1.0, 3.0), 100) + on_black(thick, (1.0, 3.0), 102))
        == ["pass"] * 2 + ["reject"] * 2
    )


def test_without_such_a_bias_a_low_burr_counts_in_full():
    flat = PLATE.without("pin_1")
    burr = Flaw((0, PLATE.width_mm / 2, PLATE.thickness_mm), 3.0, 0.15, (PLATE.length_mm / 2, 0, 0))
    assert verdicts(taught(SENSOR, part=flat), scans(SENSOR, (4.5, 4.7, 4.9), flat, [burr])) == ["reject"] * 3


@pytest.mark.parametrize("turn_rad", [0.0, 0.5, 1.6])
def test_a_crack_too_narrow_to_see_into_does_not_pass(turn_rad):
    (frame,) = scans(SENSOR, [0.0])
    rows, columns = np.indices(frame.depth.shape) - np.reshape([124, 140], (2, 1, 1))
    across = (columns + 1j * rows) * np.exp(-1j * turn_rad)
    cracked = np.where((np.abs(across.real) < 20) & (np.abs(across.imag - 0.2) < 0.55), 0, frame.depth)
    whole, result = judged(plain_bank(), frame, DepthFrame(cracked, frame.camera))
    assert (whole.verdict, result.verdict) == ("pass", "invalid")
    assert "no data on" in result.reason
