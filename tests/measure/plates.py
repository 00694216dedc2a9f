"""A small plate with one of each feature, and the bank taught on it."""

from dataclasses import replace
from functools import cache

import numpy as np

from trt3dad import Detector, Settings, calibrate
from trt3dad.sim.machined import Feature, MachinedPart
from trt3dad.sim.optics import Pinhole
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS

SENSOR = replace(SENSORS["fine"], optics=Pinhole(tilt_deg=15, shape=(232, 232)))
SETTINGS = Settings(checks=("surface", "shape"))
PLATE = MachinedPart(
    52.0,
    34.0,
    3.0,
    0.1,
    (
        Feature(-18, 9, 6.0, 6.0, name="hole_1", kind="hole"),
        Feature(-4, 9, 4.0, 4.0, name="hole_2", kind="hole"),
        Feature(-12, -8, 12.0, 4.0, name="slot_1", kind="slot"),
        Feature(17, 8, 5.0, 5.0, name="pin_1", kind="pin", height_mm=4.0),
    ),
)
BELT = [Scanner(PLATE, SENSOR).empty_belt(seed) for seed in range(2)]


def scan(part=PLATE, seed=100, flaws=(), yaw=None):
    return Scanner(part, SENSOR).scan(part, seed, flaws, None if yaw is None else (0.0, 0.0, yaw)).scan


def good_scans(part=PLATE, count=5, first_seed=0):
    seeds = range(first_seed, first_seed + count)
    return [scan(part.varied(np.random.default_rng(seed)), seed, yaw=1.3 * seed + 0.2) for seed in seeds]


@cache
def taught():
    return calibrate(good_scans(), background=BELT, settings=SETTINGS)


def judged(bank, *scans):
    with Detector(bank, device="cpu") as detector:
        return [detector.inspect(each) for each in scans]
