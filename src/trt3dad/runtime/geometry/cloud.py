"""A cleaned scan on the device, and samples of it that depend neither on its order nor on where it lies."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device
from trt3dad.runtime.geometry.compact import groups_of, keep_flagged, new_flags, prefix_sum
from trt3dad.runtime.geometry.grid import Cells, Grid
from trt3dad.runtime.geometry.ingest import RawPoints

_SMALLEST_MM = 1e-6
_BOUND_BLOCK = 1024
_THIN_BATCH = 16
_SPACING_NEIGHBOURS = 12


class Strays(NamedTuple):
    """Points with fewer than `company` distinct points within the radius, themselves included."""

    radius_mm: float
    company: int


@dataclass(frozen=True)
class Cloud:
    """Distinct points in mm around `origin_mm`. Each one's `w` is its lot: the lowest lots make a random sample."""

    grid: Grid
    origin_mm: Array
    _raw: Grid
    _slots: Buffer
    _input_count: int

    @classmethod
    def clean(cls, device: Device, raw: RawPoints, strays: Strays | None, neighbours: int = 16) -> "Cloud":
        """Drops duplicates and strays. Cells suit so many `neighbours`."""
        count = len(raw.points)
        if 0 < np.abs(raw.sample_mm).max() < _SMALLEST_MM:
            raise ScanError("the scan is less than a nanometre across; check its unit")
        cells = Cells.for_surface(raw.sample_mm, count, neighbours)
        grid, flags = Grid.sort(device, raw.points, cells), new_flags(device, count)
        radius_mm, company = strays or Strays(0.0, 1)
        device.launch(
            "flag_clean",
            count,
            grid=grid.struct_with(None),
            cell_count=len(cells),
            stray_radius=radius_mm,
            company=company,
            flags=flags,
        )
        kept_count, lattice = _count_and_lattice(device, grid.points, flags)
        slots, kept, starts = (
            prefix_sum(device, flags),
            device.empty((kept_count, 4)),
            device.empty(len(cells) + 1, np.int32),
        )
        device.launch("keep_with_lots", count, points=grid.points, slots=slots, lattice=lattice.struct, kept=kept)
        device.launch("shift_starts", len(starts), starts=grid.starts, slots=slots, shifted=starts)
        return cls(Grid(device, kept, starts, cells), raw.origin_mm, grid, slots, raw.input_count)

    def __len__(self) -> int:
        return len(self.grid)

    def in_input_order(self, values: Buffer) -> Array:
        """From one value for each kept point to one for each input point, NaN for those dropped."""
        device, raw = self.grid.device, self._raw
        by_input = device.upload(np.full(self._input_count, np.nan, np.float32))
        device.launch(
            "restore_order",
            len(raw),
            sorted=raw.points,
            measured=raw.starts[-1:],
            slots=self._slots,
            kept=self.grid.points,
            values=values,
            by_input=by_input,
        )
        return device.download(by_input)


def sample_about(device: Device, points: Buffer, count: int) -> Buffer:
    """About `count` of the points, still in their order."""
    if count >= len(points):
        return points
    flags = new_flags(device, len(points))
    device.launch("flag_low_lots", len(points), points=points, below=count / len(points), flags=flags)
    sample = keep_flagged(device, points, flags)
    return sample if len(sample) >= count // 2 else points  # a clump can draw one lot for all its points


def lowest_lots(points: Array, count: int) -> Array:
    """Exactly `count` of the host's points, or all, still in their order."""
    if count >= len(points):
        return points
    return points[np.sort(np.argpartition(points[:, 3], count)[:count])]


def thin(grid: Grid, radius_mm: float) -> Buffer:
    """An even sample: no two points within the radius, and about one for each disc of that radius."""
    flags = new_flags(grid.device, len(grid))
    grid.device.launch(
        "flag_lowest_lots",
        groups_of(len(grid), _THIN_BATCH),
        batch_size=_THIN_BATCH,
        grid=grid.struct,
        radius=radius_mm,
        flags=flags,
    )
    return keep_flagged(grid.device, grid.points, flags)


def point_spacing_mm(grid: Grid, probes: Buffer) -> float:
    """The side of the square of surface that a point typically has to itself, around these points of the grid."""
    device, k = grid.device, min(_SPACING_NEIGHBOURS, len(grid))
    spreads = device.download(fit_planes(grid, grid.neighbours(probes, [k]), k)[1])[:, 3]
    # k points fill a disc of area k·spacing², and their rms distance from its middle is its radius over √2.
    return float(np.median(spreads)) * math.sqrt(2 * math.pi / max(k - 1, 1))


def fit_planes(grid: Grid, neighbours: Buffer, k: int) -> tuple[Buffer, Buffer]:
    """Of each list's first k points: (normal, rms height) and (centroid, rms distance). Normals are not oriented."""
    count, stride = neighbours.shape
    normals, centroids = grid.device.empty((count, 4)), grid.device.empty((count, 4))
    grid.device.launch(
        "fit_planes",
        count,
        points=grid.points,
        neighbours=neighbours,
        stride=stride,
        k=k,
        normals=normals,
        centroids=centroids,
    )
    return normals, centroids


def _count_and_lattice(device: Device, points: Buffer, flags: Buffer) -> tuple[int, Cells]:
    """The lattice moves with the cloud, and is finer than its points yet far coarser than a file's rounding."""
    blocks = groups_of(len(points), _BOUND_BLOCK)
    buffer = device.empty((blocks, 2, 4))
    device.launch(
        "bound_blocks", blocks, block_size=_BOUND_BLOCK, points=points, flags=flags, count=len(points), corners=buffer
    )
    corners = device.download(buffer).astype(np.float64)
    count = int(corners[:, 0, 3].sum())
    low, high = (corners[:, 0, :3].min(axis=0), corners[:, 1, :3].max(axis=0)) if count else np.zeros((2, 3))
    steps = 2 << (count.bit_length() + 1) // 2
    # An irrational step and offset keep flat faces and round coordinates off the lattice's walls.
    step = max((high - low).max(), 1e-9) / (steps * math.sqrt(0.9))
    return count, Cells(low - step / math.e, (step, step, step), (steps + 1, steps + 1, steps + 1))
