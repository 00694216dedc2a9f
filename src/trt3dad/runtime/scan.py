"""What a sensor delivers: a point cloud, a depth frame or a height map, exactly as it came."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera, Camera, OrthographicCamera, PointMapCamera
from trt3dad.runtime.no_data import is_measured

Unit: TypeAlias = Literal["m", "mm", "inch"]
MM_PER_UNIT: dict[Unit, float] = {"m": 1000.0, "mm": 1.0, "inch": 25.4}
MAX_POINTS = 20_000_000
SATURATED_COUNT = 65535


@dataclass(frozen=True)
class PointCloud:
    """Points of shape (N, 3) or (H, W, 3). NaN, infinite and (0, 0, 0) points mean no data."""

    points: Array
    unit: Unit | None = None
    """Set where the source declares it, as ROS does. Otherwise the bank's unit applies."""

    def __post_init__(self) -> None:
        shape = self.points.shape
        if len(shape) not in (2, 3) or shape[-1] != 3 or self.points.dtype.kind not in "fiu":
            raise ScanError(f"points must be numbers of shape (N, 3) or (H, W, 3), not {self.points.dtype} {shape}")
        _check_size(len(self))

    def __len__(self) -> int:
        return self.points.size // 3

    def mm_per_unit(self, default_unit: Unit) -> float:
        return MM_PER_UNIT[self.unit or default_unit]

    def points_mm(self, default_unit: Unit) -> Array:
        """One row for each input point, NaN where there is no data."""
        points = self.points.reshape(-1, 3).astype(np.float64) * self.mm_per_unit(default_unit)
        points[~(np.isfinite(points).all(axis=1) & points.any(axis=1))] = np.nan
        return points

    def only(self, chosen: Array) -> "PointCloud":
        """The same cloud, point for point, with no data but at these indices or flags."""
        points = self.points.reshape(-1, 3)
        isolated = np.full(points.shape, np.nan, np.result_type(points, np.float32))
        isolated[chosen] = points[chosen]
        return PointCloud(isolated.reshape(self.points.shape), self.unit)


@dataclass(frozen=True)
class DepthFrame:
    """A depth image in the camera's counts, integer or float. 0, 65535 and NaN mean no data."""

    depth: Array
    camera: Camera
    window: tuple[slice, slice] = field(default=np.s_[0:, 0:], repr=False, compare=False, kw_only=True)
    """Outside it there is no data, so that later steps need not look there."""

    def __post_init__(self) -> None:
        if self.depth.ndim != 2 or self.depth.dtype.kind not in "fiu":
            raise ScanError(f"a depth image has one number a pixel, not {self.depth.dtype} {self.depth.shape}")
        height, width = self.depth.shape
        if (width, height) != (self.camera.width, self.camera.height):
            raise ScanError(
                f"the depth image is {width}x{height} but the camera is {self.camera.width}x{self.camera.height}; "
                "give the camera file for this resolution"
            )
        _check_size(len(self))

    def __len__(self) -> int:
        return self.depth.size

    @property
    def mm_per_count(self) -> float:
        return self.camera.depth_scale * 1000.0

    def valid(self, window: tuple[slice, slice] = np.s_[:, :]) -> Array:
        """Which pixels hold a measurement."""
        depth = self.depth[window]
        measured = (depth > 0) & (depth != SATURATED_COUNT)
        if depth.dtype.kind == "f":
            measured &= depth < np.float32(1e15)
        if self.camera.distortion or self.camera.lens == "fisheye":  # a wide lens's corners may have no ray
            measured &= np.isfinite(self.camera.rays()[window][..., 0])
        return np.asarray(measured)

    def points_mm(self, default_unit: Unit = "m") -> Array:
        """One row for each pixel, in the camera's frame, NaN where there is no data."""
        z_mm = np.where(self.valid(), self.depth * self.mm_per_count, np.nan)[..., None]
        return np.concatenate([self.camera.rays() * z_mm, z_mm], axis=-1).reshape(-1, 3)

    def cropped(self, rows: slice, columns: slice) -> "DepthFrame":
        """A window of it, or every n-th pixel of one, in the same frame."""
        return DepthFrame(self.depth[rows, columns], self.camera.cropped(rows, columns))


