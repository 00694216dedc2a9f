"""The plan: a frame square to the part's main face and edges, and the view of the part from above."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import frame_along, transform
from trt3dad.runtime.measure.top_view import TopView

_LEAST_FACE_SHARE = 0.15  # of the points; a part without such a plane is free-form
_FACING = 0.7  # the cosine within which a face must be turned to the sensor
_MOST_GAPS = 0.04  # the share of a top view's cells that may fall between the points
_MOST_CELLS = 1500  # along a side
_ROUND = 1.02  # the greatest width over the least


def face_frame(points_mm: Array, sight: Array | None, band_mm: float) -> Array | None:
    """A frame whose z is normal to the largest plane: towards the sensor, or for a whole scan into the part."""
    rng = np.random.default_rng(0)
    sample = points_mm[rng.integers(len(points_mm), size=3000)].astype(np.float64)
    a, b, c = sample[rng.integers(len(sample), size=(3, 1500))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    usable = normals.any(axis=1) if sight is None else np.abs(normals @ sight) > _FACING
    near = (np.abs(normals @ sample.T - (normals * a).sum(axis=1, keepdims=True)) < band_mm) & np.reshape(
        usable, (-1, 1)
    )
    on_face = near[near.sum(axis=1).argmax()]
    if on_face.mean() < _LEAST_FACE_SHARE:
        return None
    for _ in range(3):
        middle_mm = sample[on_face].mean(axis=0)
        normal = np.linalg.svd(sample[on_face] - middle_mm, full_matrices=False)[2][2]
        on_face = np.abs((sample - middle_mm) @ normal) < band_mm
    up = normal * np.copysign(1, normal @ (sample.mean(axis=0) - middle_mm if sight is None else sight))
    return np.asarray(np.linalg.inv(transform(frame_along(up), middle_mm)))


def top_view(points_mm: Array, spacing_mm: float) -> TopView:
    """The highest point in each cell, with specks and gaps taken out. Cells are as fine as the points allow."""
    low_mm, extent_mm = points_mm[:, :2].min(axis=0), np.ptp(points_mm[:, :2], axis=0)
    cell_mm = max(spacing_mm, float(extent_mm.max()) / _MOST_CELLS)
    while True:
        columns, rows = (np.rint((points_mm[:, :2] - low_mm) / cell_mm).astype(int) + 3).T
        heights_mm = np.full((rows.max() + 4, columns.max() + 4), -np.inf, np.float32)
        np.maximum.at(heights_mm, (rows, columns), points_mm[:, 2])
        around_mm = np.sort(sliding_window_view(heights_mm, (3, 3)).reshape(*np.subtract(heights_mm.shape, 2), 9))
        solid = np.isfinite(around_mm[..., 5])
        gaps = solid & (heights_mm[1:-1, 1:-1] < around_mm[..., 5] - 2 * cell_mm)
        if gaps.sum() < _MOST_GAPS * solid.sum() or cell_mm > extent_mm.max() / 16:
            x_mm, y_mm = (low_mm - 2 * cell_mm).tolist()
            tops_mm = around_mm[..., 4]
            if not np.isfinite(tops_mm).any():  # a sheet on its edge is all specks
                tops_mm = heights_mm[1:-1, 1:-1]
            return TopView(np.where(np.isfinite(tops_mm), tops_mm, np.nan), (x_mm, y_mm), cell_mm)
        cell_mm *= 1.2


def tightest_box(places: Array) -> tuple[complex, complex, complex]:
    """The least rectangle around these places: its middle, the direction of its length, and length + i·width."""
    turns = np.exp(1j * np.radians(np.arange(0, 90, 0.25)))
    turned = places / turns[:, None]
    best = (np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).argmin()
    low, high = (complex(pick(turned[best].real), pick(turned[best].imag)) for pick in (np.min, np.max))
    middle, size = (low + high) / 2 * turns[best], high - low
    return (middle, turns[best], size) if size.real >= size.imag else (middle, 1j * turns[best], 1j * size.conjugate())


def row_ends(mask: Array) -> tuple[Array, Array]:
    """The first and last set cell of each row that has any, as (rows, columns) of shape (2, N)."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.stack([mask[rows].argmax(axis=1), mask.shape[1] - 1 - mask[rows, ::-1].argmax(axis=1)])
    return np.stack([rows, rows]), columns


def squared_up(view: TopView, marks: Sequence[complex]) -> Array:
    """The turn and shift that put the outline's middle at the origin and its length along x.

    On a round part, x runs through one of the outermost `marks`. Of equal choices, the one is taken that puts the
    part's bulk on the side of +x, so that other scans of the part give the same frame.
    """
    outline = view.places(*row_ends(np.isfinite(view.heights_mm))).ravel()
    middle, along, size = tightest_box(outline)
    choices = along * (np.array([1, -1]) if size.real > _ROUND * size.imag else np.array([1, 1j, -1, -1j]))
    offsets = np.array([mark - middle for mark in marks if abs(mark - middle) > size.imag / 8])
    if np.abs(outline - middle).max() < _ROUND * size.imag / 2 + view.cell_mm and len(offsets):
        choices = offsets[np.abs(offsets) > np.abs(offsets).max() - 2 * view.cell_mm]
    rows, columns = np.nonzero(np.isfinite(view.heights_mm))
    weights = view.heights_mm[rows, columns] - np.nanmin(view.heights_mm) + view.cell_mm
    bulk = (view.places(rows, columns) - middle) @ weights * np.exp(-0.3j)  # askew, so that no symmetry gives a tie
    return planar_move(-np.angle(choices[np.cos(np.angle(choices * bulk.conjugate())).argmax()]), middle)


def planar_move(turn_rad: float, origin: complex, level_mm: float = 0.0) -> Array:
    """Makes this place the origin, and then turns about it."""
    cos, sin = math.cos(turn_rad), math.sin(turn_rad)
    R = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return transform(R, -R @ (origin.real, origin.imag, level_mm))
