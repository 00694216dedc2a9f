"""How the good parts were scanned. Calibration settles this once."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from trt3dad.runtime.arrays import Array

Vector: TypeAlias = tuple[float, float, float]
_AFAR = 1e3  # part sizes: where a sensor with parallel rays is taken to stand


@dataclass(frozen=True)
class Viewpoint:
    eye: Array
    """Around the part's origin: the place (x, y, z, 1) in mm, or for parallel rays the direction (x, y, z, 0)."""
    exact: bool = True
    """False when only the side is known, from the scan's own shape."""

    @classmethod
    def at(cls, place_mm: Array, exact: bool = True) -> "Viewpoint":
        return cls(np.array([*place_mm, 1.0]), exact)

    @classmethod
    def along(cls, direction: Array | Vector, exact: bool = True) -> "Viewpoint":
        return cls(np.array([*direction, 0.0]), exact)

    def place_mm(self, size_mm: float) -> Array:
        return np.asarray(self.eye[:3] * (1 if self.eye[3] else _AFAR * size_mm))


class FullSurface(BaseModel):
    """Scans show the part from all sides."""

    kind: Literal["full"] = "full"

    def viewpoints(self, origin_mm: Array) -> list[Viewpoint | None]:
        return [None]

    def __str__(self) -> str:
        return "whole surface"


class Pinhole(BaseModel):
    """Scans are seen from one place in their own frame."""

    kind: Literal["pinhole"] = "pinhole"
    eye_mm: Vector
    sight_mm: Vector | None = None
    """From the good parts to the eye, unless the user gave the eye. It finds the eye of a cloud that was shifted."""

    def viewpoints(self, origin_mm: Array) -> list[Viewpoint | None]:
        eye_mm, sight_mm = self.eye_mm - origin_mm, np.array(self.sight_mm or self.eye_mm - origin_mm)
        shifted = np.linalg.norm(eye_mm - sight_mm) > np.linalg.norm(sight_mm)
        return [Viewpoint.at(sight_mm, exact=False) if shifted else Viewpoint.at(eye_mm)]

    def __str__(self) -> str:
        return "from one side, at ({:g}, {:g}, {:g}) mm".format(*self.eye_mm)


class Orthographic(BaseModel):
    """Scans are seen along parallel rays, as a laser profiler's are."""

    kind: Literal["orthographic"] = "orthographic"
    direction: Vector
    """Towards the sensor."""

    def viewpoints(self, origin_mm: Array) -> list[Viewpoint | None]:
        return [Viewpoint.along(self.direction)]

    def __str__(self) -> str:
        return f"from one side, along parallel rays from {'+' if self.direction[2] > 0 else '-'}z"


class UnknownSide(BaseModel):
    """Scans show one side, and only their own shape says which."""

    kind: Literal["unknown"] = "unknown"
    direction: Vector | None = None
    """Towards the sensor, where the good scans agree on it."""

    def viewpoints(self, origin_mm: Array) -> list[Viewpoint | None]:
        return [Viewpoint.along(self.direction, exact=False)] if self.direction else []

    def __str__(self) -> str:
        return "from one side, estimated for each scan (--viewpoint is more exact)"


class SensorModel(BaseModel):
    size_mm: float
    """The diameter of the ball that holds nine in ten of a part's points."""
    spacing_mm: float
    noise_mm: float
    working_radius_mm: float
    """Scans are thinned to one point a disc of this radius, for the pose and the surface check."""
    area_mm2: float
    seen: FullSurface | Pinhole | Orthographic | UnknownSide = Field(default=FullSurface(), discriminator="kind")
    floor: tuple[float, ...] | None = None
    """The background's plane, where it is known: a point's height in mm is n·p + d."""
    edge_bias_px: int = 0
    """How far it displaces edges, where there was only one good scan to learn that from."""
    standing_mm: float | None = None
    """How high most of a part stands above the belt, where the good scans show one beside it."""

    @property
    def single_view(self) -> bool:
        return not isinstance(self.seen, FullSurface)

    def within_edge(self, drop_mm: float, least_sigmas: float) -> float:
        """A threshold for drops in depth, lowered so that the step from a thin part to its belt still exceeds it."""
        if self.standing_mm is None:
            return drop_mm
        return min(drop_mm, max(self.standing_mm / 2, least_sigmas * self.noise_mm))
