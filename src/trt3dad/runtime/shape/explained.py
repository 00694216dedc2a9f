"""Deviations of one scan that the shape check leaves alone, since they are measured and held to a tolerance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.finding import MeasureName
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.shape.template import Zone, inside_any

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
class Edge:
    """The outline of one feature, or of the part, where it has moved. In the template's frame."""

    strips: Sequence[Zone]
    """What each of its pieces has crossed."""
    middles_mm: Array
    """Where each piece was."""
    shifts_mm: Array
    gains_mm: Array
    """How far each has moved out of the material."""
    slack_mm: Array
    """By how much each gain may be off, once the shape check has stretched the part back."""


@dataclass(frozen=True)
class Explained:
    edges: Sequence[Edge] = ()
    tops: Sequence[Top] = ()
    """The highest first."""
    ranges_mm: Mapping[MeasureName, tuple[float, float]] = field(default_factory=dict)
    """The values that all this may give the measures of a part that is otherwise good."""

    @property
    def strips(self) -> list[Zone]:
        return [strip for edge in self.edges for strip in edge.strips]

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

    def moved(self, points_mm: Array) -> tuple[Array, list[Array]]:
        """The template's edge points where this scan has them, and the rows of each edge that has moved."""
        moved_mm, free, groups = points_mm.copy(), np.ones(len(points_mm), bool), []
        for edge in self.edges:
            rows = np.flatnonzero(free & inside_any(edge.strips, points_mm))
            inside = np.array([strip.holds(points_mm[rows]) for strip in edge.strips])
            distances_mm = np.linalg.norm(points_mm[rows, :3] - edge.middles_mm[:, None], axis=2)
            pieces = np.where(inside, distances_mm, np.inf).argmin(axis=0)
            moved_mm[rows, :3] += edge.shifts_mm[pieces]
            free[rows] = False
            groups.append(rows)
        for top, rows in self._on_tops(moved_mm.copy()):
            moved_mm[rows, :3] += top.rise_mm * top.up
        return moved_mm, groups

    def added(self, points_mm: Array) -> tuple[Array, Array]:
        """Surface for the strips that have surely gained material: the rows that it is copied from, and its points."""
        rows, added_mm = [np.zeros(0, np.intp)], [points_mm[:0]]
        for edge in (edge for edge in self.edges if (edge.gains_mm > edge.slack_mm).any()):
            near = np.flatnonzero(inside_any(edge.strips, points_mm, np.linalg.norm(edge.shifts_mm, axis=1).max()))
            for piece in np.flatnonzero(edge.gains_mm > edge.slack_mm).tolist():
                moved_mm = points_mm[near]
                moved_mm[:, :3] += edge.shifts_mm[piece] * (1 - edge.slack_mm[piece] / edge.gains_mm[piece])
                inside = edge.strips[piece].holds(moved_mm)
                rows.append(near[inside])
                added_mm.append(moved_mm[inside])
        return np.concatenate(rows), np.concatenate(added_mm)

    def excuses(self, points_mm: Array, depths_mm: Array) -> Array:
        """Which of these a line of sight may find so much higher, or lower, than the template has them."""
        gained = [strip for edge in self.edges for strip in compress(edge.strips, edge.gains_mm > -edge.slack_mm)]
        lost = [strip for edge in self.edges for strip in compress(edge.strips, edge.gains_mm < edge.slack_mm)]
        excused = np.where(depths_mm > 0, inside_any(gained, points_mm), inside_any(lost, points_mm))
        for top in self.tops:
            excused |= top.zone.holds(points_mm) & (np.abs(depths_mm) <= (top.zone.defect_depth_mm or 0))
        return excused

    def _on_tops(self, points_mm: Array) -> Iterator[tuple[Top, Array]]:
        """Each point once, since a washer's box holds some of its screw."""
        free = np.ones(len(points_mm), bool)
        for top in self.tops:
            rows = np.flatnonzero(free & top.zone.holds(points_mm))
            rows = rows[points_mm[rows, :3] @ top.up + top.halfway[3] > 0]
            free[rows] = False
            yield top, rows
