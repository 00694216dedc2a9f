"""The deviation map of a view's edges: how far beyond each of the template's edge points the scan's face ends.

A small feature that moves by a few pixels changes too little area for the lines of sight, but all of its outline.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant
from trt3dad.runtime.geometry.cloud import thin
from trt3dad.runtime.geometry.grid import Grid, nearest_rows, with_w
from trt3dad.runtime.projection import Projection
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.free_space import DepthMap
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.shape.components import label_patches
from trt3dad.runtime.shape.template import Zone, inside_any
from trt3dad.runtime.shape.tuning import CLOSED_RIM, DARK, OUTLINE_BLUR, OUTLINE_POINTS
from trt3dad.runtime.view import free_space

_REACH = kernel_constant("OUTLINE_REACH")
_APART = 0.8  # pixels; thinning then leaves an edge point to each pixel and a half
_DOUBT = 3.0  # points that count as unmoved in each neighbourhood, so that a few alone decide nothing


@dataclass(frozen=True)
class EdgeOffsets:
    """By edge point."""

    outline: "Outline"
    offsets_mm: Array
    """Positive where there is more material."""
    rms_mm: Array
    """Of the offsets around each."""
    dark_px: float
    """The area along the rim of the largest hole that gave no data, though every good view saw into it."""

    @property
    def largest_mm(self) -> float:
        return float(self.rms_mm.max())

    def over(self, limit_mm: float) -> Iterator[tuple[float, Array]]:
        """Each stretch of edge's largest rms, and those of its points that have moved. Largest first."""
        rows, around = np.flatnonzero(self.rms_mm > limit_mm), self.outline.around
        if len(rows):
            labels = label_patches(rows, around.T)
            stretches = [rows[labels == label] for label in np.unique(labels)]
            for stretch in sorted(stretches, key=lambda each: -self.rms_mm[each].max()):
                near = np.unique(around[stretch])
                yield float(self.rms_mm[stretch].max()), near[np.abs(self.offsets_mm[near]) > limit_mm]


class Outline:
    """A template's edges, with what its good views show of each one's place, spread and far side."""

    @classmethod
    def of(cls, index: SurfaceIndex) -> "Outline | None":
        surface = index.surface
        return cls(index) if surface.depth_maps and len(surface.edges_mm) >= OUTLINE_POINTS else None

    def __init__(self, index: SurfaceIndex) -> None:
        device, surface, views = index.device, index.surface, index.surface.depth_maps
        self._device, self._pixel_mm, self._rigid = device, views[0].projection.pixel_mm, not surface.flex_mm
        grid = Grid.of(device, with_w(surface.edges_mm, np.arange(len(surface.edges_mm))), 16, self._pixel_mm)
        rows = device.download(thin(grid, _APART * self._pixel_mm))[:, 3].astype(np.intp)
        self.points_mm, outwards = surface.edges_mm[rows, :3], surface.outwards[rows, :3]
        # A face ends where it has dropped halfway, or clearly.
        drops_mm = np.median([_drops_mm(view, self.points_mm + 2.5 * self._pixel_mm * outwards) for view in views], 0)
        steps_mm = (drops_mm / 2).clip(surface.sight.clear_mm / 2, surface.sight.clear_mm)
        self._edges_mm, self._normals = with_w(self.points_mm, steps_mm), outwards
        self._apart: Sequence[Array] = ()
        self._edges, self._outwards = device.upload(self._edges_mm), device.upload(with_w(outwards, 0))

        self.around = nearest_rows(device, self.points_mm, self.points_mm, min(OUTLINE_POINTS, len(rows))).astype(
            np.intp
        )
        spokes_mm = self.points_mm[self.around] - self.points_mm[:, None]
        nearness = np.exp(-0.5 * np.square(spokes_mm / (OUTLINE_BLUR * self._pixel_mm)).sum(axis=2))
        nearness /= (counts := nearness.sum(axis=1, keepdims=True))

        laid = Placement.rigid(index)
        followed = []
        for view in views:
            heights = device.upload(view.heights_mm)
            air = free_space(device, heights, view.projection, 0, surface.sight.shadow_slope)
            followed.append(self._follow(laid, view.projection, heights, air))
        offsets_mm, lit = np.split(np.array(device.download_all(*followed)), 2, axis=1)
        self._motions = _common_motions(self.points_mm, outwards)
        self._fit = _least_squares(self._motions, np.ones(len(rows)))
        found = np.ma.masked_invalid([self._less(self._motions, self._fit, each) for each in offsets_mm])
        self._usual_mm = found.mean(axis=0).filled(0).astype(np.float32)
        variances = (nearness * found.var(axis=0).filled(np.inf).clip(0, (2 * self._pixel_mm) ** 2)[self.around]).sum(1)
        variances += (self._pixel_mm / 10) ** 2
        # A silhouette on a round or sloping side moves with the view, and so counts for less.
        weights = np.minimum(np.median(variances) / variances, 1) * (found.count(axis=0) >= min(2, len(views)))
        behind_mm = np.abs([_drops_mm(view, self.points_mm - 2 * self._pixel_mm * outwards) for view in views])
        weights *= np.quantile(behind_mm, 0.3, axis=0) < 2 * surface.sight.clear_mm  # a terrace on a wall ends no face
        weights *= np.abs(self._usual_mm) < _REACH / 2 * self._pixel_mm
        self._fit = _least_squares(self._motions, weights)
        self._weights = (counts * nearness * weights[self.around]).astype(np.float32)

        # A hole's rim faces all ways, so some of it is lit wherever the shadow falls.
        self._rims = _rims(self.points_mm, outwards, self.around, self._pixel_mm)
        self._least_lit = (self._rims @ lit.T).min(axis=1)
        seen_into = self._least_lit > DARK * self._rims.sum(axis=1)
        self._rims, self._least_lit = self._rims[seen_into], self._least_lit[seen_into]

    def begin(
        self, placement: Placement, image: Projection, heights: Buffer, air: Buffer, zones: Sequence[Zone]
    ) -> Callable[[], EdgeOffsets]:
        """`image` takes the template's frame to the scan's heights and air. The result comes with the next wait."""
        fetch = self._device.download_later(self._follow(placement, image, heights, air))
        return lambda: self._offsets(fetch(), zones)

    def _offsets(self, followed: Array, zones: Sequence[Zone]) -> EdgeOffsets:
        offsets_mm, lit = followed.reshape(2, -1)
        ignored = inside_any([zone for zone in zones if zone.ignored], self.points_mm)
        offsets_mm = np.where(ignored, np.float32(np.nan), offsets_mm - self._usual_mm)
        apart_mm = [self._apart_mm(rows, offsets_mm[rows]) for rows in self._apart]
        for rows in self._apart:
            offsets_mm[rows] = np.nan
        offsets_mm = self._less(self._motions, self._fit, offsets_mm)
        for rows, own_mm in zip(self._apart, apart_mm, strict=True):
            offsets_mm[rows] = own_mm
        found = np.isfinite(offsets_mm)
        offsets_mm = np.where(found, offsets_mm, 0)
        squares, counts = (
            np.einsum("pn,pn->p", self._weights, each.take(self.around))
            for each in (offsets_mm * offsets_mm, found.astype(np.float32))
        )
        dark = self._rims @ np.where(found, lit, 1) < DARK * self._least_lit
        dark_px = _REACH * float(self._least_lit[dark].max(initial=0))
        return EdgeOffsets(self, offsets_mm, np.sqrt(squares / (counts + _DOUBT)), dark_px)

    def moved(self, move: Callable[[Array], tuple[Array, list[Array]]]) -> "Outline":
        """The same outline, looked for where `move` takes its points. That also gives the rows that move together."""
        moved = copy(self)
        edges_mm, moved._apart = move(self._edges_mm)
        moved._edges = self._device.upload(edges_mm)
        return moved

    def _follow(self, placement: Placement, image: Projection, heights: Buffer, air: Buffer) -> Buffer:
        """Every point's offset, and then how much is lit beyond each."""
        device, count = self._device, len(self._edges)
        found = device.empty(2 * count)
        device.launch(
            "follow_outline", count, edges=self._edges, outwards=self._outwards, placement=placement.struct,
            rigid=self._rigid, view=image.struct, heights=heights, shadows=air[len(heights) :], offsets_mm=found,
            lit=found[count:],
        )  # fmt: skip
        return found

    def _apart_mm(self, rows: Array, offsets_mm: Array) -> Array:
        """Less one edge's own shift and growth, which are held to tolerances. What is left is its form."""
        motions = with_w(self._normals[rows], 1)
        return self._less(motions, _least_squares(motions, np.isfinite(offsets_mm)), offsets_mm)

    def _less(self, motions: Array, fit: Array, offsets_mm: Array) -> Array:
        """Less these motions. Their fit is clipped at a pixel, so that a flaw does not pull it."""
        most_mm = np.where(np.isnan(offsets_mm), 0, offsets_mm.dtype.type(self._pixel_mm))
        for _ in range(3):
            clipped_mm = np.fmax(np.fmin(offsets_mm, most_mm), -most_mm)
            offsets_mm = offsets_mm - motions @ (fit @ clipped_mm)
        return offsets_mm


