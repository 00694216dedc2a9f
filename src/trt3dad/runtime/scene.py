"""Separates the part from its surroundings, alike in calibration and inspection."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeInt, PositiveFloat, model_validator

from trt3dad.errors import BackgroundError, ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import TILE_PIXELS, find_blobs
from trt3dad.runtime.camera import Camera, OrthographicCamera
from trt3dad.runtime.drift import Drift, DriftGauge, require_view
from trt3dad.runtime.foreground import CloudForeground, Foreground, ImageForeground
from trt3dad.runtime.relief import TURN_OVER, measure_relief
from trt3dad.runtime.resampling import Resampled, resample
from trt3dad.runtime.scan import SATURATED_COUNT, DepthFrame, HeightMap, PointCloud, Scan, Unit, image_shape

_FEWEST_HOLLOW_TILES = 12
_MOST_MOVED_SCENES = 8
_INTRUDER_SHARE = 0.05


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
    keep_plane: bool = False
    """Never takes a plane for the belt unasked: it is the part, as a panel is."""
    clearance_mm: PositiveFloat | None = None
    """How far a point must stand out of the background. By default, five times the noise measured on it."""
    speck_points: NonNegativeInt = 100
    """Detached patches of fewer points are noise."""

    @model_validator(mode="after")
    def _one_fate(self) -> "SceneSettings":
        if self.remove_plane and self.keep_plane:
            raise ValueError("give --remove-plane or --keep-plane, not both")
        return self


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
    hollow_mm           present if the plane may be the part's own: how deep a hollow in it must be to count
    sensor_side         present if the good scans were height maps or grids: 1 if seen from +z, and -1 if from -z
    cut_out             present if such a grid ends at the part, and not at the edge of the view
    pitted              present if hollows belong to such a scene, as a tray's pockets do
    hanging             present if the good parts themselves are hollows in a plane
    side_assumed, panel present if calibration took that side without proof, or kept a plane as the part's own
    """
    drift: Drift | None = None
    """Set once it has been fitted to a scan."""
    in_pieces: bool = False
    """Its scans are cut from a view that has been checked, and a part all but fills each."""
    _limits: dict[tuple[Camera, str], _PixelLimits] = field(default_factory=dict, init=False, repr=False, compare=False)
    _floors: dict[tuple[OrthographicCamera, tuple[int, ...]], Array] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _moved: dict[Drift, "Scene"] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def sensor_side(self) -> int | None:
        """For a sensor with parallel rays along z, 1 if it is far up +z and -1 if far down. Otherwise None."""
        return int(self.learned["sensor_side"][0]) if "sensor_side" in self.learned else None

    @property
    def separates_parts(self) -> bool:
        """Whether good parts stand free in the view, so that they can be counted."""
        return "whole" in self.learned

    @property
    def can_follow(self) -> bool:
        """Whether a part shows in frame after frame. A profiler scans each part once."""
        return self.separates_parts and self.sensor_side is None

    @property
    def floor(self) -> tuple[float, ...] | None:
        """The background's plane, if there is one: a point's height in mm is n.p + d."""
        return tuple(self.learned["T_grid_scan"][2].tolist()) if "T_grid_scan" in self.learned else None

    def resample(self, scan: Scan) -> Resampled:
        """The scan as the checks see it. This comes first, and `isolate` second."""
        return resample(scan, self.unit, self.sensor_side)

    def isolate(self, scan: Scan) -> Scan:
        """The same scan, point for point, with no data wherever it is not the part."""
        if "floor_mm" not in self.learned and self.settings in _NO_SCENE:
            return scan
        if isinstance(scan, PointCloud) and "floor_mm" not in self.learned:
            return scan.only(self.keep_points(self._columns_mm(scan)))
        foreground = self.foreground(scan)
        if self.separates_parts and any(map(foreground.is_cut, foreground.blobs)):
            raise ScanError("a part is cut by the edge of the view; bring it wholly into view")
        if "hollow_mm" in self.learned and self.fitted(scan).shows_hollow(scan):
            raise ScanError(
                "the plane that was taken for the belt has a hollow; calibrate with --keep-plane if that plane "
                "belongs to the part, and with --remove-plane if it does not"
            )
        blobs = foreground.blobs
        if self.settings.box_mm and len(blobs) > 1:  # the corners of a stand reach into any box around a round part
            fewest = _INTRUDER_SHARE * max(blob.points for blob in blobs)
            blobs = [blob for blob in blobs if blob.points > fewest or not foreground.is_cut(blob)]
        return foreground.extract(blobs)

    def fitted(self, scan: Scan) -> "Scene":
        """This scene with its background moved to where the scan shows it. What it gives follows no further."""
        if self.drift is not None or not self.separates_parts:
            return self
        try:
            drift = self._gauge.measure(scan)
        except BackgroundError:
            self._require_upright(scan)
            raise
        if (moved := self._moved.get(drift)) is None:
            if len(self._moved) >= _MOST_MOVED_SCENES:
                self._moved.clear()
            moved = self._moved[drift] = replace(self, learned=self._gauge.moved(drift), drift=drift)
        return moved

    @cached_property
    def for_pieces(self) -> "Scene":
        return replace(self, in_pieces=True)

    @cached_property
    def _gauge(self) -> DriftGauge:
        return DriftGauge(self.learned, self.unit, self.settings.box_mm)

    def foreground(self, scan: Scan) -> Foreground:
        foreground = self.fitted(scan)._foreground(scan)
        try:
            if self.separates_parts and not self.in_pieces:
                require_view(scan, self.unit, foreground)
        except BackgroundError:
            self._require_upright(scan)
            raise
        if not foreground.blobs:
            self._require_upright(scan)
        return foreground

    def _require_upright(self, scan: Scan) -> None:
        if not isinstance(scan, HeightMap) or "pitted" in self.learned:
            return
        if measure_relief(scan, self.sensor_side or scan.camera.sensor_side).is_upside_down:
            raise ScanError(f"it is upside down: what is in view sinks into the belt; {TURN_OVER}")

    def _foreground(self, scan: Scan) -> Foreground:
        if isinstance(scan, DepthFrame):
            return self._depth_foreground(scan)
        if isinstance(scan, HeightMap):
            return self._height_foreground(scan)
        if "floor_mm" not in self.learned:
            raise ScanError("parts cannot be told apart in this cloud; calibrate with --background or --remove-plane")
        return self._cloud_foreground(scan)

    def shows_hollow(self, scan: Scan) -> bool:
        """Whether the background's plane has a dent or a hole that lies wholly in view."""
        every = slice(None, None, TILE_PIXELS)
        if not isinstance(scan, PointCloud):
            coarse: Scan = scan.cropped(every, every)
        elif scan.points.ndim == 3:
            coarse = PointCloud(scan.points[every, every], scan.unit)
        else:
            return False
        plane = self.learned["T_grid_scan"][2]
        heights_mm = (coarse.points_mm(self.unit) @ plane[:3] + plane[3]).reshape(image_shape(coarse))
        blobs = find_blobs(heights_mm < -self.learned["hollow_mm"][0], 1, _FEWEST_HOLLOW_TILES)
        return any(blob.is_inside(heights_mm.shape) for blob in blobs)

    def _depth_foreground(self, frame: DepthFrame) -> Foreground:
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
        return ImageForeground(frame, keep, self.settings.speck_points, self.settings.box_mm)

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
        return ImageForeground(HeightMap.from_mm(z_mm, camera), keep, settings.speck_points, settings.box_mm)

    def _floor_z_mm(self, camera: OrthographicCamera, shape: tuple[int, ...]) -> Array:
        """The z at which each pixel's background begins."""
        if (z_mm := self._floors.get((camera, shape))) is None:
            T_grid_scan, floor_mm = self.learned["T_grid_scan"], self.learned["floor_mm"]
            x_mm, y_mm = np.meshgrid(*(axis.astype(np.float32) for axis in camera.axes_mm(shape)), sparse=True)
            nx, ny, nz, d = self.learned.get("plane", T_grid_scan[2]).tolist()
            z_mm = (nx * x_mm + d) / -nz + ny * y_mm / -nz
            if "plane" not in self.learned:
                cells = grid_cells(T_grid_scan, floor_mm.shape, np.stack(np.broadcast_arrays(x_mm, y_mm, z_mm)))[0]
                z_mm += floor_mm.ravel()[cells] / nz
            self._floors.clear()
            self._floors[camera, shape] = z_mm
        return z_mm

    def _cloud_foreground(self, cloud: PointCloud) -> Foreground:
        columns_mm, settings = self._columns_mm(cloud), self.settings
        above, cells = self._above_floor(columns_mm)
        keep = above & self.keep_points(columns_mm)
        return CloudForeground(cloud, columns_mm, keep, cells, self.learned, settings.speck_points, settings.box_mm)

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
            far_mm = np.minimum(far_mm, self._taught_far_mm(camera))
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

    def _taught_far_mm(self, camera: Camera) -> Array:
        """The camera may show a window of the taught view."""
        (fx, fy, cx, cy), far_mm = self.learned["intrinsics"], self.learned["far_mm"]
        top, left = round(cy - camera.cy), round(cx - camera.cx)
        window = far_mm[top : top + camera.height, left : left + camera.width]
        same_lens = np.allclose((fx, fy), (camera.fx, camera.fy), atol=0.5)
        if not same_lens or min(top, left) < 0 or window.shape != (camera.height, camera.width):
            raise ScanError("the background was taught with another camera or resolution; calibrate with this one")
        return window


_NO_SCENE = SceneSettings(), SceneSettings(keep_plane=True)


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
