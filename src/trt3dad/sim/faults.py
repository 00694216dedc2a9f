"""Parts that are made wrong by a little: in one feature, or in size."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.sim.catalogue import SMALLEST_PIXELS, scattered
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.machined import Feature, FeatureKind, MachinedPart
from trt3dad.sim.sensors import Sensor

FEATURE_KINDS = tuple(f"{how}_{what}" for how in ("absent", "extra", "moved") for what in ("hole", "pin", "notch"))
SIZE_KINDS = ("long", "thick", "bowed")
_MOVED_PIXELS, _LONG_PIXELS, _THICK_NOISES, _BOW_NOISES = 3, 3, 5, 10
_EXTRA_PIXELS = (SMALLEST_PIXELS, SMALLEST_PIXELS, 10, 14)


@dataclass(frozen=True)
class Fault:
    part: MachinedPart | CurvedPart
    note: str
    feature: Feature | None = None
    """The one that is absent, extra or moved."""


def with_fault(part: MachinedPart | CurvedPart, kind: str, sensor: Sensor, rng: np.random.Generator) -> Fault:
    """`kind` is one of FEATURE_KINDS or SIZE_KINDS. The sensor's pixel and noise set the fault's size."""
    if kind == "long":
        return Fault(part.resized(longer_mm=(mm := _LONG_PIXELS * sensor.pixel_mm)), f"{mm:.2f} mm too long")
    if kind == "thick":
        return Fault(part.resized(thicker_mm=(mm := _THICK_NOISES * sensor.noise_mm)), f"{mm:.2f} mm too thick")
    if kind == "bowed":
        return Fault(part.resized(bow_mm=(mm := _BOW_NOISES * sensor.noise_mm)), f"bowed by {mm:.2f} mm")
    if not isinstance(part, MachinedPart):
        raise Trt3dadError(f"a mesh has no named features; {kind} needs a machined part, such as plate:1")

    how, what = kind.split("_")
    if how == "extra":
        part = scattered(part, cast(FeatureKind, what), float(rng.choice(_EXTRA_PIXELS)) * sensor.pixel_mm, rng)
        feature = part.features[-1]
    else:
        choices = [each for each in part.features if each.kind == what]
        feature = choices[rng.integers(len(choices))]
        part = part.without(feature.name) if how == "absent" else _moved(part, feature, sensor.pixel_mm, rng)
    height = f", {feature.height_mm:.1f} mm high" if feature.height_mm else ""
    return Fault(part, f"{feature.name} {how}: {feature.width_mm / sensor.pixel_mm:.0f} pixels wide{height}", feature)


def _moved(part: MachinedPart, feature: Feature, pixel_mm: float, rng: np.random.Generator) -> MachinedPart:
    """A notch slides along its edge, and the others move any way."""
    along_edge = feature.angle_rad + rng.choice([-1, 1]) * np.pi / 2
    angle, step_mm = along_edge if feature.kind == "notch" else rng.uniform(0, 2 * np.pi), _MOVED_PIXELS * pixel_mm
    x_mm, y_mm = feature.x_mm + step_mm * math.cos(angle), feature.y_mm + step_mm * math.sin(angle)
    return part.changed(feature.name, x_mm=x_mm, y_mm=y_mm)
