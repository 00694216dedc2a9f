"""What stands out of the background in one scan, as blobs that can be counted, followed and taken out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import TILE_PIXELS, Blob, count_tiles, find_blobs
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan

SOLID_PIXELS = 5
"""Of a tile's 16. Independent noise almost never sets as many."""
SOLID_CELL_POINTS = 3
EDGE_PIXELS = 2
_SURROUNDING_TILES = 3
_MOST_OF_A_PART = 0.6  # over a half, so that a part which a shadow cuts in two stays one


class Piece(NamedTuple):
    """One part with the background around it, cut from a scan. It is in that scan's frame."""

    scan: Scan
    rows: Array
    """Each of its points' index in that scan."""
    standing: Array
    """Which of its points are the part's."""


class Foreground(ABC):
    def __init__(self, blobs: list[Blob], grid_shape: tuple[int, ...], box_mm: Sequence[float] | None) -> None:
        self.blobs, self.grid_shape, self._box_mm = blobs, grid_shape, box_mm

    @abstractmethod
    def extract(self, blobs: Sequence[Blob]) -> Scan:
        """The scan with no data outside these blobs."""

    @abstractmethod
    def alone(self, blob: Blob) -> Scan:
        """The scan without the other blobs. Its background stays, since that is what shows through a hole."""

    @abstractmethod
    def pieces(self, blob: Blob, part_points: float) -> list[Piece]:
        """As `alone`, but only the blob's surroundings. An image's blob is split if several whole parts make it up."""

    @abstractmethod
    def is_cut(self, blob: Blob) -> bool:
        """Whether a blob reaches the edge of the view or a side of the region of interest."""

    def spans_view(self, blob: Blob) -> bool:
        """Whether one thing reaches from side to side, to within two tiles of each."""
        return any(span.stop - span.start >= size - 2 for span, size in zip(blob.window, self.grid_shape, strict=True))

    def _tiles(self, blobs: Sequence[Blob]) -> Array:
        tiles = np.zeros(self.grid_shape, bool)
        for blob in blobs:
            tiles[blob.window] |= blob.tiles
        return tiles

    def _others(self, blob: Blob) -> list[Blob]:
        return [other for other in self.blobs if other is not blob]

    def _reaches_sides(self, x_mm: Array, y_mm: Array, within_mm: float) -> bool:
        if (box := self._box_mm) is None:
            return False
        return bool(min(x_mm.min() - box[0], y_mm.min() - box[1], box[3] - x_mm.max(), box[4] - y_mm.max()) < within_mm)


