"""How a single view's points map to the pixels of an image that frames the part."""

import ctypes
import math
from dataclasses import dataclass, replace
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
        rays = np.array([[camera.fx, 0, camera.cx + 0.5], [0, camera.fy, camera.cy + 0.5], [0, 0, 1]]) / origin_mm[2]
        rows = np.column_stack([rays, rays @ origin_mm])
        pixel_mm = float(origin_mm[2]) / math.sqrt(camera.fx * camera.fy)
        return cls(np.insert(rows, 2, (0, 0, -1, 0), axis=0), np.append(-origin_mm, 1), pixel_mm)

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
        matrix[:2] -= np.outer(corner, matrix[3])
        matrix[2, 3] -= floor_mm
        return replace(self, matrix=matrix, shape=(shape[0], -(-shape[1] // alignment) * alignment), columns=shape[1])

    def moved(self, T_new_old: Array) -> "Projection":
        """The same view, of points in another frame."""
        return replace(self, matrix=self.matrix @ np.linalg.inv(T_new_old), eye=T_new_old @ self.eye)

    def project(self, points_mm: Array) -> Array:
        """Each point's (column, row, height in mm)."""
        seen = self.matrix[:, :3] @ points_mm[:, :3].T + self.matrix[:, 3:]
        seen[:2] /= np.maximum(seen[3], 1e-3)
        return np.asarray(seen[:3].T)

    def pixels_of(self, points_mm: Array) -> Array:
        """Flat numbers. A point outside the image gets the nearest pixel."""
        columns, rows = self.project(points_mm).T[:2].astype(int)
        return np.asarray(np.ravel_multi_index((rows, columns), self.shape, mode="clip"))

    def unproject(self, pixels: Array, heights_mm: Array) -> Array:
        """The points at these heights on the rays through the middles of these flat pixel numbers."""
        rows, columns = np.divmod(pixels, self.shape[1])
        inverse = np.linalg.inv(self.matrix)
        rays = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(pixels))]) @ inverse[:, [0, 1, 3]].T
        lifts = np.outer(heights_mm, inverse[:, 2])
        return np.asarray((lifts + rays * (1 - lifts[:, 3:]) / rays[:, 3:])[:, :3])  # the w that gives a point a 1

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
