"""How a sensor's pixels map to space: a depth camera's pinhole, or a laser profiler's parallel rays."""

from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from trt3dad.runtime.arrays import Array

_NEWTON_STEPS = 12
_RAY_TOLERANCE = 1e-7


class Camera(BaseModel):
    """Pinhole intrinsics in pixels. The camera looks along +z, with x to the right and y down."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width: PositiveInt
    height: PositiveInt
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    depth_scale: PositiveFloat
    """Metres per count of the depth image."""
    lens: Literal["brown", "fisheye"] = "brown"
    distortion: tuple[float, ...] = Field(default=(), max_length=8)
    """In OpenCV's order: k1, k2, p1, p2, k3, k4, k5, k6 for `brown`, and k1 to k4 for `fisheye`. The rest are 0."""

    @field_validator("distortion", mode="before")
    @classmethod
    def _without_trailing_zeros(cls, coefficients: object) -> object:
        """So that one camera compares equal however many zeros its file spells out."""
        if isinstance(coefficients, list | tuple | np.ndarray):
            return tuple(np.trim_zeros([float(str(value)) for value in coefficients], "b"))
        return coefficients

    @model_validator(mode="after")
    def _fisheye_has_four(self) -> "Camera":
        if self.lens == "fisheye" and len(self.distortion) > 4:
            raise ValueError("a fisheye lens has four distortion coefficients")
        return self

    def rays(self) -> Array:
        """Each pixel's (x/z, y/z), as read-only float32 of shape (height, width, 2). NaN outside the lens's field."""
        return _rays(self)

    def project(self, points: Array) -> Array:
        """The (column, row) at which each point of the camera's frame is seen."""
        x, y = self._distort(points[:, 0] / points[:, 2], points[:, 1] / points[:, 2])
        return np.stack([x * self.fx + self.cx, y * self.fy + self.cy], axis=-1)

    def cropped(self, rows: slice, columns: slice) -> "Camera":
        """The camera that sees a window of this one's image, or every n-th pixel of one."""
        down, across = range(self.height)[rows], range(self.width)[columns]
        lens = {"fx": self.fx / across.step, "fy": self.fy / down.step, "width": len(across), "height": len(down)}
        lens |= {"cx": (self.cx - across.start) / across.step, "cy": (self.cy - down.start) / down.step}
        return self.model_copy(update=lens)

    def _distort(self, x: Array, y: Array) -> tuple[Array, Array]:
        if self.lens == "fisheye":
            radius = np.maximum(np.hypot(x, y), 1e-12)
            angle = np.arctan(radius)
            scale = angle / radius * np.polyval([*reversed(self.distortion), 1.0], angle * angle)
            return x * scale, y * scale
        if not self.distortion:
            return x, y
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion + (0.0,) * (8 - len(self.distortion))
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y

    def _undistort(self, seen_x: Array, seen_y: Array) -> tuple[Array, Array]:
        """Newton's method, which converges in the corners of wide lenses where OpenCV's fixed point does not."""
        x, y, step = seen_x, seen_y, 1e-6
        for _ in range(_NEWTON_STEPS):
            u, v = self._distort(x, y)
            error_x, error_y = u - seen_x, v - seen_y
            settled = np.abs(error_x) + np.abs(error_y) < _RAY_TOLERANCE
            if settled.all():
                break
            (ux, vx), (uy, vy) = self._distort(x + step, y), self._distort(x, y + step)
            ux, vx, uy, vy = ux - u, vx - v, uy - u, vy - v
            scale = step / (ux * vy - uy * vx)
            x, y = x - (vy * error_x - uy * error_y) * scale, y - (ux * error_y - vx * error_x) * scale
        settled &= x * seen_x + y * seen_y >= 0  # past its field a polynomial folds back through the centre
        return np.where(settled, x, np.nan), np.where(settled, y, np.nan)


class _Steps(BaseModel):
    """A coordinate is a count times its step, plus its offset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    x_step_mm: float
    y_step_mm: float
    z_step_mm: float
    x_offset_mm: float = 0.0
    y_offset_mm: float = 0.0
    z_offset_mm: float = 0.0
    no_data: float | None = None
    """The count that marks a pixel without a measurement, if it is none of the usual codes."""

    @field_validator("x_step_mm", "y_step_mm", "z_step_mm")
    @classmethod
    def _plausible(cls, step_mm: float) -> float:
        if not 1e-9 <= abs(step_mm) <= 1e6:
            raise ValueError("a step lies between 1e-9 and 1e6 mm")
        return step_mm


class PointMapCamera(_Steps):
    """The scales and offsets of an image that holds x, y and z as counts, as GenICam's Coord3D_ABC16 does."""

    projection: Literal["point_map"]


class OrthographicCamera(_Steps):
    """A height map's steps: x counts its columns, and y its rows. A negative step mirrors the part."""

    projection: Literal["orthographic"] = "orthographic"
    sensor_side: Literal[1, -1] = 1
    """1 if the sensor is far up +z, so that z is a height, and -1 if z is a distance from it."""

    @property
    def cell_mm(self) -> float:
        """A pixel's longer side."""
        return max(abs(self.x_step_mm), abs(self.y_step_mm))

    def axes_mm(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Each column's x and each row's y, in an image of this shape."""
        rows, columns = np.arange(shape[0]), np.arange(shape[1])
        return columns * self.x_step_mm + self.x_offset_mm, rows * self.y_step_mm + self.y_offset_mm

    def project(self, points_mm: Array) -> Array:
        """The (column, row) at which each point is seen."""
        return np.asarray((points_mm[:, :2] - (self.x_offset_mm, self.y_offset_mm)) / (self.x_step_mm, self.y_step_mm))


ImageCamera: TypeAlias = Camera | OrthographicCamera
AnyCamera: TypeAlias = ImageCamera | PointMapCamera


@lru_cache(maxsize=4)
def _rays(camera: Camera) -> Array:
    columns, rows = np.meshgrid(np.arange(camera.width), np.arange(camera.height))
    x, y = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
    with np.errstate(all="ignore"):
        if camera.distortion or camera.lens == "fisheye":
            x, y = camera._undistort(x, y)
        rays = np.stack([x, y], axis=-1).astype(np.float32)
    rays.flags.writeable = False
    return rays
