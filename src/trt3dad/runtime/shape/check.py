"""Holds a part's deviations, its completeness and its size against their limits."""

import math
from dataclasses import replace

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device
from trt3dad.runtime.finding import OF_THE_SCAN, SIGNED, Finding, MeasureName, Measures
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment, Target
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.result import CheckScore
from trt3dad.runtime.settings import ShapeSettings
from trt3dad.runtime.shape.defects import Fault, Finder, merged
from trt3dad.runtime.shape.deviation import Deviations, Noise, begin_largest
from trt3dad.runtime.shape.dimensions import T_scan_template, form_measures, height_mm
from trt3dad.runtime.shape.explained import Explained
from trt3dad.runtime.shape.outline import Outline
from trt3dad.runtime.shape.presence import by_patches, by_sight
from trt3dad.runtime.shape.reasons import describe_defects, describe_measure
from trt3dad.runtime.shape.template import Template, Zone
from trt3dad.runtime.shape.tuning import MOST_DEFECTS, MOST_FAULTS, UNJUDGED, ZONE_SHARE

_LOCAL: tuple[MeasureName, ...] = ("deviation", "material_px", "outline_mm")


def limits_in_force(template: Template, learned: Measures, settings: ShapeSettings) -> Measures:
    limits = dict(learned)
    if settings.defect_depth_mm is not None and not template.surface.flex_mm:
        limits["bow_mm"] = settings.defect_depth_mm
    return limits