class ImageForeground(Foreground):
    """Of a depth frame, or of a height map in mm. `keep` marks the pixels that stand out."""

    def __init__(
        self, scan: DepthFrame | HeightMap, keep: Array, speck_points: int, box_mm: Sequence[float] | None
    ) -> None:
        counts = count_tiles(keep)
        super().__init__(find_blobs(counts, SOLID_PIXELS, speck_points), counts.shape, box_mm)
        self._scan, self._keep = scan, keep
        self._image = scan.depth if isinstance(scan, DepthFrame) else scan.heights
        self._blank = 0 if isinstance(scan, DepthFrame) else np.nan

    def extract(self, blobs: Sequence[Blob]) -> Scan:
        image = np.full_like(self._image, self._blank)
        for window, seen in map(self._pixels, blobs):
            np.copyto(image[window], self._image[window], where=seen)
        if isinstance(self._scan, DepthFrame) and blobs:
            rows, columns = (
                slice(TILE_PIXELS * min(each.start for each in spans), TILE_PIXELS * max(each.stop for each in spans))
                for spans in zip(*(blob.window for blob in blobs), strict=True)
            )
            return DepthFrame(image, self._scan.camera, window=(rows, columns))
        return _with_image(self._scan, image)

    def alone(self, blob: Blob) -> Scan:
        if len(self.blobs) == 1:
            return self._scan
        image = self._image.copy()
        for window, seen in map(self._pixels, self._others(blob)):
            image[window][seen] = self._blank
        return _with_image(self._scan, image)

    def pieces(self, blob: Blob, part_points: float) -> list[Piece]:
        window, seen = self._pixels(blob)
        parts = find_blobs(seen, 1, round(_MOST_OF_A_PART * part_points)) if blob.points > part_points else []
        if len(parts) < 2:
            return [self._piece(window, seen)]
        owners = np.full(seen.shape, -1)
        owners[seen] = _owners(np.argwhere(seen), parts, seen.shape)
        return [self._piece(window, owners == owner) for owner in range(len(parts))]

    def _piece(self, window: tuple[slice, slice], seen: Array) -> Piece:
        margin, corner = _SURROUNDING_TILES * TILE_PIXELS, np.array([window[0].start, window[1].start])
        low, high = np.transpose([np.flatnonzero(seen.any(axis))[[0, -1]] + (0, 1) for axis in (1, 0)])
        first, last = np.maximum(corner + low - margin, 0), np.minimum(corner + high + margin, self._keep.shape)
        rows, columns = map(slice, first.tolist(), last.tolist())
        image = self._image[rows, columns].copy()
        own = np.pad(seen[low[0] : high[0], low[1] : high[1]], np.c_[corner + low - first, last - corner - high])
        image[self._keep[rows, columns] & ~own] = self._blank
        indices = np.r_[rows][:, None] * self._image.shape[1] + np.r_[columns]
        return Piece(_with_image(self._scan.cropped(rows, columns), image), indices.ravel(), own.ravel())

    def is_cut(self, blob: Blob) -> bool:
        scan, (height, width) = self._scan, self._image.shape
        if blob.is_inside(self.grid_shape) and self._box_mm is None:
            return False
        (rows, columns), seen = self._pixels(blob)
        row, column = rows.start + np.flatnonzero(seen.any(1)), columns.start + np.flatnonzero(seen.any(0))
        if min(row[0], column[0], height - 1 - row[-1], width - 1 - column[-1]) < EDGE_PIXELS:
            return True
        if isinstance(scan, HeightMap):
            x_mm, y_mm = scan.camera.axes_mm((height, width))
            return self._reaches_sides(x_mm[column], y_mm[row], EDGE_PIXELS * scan.camera.cell_mm)
        z_mm = scan.depth[rows, columns][seen] * np.float32(scan.mm_per_count)
        x_mm, y_mm = (scan.camera.rays()[rows, columns, axis][seen] * z_mm for axis in (0, 1))
        return self._reaches_sides(x_mm, y_mm, EDGE_PIXELS * float(z_mm.max()) / scan.camera.fx)

    def spans_view(self, blob: Blob) -> bool:
        if not super().spans_view(blob):
            return False
        # Tiles join a row of parts that lie close together, and pixels tell them apart.
        least = np.subtract(self._image.shape, 5 * TILE_PIXELS)
        things = find_blobs(self._pixels(blob)[1], 1, blob.points // 100)
        return any((thing.box[1] - thing.box[0] >= least).any() for thing in things)

    def _pixels(self, blob: Blob) -> tuple[tuple[slice, slice], Array]:
        window, covered = blob.pixels(self._image.shape)
        return window, covered & self._keep[window]


class CloudForeground(Foreground):
    """Of a cloud, by its points' `cells` in the grid on the background's plane that `learned` describes."""

    def __init__(
        self,
        cloud: PointCloud,
        columns_mm: Array,
        keep: Array,
        cells: Array,
        learned: dict[str, Array],
        speck_points: int,
        box_mm: Sequence[float] | None,
    ) -> None:
        self._cloud, self._columns_mm, self._cells, self._learned = cloud, columns_mm, cells, learned
        self._keep, self._kept, shape = keep, np.flatnonzero(keep), learned["rim"].shape
        self._kept_cells = cells[self._kept]
        self._counts = np.bincount(self._kept_cells, minlength=learned["rim"].size).reshape(shape)
        super().__init__(find_blobs(self._counts, SOLID_CELL_POINTS, speck_points), shape, box_mm)

    def extract(self, blobs: Sequence[Blob]) -> Scan:
        return self._cloud.only(self._members(blobs))

    def alone(self, blob: Blob) -> Scan:
        if len(self.blobs) == 1:
            return self._cloud
        chosen = np.ones(len(self._cloud), bool)
        chosen[self._members(self._others(blob))] = False
        return self._cloud.only(chosen)

    def pieces(self, blob: Blob, part_points: float) -> list[Piece]:
        around = np.zeros(self.grid_shape, bool)
        around[
            tuple(slice(max(at.start - _SURROUNDING_TILES, 0), at.stop + _SURROUNDING_TILES) for at in blob.window)
        ] = True
        rows = np.flatnonzero(around.ravel()[self._cells])
        standing = self._tiles([blob]).ravel()[self._cells[rows]] & self._keep[rows]
        wanted = standing | ~self._keep[rows]
        cloud = PointCloud(self._cloud.points.reshape(-1, 3)[rows[wanted]], self._cloud.unit)
        return [Piece(cloud, rows[wanted], standing[wanted])]

    def is_cut(self, blob: Blob) -> bool:
        learned = self._learned
        if (learned["rim"][blob.window].astype(bool) & blob.tiles & (self._counts[blob.window] > 0)).any():
            return True
        cell_mm = 1 / float(np.linalg.norm(learned["T_grid_scan"][0, :3]))
        x_mm, y_mm, z_mm = self._columns_mm[:, self._members([blob])]
        if "frustum" in learned:  # a tall part meets the view's edge before its foot reaches the rim
            low, high = learned["frustum"][..., None] * z_mm
            if min(((x_mm, y_mm) - low).min(), (high - (x_mm, y_mm)).min()) < cell_mm / 2:
                return True
        return self._reaches_sides(x_mm, y_mm, cell_mm / 2)

    def _members(self, blobs: Sequence[Blob]) -> Array:
        return np.asarray(self._kept[self._tiles(blobs).ravel()[self._kept_cells]])


def _with_image(scan: DepthFrame | HeightMap, image: Array) -> Scan:
    return DepthFrame(image, scan.camera) if isinstance(scan, DepthFrame) else HeightMap.from_mm(image, scan.camera)


def _owners(pixels: Array, parts: list[Blob], shape: tuple[int, ...]) -> Array:
    """Each pixel's part. A crumb goes with the part whose middle is nearest, so that it is judged too."""
    labels = np.full(shape, -1)
    for label, part in enumerate(parts):
        labels[part.window][part.tiles] = label
    owners = labels[tuple(pixels.T)]
    crumbs, middles = owners < 0, np.array([part.box.mean(axis=0) for part in parts])
    owners[crumbs] = np.linalg.norm(pixels[crumbs, None] - middles, axis=2).argmin(axis=1)
    return np.asarray(owners)
