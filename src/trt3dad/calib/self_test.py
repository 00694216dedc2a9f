"""Finds the smallest flaws that a bank catches, by putting flaws into a scan that its template has not seen."""

import bisect
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trt3dad.calib.references import Preparer
from trt3dad.calib.shape import TaughtShape
from trt3dad.calib.surfels import beside_edges
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference, Report
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.geometry.frames import frame_along, transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.shape.check import ShapeCheck
from trt3dad.runtime.shape.deviation import Deviations, bin_of, pixels_to_step
from trt3dad.runtime.shape.template import Template

_PLACES, _CAUGHT = 10, 0.9
_FEATURE_PIXELS = np.array([3, 4, 5, 6, 7, 8, 10, 12, 16, 20])


def find_smallest_flaws(preparer: Preparer, shape: TaughtShape, limits: Measures, report: Report) -> None:
    """Fills in the sizes from which nine in ten flaws are caught, away from the edges."""
    trial, sensor = _Trial(preparer, shape, limits), preparer.sensor
    depths_mm = shape.template.surface.noise_mm * 2 ** (np.arange(2, 18) / 2)
    report.dent_width_mm = 2 * trial.radius_mm
    report.smallest_dent_mm = _smallest(depths_mm[depths_mm < report.dent_width_mm], trial.dents)
    sizes_mm = _FEATURE_PIXELS * sensor.spacing_mm
    report.smallest_mm = {"hole": _smallest(sizes_mm, trial.holes), "pin": _smallest(sizes_mm, trial.pins)}
    if sensor.single_view:
        report.smallest_mm["shift"] = _smallest(np.arange(1, 9) * sensor.spacing_mm, trial.shifts)


def _smallest(sizes_mm: Array, caught: Callable[[float], bool]) -> float | None:
    first = bisect.bisect_left(sizes_mm, True, key=caught)
    return float(sizes_mm[first]) if first < len(sizes_mm) else None


