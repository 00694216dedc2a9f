"""Connected regions of a coarse grid: what tells parts from each other, and from specks of noise."""

from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array

TILE_PIXELS = 4


@dataclass(frozen=True)
class Blob:
    """One connected region, in tiles. It includes a rim of one tile, so it holds the thin edges of a part too."""

    rows: slice
    columns: slice
    tiles: Array
    """Which tiles of the window belong to it."""
    points: int

    @property
    def window(self) -> tuple[slice, slice]:
        return self.rows, self.columns

    @property
    def box(self) -> Array:
        """[[top, left], [bottom, right]]"""
        return np.array([[self.rows.start, self.columns.start], [self.rows.stop, self.columns.stop]], float)

    def is_inside(self, grid_shape: tuple[int, ...]) -> bool:
        """Whether its rim stays clear of the grid's border."""
        return all(span.start > 0 and span.stop < size for span, size in zip(self.window, grid_shape, strict=True))

    def pixels(self, shape: tuple[int, ...]) -> tuple[tuple[slice, slice], Array]:
        """The window of an image of this shape that the blob covers, and which pixels of it."""
        top, left = self.rows.start * TILE_PIXELS, self.columns.start * TILE_PIXELS
        covered = self.tiles.repeat(TILE_PIXELS, axis=1).repeat(TILE_PIXELS, axis=0)[
            : shape[0] - top, : shape[1] - left
        ]
        return (slice(top, top + covered.shape[0]), slice(left, left + covered.shape[1])), covered


def count_tiles(mask: Array) -> Array:
    """How many pixels are set in each 4x4 tile."""
    height, width = mask.shape
    if height % TILE_PIXELS or width % TILE_PIXELS:
        mask = np.pad(mask, ((0, -height % TILE_PIXELS), (0, -width % TILE_PIXELS)))
    # Four pixels are one word: adding rows adds each byte, and the product gathers all four into the top byte.
    words = np.ascontiguousarray(mask).view(np.uint32)
    return np.asarray(((words[0::4] + words[1::4] + words[2::4] + words[3::4]) * np.uint32(0x01010101)) >> 24)


def spread(grid: Array, combine: np.ufunc) -> Array:
    """Each cell combined with its eight neighbours."""
    across = grid.copy()
    combine(across[:, 1:], grid[:, :-1], out=across[:, 1:])
    combine(across[:, :-1], grid[:, 1:], out=across[:, :-1])
    around = across.copy()
    combine(around[1:], across[:-1], out=around[1:])
    combine(around[:-1], across[1:], out=around[:-1])
    return around


def find_blobs(counts: Array, solid_count: int, min_points: int) -> list[Blob]:
    """The regions around tiles with at least `solid_count` points, if those tiles hold `min_points` together."""
    solid = counts >= solid_count
    if not len(rows := np.flatnonzero(solid.any(axis=1))):
        return []
    top = max(int(rows[0]) - 1, 0)
    solid, counts = solid[top : rows[-1] + 2], counts[top : rows[-1] + 2]
    height, width = solid.shape
    stride = width + 1  # a blank column ends every row's last run
    cells = np.zeros(height * stride + 1, bool)
    cells[1:].reshape(height, stride)[:, :width] = spread(solid, np.logical_or)
    edges = np.flatnonzero(cells[1:] != cells[:-1])
    starts, stops = edges[0::2] + top * stride, edges[1::2] + top * stride
    labels = label_runs(starts, stops, stride)
    weights = np.zeros((height, stride), np.int32)
    np.multiply(counts, solid, out=weights[:, :width], casting="unsafe")
    points = np.bincount(labels, np.add.reduceat(weights.ravel(), edges, dtype=np.int32)[0::2])
    return [
        _blob(starts[labels == label], stops[labels == label], stride, int(points[label]))
        for label in np.flatnonzero(points >= max(min_points, 1))
    ]


def label_runs(starts: Array, stops: Array, stride: int) -> Array:
    """For each run of cells, the first run that it is connected to."""
    first = stops.searchsorted(starts - stride, side="right")
    labels, touching = np.arange(len(starts)), starts.searchsorted(stops - stride) - first
    below = labels.repeat(touching)
    above = np.arange(len(below)) + (first - (touching.cumsum() - touching)).repeat(touching)
    while (upper := labels[above]).tobytes() != (lower := labels[below]).tobytes():
        np.minimum.at(labels, np.maximum(upper, lower), np.minimum(upper, lower))
        while (roots := labels[labels]).tobytes() != labels.tobytes():
            labels = roots
    return labels


def _blob(starts: Array, stops: Array, stride: int, points: int) -> Blob:
    rows, lefts = np.divmod(starts, stride)
    rights = stops - rows * stride
    top, bottom, left, right = int(rows[0]), int(rows[-1]) + 1, int(lefts.min()), int(rights.max())
    flips = np.zeros((bottom - top, right - left + 1), bool)
    flips[rows - top, lefts - left] = flips[rows - top, rights - left] = True
    return Blob(slice(top, bottom), slice(left, right), np.logical_xor.accumulate(flips, axis=1)[:, :-1], points)
