"""Machined parts drawn from a seed. Bodies are sized in millimetres, and their features in a sensor's pixels."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.sim.machined import Feature, FeatureKind, MachinedPart

SMALLEST_PIXELS, SCREW_PIXELS = 8, 14
_WALL_MM = 3.0  # the least material around a feature, which leaves room to move it
_TRIES = 500


def draw_part(family: str, seed: int, pixel_mm: float = 0.36) -> MachinedPart:
    """Each has at least one hole, pin and notch, none of them under `SMALLEST_PIXELS` wide."""
    if family not in _FAMILIES:
        raise Trt3dadError(f"there is no family of parts {family!r}; choose from {', '.join(FAMILIES)}")
    return _FAMILIES[family](np.random.default_rng([seed, FAMILIES.index(family)]), pixel_mm)


def scattered(part: MachinedPart, kind: FeatureKind, width_mm: float, rng: np.random.Generator) -> MachinedPart:
    """With one more feature, last in its list, at a random place that is clear of the others."""
    for _ in range(_TRIES):
        x, y = rng.uniform(-0.5, 0.5, 2) * (part.length_mm, part.width_mm)
        if kind == "notch":
            feature = _notch(part, x, y, width_mm)
        elif kind == "slot":
            feature = _round(part, kind, x, y, width_mm)
            feature = replace(feature, length_mm=width_mm * rng.uniform(2, 3), angle_rad=rng.integers(2) * np.pi / 2)
        else:
            feature = _round(part, kind, x, y, width_mm, rng.uniform(2, 7) if kind == "pin" else 0.0)
        if _has_room(part, feature):
            return part.adding(feature)
    raise Trt3dadError(f"the part has no room for a {kind} of {width_mm:.1f} mm; use another seed or a finer sensor")


def _plate(rng: np.random.Generator, pixel_mm: float) -> MachinedPart:
    part = MachinedPart(rng.uniform(85, 120), rng.uniform(55, 78), rng.uniform(2, 6), rng.uniform(0, 0.25))
    kinds: list[FeatureKind] = ["notch", "slot", "hole", "hole", "pin"]
    kinds += rng.choice(["hole", "hole", "pin"], rng.integers(1, 4)).tolist()
    for kind in kinds:
        part = scattered(part, kind, _pixels(rng, 14 if kind == "slot" else 26) * pixel_mm, rng)
    return part


def _flange(rng: np.random.Generator, pixel_mm: float) -> MachinedPart:
    """A hub with a bore, and a circle of bolt holes. Only a dowel and a notch tell how it is turned."""
    diameter = rng.uniform(85, 115)
    part = MachinedPart(diameter, diameter, rng.uniform(4, 8), 1.0)
    hub = diameter * rng.uniform(0.28, 0.38)
    part = part.adding(_round(part, "pin", 0, 0, hub, rng.uniform(4, 10)))
    part = part.adding(_round(part, "hole", 0, 0, hub * rng.uniform(0.4, 0.6)))
    bolts, bolt_mm, circle = rng.choice([4, 6, 8]), _pixels(rng, 22) * pixel_mm, diameter * rng.uniform(0.35, 0.39)
    for angle in np.arange(bolts) * 2 * np.pi / bolts:
        part = part.adding(_round(part, "hole", circle * np.cos(angle), circle * np.sin(angle), bolt_mm))
    return _with_small(part, ("notch", "pin"), pixel_mm, rng)


def _assembly(rng: np.random.Generator, pixel_mm: float) -> MachinedPart:
    """A housing whose rim carries six screw heads."""
    part = MachinedPart(rng.uniform(95, 118), rng.uniform(68, 80), rng.uniform(4, 8), rng.uniform(0.1, 0.3))
    length, width = part.length_mm - rng.uniform(40, 50), part.width_mm - rng.uniform(38, 42)
    part = part.adding(Feature(0, 0, length, width, 0, 0.4, name="boss_1", kind="boss", height_mm=rng.uniform(5, 12)))
    head_mm = rng.uniform(2, 3.5)
    for x in (-1, 0, 1):
        for y in (-1, 1):
            place = x * (part.length_mm / 2 - 10), y * (part.width_mm / 2 - 8)
            part = part.adding(_round(part, "pin", *place, SCREW_PIXELS * pixel_mm, head_mm))
    return _with_small(part, ("notch", "hole", "hole"), pixel_mm, rng)


_FAMILIES: dict[str, Callable[[np.random.Generator, float], MachinedPart]] = {
    "plate": _plate,
    "flange": _flange,
    "assembly": _assembly,
}
FAMILIES = tuple(_FAMILIES)


def _with_small(
    part: MachinedPart, kinds: tuple[FeatureKind, ...], pixel_mm: float, rng: np.random.Generator
) -> MachinedPart:
    for kind in kinds:
        part = scattered(part, kind, _pixels(rng, 16) * pixel_mm, rng)
    return part


def _pixels(rng: np.random.Generator, most: float) -> int:
    """A width, with the small ones the likeliest."""
    return int(SMALLEST_PIXELS * (most / SMALLEST_PIXELS) ** rng.random())


def _round(
    part: MachinedPart, kind: FeatureKind, x: float, y: float, width_mm: float, height_mm: float = 0.0
) -> Feature:
    name = f"{kind}_{1 + sum(each.kind == kind for each in part.features)}"
    return Feature(float(x), float(y), width_mm, width_mm, name=name, kind=kind, height_mm=height_mm)


def _notch(part: MachinedPart, x: float, y: float, width_mm: float) -> Feature:
    """As deep as it is wide, at the point of the body's edge that is nearest to (x, y)."""
    here, along_x, along_y = part.body.distance(x + np.array([0, 1e-6, 0]), y + np.array([0, 0, 1e-6])).tolist()
    angle = math.atan2(along_y - here, along_x - here)
    notch = _round(part, "notch", x - here * math.cos(angle), y - here * math.sin(angle), width_mm)
    return replace(notch, length_mm=2 * width_mm, angle_rad=angle, roundness=0.3)


def _has_room(part: MachinedPart, feature: Feature) -> bool:
    x, y = np.vstack([feature.polygon(), (feature.x_mm, feature.y_mm)]).T
    if feature.kind == "notch":  # there must be material on both sides of it, which a corner lacks
        inward = np.exp(1j * feature.angle_rad)
        beside = x[-1] + 1j * y[-1] + inward * (np.array([1j, -1j]) * (feature.width_mm / 2 + _WALL_MM) - 1.5)
        inside = part.body.distance(beside.real, beside.imag).max() < 0
    else:
        inside = part.body.distance(x, y).max() < -_WALL_MM
    # Between a raised feature and its neighbour, leave what it hides from a slanting sensor.
    return bool(inside) and all(
        min(other.distance(x, y).min(), feature.distance(*other.polygon().T).min())
        > _WALL_MM + max(other.height_mm, feature.height_mm) / 4
        for other in part.features
    )
