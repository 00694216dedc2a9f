"""Holds a scan's measurements to the drawing, and says in words what is wrong."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.finding import Finding
from trt3dad.runtime.framing import has_straight_rays
from trt3dad.runtime.geometry.frames import apply, transform
from trt3dad.runtime.measure.datum import Datum
from trt3dad.runtime.measure.drawing import COLUMNS, Drawing, Limit, in_plan, is_ignored
from trt3dad.runtime.measure.gauge import Gauge, Specimen
from trt3dad.runtime.measure.handover import Handover
from trt3dad.runtime.measure.spec import PART, DimensionName
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.result import CheckScore, Defect, Measurement
from trt3dad.runtime.shape.dimensions import floor_beside
from trt3dad.runtime.shape.explained import Explained
from trt3dad.runtime.shape.reasons import describe_defects

_NO_VALUE_RATIO = 2.0  # the score of a feature that has no value to hold against its tolerance
_FROM_ABOVE = 0.5  # the cosine within which a view shows the features
_MOST_NAMED = 3
_FAULTS: dict[DimensionName, tuple[str, str]] = {
    "diameter": ("too small", "too large"),
    "length": ("too short", "too long"),
    "width": ("too narrow", "too wide"),
    "height": ("too low", "too high"),
    "flatness": ("", "out of flat"),
    "position": ("", "out of position"),
}


class _Fault(NamedTuple):
    name: str
    key: DimensionName | None = None
    """None if the feature is missing."""
    error_mm: float = _NO_VALUE_RATIO
    tolerance_mm: float = 1.0

    @property
    def ratio(self) -> float:
        return abs(self.error_mm) / self.tolerance_mm

    @property
    def how(self) -> str:
        return _FAULTS[self.key][self.error_mm > 0] if self.key else "missing"

    def __str__(self) -> str:
        """With as many digits as it takes to show the error beyond its limit."""
        if self.key is None:
            return f"{self.name} missing"
        digits = next((digits for digits in (2, 3) if round(abs(self.error_mm), digits) > self.tolerance_mm), 4)
        return f"{self.name} is {abs(self.error_mm):.{digits}f} mm {self.how} (limit {self.tolerance_mm:g})"


class Gauged(NamedTuple):
    """One scan, held to the drawing."""

    measurements: dict[str, Measurement]
    reading_mm: Array
    faults: list[_Fault]
    unmeasured: list[str]
    worst: float
    """The largest share of a tolerance that is used and not exceeded."""
    explained: Explained
    T_plan_scan: Array


def specimen_of(part: Part, alignment: Alignment) -> Specimen:
    """In the template's frame."""
    viewpoint, floor = alignment.viewpoint, floor_beside(part, alignment)
    if viewpoint is None:
        return Specimen(part.cloud.grid, alignment.T_template_part)
    own_pixels = part.camera is not None and has_straight_rays(part.camera)
    surface = part.view(viewpoint) if own_pixels else part.cloud.grid
    return Specimen(surface, alignment.T_template_part, floor, viewpoint.eye[:3])