@dataclass(frozen=True)
class HeightMap:
    """A laser profiler's image in its counts, integer or float, one profile a row."""

    heights: Array
    camera: OrthographicCamera
    is_decoded: bool = field(default=False, repr=False, kw_only=True)
    """Set by `from_mm`, so that later steps need not look for codes again."""

    def __post_init__(self) -> None:
        if self.heights.ndim != 2 or not self.heights.size or self.heights.dtype.kind not in "fiu":
            raise ScanError(f"a height map has one number a pixel, not {self.heights.dtype} {self.heights.shape}")
        _check_size(len(self))

    @classmethod
    def from_mm(cls, z_mm: Array, camera: OrthographicCamera) -> "HeightMap":
        """From heights in mm, with NaN for no data, on the camera's grid."""
        return cls(
            z_mm, camera.model_copy(update={"z_step_mm": 1.0, "z_offset_mm": 0.0, "no_data": None}), is_decoded=True
        )

    def __len__(self) -> int:
        return self.heights.size

    def valid(self) -> Array:
        """Which pixels hold a measurement."""
        return np.isfinite(self.heights) if self.is_decoded else is_measured(self.heights, self.camera.no_data)

    def z_mm(self) -> Array:
        """Each pixel's z as float32, NaN where there is no data."""
        if self.is_decoded:
            return self.heights.astype(np.float32)
        z_mm = np.full(self.heights.shape, np.nan, np.float32)
        np.multiply(self.heights, np.float32(self.camera.z_step_mm), out=z_mm, where=self.valid(), casting="unsafe")
        z_mm += np.float32(self.camera.z_offset_mm)
        return z_mm

    def points_mm(self, default_unit: Unit = "mm") -> Array:
        """One row for each pixel, NaN where there is no data."""
        (x_mm, y_mm), z_mm = self.camera.axes_mm(self.heights.shape), self.z_mm()
        blank = z_mm * 0
        return np.stack([blank + x_mm, blank + y_mm[:, None], z_mm], axis=-1).reshape(-1, 3)

    def cropped(self, rows: slice, columns: slice) -> "HeightMap":
        """A window of it, or every n-th pixel of one, in the same frame."""
        camera, (x_mm, y_mm) = self.camera, self.camera.axes_mm(self.heights.shape)
        grid = {"x_offset_mm": float(x_mm[columns][0]), "y_offset_mm": float(y_mm[rows][0])}
        grid |= {"x_step_mm": camera.x_step_mm * (columns.step or 1), "y_step_mm": camera.y_step_mm * (rows.step or 1)}
        return replace(self, heights=self.heights[rows, columns], camera=camera.model_copy(update=grid))


Scan: TypeAlias = PointCloud | DepthFrame | HeightMap


def picture_of(scan: Scan) -> tuple[int, int] | None:
    """An image's rows and columns."""
    if isinstance(scan, PointCloud):
        return None
    rows, columns = (scan.depth if isinstance(scan, DepthFrame) else scan.heights).shape
    return rows, columns


def as_scan(data: Scan | Array, camera: AnyCamera | None = None) -> Scan:
    """Reads a bare array as points if its last axis is 3, and otherwise as an image from `camera`."""
    if isinstance(data, Scan):
        return data
    array = np.asarray(data)
    if isinstance(camera, PointMapCamera):
        is_counts = array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype.kind in "iu"
        return _scaled_points(array[..., :3], camera) if is_counts else PointCloud(array)
    if array.ndim == 2 and array.shape[1] != 3 and camera is not None:
        return DepthFrame(array, camera) if isinstance(camera, Camera) else HeightMap(array, camera)
    return PointCloud(array)


def _scaled_points(counts: Array, camera: PointMapCamera) -> PointCloud:
    points_mm = counts * np.array([camera.x_step_mm, camera.y_step_mm, camera.z_step_mm], np.float32)
    points_mm += np.array([camera.x_offset_mm, camera.y_offset_mm, camera.z_offset_mm], np.float32)
    points_mm[~is_measured(counts[..., 2], camera.no_data)] = np.nan
    return PointCloud(points_mm, "mm")


def image_shape(scan: Scan) -> tuple[int, ...]:
    """Rows and columns, or just the count for a cloud that is not organised."""
    if isinstance(scan, PointCloud):
        return scan.points.shape[:-1]
    return scan.depth.shape if isinstance(scan, DepthFrame) else scan.heights.shape


def points_at(scan: Scan, picks: Array, unit: Unit) -> Array:
    """These rows of `points_mm`, without working out the others."""
    if isinstance(scan, DepthFrame):
        counts = scan.depth.take(picks)
        measured = (counts > 0) & (counts != SATURATED_COUNT)
        z_mm = np.where(measured, np.multiply(counts, scan.mm_per_count, dtype=float), np.nan)[:, None]
        return np.concatenate([scan.camera.rays().reshape(-1, 2).take(picks, axis=0) * z_mm, z_mm], axis=1)
    if isinstance(scan, HeightMap):
        (rows, columns), (x_mm, y_mm) = np.divmod(picks, scan.heights.shape[1]), scan.camera.axes_mm(scan.heights.shape)
        z_mm = HeightMap(scan.heights[None, rows, columns], scan.camera).z_mm()[0]
        return np.column_stack([x_mm[columns], y_mm[rows], z_mm])
    return PointCloud(scan.points.reshape(-1, 3)[picks], scan.unit).points_mm(unit)


def _check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise ScanError(f"the scan has {points:,} points and the limit is {MAX_POINTS:,}; crop or subsample it")
