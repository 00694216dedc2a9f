"""Where a sensor's pixels look. The belt is the plane z = 0 of its own frame, and lengths are millimetres."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera, Camera, OrthographicCamera
from trt3dad.runtime.scan import DepthFrame, HeightMap
from trt3dad.sim.poses import shift, turn


class Optics(ABC):
    """A pixel at depth d sees `origin + d * direction`, in the scan's frame."""

    baseline_axis: ClassVar[int]
    """Of the image: the projector stands beside the camera along it."""
    shape: tuple[int, int]
    steps_mm: tuple[float, float]
    """From row to row and from column to column, on the belt."""

    @property
    @abstractmethod
    def camera(self) -> AnyCamera: ...

    @property
    @abstractmethod
    def T_scan_belt(self) -> Array: ...

    @abstractmethod
    def rays(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Origins and directions with x, y and z on the first axis, for pixels that need not be whole."""

    @abstractmethod
    def project(self, points_mm: Array) -> Array:
        """The (column, row) of each point of the scan's frame."""

    @abstractmethod
    def spread(self, depth_mm: Array) -> Array:
        """How wide pixels are at these depths, against their width on the belt."""

    @abstractmethod
    def scan(self, depth_mm: Array) -> DepthFrame | HeightMap:
        """In counts, as the sensor delivers it. NaN is no data."""

    @cached_property
    def belt_depth_mm(self) -> Array:
        origins, directions = self.rays(*np.indices(self.shape))
        up, on_belt = self.T_scan_belt[:3, 2], self.T_scan_belt[:3, 3]
        return np.asarray((up @ on_belt - np.tensordot(up, origins, 1)) / np.tensordot(up, directions, 1), np.float32)

    @cached_property
    def belt_cosine(self) -> Array:
        _, directions = self.rays(*np.indices(self.shape))
        cosine = -np.tensordot(self.T_scan_belt[:3, 2], directions, 1) / np.linalg.norm(directions, axis=0)
        return np.asarray(np.broadcast_to(cosine, self.shape), np.float32)


@dataclass(frozen=True)
class Pinhole(Optics):
    """A depth camera that looks at the belt's origin."""

    tilt_deg: float = 0.0
    steps_mm: tuple[float, float] = (0.36, 0.36)
    shape: tuple[int, int] = (480, 640)
    distance_mm: float = 342.0
    baseline_axis = 1

    @cached_property
    def camera(self) -> Camera:
        (height, width), (fy, fx) = self.shape, (round(self.distance_mm / step, 6) for step in self.steps_mm)
        return Camera(
            width=width, height=height, fx=fx, fy=fy, cx=width / 2 - 0.5, cy=height / 2 - 0.5, depth_scale=1e-5
        )

    @cached_property
    def T_scan_belt(self) -> Array:
        return np.asarray(shift((0, 0, self.distance_mm)) @ turn(0, np.pi - np.radians(self.tilt_deg)))

    def rays(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        x, y = (columns - self.camera.cx) / self.camera.fx, (rows - self.camera.cy) / self.camera.fy
        return np.zeros((3,) + (1,) * x.ndim, x.dtype), np.stack([x, y, np.ones_like(x)])

    def project(self, points_mm: Array) -> Array:
        return self.camera.project(points_mm)

    def spread(self, depth_mm: Array) -> Array:
        return depth_mm / self.distance_mm

    def scan(self, depth_mm: Array) -> DepthFrame:
        counts = np.fmax(np.rint(depth_mm / (1000 * self.camera.depth_scale)), 0)
        return DepthFrame(counts.astype(np.uint16), self.camera)


@dataclass(frozen=True)
class Profiler(Optics):
    """A laser line along x, which the belt passes under along y. Depths are from `standoff_mm` above the belt."""

    steps_mm: tuple[float, float] = (0.5, 0.1)
    shape: tuple[int, int] = (320, 1600)
    standoff_mm: float = 120.0
    baseline_axis = 0

    @cached_property
    def camera(self) -> OrthographicCamera:
        y_step_mm, x_step_mm = self.steps_mm
        return OrthographicCamera(x_step_mm=x_step_mm, y_step_mm=y_step_mm, z_step_mm=0.002, z_offset_mm=-10, no_data=0)

    @cached_property
    def T_scan_belt(self) -> Array:
        y_mm, x_mm = np.subtract(self.shape, 1) * self.steps_mm / 2
        return shift((x_mm, y_mm, 0))

    def rays(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        x, y = columns * self.steps_mm[1], rows * self.steps_mm[0]
        return np.stack([x, y, np.full_like(x, self.standoff_mm)]), np.array([0, 0, -1], x.dtype)[:, None, None]

    def project(self, points_mm: Array) -> Array:
        return self.camera.project(points_mm)

    def spread(self, depth_mm: Array) -> Array:
        return np.ones_like(depth_mm)

    def scan(self, depth_mm: Array) -> HeightMap:
        counts = np.fmax(np.rint((self.standoff_mm - self.camera.z_offset_mm - depth_mm) / self.camera.z_step_mm), 0)
        return HeightMap(counts.astype(np.uint16), self.camera)
