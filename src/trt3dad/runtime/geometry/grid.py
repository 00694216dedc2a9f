"""Points sorted into cells, and their exact nearest neighbours."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of, prefix_sum

_CELLS_PER_POINT = 3
_QUERY_BATCH = 8
_BOUNDS_SAMPLE = 1024


@dataclass(frozen=True)
class Cells:
    """A box of cells. Its size affects only speed: points outside it go into its outermost cells."""

    corner_mm: Array
    cell_mm: tuple[float, float, float]
    shape: tuple[int, int, int]

    @classmethod
    def over(cls, low_mm: Array, high_mm: Array, cell_mm: float, most: int, x_splits: int = 1) -> "Cells":
        """Cells of about `cell_mm`, or larger if that would take more than `most`."""
        extent = (high_mm - low_mm).tolist()
        cell_mm = max(cell_mm, max(extent) / most, 1e-9)
        while math.prod(int(side / cell_mm) + 1 for side in extent) > most:
            cell_mm *= 1.1
        x, y, z = (int(side / cell_mm) + 1 for side in extent)
        # Finer steps along x trim each row's run without adding rows.
        x_splits = max(1, min(x_splits, most // (x * y * z)))
        return cls(low_mm, (cell_mm / x_splits, cell_mm, cell_mm), (x * x_splits, y, z))

    @classmethod
    def for_surface(cls, sample_mm: Array, count: int, neighbours: int, spacing_mm: float | None = None) -> "Cells":
        """Cells that suit searches for so many neighbours among `count` points, spread as the sample is."""
        low, high = bulk_bounds(sample_mm, 0.002)
        if spacing_mm is None:
            x, y, z = (high - low).tolist()
            spacing_mm = math.sqrt((x * y + y * z + z * x) / count)
        return cls.over(low, high, spacing_mm * math.sqrt(neighbours / math.pi), _CELLS_PER_POINT * count + 64, 4)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def centres_mm(self) -> Array:
        steps = np.indices(self.shape[::-1]).reshape(3, -1)[::-1].T
        return np.asarray(self.corner_mm + (steps + 0.5) * self.cell_mm)

    @cached_property
    def struct(self) -> ctypes.Structure:
        return kernel_struct(
            "Cells", corner=self.corner_mm, per_mm=[1 / side for side in self.cell_mm], size=self.shape
        )


@dataclass(frozen=True)
class Grid:
    device: Device
    points: Buffer
    starts: Buffer
    cells: Cells

    @classmethod
    def sort(cls, device: Device, points: Buffer, cells: Cells) -> "Grid":
        """Points with a NaN x are left out, which leaves unused rows at the end."""
        count = len(points)
        starts, ranks = device.zeros(len(cells) + 1, np.int32), device.empty(count, np.int32)
        ordered = device.empty((count, 4))
        device.launch("count_cells", count, points=points, cells=cells.struct, sizes=starts, ranks=ranks)
        device.launch(
            "fill_cells",
            count,
            points=points,
            cells=cells.struct,
            starts=prefix_sum(device, starts),
            ranks=ranks,
            sorted=ordered,
        )
        device.launch("sort_cells", len(cells), starts=starts, points=ordered)
        return cls(device, ordered, starts, cells)

    @classmethod
    def of(cls, device: Device, points_mm: Array, neighbours: int, spacing_mm: float | None = None) -> "Grid":
        """From the host's (N, 4) points; or (N, 3), whose `w` becomes their row number."""
        cells = Cells.for_surface(points_mm, len(points_mm), neighbours, spacing_mm)
        return cls.sort(device, upload_points(device, points_mm), cells)

    def __len__(self) -> int:
        return len(self.points)

    def struct_with(self, columns: Buffer | None) -> ctypes.Structure:
        return kernel_struct(
            "Grid", points=self.points, columns=columns, starts=self.starts, count=len(self), cells=self.cells.struct
        )

    @cached_property
    def struct(self) -> ctypes.Structure:
        return self.struct_with(split_columns(self.device, self.points))

    def neighbours(self, queries: Buffer, counts: Sequence[int]) -> Buffer:
        """Each query's nearest points. For each of up to four `counts`, that many first entries are the nearest."""
        shells = sorted(set(counts))
        k = shells[-1]
        if k > len(self):
            raise ValueError(f"{k} neighbours were asked of {len(self)} points")
        lists = self.device.empty((len(queries), k), np.int32)
        struct = kernel_struct("Shells", sizes=shells + [k] * (4 - len(shells)), count=len(shells))
        batches, first_radius2 = groups_of(len(queries), _QUERY_BATCH), self.cells.cell_mm[1] ** 2 * 1.3
        self.device.launch(
            "find_neighbours",
            batches,
            batch_size=_QUERY_BATCH,
            queries=queries,
            query_count=len(queries),
            grid=self.struct,
            shells=struct,
            k=k,
            first_radius2=first_radius2,
            neighbours=lists,
        )
        return lists


def nearest_rows(device: Device, points_mm: Array, queries_mm: Array, k: int) -> Array:
    """For host arrays: the rows of each query's k nearest points, in no particular order."""
    grid = Grid.of(device, points_mm[:, :3], max(k, 4))
    found = device.download(grid.neighbours(upload_points(device, queries_mm), [k]))
    return device.download(grid.points)[:, 3].astype(np.int32)[found]


def upload_points(device: Device, points_mm: Array) -> Buffer:
    if points_mm.shape[1] == 3:
        points_mm = with_w(points_mm, np.arange(len(points_mm)))
    return device.upload(points_mm)


def with_w(points: Array, w: Array | float) -> Array:
    joined = np.empty((len(points), 4), np.float32)
    joined[:, :3], joined[:, 3] = points[:, :3], w
    return joined


def split_columns(device: Device, points: Buffer) -> Buffer:
    columns = device.empty((4, len(points)))
    device.launch("split_columns", len(points), points=points, columns=columns)
    return columns


def bulk_bounds(points: Array, outside: float) -> tuple[Array, Array]:
    """The box that leaves out about this share of the points at each of its faces."""
    ordered = np.sort(points[:: len(points) // _BOUNDS_SAMPLE + 1, :3], axis=0).astype(np.float64)
    skipped = int(outside * len(ordered))
    return ordered[skipped], ordered[-1 - skipped]


def bulk_size(points: Array) -> float:
    """The diameter of the ball around the points' middle that holds nine in ten. It is the same in any pose."""
    sample = near = points[:: len(points) // _BOUNDS_SAMPLE + 1, :3].astype(np.float64)
    for _ in range(2):  # the second pass finds the middle without the far points
        offsets = sample - near.mean(axis=0)
        distance2 = np.einsum("ij,ij->i", offsets, offsets)
        radius2 = np.sort(distance2)[int(0.9 * len(distance2))]
        near = sample[distance2 <= radius2 * 1.5]
    return 2 * math.sqrt(radius2)
