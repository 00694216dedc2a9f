"""Holds a scan's measurements to the drawing, and says in words what is wrong."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.drawing import COLUMNS, Drawing, Limit, in_plan, is_ignored
from trt3dad.runtime.measure.gauge import Gauge, Reading, Specimen
from trt3dad.runtime.measure.spec import PART, DimensionName
from trt3dad.runtime.result import Defect, Measurement

MISSING_RATIO = 10.0
"""The score of a missing feature, which has no value to compare with a tolerance."""
_FAULTS: dict[DimensionName, tuple[str, str]] = {
    "diameter": ("too small", "too large"),
    "length": ("too short", "too long"),
    "width": ("too narrow", "too wide"),
    "height": ("too low", "too high"),
    "flatness": ("", "out of flat"),
    "position": ("", "out of position"),
}


@dataclass
class Inspection:
    """What the drawing makes of one scan."""

    reading: Reading | None = None
    measurements: dict[str, Measurement] = field(default_factory=dict)
    ratio: float = 0.0
    """The worst deviation over its tolerance."""
    faults: list[str] = field(default_factory=list)
    unmeasured: list[str] = field(default_factory=list)
    defects: list[Defect] = field(default_factory=list)


class DrawingCheck:
    def __init__(self, device: Device, drawing: Drawing) -> None:
        survey, self._drawing = drawing.survey, drawing
        face = survey.body.face.copy()
        face[is_ignored(survey, drawing.zones, face), 3] = 0
        self._gauge = Gauge(device, survey.features, replace(survey.body, face=face), survey.pixel_mm)
        self._places_mm = {
            name: in_plan(survey, each.at_mm).tolist() for name, each in drawing.callouts.items() if each.at_mm
        }

    def __call__(self, specimen: Specimen, origin_mm: Array) -> Inspection:
        """`specimen` lies in the template's frame, and its points around `origin_mm` of the scan's."""
        specimen = specimen.moved(self._drawing.survey.T_plan_template)
        reading = self._gauge(specimen)
        inspection, rows = Inspection(reading), reading.values_mm.tolist()
        for name, callout in self._drawing.callouts.items():
            faults, unmeasured, row = [], False, rows[callout.row]
            for key, limit in callout.limits.items():
                values_mm = [row[column] for column in COLUMNS[key]]
                value_mm = math.dist(values_mm, self._places_mm[name][:2]) if key == "position" else values_mm[0]
                inspection.measurements[f"{name}.{key}"] = _measurement(value_mm, limit)
                if math.isnan(value_mm):
                    unmeasured = True
                    continue
                error_mm = round(value_mm - limit.nominal_mm, 4)
                inspection.ratio = max(inspection.ratio, abs(error_mm) / limit.tolerance_mm)
                if abs(error_mm) > limit.tolerance_mm:
                    faults.append(_fault(name, key, error_mm, limit.tolerance_mm))
            if name != PART and reading.missing[callout.row]:
                faults, inspection.ratio = [f"{name} missing"], max(inspection.ratio, MISSING_RATIO)
            elif unmeasured:
                inspection.unmeasured.append(name)
            if faults and name != PART:
                inspection.defects.append(self._defect(name, specimen, origin_mm, reading))
            inspection.faults += faults
        return inspection

    def unseen(self) -> Inspection:
        """For a part that shows another side. Only a stated tolerance then counts as unmeasured."""
        callouts = self._drawing.callouts.items()
        return Inspection(
            measurements={
                f"{name}.{key}": _measurement(math.nan, limit)
                for name, callout in callouts
                for key, limit in callout.limits.items()
                if limit.stated
            },
            unmeasured=[name for name, callout in callouts if any(limit.stated for limit in callout.limits.values())],
        )

    def _defect(self, name: str, specimen: Specimen, origin_mm: Array, reading: Reading) -> Defect:
        feature = self._drawing.feature(name)
        place_mm = np.array([feature.x_mm, feature.y_mm, feature.top_mm])
        filled = feature.kind != "pin" and reading.missing[self._drawing.callouts[name].row]
        return Defect(
            kind="extra" if filled else "missing",
            center_mm=(apply(np.linalg.inv(specimen.T_plan_part), place_mm) + origin_mm).tolist(),
            depth_mm=0.0,
            area_mm2=math.pi / 4 * feature.length_mm * feature.width_mm,
        )


def _measurement(value_mm: float, limit: Limit) -> Measurement:
    value = None if math.isnan(value_mm) else round(value_mm, 4)
    return Measurement(value_mm=value, nominal_mm=limit.nominal_mm, tolerance_mm=limit.tolerance_mm)


def _fault(name: str, key: DimensionName, error_mm: float, tolerance_mm: float) -> str:
    """With as many digits as it takes to show the error beyond its limit."""
    digits = next((digits for digits in (2, 3) if round(abs(error_mm), digits) > tolerance_mm), 4)
    return f"{name} is {abs(error_mm):.{digits}f} mm {_FAULTS[key][error_mm > 0]} (limit {tolerance_mm:g})"
