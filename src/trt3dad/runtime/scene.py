"""Separates the part from its surroundings, alike in calibration and inspection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeInt, PositiveFloat

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import Blob, count_tiles, find_blobs
from trt3dad.runtime.camera import Camera, OrthographicCamera
from trt3dad.runtime.resampling import Resampled, resample
from trt3dad.runtime.scan import SATURATED_COUNT, DepthFrame, HeightMap, PointCloud, Scan, Unit

SOLID_PIXELS = 5
"""Of a tile's 16. Independent noise almost never sets as many."""
SOLID_CELL_POINTS = 3
EDGE_PIXELS = 2


def _ordered(box: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in zip(box[:3], box[3:], strict=True)):
        raise ValueError("a box is XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX, each minimum below its maximum")
    return box


Box: TypeAlias = Annotated[tuple[float, float, float, float, float, float], AfterValidator(_ordered)]


class SceneSettings(BaseModel):
    """Boxes are (xmin, ymin, zmin, xmax, ymax, zmax) in the scan's frame."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_depth_mm: PositiveFloat | None = None
    """Points with a larger z are left out."""
    box_mm: Box | None = None
    """The region of interest. Points outside it are left out."""
    masks_mm: tuple[Box, ...] = ()
    """Points inside these are left out: a clamp, a guide rail."""
    remove_plane: bool = False
    """Without scans of the empty scene, takes the largest plane of the good scans for the background."""
    clearance_mm: PositiveFloat | None = None
    """How far a point must stand out of the background. By default, five times the noise measured on it."""
    speck_points: NonNegativeInt = 100
    """Detached patches of fewer points are noise."""


class Foreground(NamedTuple):
    """What stands out of the background in one scan."""

    blobs: list[Blob]
    grid_shape: tuple[int, ...]
    extract: Callable[[Sequence[Blob]], Scan]
    """The scan with no data outside these blobs."""
    is_cut: Callable[[Blob], bool]
    """Whether a blob reaches the edge of the view or a side of the region of interest."""


class _PixelLimits(NamedTuple):
    near: Array | None
    far: Array
    masks: list[tuple[Array, Array]]


@dataclass(frozen=True)
class Scene:
    settings: SceneSettings
    unit: Unit
    learned: dict[str, Array] = field(default_factory=dict)
    """What calibration learned of the background. The bank stores these arrays.

    far_mm, intrinsics  from depth frames: the depth at which each pixel's background begins; (fx, fy, cx, cy)
    T_grid_scan         4x4 from mm to (row, column, height in mm) of a grid on the background's plane
    floor_mm, rim       for each cell of that grid, the background's height, and whether the view ends there
    frustum             the lowest and highest (x/z, y/z) in view, for scans in a sensor's frame
    plane               instead of far_mm, (nx, ny, nz, d): the part lies where n.p + d > 0
    whole               present if every good part lay wholly in view
    sensor_side         present if the good scans were height maps or grids: 1 if seen from +z, and -1 if from -z
    """
    _limits: dict[tuple[Camera, str], _PixelLimits] = field(default_factory=dict, init=False, repr=False, compare=False)
    _floors: dict[tuple[OrthographicCamera, tuple[int, ...]], Array] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def sensor_side(self) -> int | None:
        """For a sensor with parallel rays along z, 1 if it is far up +z and -1 if far down. Otherwise None."""
        return int(self.learned["sensor_side"][0]) if "sensor_side" in self.learned else None

    @property
    def separates_parts(self) -> bool:
        """Whether good parts stand free in the view, so that they can be counted and followed."""
        return "whole" in self.learned

    @property
    def floor(self) -> tuple[float, ...] | None:
        """The background's plane, if there is one: a point's height in mm is n.p + d."""
        return tuple(self.learned["T_grid_scan"][2].tolist()) if "T_grid_scan" in self.learned else None

    def resample(self, scan: Scan) -> Resampled:
        """The scan as the checks see it. This comes first, and `isolate` second."""
        return resample(scan, self.unit, self.sensor_side)

    def isolate(self, scan: Scan) -> Scan:
        """The same scan, point for point, with no data wherever it is not the part."""
        if "floor_mm" not in self.learned and self.settings == _NO_SCENE:
            return scan
        if isinstance(scan, PointCloud) and "floor_mm" not in self.learned:
            return _only(scan, self.keep_points(self._columns_mm(scan)))
        foreground = self.foreground(scan)
        if self.separates_parts and any(map(foreground.is_cut, foreground.blobs)):
            raise ScanError("a part is cut by the edge of the view; bring it wholly into view")
        return foreground.extract(foreground.blobs)

    def foreground(self, scan: Scan) -> Foreground:
        if isinstance(scan, DepthFrame):
            return self._pixel_foreground(scan)
        if isinstance(scan, HeightMap):
            return self._height_foreground(scan)
        if "floor_mm" not in self.learned:
            raise ScanError("parts cannot be told apart in this cloud; calibrate with --background or --remove-plane")
        return self._grid_foreground(scan)

    def _pixel_foreground(self, frame: DepthFrame) -> Foreground:
        depth = frame.depth
        if "floor_mm" in self.learned and not {"far_mm", "plane"} & self.learned.keys():
            columns_mm = frame.points_mm().T
            keep = (self.keep_points(columns_mm) & self._above_floor(columns_mm)[0]).reshape(depth.shape)
        else:
            limits = self._pixel_limits(frame)
            keep = depth <= limits.far
            keep &= depth > 0 if limits.near is None else depth >= limits.near
            for entry, exit_ in limits.masks:
                keep &= (depth < entry) | (depth > exit_)

        def extract(blobs: Sequence[Blob]) -> Scan:
            isolated = np.zeros_like(depth)
            for blob in blobs:
                window, covered = blob.pixels(depth.shape)
                np.copyto(isolated[window], depth[window], where=covered & keep[window])
            return DepthFrame(isolated, frame.camera)

        def is_cut(blob: Blob) -> bool:
            (rows, columns), covered = blob.pixels(depth.shape)
            inside = rows.start > 0 and columns.start > 0 and rows.stop < len(depth) and columns.stop < depth.shape[1]
            if inside and self.settings.box_mm is None:
                return False
            seen = covered & keep[rows, columns]
            row, column = rows.start + np.flatnonzero(seen.any(1)), columns.start + np.flatnonzero(seen.any(0))
            if min(row[0], column[0], len(depth) - 1 - row[-1], depth.shape[1] - 1 - column[-1]) < EDGE_PIXELS:
                return True
            z_mm = depth[rows, columns][seen] * np.float32(frame.mm_per_count)
            x_mm, y_mm = (frame.camera.rays()[rows, columns, axis][seen] * z_mm for axis in (0, 1))
            return self._reaches_sides(x_mm, y_mm, EDGE_PIXELS * float(z_mm.max()) / frame.camera.fx)

        counts = count_tiles(keep)
        return Foreground(find_blobs(counts, SOLID_PIXELS, self.settings.speck_points), counts.shape, extract, is_cut)

    def _height_foreground(self, scan: HeightMap) -> Foreground:
        camera, z_mm, settings = scan.camera, scan.z_mm(), self.settings
        x_mm, y_mm = camera.axes_mm(z_mm.shape)

        def inside(box: Box) -> Array:
            columns, rows = (box[0] <= x_mm) & (x_mm <= box[3]), (box[1] <= y_mm) & (y_mm <= box[4])
            return np.asarray(rows[:, None] & columns & (box[2] <= z_mm) & (z_mm <= box[5]))

        keep = z_mm <= (settings.max_depth_mm or np.inf)
        if "floor_mm" in self.learned:
            floor_z_mm = self._floor_z_mm(camera, z_mm.shape)
            keep &= z_mm > floor_z_mm if self.learned["T_grid_scan"][2, 2] > 0 else z_mm < floor_z_mm
        if settings.box_mm:
            keep &= inside(settings.box_mm)
        for mask in settings.masks_mm:
            keep &= ~inside(mask)

        def extract(blobs: Sequence[Blob]) -> Scan:
            isolated = np.full_like(z_mm, np.nan)
            for blob in blobs:
                window, covered = blob.pixels(z_mm.shape)
                np.copyto(isolated[window], z_mm[window], where=covered & keep[window])
            return HeightMap.from_mm(isolated, camera)

        def is_cut(blob: Blob) -> bool:
            (rows, columns), covered = blob.pixels(z_mm.shape)
            seen = covered & keep[rows, columns]
            row, column = rows.start + np.flatnonzero(seen.any(1)), columns.start + np.flatnonzero(seen.any(0))
            if min(row[0], column[0], len(y_mm) - 1 - row[-1], len(x_mm) - 1 - column[-1]) < EDGE_PIXELS:
                return True
            return self._reaches_sides(x_mm[column], y_mm[row], EDGE_PIXELS * camera.cell_mm)

        counts = count_tiles(keep)
        return Foreground(find_blobs(counts, SOLID_PIXELS, settings.speck_points), counts.shape, extract, is_cut)

    def _floor_z_mm(self, camera: OrthographicCamera, shape: tuple[int, ...]) -> Array:
        """The z at which each pixel's background begins."""
        if (z_mm := self._floors.get((camera, shape))) is None:
            T_grid_scan, floor_mm = self.learned["T_grid_scan"], self.learned["floor_mm"]
            x_mm, y_mm = np.meshgrid(*(axis.astype(np.float32) for axis in camera.axes_mm(shape)))
            nx, ny, nz, d = T_grid_scan[2].tolist()
            z_mm = (nx * x_mm + ny * y_mm + d) / -nz
            z_mm += floor_mm.ravel()[grid_cells(T_grid_scan, floor_mm.shape, np.stack([x_mm, y_mm, z_mm]))[0]] / nz
            self._floors.clear()
            self._floors[camera, shape] = z_mm
        return z_mm

    def _grid_foreground(self, cloud: PointCloud) -> Foreground:
        columns_mm, rim = self._columns_mm(cloud), self.learned["rim"]
        above, cells = self._above_floor(columns_mm)
        kept = np.flatnonzero(above & self.keep_points(columns_mm))
        cells = cells[kept]

        def members(blobs: Sequence[Blob]) -> Array:
            covered = np.zeros(rim.shape, bool)
            for blob in blobs:
                covered[blob.window] |= blob.tiles
            return np.asarray(kept[covered.ravel()[cells]])

        def is_cut(blob: Blob) -> bool:
            if (rim[blob.window].astype(bool) & blob.tiles & (counts[blob.window] > 0)).any():
                return True
            cell_mm = 1 / float(np.linalg.norm(self.learned["T_grid_scan"][0, :3]))
            x_mm, y_mm, z_mm = columns_mm[:, members([blob])]
            if "frustum" in self.learned:  # a tall part meets the view's edge before its foot reaches the rim
                low, high = self.learned["frustum"][..., None] * z_mm
                if min(((x_mm, y_mm) - low).min(), (high - (x_mm, y_mm)).min()) < cell_mm / 2:
                    return True
            return self._reaches_sides(x_mm, y_mm, cell_mm / 2)

        counts = np.bincount(cells, minlength=rim.size).reshape(rim.shape)
        blobs = find_blobs(counts, SOLID_CELL_POINTS, self.settings.speck_points)
        return Foreground(blobs, rim.shape, lambda chosen: _only(cloud, members(chosen)), is_cut)

    def _columns_mm(self, cloud: PointCloud) -> Array:
        """x, y and z as contiguous rows, with NaN for the (0, 0, 0) that means no data."""
        points = cloud.points.reshape(-1, 3).T
        columns = np.multiply(points, cloud.mm_per_unit(self.unit), order="C")
        np.copyto(columns, np.nan, where=~(columns.any(axis=0) & np.isfinite(columns).all(axis=0)))
        if cloud.unit is None and self.unit == "m":
            self._refuse_millimetres(columns)
        return np.asarray(columns)

    def _refuse_millimetres(self, columns_mm: Array) -> None:
        """Millimetres read as metres lie far beyond the scene, and would otherwise come out as `empty`."""
        reach_mm = [self.settings.max_depth_mm or 0.0, *map(abs, self.settings.box_mm or ())]
        if "floor_mm" in self.learned:
            corners = np.array([[0, 0, 0, 1], [*self.learned["floor_mm"].shape, 0, 1]]).T
            reach_mm.append(float(np.abs(np.linalg.solve(self.learned["T_grid_scan"], corners)).max()))
        distance_mm = np.abs(columns_mm[:, :: 1 + columns_mm.shape[1] // 500]).max(axis=0)
        distance_mm = distance_mm[np.isfinite(distance_mm)]
        if max(reach_mm) and len(distance_mm) and np.median(distance_mm) > 100 * max(reach_mm):
            raise ScanError("the scan lies far outside the scene; it is probably in mm, and the bank's unit is m")

    def keep_points(self, columns_mm: Array) -> Array:
        keep = columns_mm[2] <= (self.settings.max_depth_mm or np.inf)
        if self.settings.box_mm:
            keep &= _inside(columns_mm, self.settings.box_mm)
        for mask in self.settings.masks_mm:
            keep &= ~_inside(columns_mm, mask)
        return np.asarray(keep)

    def _above_floor(self, columns_mm: Array) -> tuple[Array, Array]:
        """Which points stand above the background, and each one's cell."""
        floor_mm = self.learned["floor_mm"]
        cells, height_mm = grid_cells(self.learned["T_grid_scan"], floor_mm.shape, columns_mm)
        return height_mm > floor_mm.ravel()[cells], cells

    def _reaches_sides(self, x_mm: Array, y_mm: Array, within_mm: float) -> bool:
        if (box := self.settings.box_mm) is None:
            return False
        return bool(min(x_mm.min() - box[0], y_mm.min() - box[1], box[3] - x_mm.max(), box[4] - y_mm.max()) < within_mm)

    def _pixel_limits(self, frame: DepthFrame) -> _PixelLimits:
        """Every setting and the background as counts for each pixel, so that a frame costs a few comparisons."""
        key = frame.camera, frame.depth.dtype.str
        if (limits := self._limits.get(key)) is None:
            limits = self._fold(frame)
            self._limits.clear()
            self._limits[key] = limits
        return limits

    def _fold(self, frame: DepthFrame) -> _PixelLimits:
        camera, dtype = frame.camera, frame.depth.dtype
        rays = np.dstack([camera.rays(), np.ones(frame.depth.shape)])
        near_mm, far_mm = None, np.full(frame.depth.shape, self.settings.max_depth_mm or np.inf)
        if "far_mm" in self.learned:
            same_lens = np.allclose(self.learned["intrinsics"], (camera.fx, camera.fy, camera.cx, camera.cy), atol=0.5)
            if not same_lens or self.learned["far_mm"].shape != far_mm.shape:
                raise ScanError("the background was taught with another camera or resolution; calibrate with this one")
            far_mm = np.minimum(far_mm, self.learned["far_mm"])
        elif "plane" in self.learned:
            descent = -(rays @ self.learned["plane"][:3])
            far_mm = np.where(descent > 0, np.minimum(far_mm, self.learned["plane"][3] / descent.clip(1e-9)), far_mm)
        if self.settings.box_mm:
            near_mm, exit_mm = _ray_spans(rays, self.settings.box_mm)
            far_mm = np.minimum(far_mm, exit_mm)

        def counts(depth_mm: Array, rounding: np.ufunc, lowest: float) -> Array:
            exact = np.where(np.isnan(depth_mm), 0, depth_mm / frame.mm_per_count)  # NaN is outside the lens's field
            if dtype.kind == "f":
                return np.asarray(exact.clip(np.finfo(dtype).tiny * lowest, np.finfo(dtype).max).astype(dtype))
            highest = SATURATED_COUNT - 1 if dtype == np.uint16 else min(np.iinfo(dtype).max, 2**31 - 1)
            return np.asarray(rounding(exact).clip(lowest, highest).astype(dtype))

        spans = [_ray_spans(rays, mask) for mask in self.settings.masks_mm]
        return _PixelLimits(
            None if near_mm is None else counts(near_mm, np.ceil, 1),
            counts(far_mm, np.floor, 0),
            [(counts(entry_mm, np.ceil, 1), counts(exit_mm, np.floor, 0)) for entry_mm, exit_mm in spans],
        )


_NO_SCENE = SceneSettings()


def grid_cells(T_grid_scan: Array, shape: tuple[int, ...], columns_mm: Array) -> tuple[Array, Array]:
    """Each point's flat cell and its height. Points beyond the grid fall into its border."""
    T = T_grid_scan.astype(columns_mm.dtype)
    row, column, height_mm = (t[0] * columns_mm[0] + t[1] * columns_mm[1] + t[2] * columns_mm[2] + t[3] for t in T[:3])
    row, column = (
        np.fmin(np.fmax(at, 0), size - 1).astype(np.intp) for at, size in zip((row, column), shape, strict=True)
    )
    return row * shape[1] + column, height_mm


def _inside(columns_mm: Array, box: Box) -> Array:
    low, high = np.reshape(box, (2, 3, 1))
    return np.asarray(((columns_mm >= low) & (columns_mm <= high)).all(axis=0))


def _ray_spans(rays: Array, box: Box) -> tuple[Array, Array]:
    """The depths at which each ray enters and leaves a box. It leaves before it enters where it misses."""
    crossings = np.reshape(box, (2, 1, 1, 3)) / np.where(rays == 0, 1e-12, rays)
    return crossings.min(axis=0).max(axis=-1), crossings.max(axis=0).min(axis=-1)


def _only(cloud: PointCloud, chosen: Array) -> PointCloud:
    points = cloud.points.reshape(-1, 3)
    isolated = np.full(points.shape, np.nan, np.result_type(points, np.float32))
    isolated[chosen] = points[chosen]
    return PointCloud(isolated.reshape(cloud.points.shape), cloud.unit)