class DrawingCheck:
    """Adds the named features to what the shape check found."""

    def __init__(self, device: Device, drawing: Drawing) -> None:
        survey, self._drawing = drawing.survey, drawing
        face = survey.body.face.copy()
        face[is_ignored(survey, drawing.zones, face), 3] = 0
        self._gauge = Gauge(device, survey.features, replace(survey.body, face=face), survey.pixel_mm)
        self._datum = Datum(survey.features, survey.body, survey.pixel_mm) if survey.has_datum else None
        callouts = drawing.callouts.items()
        self._limits = [(name, key, limit) for name, each in callouts for key, limit in each.limits.items()]
        self._handover = Handover(drawing)
        features = drawing.stated.features.items()
        self._required = {
            f"{name}.{key}" for name, each in features for key in each.dimensions
        }  # by nominal or tolerance
        self._needs_datum = any(key == "position" and limit.stated for _, key, limit in self._limits)
        self._places_mm = {name: in_plan(survey, each.at_mm)[:2].tolist() for name, each in callouts if each.at_mm}

    def measure(self, part: Part, alignment: Alignment) -> Gauged | None:
        """None for a part that shows another side."""
        specimen = specimen_of(part, alignment).moved(self._drawing.survey.T_plan_template)
        if specimen.sight is not None and specimen.sight[2] < _FROM_ABOVE:
            return None
        reading, callouts = self._gauge(specimen), self._drawing.callouts
        reading_mm = self._datum(reading) if self._datum else reading.values_mm
        rows, missing = reading_mm.tolist(), [*reading.missing.tolist(), False]
        measurements, unmeasured, worst = {}, [], 0.0
        faults = [_Fault(name) for name in callouts if missing[callouts[name].row]]
        adrift = self._needs_datum and self._datum and self._datum.lacks_an_end(reading)
        for name, key, limit in self._limits:
            label = f"{name}.{key}"
            if adrift and key == "position" and limit.stated:
                measurements[label] = _measurement(math.nan, limit)
                unmeasured.append(label)
                continue
            values_mm = [rows[callouts[name].row][column] for column in COLUMNS[key]]
            value_mm = round(math.dist(values_mm, self._places_mm[name]) if key == "position" else values_mm[0], 4)
            measurements[label], error_mm = _measurement(value_mm, limit), round(value_mm - limit.nominal_mm, 4)
            required = label in self._required
            if alignment.partial and not required:  # whole scans say nothing of how well one side reads
                continue
            if math.isnan(value_mm):
                # The shape check holds the part's size too. One scan with biased edges cannot show which features
                # can be read in every pose.
                optional = not required and (name == PART or self._drawing.survey.edge_bias_mm)
                excused = optional or missing[callouts[name].row]
                unmeasured += [] if excused else [label if name == PART else name]
            elif (ratio := abs(error_mm) / limit.tolerance_mm) > 1:
                faults.append(_Fault(name, key, error_mm, limit.tolerance_mm))
            else:
                worst = max(worst, ratio)
        explained = self._handover(reading.values_mm, specimen.sight, alignment.placement)
        T_plan_scan = specimen.T_plan_part @ transform(shift=-part.cloud.origin_mm)
        return Gauged(measurements, reading_mm, faults, unmeasured, worst, explained, T_plan_scan)

    def joined(self, gauged: Gauged, shape: Finding) -> Finding:
        finding = _scored(replace(shape, measurements=gauged.measurements, reading_mm=gauged.reading_mm), gauged.worst)
        faults = gauged.faults
        if shape.defects and f"{PART}.flatness" not in self._required:
            # A dent bends the fitted surface a little, and is the better name for it.
            faults = [fault for fault in faults if fault.key != "flatness" or fault.ratio >= shape.score.ratio]
        if faults:
            return self._with_faults(finding, faults, gauged.T_plan_scan)
        if shape.defects:
            return self._located(finding, gauged.T_plan_scan)
        remedy = "check for glints, dirt and shadows there, and scan it again"
        return _with_unmeasured(finding, gauged.unmeasured, remedy)

    def unseen(self, shape: Finding) -> Finding:
        """For a part that shows another side. The shape check holds that, but nothing that is stated is held."""
        measurements = {f"{name}.{key}": _measurement(math.nan, limit) for name, key, limit in self._limits}
        required = [label for label in measurements if label in self._required]
        return _with_unmeasured(replace(shape, measurements=measurements), required, "lay the part as in its picture")

    def _feature_at(self, defect: Defect, T_plan_scan: Array, names: Iterable[str]) -> str | None:
        """The smallest of these features that the defect touches."""
        x_mm, y_mm, _ = apply(T_plan_scan, np.array(defect.center_mm))
        features, reach_mm = {name: self._drawing.feature(name) for name in names}, 4 * self._drawing.survey.pixel_mm
        near = [name for name, each in features.items() if each.distance_mm(complex(x_mm, y_mm)) < reach_mm]
        return min(near, key=lambda name: features[name].length_mm, default=None)

    def _located(self, shape: Finding, T_plan_scan: Array) -> Finding:
        """The shape check's reason ends with its worst defect."""
        name = self._feature_at(shape.defects[0], T_plan_scan, self._places_mm)
        return replace(shape, reason=f"{shape.reason} at {name}") if name else shape

    def _with_faults(self, shape: Finding, faults: list[_Fault], T_plan_scan: Array) -> Finding:
        """A defect that the shape check found at a faulty feature takes its name, and is not told twice."""
        if any(fault.name != PART and fault.key in (None, "height") for fault in faults):  # its top may be that pin's
            faults = [fault for fault in faults if fault[:2] != (PART, "height")]
        faults = sorted(faults, key=lambda fault: (fault.key is not None, fault.name != PART, -fault.ratio))
        named, others = [], list(shape.defects)
        for name in dict.fromkeys(fault.name for fault in faults if fault.name != PART):
            feature, worst = self._drawing.feature(name), next(each for each in faults if each.name == name)
            centre_mm = apply(
                np.linalg.inv(T_plan_scan), np.array([feature.x_mm, feature.y_mm, feature.top_mm])
            ).tolist()
            own = [defect for defect in others if self._feature_at(defect, T_plan_scan, [name])]
            others = [defect for defect in others if defect not in own]
            filled = feature.kind != "pin" and worst.key is None
            area_mm2 = math.pi / 4 * feature.length_mm * feature.width_mm
            place = Defect(kind="extra" if filled else "missing", center_mm=centre_mm, depth_mm=0.0, area_mm2=area_mm2)
            named += [defect.model_copy(update={"name": f"{name} {worst.how}"}) for defect in own or [place]]
        reasons = [str(fault) for fault in faults[:_MOST_NAMED]]
        reasons[-1] += f" (and {len(faults) - _MOST_NAMED} more)" * (len(faults) > _MOST_NAMED)
        # A far plainer flaw elsewhere is the likelier cause: a dent bends the face's fit too.
        worst_ratio = max(fault.ratio for fault in faults)
        if others:
            reasons.insert(
                0 if faults[0].key and shape.score.ratio > 2 * worst_ratio else len(reasons), describe_defects(others)
            )
        finding = replace(shape, reason="; ".join(reasons), conclusive=True, defects=named + others)
        return _scored(finding, worst_ratio)


def _with_unmeasured(finding: Finding, names: list[str], remedy: str) -> Finding:
    if not names or finding.score.ratio > 1:
        return finding
    names = list(dict.fromkeys(names))
    reason = f"{', '.join(names[:_MOST_NAMED])}{' and others' * (len(names) > _MOST_NAMED)} could not be measured"
    return _scored(replace(finding, reason=f"{reason}; {remedy}", conclusive=False), _NO_VALUE_RATIO)


def _scored(finding: Finding, ratio: float) -> Finding:
    return replace(finding, score=CheckScore(score=max(finding.score.ratio, ratio), limit=1.0))


def _measurement(value_mm: float, limit: Limit) -> Measurement:
    value = None if math.isnan(value_mm) else value_mm
    return Measurement(value_mm=value, nominal_mm=limit.nominal_mm, tolerance_mm=limit.tolerance_mm)
