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
        return cls.over(low, high, spacing_mm * math.sqrt(neighbours / math.pi), most_cells(count), 4)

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

    @property
    def packed(self) -> Array:
        """To upload, for the kernels that take a pointer."""
        return np.frombuffer(bytes(self.struct), np.uint8)


def most_cells(points: int) -> int:
    return _CELLS_PER_POINT * points + 64


@dataclass(frozen=True)
class Grid:
    device: Device
    points: Buffer
    starts: Buffer
    cells: Cells | Buffer
    columns: Buffer | None = None

    @classmethod
    def sort(cls, device: Device, points: Buffer, cells: Cells | Buffer) -> "Grid":
        """Points with a NaN x are left out, which leaves unused rows at the end."""
        most = len(cells) if isinstance(cells, Cells) else most_cells(len(points))
        box, starts = _on_device(device, cells), device.zeros(most + 1, np.int32)
        ranks, ordered = device.empty(len(points), np.int32), device.empty((len(points), 4)).using(points.used)
        device.launch("count_cells", points.count, points=points, box=box, sizes=starts, ranks=ranks)
        prefix_sum(device, starts)
        device.launch("fill_cells", points.count, points=points, box=box, starts=starts, ranks=ranks, sorted=ordered)
        device.launch("sort_cells", most, box=box, starts=starts, points=ordered)
        return cls(device, ordered, starts, box)

    @classmethod
    def of(cls, device: Device, points_mm: Array, neighbours: int, spacing_mm: float | None = None) -> "Grid":
        """From the host's (N, 4) points; or (N, 3), whose `w` becomes their row number."""
        cells = Cells.for_surface(points_mm, len(points_mm), neighbours, spacing_mm)
        return cls.sort(device, upload_points(device, points_mm), cells)

    def __len__(self) -> int:
        return len(self.points)

    def struct_with(self, columns: Buffer | None) -> ctypes.Structure:
        room, cells = columns.shape[1] if columns else 0, _on_device(self.device, self.cells)
        return kernel_struct("Grid", points=self.points, columns=columns, starts=self.starts, count=room, cells=cells)

    @cached_property
    def struct(self) -> ctypes.Structure:
        return self.struct_with(self.columns or split_columns(self.device, self.points))

    def neighbours(self, queries: Buffer, counts: Sequence[int]) -> Buffer:
        """Each query's nearest points. For each of up to four `counts`, that many first entries are the nearest."""
        shells = sorted(set(counts))
        k = shells[-1]
        if k > len(self) and not self.points.used:
            raise ValueError(f"{k} neighbours were asked of {len(self)} points")
        lists = self.device.empty((len(queries), k), np.int32)
        self.device.launch(
            "find_neighbours",
            groups_of(len(queries), _QUERY_BATCH),
            batch_size=_QUERY_BATCH,
            queries=queries,
            query_count=queries.count,
            grid=self.struct,
            shells=kernel_struct("Shells", sizes=shells + [k] * (4 - len(shells)), count=len(shells)),
            k=k,
            neighbours=lists,
        )
        return lists.using(queries.used)


def _on_device(device: Device, cells: Cells | Buffer) -> Buffer:
    return device.upload(cells.packed, np.uint8) if isinstance(cells, Cells) else cells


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
    device.launch("split_columns", points.count, points=points, columns=columns)
    return columns


def bulk_bounds(points: Array, outside: float) -> tuple[Array, Array]:
    """The box that leaves out about this share of the points at each of its faces."""
    ordered = np.sort(_sampled_columns(points))
    skipped = int(outside * ordered.shape[1])
    return ordered[:, skipped], ordered[:, -1 - skipped]


def bulk_size(points: Array) -> float:
    """The diameter of the ball around the points' middle that holds nine in ten. It is the same in any pose."""
    sample = near = _sampled_columns(points)
    for _ in range(2):  # the second pass finds the middle without the far points
        distance2 = np.square(sample - near.sum(axis=1, keepdims=True) / near.shape[1]).sum(axis=0)
        radius2 = np.sort(distance2)[int(0.9 * len(distance2))]
        near = sample.compress(distance2 <= radius2 * 1.5, axis=1)
    return 2 * math.sqrt(radius2)


def _sampled_columns(points: Array) -> Array:
    """numpy is several times quicker along long rows than across rows of three."""
    return np.array(points[:: len(points) // _BOUNDS_SAMPLE + 1, :3].T, np.float64, order="C")