def _common_motions(points_mm: Array, outwards: Array) -> Array:
    """(points, motions): the offsets that are no flaw of one place, or that are judged as sizes.

    They are the pose's error and a stretch in the outline's plane, and a sensor's bias by an edge's direction.
    """
    plane = np.linalg.eigh(outwards.T @ outwards)[1][:, 1:]
    directions, places = outwards @ plane, (points_mm - points_mm.mean(axis=0)) @ plane
    factors = np.column_stack([places / np.abs(places).max(), np.ones(len(places)), directions])
    return np.asarray((directions[:, :, None] * factors[:, None]).reshape(len(places), -1), np.float32)


def _rims(points_mm: Array, outwards: Array, around: Array, pixel_mm: float) -> Array:
    """(holes, points): 1 for the points of each connected edge that closes around a hole."""
    rows = np.arange(len(points_mm))
    linked = np.linalg.norm(points_mm[around] - points_mm[:, None], axis=2) < _REACH * pixel_mm
    labels = label_patches(rows, np.where(linked, around, rows[:, None]).T)
    rims = []
    for own in (labels == label for label in np.flatnonzero(np.bincount(labels) >= _REACH)):
        inward_mm = np.einsum("pk,pk->p", points_mm[own].mean(axis=0) - points_mm[own], outwards[own]).mean()
        rims += [own] * bool(np.linalg.norm(outwards[own].mean(axis=0)) < CLOSED_RIM and inward_mm > pixel_mm)
    return np.reshape(rims, (-1, len(rows))).astype(np.float32)


def _least_squares(columns: Array, weights: Array) -> Array:
    weighted = columns.T * weights
    return np.asarray(np.linalg.solve(weighted @ columns + np.eye(columns.shape[1]), weighted), np.float32)


def _drops_mm(view: DepthMap, points_mm: Array) -> Array:
    """From these points down to what a good view measured behind them."""
    return np.asarray(view.projection.project(points_mm)[:, 2] - view.heights_mm[view.projection.pixels_of(points_mm)])
