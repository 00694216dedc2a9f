"""Deviations of one scan that the shape check leaves alone, since they are measured and held to a tolerance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.finding import MeasureName
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.shape.defects import Fault
from trt3dad.runtime.shape.template import Zone, inside_any
from trt3dad.runtime.shape.tuning import ZONE_SHARE

_LEVEL = 0.9  # the cosine within which a face counts as a top


@dataclass(frozen=True)
class Top:
    """A face that has risen or sunk, in the template's frame."""

    zone: Zone
    """Around where it was and where it is. Its defect depth is the most that a line of sight may make of that."""
    halfway: Array
    """The plane between it and its foot: a point stands n·p + d above that."""
    rise_mm: float
    doubt_mm: float

    @property
    def up(self) -> Array:
        return self.halfway[:3]


@dataclass(frozen=True)
class Explained:
    edges: Sequence[Zone] = ()
    """Strips that an edge has moved across."""
    tops: Sequence[Top] = ()
    """The highest first."""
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
        for top, rows in self._on_tops(placed_mm):
            cosines = alignment.target.index.sorted_normals[matches[rows], :3] @ top.up
            level = cosines > _LEVEL  # near its rim, a sunken top lies nearest to the wall
            rise_mm = np.median(distances_mm[rows[level]] / cosines[level]) if level.any() else top.rise_mm
            rise_mm = np.clip(rise_mm, top.rise_mm - top.doubt_mm, top.rise_mm + top.doubt_mm)
            points_mm[rows, :3] -= rise_mm * top.up @ alignment.T_template_part[:3, :3]
        return part.device.upload(points_mm)

    def lifted(self, points_mm: Array) -> Array:
        """The template's points, with those of each top where this scan has it."""
        lifted_mm = points_mm.copy()
        for top, rows in self._on_tops(points_mm):
            lifted_mm[rows, :3] += top.rise_mm * top.up
        return lifted_mm

    def excusing(self, fault: Fault) -> Fault:
        """For what the lines of sight found, which see the tops where they are."""
        zones = [top.zone for top in self.tops if top.zone.holds(fault.points_mm).mean() > ZONE_SHARE]
        if not fault.defect.depth_mm or inside_any(zones, fault.points_mm).mean() <= 1 - ZONE_SHARE:
            return fault
        depth_mm = max(zone.defect_depth_mm or 0 for zone in zones)  # a washer and its screw are seen as one
        return replace(fault, score=min(fault.score, abs(fault.defect.depth_mm) / depth_mm))

    def _on_tops(self, points_mm: Array) -> Iterator[tuple[Top, Array]]:
        """Each point once, since a washer's box holds some of its screw."""
        free = np.ones(len(points_mm), bool)
        for top in self.tops:
            rows = np.flatnonzero(free & top.zone.holds(points_mm))
            rows = rows[points_mm[rows, :3] @ top.up + top.halfway[3] > 0]
            free[rows] = False
            yield top, rows