class ShapeCheck:
    """For one resting pose."""

    def __init__(self, device: Device, template: Template, limits: Measures, settings: ShapeSettings) -> None:
        self.target = Target(SurfaceIndex(device, template.surface), template.initial, template.usual_coefficients)
        self._template, self._settings = template, settings
        self._limits = limits_in_force(template, limits, settings)
        self._noise = Noise(device, template.noise, device.upload(template.patches.rings, np.int32))
        self._outline = Outline.of(self.target.index) if "outline_mm" in limits else None
        if template.surface.closed:  # whole scans show how large a gap chance leaves, only under another name
            self._limits["blind_px"] = max(limits["blind_px"], limits["material_px"])

    def __call__(self, part: Part, alignment: Alignment, explained: Explained | None = None) -> Finding:
        explained = explained or Explained()
        template, limits, device = self._template, self._limits, part.device
        measures: Measures = {"misfit": 1 - alignment.fit}
        if measures["misfit"] > limits["misfit"]:  # distances from a wrong pose are no dents
            score = CheckScore(score=measures["misfit"] / limits["misfit"], limit=1.0)
            return Finding(score, measures, describe_measure("misfit", measures["misfit"], 0.0))

        zones = [*template.zones, *explained.strips]
        deviations = Deviations.of(part, alignment, zones, explained.levelled(part, alignment), template.biased_rims)
        responses = deviations.respond(self._noise)
        scored = deviations.scores(responses, self._noise, limits["deviation"])
        largest = begin_largest(device, scored)
        if alignment.viewpoint is None:
            presence = by_patches(part, template.patches, responses, zones)
        else:
            air = self.target.index.free_space
            presence = by_sight(part, alignment, deviations, air, template.zones, self._outline, explained)
        measures |= presence.measures(alignment) | form_measures(alignment.form.beyond(template.usual_coefficients))
        measures["deviation"] = largest() * limits["deviation"]
        if "height_mm" in limits and (above_mm := height_mm(part, alignment)) is not None:
            measures["height_mm"] = above_mm - template.usual_height_mm
        if template.level is not None and part.camera is not None:
            measures["level_mm"] = float(template.level @ T_scan_template(part, alignment)[:, 3])
        if alignment.partial:  # one side shows its sizes only by an outline of points
            limits = limits | {name: limits[name] + 2 * part.spacing_mm for name in SIGNED if name in limits}
        ratios = {name: abs(explained.beyond(name, value)) / limits[name] for name, value in measures.items()}
        if not all(map(math.isfinite, ratios.values())):
            raise ScanError("its shape could not be measured; scan it again")

        faults: list[Fault] = []
        if any(ratios.get(name, 0) > 1 for name in (*_LOCAL, "blind_px")):
            finder, scores = Finder(part, alignment, deviations), device.download(scored)
            by_depth = [*finder.dents_and_bumps(scores, responses, template.patches)] if ratios["deviation"] > 1 else []
            seen = [*finder.missing_and_extra(presence, limits["material_px"])]
            seen += finder.broken_outline(presence, limits["blind_px"])
            seen, by_depth = ([*map(self._as_stated, each)] for each in (seen, by_depth))
            faults = merged(*([fault for fault in each if fault.score > 1] for each in (seen, by_depth)))
            if presence.edges and ratios["blind_px"] <= 1:  # the border of a blind patch is no edge of the part
                moved = finder.moved_edges(presence.edges, limits["outline_mm"])
                # Their offsets are sideways, so no stated depth applies.
                moved = (replace(fault, score=self._score_in(None, fault)) for fault in moved)
                faults += [fault for fault in moved if not any(map(fault.meets, faults))]
            faults = sorted(
                faults + [fault for fault in seen + by_depth if fault.score <= 1], key=lambda fault: -fault.score
            )
        # A defect speaks for its measure, since a stated limit may let it through, unless there are too many to name.
        # How much of a good part can be judged varies widely, so that enters the score only once it fails.
        counted = {
            name: ratio
            for name, ratio in ratios.items()
            if (ratio > 1) == (name in OF_THE_SCAN)
            or name not in (*(_LOCAL if len(faults) < MOST_FAULTS else ()), *OF_THE_SCAN)
        }
        defects = [fault.defect for fault in faults if fault.score > 1][:MOST_DEFECTS]
        failed = sorted(
            (name for name, ratio in counted.items() if ratio > 1),
            key=lambda name: (name not in SIGNED, -counted[name]),
        )
        words = {
            name: describe_measure(name, explained.beyond(name, measures[name]), part.spacing_mm) for name in failed
        }
        flaws = [words[name] for name in failed if name not in OF_THE_SCAN] + (
            [describe_defects(defects)] if defects else []
        )

        def point_scores() -> Buffer:
            scores, sigmas_mm = device.download_all(scored, responses.sigmas_mm)
            if faults:
                scores = deviations.without_echoes(scores, sigmas_mm, self._noise, limits["deviation"])
            too_noisy = sigmas_mm > UNJUDGED * template.noise.usual_mm
            return device.upload(_map(np.where(too_noisy & (scores <= 1), np.nan, scores), faults))

        score = CheckScore(score=max([*counted.values(), *(fault.score for fault in faults)]), limit=1.0)
        reason = "; ".join(flaws or words.values())
        return Finding(score, measures, reason, bool(flaws) or not failed, defects, point_scores, presence.coverage)

    def _as_stated(self, fault: Fault) -> Fault:
        """A flaw that lies in several zones, or partly in none, is held to the strictest of them."""
        zones, left = list[Zone | None](), np.ones(len(fault.points_mm), bool)
        for zone in (zone for zone in self._template.zones if not zone.ignored):
            inside = left & zone.holds(fault.points_mm)
            zones, left = zones + [zone] * bool(inside.mean() > ZONE_SHARE), left & ~inside
        zones += [None] * bool(left.mean() > ZONE_SHARE or not zones)
        return replace(fault, score=max(self._score_in(zone, fault) for zone in zones))

    def _score_in(self, zone: Zone | None, fault: Fault) -> float:
        """A flaw must both stand out of the good parts and reach the limits in mm."""
        defect, score = fault.defect, fault.score
        gentle = defect.kind in ("dent", "bump")  # a hole in a thin sheet is shallow too
        stated_mm = (zone and zone.defect_depth_mm) or (gentle and self._settings.defect_depth_mm)
        if (depth_mm := stated_mm or self._template.least_depth_mm) and defect.depth_mm:
            score = min(score, abs(defect.depth_mm) / depth_mm)
        if gentle and (area_mm2 := (zone and zone.defect_area_mm2) or self._settings.defect_area_mm2):
            score = min(score, defect.area_mm2 / area_mm2)
        return score


def _map(scores: Array, faults: list[Fault]) -> Array:
    """Each defect's points peak at its score, so the map crosses 1 just where the check does."""
    shown = scores.copy()
    for fault in reversed(faults):
        own = scores[fault.rows]
        gentle = fault.defect.kind in ("dent", "bump") and np.nan_to_num(own).max(initial=0) > 1
        shown[fault.rows] = own * (fault.score / np.nanmax(own)) if gentle else fault.score
    return shown
