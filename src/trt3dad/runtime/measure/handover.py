"""What a specification takes over from the shape check: its zones, and the surroundings of each stated tolerance."""

from dataclasses import replace

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.measure.drawing import Callout, Drawing
from trt3dad.runtime.measure.features import SIDE_DIRECTIONS
from trt3dad.runtime.measure.spec import PART, DimensionName
from trt3dad.runtime.shape.template import Zone

_EDGE_PIXELS = 1.5  # how far beyond its tolerance an edge's pixels reach
_SMALL_PIXELS = 12  # the radius up to which a pin's top is too small to tell a dent from its height


def user_zones(drawing: Drawing) -> list[Zone]:
    """The smallest first, since the first zone that holds a flaw sets its limits."""
    boxes = [(np.reshape(zone.box_mm, (2, 3)), zone) for zone in drawing.zones.values()]
    return [
        Zone(
            _to_cube(box.mean(axis=0), (box[1] - box[0]) / 2) @ drawing.T_drawing_template,
            zone.defect_depth_mm,
            zone.defect_area_mm2,
        )
        for box, zone in sorted(boxes, key=lambda pair: np.prod(pair[0][1] - pair[0][0]))
    ]


def stated_zones(drawing: Drawing) -> list[Zone]:
    """Wherever an edge or a pin's top may lie within its stated tolerances."""
    zones = [zone for name in drawing.callouts for zone in (_ends(drawing) if name == PART else _around(drawing, name))]
    return [replace(zone, T_cube_template=zone.T_cube_template @ drawing.survey.T_plan_template) for zone in zones]


def allowances(drawing: Drawing) -> Measures:
    """Added to the shape check's limits on size and bow, so that the stated tolerances are reached first."""
    part = drawing.callouts.get(PART, Callout(-1, None, {}))
    size_mm, flatness_mm = max(_stated_mm(part, "length"), _stated_mm(part, "width")), _stated_mm(part, "flatness")
    height_mm = max((_stated_mm(each, "height") for each in drawing.callouts.values()), default=0.0)
    return {
        "length_mm": 2 * size_mm,
        "width_mm": 2 * size_mm,
        "bow_mm": 2 * flatness_mm,
        "thickness_mm": 2 * (flatness_mm + height_mm),
        **dict.fromkeys(("height_mm", "level_mm"), 2 * (flatness_mm + _stated_mm(part, "height"))),
    }


def _around(drawing: Drawing, name: str) -> list[Zone]:
    """In the plan."""
    feature, callout, pixel_mm = drawing.feature(name), drawing.callouts[name], drawing.survey.pixel_mm
    if not any(limit.stated for limit in callout.limits.values()):
        return []
    size_mm = max(_stated_mm(callout, key) for key in ("diameter", "length", "width"))
    band_mm = _stated_mm(callout, "position") + size_mm / 2 + _EDGE_PIXELS * pixel_mm
    height_mm, radius_mm = _stated_mm(callout, "height"), feature.width_mm / 2
    low_mm, high_mm = feature.foot_mm - band_mm, max(feature.top_mm, feature.crown_mm[2]) + height_mm + band_mm
    middle_mm = np.array([feature.x_mm, feature.y_mm, (low_mm + high_mm) / 2])
    half_mm = np.array([feature.length_mm / 2 + band_mm, radius_mm + band_mm, (high_mm - low_mm) / 2])
    T_cube_plan = _to_cube(middle_mm, half_mm, feature.angle_rad)
    if feature.kind == "slot":
        return [Zone(T_cube_plan)]
    if height_mm and radius_mm < _SMALL_PIXELS * pixel_mm:
        return [Zone(T_cube_plan, bore=0.0)]
    rim = Zone(T_cube_plan, bore=max(radius_mm - band_mm, 0) / half_mm[1])
    top = Zone(
        _to_cube(middle_mm, half_mm + np.array([band_mm, band_mm, 0])), height_mm + drawing.survey.noise_mm, bore=0.0
    )
    return [rim, top] if height_mm else [rim]


def _ends(drawing: Drawing) -> list[Zone]:
    """In the plan: a strip at each end whose distance is stated, or a ring around a round part."""
    survey, part, zones = drawing.survey, drawing.callouts[PART], []
    height_mm = float(np.nanmax(survey.top_view.heights_mm)) + 10 * survey.pixel_mm
    for direction, side in zip(SIDE_DIRECTIONS, survey.body.sides, strict=False):
        if tolerance_mm := _stated_mm(part, "length" if direction.real else "width"):
            end_mm, band_mm = (
                ((side[:, 0] + 1j * side[:, 1]) / direction).real.max(),
                tolerance_mm / 2 + survey.pixel_mm,
            )
            if survey.body.is_round:
                half_mm = np.array([end_mm + band_mm, end_mm + band_mm, height_mm])
                return [Zone(_to_cube(np.zeros(3), half_mm), bore=(end_mm - band_mm) / half_mm[0])]
            middle_mm = np.array([direction.real, direction.imag, 0]) * end_mm
            zones.append(Zone(_to_cube(middle_mm, np.array([band_mm, 1e6, height_mm]), float(np.angle(direction)))))
    return zones


def _stated_mm(callout: Callout, key: DimensionName) -> float:
    limit = callout.limits.get(key)
    return limit.tolerance_mm if limit and limit.stated else 0.0


def _to_cube(middle_mm: Array, half_mm: Array, angle_rad: float = 0.0) -> Array:
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    R = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) / half_mm[:, None]
    return transform(R, -R @ middle_mm)
