"""A cleaned scan on the device, and samples of it that depend neither on its order nor on where it lies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, Rows, kernel_constant
from trt3dad.runtime.geometry.compact import groups_of, keep_flagged, new_flags, prefix_sum
from trt3dad.runtime.geometry.grid import Cells, Grid, split_columns
from trt3dad.runtime.geometry.ingest import RawPoints

_SMALLEST_MM = 1e-6
_BOUND_BLOCK = 256
_ROW_BITS = (1 << 25) - 1
SPACING_NEIGHBOURS = 12


class Strays(NamedTuple):
    """Points with fewer than `company` distinct points within the radius, themselves included."""

    radius_mm: float
    company: int


Sequel: TypeAlias = Callable[[Grid], tuple[Buffer, ...]]
"""More work on the cleaned points, to be recorded with the cleaning."""


class _Cleaned(NamedTuple):
    raw: Buffer
    slots: Buffer
    kept: Buffer
    starts: Buffer
    cells: Buffer
    columns: Buffer
    sequel: tuple[Buffer, ...]


@dataclass(frozen=True)
class Cloud:
    """Distinct points in mm around `origin_mm`. Each one's `w` is its lot: the lowest lots make a random sample."""

    grid: Grid
    origin_mm: Array
    sequel: list[Array]
    _cleaned: _Cleaned
    _input_count: int

    @classmethod
    def clean(
        cls, device: Device, raw: RawPoints, strays: Strays | None, neighbours: int = 16, sequel: Sequel | None = None
    ) -> "Cloud":
        """Drops duplicates and strays. Cells suit so many `neighbours`."""
        if 0 < np.abs(raw.sample_mm).max() < _SMALLEST_MM:
            raise ScanError("the scan is less than a nanometre across; check its unit")
        cells = Cells.for_surface(raw.sample_mm, len(raw.points), neighbours).packed
        found = device.replay(_clean, points=Rows(raw.points), cells=cells, strays=strays, sequel=sequel)
        (count,), *results = device.download_all(found.slots[-1:], *found.sequel)
        grid = Grid(device, found.kept[: int(count)], found.starts, found.cells, found.columns)
        return cls(grid, raw.origin_mm, results, found, raw.input_count)

    def __len__(self) -> int:
        return len(self.grid)

    def in_input_order(self, values: Buffer) -> Array:
        """From one value for each kept point to one for each input point, NaN for those dropped."""
        device, (raw, slots, kept, *_) = self.grid.device, self._cleaned
        by_input = device.upload(np.full(self._input_count, np.nan, np.float32))
        device.launch("restore_order", raw.count, sorted=raw, slots=slots, kept=kept, values=values, by_input=by_input)
        return device.download(by_input)


def _clean(device: Device, points: Buffer, cells: Buffer, strays: Strays | None, sequel: Sequel | None) -> _Cleaned:
    grid, flags = Grid.sort(device, points, cells), new_flags(device, len(points))
    raw, (radius_mm, company) = grid.points.using(grid.starts[-1:]), strays or Strays(0.0, 1)
    stray = {"stray_radius": radius_mm, "company": company, "flags": flags}
    device.launch("flag_accompanied", raw.count, points=raw, **stray)
    device.launch("flag_clean", raw.count, grid=grid.struct_with(None), **stray)
    blocks = groups_of(len(raw), _BOUND_BLOCK)
    corners, lattice = device.empty((blocks, 2, 4)), device.empty(cells.shape, cells.dtype)
    device.launch(
        "bound_blocks", blocks, block_size=_BOUND_BLOCK, points=raw, flags=flags, count=raw.count, corners=corners
    )
    device.launch("fit_lattice", 1, corners=corners, blocks=blocks, lattice=lattice)
    slots = prefix_sum(device, flags)
    kept, starts = device.empty(raw.shape).using(slots[-1:]), device.empty(len(grid.starts), np.int32)
    device.launch("keep_with_lots", raw.count, points=raw, slots=slots, box=lattice, kept=kept)
    device.launch("shift_starts", len(starts), starts=grid.starts, slots=slots, shifted=starts)
    columns = split_columns(device, kept)
    found = sequel(Grid(device, kept, starts, cells, columns)) if sequel else ()
    return _Cleaned(raw, slots, kept, starts, cells, columns, found)


def sample_about(device: Device, points: Buffer, count: int, room: int | None = None) -> Buffer:
    """About `count` of the points, still in their order. `room` is as for `keep_flagged`."""
    if count >= len(points) and room is None:
        return points
    flags = new_flags(device, len(points))
    device.launch("flag_low_lots", points.count, points=points, wanted=count, flags=flags)
    sample = keep_flagged(device, points, flags, room)
    return sample if len(sample) >= count // 2 else points  # a clump can draw one lot for all its points


def rising_order(keys: Array) -> Array:
    """A stable argsort of keys from 0 up, to a little more than float32's precision. It is several times quicker."""
    coded = keys.astype(np.float64).view(np.int64) & ~_ROW_BITS | np.arange(len(keys))
    coded.sort()
    return np.asarray(coded & _ROW_BITS)


def lowest_lots(points: Array, count: int) -> Array:
    """Exactly `count` of the host's points, or all, still in their order."""
    if count >= len(points):
        return points
    return points[np.sort(np.argpartition(points[:, 3], count)[:count])]


def thin(grid: Grid, radius_mm: float, room: int | None = None) -> Buffer:
    """An even sample: no two points within the radius, and about one for each disc of that radius."""
    device, batches = grid.device, groups_of(len(grid), kernel_constant("THINNING_BATCH"))
    flags = new_flags(device, len(grid))
    device.launch(
        "flag_lowest_lots", batches, points=grid.points.count, grid=grid.struct, radius=radius_mm, flags=flags
    )
    return keep_flagged(device, grid.points, flags, room)


def point_spacing_mm(grid: Grid, probes: Buffer) -> float:
    """The side of the square of surface that a point typically has to itself, around these points of the grid."""
    k = min(SPACING_NEIGHBOURS, len(grid))
    return spacing_from(grid.device.download(fit_planes(grid, grid.neighbours(probes, [k]), k)[1]), k)


def spacing_from(centroids: Array, k: int) -> float:
    """k points fill a disc of area k·spacing², and their rms distance from its middle is its radius over √2."""
    spreads, middle = np.sort(centroids[:, 3]), (len(centroids) - 1) // 2
    return float(spreads[middle] + spreads[-1 - middle]) / 2 * math.sqrt(2 * math.pi / max(k - 1, 1))


def fit_planes(grid: Grid, neighbours: Buffer, k: int) -> tuple[Buffer, Buffer]:
    """Of each list's first k points: (normal, rms height) and (centroid, rms distance). Normals are not oriented."""
    count, stride = neighbours.shape
    normals, centroids = grid.device.empty((count, 4)), grid.device.empty((count, 4))
    grid.device.launch(
        "fit_planes",
        neighbours.count,
        points=grid.points,
        neighbours=neighbours,
        stride=stride,
        k=k,
        normals=normals,
        centroids=centroids,
    )
    return normals, centroids