class _Trial:
    def __init__(self, preparer: Preparer, shape: TaughtShape, limits: Measures) -> None:
        self._preparer, self._layer, self._template, self._limits = preparer, shape.layers[0], shape.first_fold, limits
        self._check, sensor = self._check_of(self._template), preparer.sensor
        self.radius_mm, self._drop_mm = (
            max(0.04 * sensor.size_mm, 4 * sensor.spacing_mm),
            3 * self._template.surface.sight.clear_mm,
        )
        device, self._scan = preparer.device, self._layer.reference
        part = preparer.part(self._scan)
        alignment = self._layer.realign(self._check.target, part)
        found = Deviations.of(part, alignment)
        cells, bins, matches, normals, placed_mm, points_mm = device.download_all(
            found.cells,
            found.bins,
            found.residuals.matches,
            self._check.target.index.normals,
            found.residuals.placed,
            part.cloud.grid.points,
        )
        calm = bin_of(bins, "INCIDENCE") + pixels_to_step(bins) - bin_of(bins, "CURVATURE")
        rows = np.flatnonzero((cells >= 0) & (calm >= np.median(calm)))
        chosen: list[int] = []
        for row in rows[np.argsort(points_mm[rows, 3])][:500]:
            if (
                len(chosen) < _PLACES
                and (
                    np.linalg.norm(points_mm[chosen, :3] - points_mm[row, :3], axis=1)
                    > max(3 * self.radius_mm, 30 * sensor.spacing_mm * sensor.single_view)
                ).all()
            ):
                chosen.append(row)
        self._origin_mm, self._on_template_mm = part.cloud.origin_mm, placed_mm[chosen, :3]
        self._centres_mm = points_mm[chosen, :3] + (part.cloud.origin_mm - self._scan.origin_mm)
        self._R = alignment.T_template_part[:3, :3]
        self._normals = normals[matches[chosen], :3] @ self._R
        viewpoint = alignment.viewpoint
        self._ray = viewpoint.eye[:3] / np.linalg.norm(viewpoint.eye[:3]) if viewpoint else np.zeros(3)
        self._nearest, self._distances_mm = _nearest(self._scan.points_mm, self._centres_mm)

    def dents(self, depth_mm: float) -> bool:
        return self._caught(self._pushed(-depth_mm * np.clip(1 - self._distances_mm / self.radius_mm, 0, None)))

    def pins(self, size_mm: float) -> bool:
        return self._caught(self._pushed(size_mm * (self._distances_mm < size_mm / 2)))

    def holes(self, size_mm: float) -> bool:
        """A hole is absent from the scan if it is drilled into the template instead."""
        extra = self._caught(self._drilled(self._distances_mm < size_mm / 2))
        return extra and (self._template.surface.closed or self._caught(self._scan, self._with_holes(size_mm)))

    def shifts(self, shift_mm: float) -> bool:
        size_mm, across = 12 * self._preparer.sensor.spacing_mm, np.cross(self._normals, (0.6, 0.8, 0.05))
        moved_mm = self._centres_mm + shift_mm * across / np.linalg.norm(across, axis=1, keepdims=True)
        return self._caught(
            self._drilled(_nearest(self._scan.points_mm, moved_mm)[1] < size_mm / 2), self._with_holes(size_mm)
        )

    def _pushed(self, heights_mm: Array) -> Reference:
        """A view's points stay on their rays."""
        along = self._ray / (self._normals @ self._ray).clip(0.3)[:, None] if self._ray.any() else self._normals
        return replace(
            self._scan, points_mm=(self._scan.points_mm + heights_mm[:, None] * along[self._nearest]).astype(np.float32)
        )

    def _drilled(self, gone: Array) -> Reference:
        backdrop_mm = np.vstack([self._scan.backdrop_mm, self._scan.points_mm[gone] - self._drop_mm * self._ray])
        return replace(self._scan, points_mm=self._scan.points_mm[~gone], backdrop_mm=backdrop_mm)

    def _with_holes(self, size_mm: float) -> ShapeCheck:
        surface, maps = self._template.surface, []
        gaps_px = (
            _nearest(surface.surfels_mm, self._on_template_mm)[1] - size_mm / 2
        ) / self._preparer.sensor.spacing_mm
        kept = gaps_px >= 0
        for each in surface.depth_maps:
            heights_mm = each.heights_mm.reshape(each.projection.shape).copy()
            down, across = np.nonzero(np.ones((25, 25)))
            for column, row, _ in each.projection.project(self._on_template_mm):
                at = (
                    np.clip(int(row) + down - 12, 0, len(heights_mm) - 1),
                    np.clip(int(column) + across - 12, 0, heights_mm.shape[1] - 1),
                )
                inside = np.hypot(at[0] + 0.5 - row, at[1] + 0.5 - column) * each.projection.pixel_mm < size_mm / 2
                heights_mm[at] = np.maximum(heights_mm[at] - inside * self._drop_mm, 0)
            maps.append(replace(each, heights_mm=heights_mm.ravel()))
        turns = np.linspace(0, 2 * np.pi, round(np.pi * size_mm / surface.spacing_mm), endpoint=False)
        spokes = frame_along(self._R @ self._ray)[:, :2] @ [np.cos(turns), np.sin(turns)]
        rims_mm = (self._on_template_mm[:, None] + size_mm / 2 * spokes.T).reshape(-1, 3)
        drilled = replace(
            surface,
            surfels_mm=surface.surfels_mm[kept],
            normals=with_w(surface.normals[kept], beside_edges(surface.normals[kept, 3], gaps_px[kept].clip(max=8))),
            edges_mm=np.vstack([surface.edges_mm, rims_mm], dtype=np.float32),
            outwards=np.vstack(
                [surface.outwards, np.tile(with_w(-spokes.T, 0), (len(self._on_template_mm), 1))], dtype=np.float32
            ),
            depth_maps=maps,
        )
        return self._check_of(replace(self._template, surface=drilled))

    def _check_of(self, template: Template) -> ShapeCheck:
        """With no stated depth or area, since the question is what the sensor can show."""
        settings = self._preparer.settings.shape.model_copy(update={"defect_depth_mm": None, "defect_area_mm2": None})
        return ShapeCheck(self._preparer.device, template, self._limits | {"misfit": 1.0}, settings)

    def _caught(self, scan: Reference, check: ShapeCheck | None = None) -> bool:
        if len(scan.points_mm) < len(self._scan.points_mm) / 2:  # on a coarse scan, a hole can take the whole part
            return True
        part, check = self._preparer.part(scan), check or self._check
        shift = transform(shift=part.cloud.origin_mm - self._origin_mm)
        viewpoint = self._layer.own_viewpoint and replace(
            self._layer.own_viewpoint, eye=np.linalg.inv(shift) @ self._layer.own_viewpoint.eye
        )
        finding = check(part, Alignment.at(check.target, part, viewpoint, self._layer.T_template_part @ shift))
        if not finding.defects or not finding.point_scores or not len(self._centres_mm):
            return False
        # Flaws that lie close are listed as one, so the map has a say too.
        scores, points_mm = part.device.download_all(finding.point_scores(), part.cloud.grid.points)
        found_mm = np.vstack(
            [[each.center_mm for each in finding.defects], points_mm[scores > 1, :3] + part.cloud.origin_mm]
        )
        rows, gaps_mm = _nearest(found_mm - scan.origin_mm, self._centres_mm)
        near = gaps_mm < max(self.radius_mm, 10 * self._preparer.sensor.spacing_mm)
        return len(np.unique(rows[near])) >= _CAUGHT * len(self._centres_mm)


def _nearest(points_mm: Array, centres_mm: Array) -> tuple[Array, Array]:
    """Each point's nearest of a few centres, and its distance."""
    points_mm = points_mm[:, :3]
    if not len(centres_mm):
        return np.zeros(len(points_mm), int), np.full(len(points_mm), np.inf)
    rows = (
        np.square(centres_mm).sum(axis=1).astype(np.float32) - 2 * points_mm @ centres_mm.T.astype(np.float32)
    ).argmin(axis=1)
    return rows, np.linalg.norm(points_mm - centres_mm[rows], axis=1)
