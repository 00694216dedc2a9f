"""Brings a scan onto the device, as float32 millimetres around an origin near the part."""

import math
from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.devices import Buffer, Device, kernel_struct
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan, Unit, points_at

_SAMPLE = 1024
_FLYING_SLOPE = 8.0  # depth step over pixel width; a true surface this steep is seen at 83 degrees
_FAR_ORIGIN = 16.0  # in part sizes; beyond it float32 would round the scan's detail away


@dataclass(frozen=True)
class RawPoints:
    points: Buffer
    origin_mm: Array
    sample_mm: Array
    """A few of the points, on the host, around the same origin."""
    input_count: int


class Ingest:
    def __init__(self, device: Device, unit: Unit, drop_flying_pixels: bool) -> None:
        self._device = device
        self._unit = unit
        self._flying_slope = _FLYING_SLOPE if drop_flying_pixels else math.inf
        self._rays: tuple[Camera, Buffer] | None = None

    def __call__(self, scan: Scan) -> RawPoints | None:
        """None if the scan holds no data."""
        if isinstance(scan, HeightMap):
            return self._height_map(scan)
        return self._depth_frame(scan) if isinstance(scan, DepthFrame) else self._point_cloud(scan)

    def _depth_frame(self, frame: DepthFrame) -> RawPoints | None:
        device, camera = self._device, frame.camera
        depth, (top, left) = frame.depth[frame.window], (span.start for span in frame.window)
        pixels = np.flatnonzero(frame.valid(frame.window))
        if not len(pixels):
            return None
        if self._rays is None or self._rays[0] != camera:
            self._rays = camera, device.upload(camera.rays())
        rows, columns = np.divmod(pixels[:: len(pixels) // _SAMPLE + 1], depth.shape[1])
        sample_mm = points_at(frame, (rows + top) * camera.width + columns + left, "mm")
        origin_mm = _middle(sample_mm)
        image = kernel_struct(
            "DepthImage",
            counts=device.upload(depth),
            rays=self._rays[1],
            left=left,
            top=top,
            width=depth.shape[1],
            height=len(depth),
            frame_width=camera.width,
            mm_per_count=frame.mm_per_count,
            origin_mm=origin_mm,
            flying_step=self._flying_slope / min(camera.fx, camera.fy),
        )
        points = device.empty((len(pixels), 4))
        device.launch(
            "depth_to_points", len(pixels), pixels=device.upload(pixels, np.int32), image=image, points=points
        )
        return RawPoints(points, origin_mm, sample_mm - origin_mm, len(frame))

    def _height_map(self, scan: HeightMap) -> RawPoints | None:
        z_mm = scan.z_mm()
        kept = np.isfinite(z_mm) if math.isinf(self._flying_slope) else _settled(z_mm, scan, self._flying_slope)
        pixels = np.flatnonzero(kept).astype(np.int32)
        if not len(pixels):
            return None
        rows, columns = np.divmod(pixels, z_mm.shape[1])
        x_mm, y_mm = scan.camera.axes_mm(z_mm.shape)
        sampled = slice(None, None, len(pixels) // _SAMPLE + 1)
        origin_mm = _middle(np.column_stack([x_mm[columns[sampled]], y_mm[rows[sampled]], z_mm.flat[pixels[sampled]]]))
        points = np.empty((len(pixels), 4), np.float32)
        points[:, 0] = (x_mm - origin_mm[0]).astype(np.float32)[columns]
        points[:, 1] = (y_mm - origin_mm[1]).astype(np.float32)[rows]
        points[:, 2] = z_mm[kept] - np.float32(origin_mm[2])
        points.view(np.int32)[:, 3] = pixels
        return RawPoints(self._device.upload(points), origin_mm, points[sampled, :3].astype(np.float64), len(scan))

    def _point_cloud(self, cloud: PointCloud) -> RawPoints | None:
        device, coordinates, mm_per_unit = self._device, cloud.points.reshape(-1, 3), cloud.mm_per_unit(self._unit)
        sample = _measured(coordinates[:: len(coordinates) // _SAMPLE + 1 | 1])
        if len(sample) < _SAMPLE // 4:
            sample = _measured(coordinates)
        if not len(sample):
            return None
        origin, shift = _middle(sample), np.zeros(3)
        with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold is dropped as no data
            if np.abs(origin).max() > _FAR_ORIGIN * np.abs(sample[:64] - origin).mean():
                shift = origin
                coordinates = coordinates - shift
            uploaded = device.upload(coordinates)
        frame = kernel_struct("CloudFrame", origin=origin - shift, no_data=-shift, mm_per_unit=mm_per_unit)
        points = device.empty((len(cloud), 4))
        device.launch("cloud_to_points", len(cloud), coordinates=uploaded, frame=frame, points=points)
        return RawPoints(points, origin * mm_per_unit, (sample - origin) * mm_per_unit, len(cloud))


def _settled(z_mm: Array, scan: HeightMap, steepest: float) -> Array:
    """The pixels that join a neighbour in their row and one in their column, as spikes and flying pixels do not."""
    in_row, in_column = np.zeros((2, *z_mm.shape), bool)
    for z, joined, step_mm in (z_mm, in_column, scan.camera.y_step_mm), (z_mm.T, in_row.T, scan.camera.x_step_mm):
        joined[1:] = near = np.abs(z[1:] - z[:-1]) <= steepest * abs(step_mm)
        joined[:-1] |= near
    return np.asarray(in_row & in_column)


def _measured(coordinates: Array) -> Array:
    columns = np.array(coordinates.T, np.float64, order="C")
    largest = np.abs(columns).max(axis=0)
    return columns.compress((largest > 0) & (largest < 1e15), axis=1).T


def _middle(points: Array) -> Array:
    """The median, as a value that float32 holds exactly."""
    columns = np.array(points.T, np.float32, order="C")
    columns.partition(len(points) // 2)
    return columns[:, len(points) // 2].astype(np.float64)
