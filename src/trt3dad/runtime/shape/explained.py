"""Deviations of one scan that the shape check leaves alone, since they are measured and held to a tolerance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.finding import MeasureName
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.shape.defects import Fault
from trt3dad.runtime.shape.template import Zone
from trt3dad.runtime.shape.tuning import ZONE_SHARE

_LEVEL = 0.9  # the cosine within which a face counts as a top


@dataclass(frozen=True)
class Explained:
    edges: Sequence[Zone] = ()
    """Strips that an edge has moved across."""
    tops: Sequence[Zone] = ()
    """Boxes around faces that have risen or sunk along the box's z, by less than its defect depth."""
    ranges_mm: Mapping[MeasureName, tuple[float, float]] = field(default_factory=dict)
    """The values that all this may give the measures of a part that is otherwise good."""

    def beyond(self, name: MeasureName, value: float) -> float:
        low, high = self.ranges_mm.get(name, (0.0, 0.0))
        return value - min(max(value, low), high)

    def levelled(self, part: Part, alignment: Alignment) -> Buffer:
        """The part's points with each top put back as a whole, so that a dent in it still shows."""
        points = part.cloud.grid.points
        if not self.tops:
            return points
        found = alignment.placement.residuals(points)
        points_mm, placed_mm, matches, distances_mm = part.device.download_all(points, *found[:3])
        points_mm = points_mm.copy()
        for top in self.tops:
            rows, up = np.flatnonzero(top.holds(placed_mm)), top.T_cube_template[2, :3]
            up = up / np.linalg.norm(up)
            cosines = alignment.target.index.sorted_normals[matches[rows], :3] @ up
            if (level := cosines > _LEVEL).any():  # near its rim, a sunken top lies nearest to the wall
                rise_mm = np.median(distances_mm[rows[level]] / cosines[level])
                points_mm[rows, :3] -= rise_mm * up @ alignment.T_template_part[:3, :3]
        return part.device.upload(points_mm)

    def excusing(self, fault: Fault) -> Fault:
        """For what the lines of sight found, which see the tops where they are."""
        for top in self.tops:
            if top.defect_depth_mm and fault.defect.depth_mm and _lies_in(fault, top):
                return replace(fault, score=min(fault.score, abs(fault.defect.depth_mm) / top.defect_depth_mm))
        return fault

    def is_at_a_moved_rim(self, fault: Fault, clear_mm: float) -> bool:
        """An outline is followed at its usual height, and so is lost where its top has clearly left that."""
        return any((top.defect_depth_mm or 0) > clear_mm and _lies_in(fault, top) for top in self.tops)


def _lies_in(fault: Fault, zone: Zone) -> bool:
    return bool(zone.holds(fault.points_mm).mean() > 1 - ZONE_SHARE)
