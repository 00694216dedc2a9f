"""How a single view's points map to the pixels of an image that frames the part."""

import ctypes
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera, ImageCamera
from trt3dad.runtime.devices import kernel_constant, kernel_struct
from trt3dad.runtime.geometry.frames import frame_along


@dataclass(frozen=True)
class Projection:
    """Pinhole or orthographic."""

    matrix: Array
    """4x4, from mm to (column·w, row·w, height in mm, w). A pixel's middle is at +0.5, and w is 1 at the part."""
    eye: Array
    """The viewpoint (x, y, z, 1), or for parallel rays the direction (x, y, z, 0) towards the sensor."""
    pixel_mm: float
    shape: tuple[int, int] = (0, 0)
    columns: int = 0
    """Those of the shape that are not padding."""

    @classmethod
    def of_camera(cls, camera: ImageCamera, origin_mm: Array) -> "Projection":
        """For points around `origin_mm` of the scan's frame. Without lens distortion, the pixels are its own."""
        if not isinstance(camera, Camera):
            matrix = np.diag([1 / camera.x_step_mm, 1 / camera.y_step_mm, camera.sensor_side, 1])
            matrix[:2, 3] = camera.project(origin_mm[None])[0] + 0.5
            return cls(matrix, np.array([0.0, 0, camera.sensor_side, 0]), camera.cell_mm)
        (x_mm, y_mm, z_mm), fx, fy, cx, cy = origin_mm.tolist(), camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5
        rows = (fx, 0, cx, fx * x_mm + cx * z_mm), (0, fy, cy, fy * y_mm + cy * z_mm), (0, 0, -z_mm, 0), (0, 0, 1, z_mm)
        return cls(np.divide(rows, z_mm), np.array([-x_mm, -y_mm, -z_mm, 1]), z_mm / math.sqrt(fx * fy))

    @classmethod
    def from_eye(cls, eye: Array, pixel_mm: float) -> "Projection":
        """Looks at the origin."""
        matrix = np.eye(4)
        matrix[:3, :3] = frame_along(eye[:3]).T
        matrix[3, :3] = -eye[3] * matrix[2, :3] / np.linalg.norm(eye[:3])
        matrix[:2] /= pixel_mm
        return cls(matrix, eye, pixel_mm)

    def cropped(self, corner: Array, shape: tuple[int, int], floor_mm: float) -> "Projection":
        """The image whose first pixel is this (column, row), and whose heights count from `floor_mm`."""
        matrix, alignment = self.matrix.copy(), kernel_constant("ROW_ALIGNMENT")
        matrix[:2] -= corner[:, None] * matrix[3]
        matrix[2, 3] -= floor_mm
        return Projection(matrix, self.eye, self.pixel_mm, (shape[0], -(-shape[1] // alignment) * alignment), shape[1])

    def moved(self, T_new_old: Array) -> "Projection":
        """The same view, of points in another frame."""
        matrix = self.matrix @ np.linalg.inv(T_new_old)
        return Projection(matrix, T_new_old @ self.eye, self.pixel_mm, self.shape, self.columns)

    def project(self, points_mm: Array) -> Array:
        """Each point's (column, row, height in mm)."""
        seen = self.matrix[:, :3] @ points_mm[:, :3].T + self.matrix[:, 3:]
        seen[:2] /= np.maximum(seen[3], 1e-3)
        return np.asarray(seen[:3].T)

    def pixels_of(self, points_mm: Array) -> Array:
        """Flat numbers. A point outside the image gets the nearest pixel."""
        columns, rows = self.project(points_mm).T[:2].astype(int)
        return np.asarray(np.ravel_multi_index((rows, columns), self.shape, mode="clip"))

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.matrix)

    @property
    def pixels(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def struct(self) -> ctypes.Structure:
        rows, width = self.shape
        return kernel_struct(
            "View",
            rows=self.matrix,
            eye=self.eye,
            columns=self.columns,
            width=width,
            height=rows,
            pixel_mm=self.pixel_mm,
        )
