"""What a profiler's lone scan can show of how a second one would differ, where its halves agree.

A laser line is cut off on one side of a step, and smeared on the other. That bias turns with the sensor and not with
the part, and shows in one scan by making rising edges wider than falling ones. Its noise is smooth as well.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt3dad.calib.layers import Layer
from trt3dad.calib.references import Preparer
from trt3dad.calib.tuning import FEW_EDGES, MOST_EDGE_BIAS, TALL_EDGE
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.sensor import Orthographic, Viewpoint
from trt3dad.runtime.view import RangeImage


def with_edge_bias(preparer: Preparer, scans: Sequence[Reference]) -> Preparer:
    """Only for a profiler's lone scan: several show the bias themselves, and a slanted view skews edges anyway."""
    seen = preparer.sensor.seen
    if len(scans) > 1 or not isinstance(seen, Orthographic):
        return preparer
    pixels = min(_bias_pixels(preparer.part(scans[0]).view(Viewpoint.along(seen.direction))), MOST_EDGE_BIAS)
    return replace(preparer, sensor=preparer.sensor.model_copy(update={"edge_bias_px": pixels}))


class BiasedScan:
    """The lone good scan of a sensor that has such a bias."""

    def __init__(self, preparer: Preparer, layer: Layer) -> None:
        assert layer.own_viewpoint is not None
        part, bias_px = preparer.part(layer.reference), preparer.sensor.edge_bias_px
        self._layer, self._origin_mm, self._view = layer, part.cloud.origin_mm, part.view(layer.own_viewpoint)
        view, heights_mm = self._view, self._view.image(self._view.heights).astype(np.float64)
        # Second differences, which an inclined face does not have.
        even_mm = _box_mean(heights_mm, 1)
        bends_mm = [np.roll(even_mm, bias_px, axis) + np.roll(even_mm, -bias_px, axis) - 2 * even_mm for axis in (0, 1)]
        self._unsure = view.near(np.abs(bends_mm).max(axis=0) > 2 * view.step_mm, 2 * bias_px)
        flat = ~self._unsure & (view.image(view.owners).ravel() > 0)
        self._roughness_mm = np.where(flat, (heights_mm - _box_mean(heights_mm, 3 * bias_px)).ravel(), np.nan)

    def near_edges(self, points_mm: Array) -> Array:
        """Which of the template's points lie where another scan may show one of this scan's edges."""
        return np.asarray(self._unsure[self._pixels(apply(np.linalg.inv(self._layer.T_template_part), points_mm))])

    def rescanned(self, half: Reference) -> Reference:
        """With the roughness of other flat places added: the smooth noise that a second scan would not share."""
        pixels, count = self._pixels(half.points_mm + (half.origin_mm - self._origin_mm)), len(self._unsure)
        lifts_mm = np.full(len(pixels), np.nan)
        for shift in np.random.default_rng(len(pixels)).integers(count, size=16):
            lifts_mm = np.where(np.isnan(lifts_mm), self._roughness_mm[(pixels + shift) % count], lifts_mm)
        shifts_mm = np.outer(np.nan_to_num(lifts_mm), self._view.projection.eye[:3])
        return replace(half, points_mm=(half.points_mm + shifts_mm).astype(np.float32))

    def _pixels(self, points_mm: Array) -> Array:
        columns, rows, _ = self._view.projection.project(points_mm).astype(int).T
        return np.asarray(np.ravel_multi_index((rows, columns), self._view.projection.shape, mode="clip"))


def _bias_pixels(view: RangeImage) -> int:
    """The difference in width between rising and falling edges, along the image's worse axis."""
    heights_mm, bias = np.where(view.image(view.owners) > 0, view.image(view.heights), np.nan), 0.0
    for profiles_mm in heights_mm, heights_mm.T:
        rising, falling = (_edge_widths(side * profiles_mm, view.step_mm) for side in (1, -1))
        if min(len(rising), len(falling)) >= FEW_EDGES:
            bias = max(bias, abs(float(np.median(rising) - np.median(falling))))
    return int(bias)


def _edge_widths(profiles_mm: Array, step_mm: float) -> Array:
    """In pixels, of each tall, unbroken rise along the rows."""
    rises_mm = np.diff(profiles_mm, append=np.nan).ravel()
    rises_mm = np.where(rises_mm > step_mm / 2, rises_mm, 0)
    bounds = np.flatnonzero(np.diff(rises_mm > 0, prepend=False))
    if not len(bounds):
        return bounds
    return np.asarray(np.diff(bounds)[::2][np.add.reduceat(rises_mm, bounds)[::2] > TALL_EDGE * step_mm])


def _box_mean(image: Array, radius: int) -> Array:
    for axis in (0, 1):
        image = np.mean([np.roll(image, by, axis) for by in range(-radius, radius + 1)], axis=0)
    return image
