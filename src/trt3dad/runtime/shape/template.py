"""What the shape check knows of the good parts in one resting pose."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import kernel_constant
from trt3dad.runtime.registration.template import InitialPoses, Surface


@dataclass(frozen=True)
class Patches:
    """They tile the template, each with a handful of a scan's points."""

    centres_mm: Array
    rings: Array
    """(levels, neighbours, patches): a ring of patches around each, twice as wide at each level."""
    shares: Array
    """Of a good scan's points, in each."""

    def __len__(self) -> int:
        return len(self.centres_mm)


@dataclass(frozen=True)
class NoiseModel:
    """A spread is the product of one factor for each feature's bin, and one for the place.

    The last axis has the points' own noise in mm, and then each filter's spread.
    """

    factors: Array
    """(features, bins, filters)."""
    places: Array
    """(patches, filters): how much more good parts vary there."""
    usual_mm: float
    clip: float
    """In σ: the most that one point counts for."""

    @classmethod
    def blank(cls, patches: int) -> "NoiseModel":
        """Every spread is 1."""
        features, bins, filters = map(kernel_constant, ("FEATURES", "BINS", "FILTERS"))
        return cls(np.ones((features, bins, filters), np.float32), np.ones((patches, filters), np.float32), 1.0, 1.0)


@dataclass(frozen=True)
class Zone:
    """A box that follows the part. It is ignored unless it has limits of its own."""

    T_cube_template: Array
    """Takes the box to the cube from -1 to 1."""
    defect_depth_mm: float | None = None
    defect_area_mm2: float | None = None

    @property
    def ignored(self) -> bool:
        return self.defect_depth_mm is None and self.defect_area_mm2 is None

    def holds(self, points_mm: Array) -> Array:
        return inside_any([self], points_mm)


def inside_any(zones: Sequence[Zone], points_mm: Array, margin_mm: float = 0.0) -> Array:
    """A margin grows the boxes."""
    if not zones or not points_mm.size:
        return np.zeros(points_mm.shape[:-1], bool)
    rows = np.array([zone.T_cube_template[:3] for zone in zones], np.float32).transpose(1, 2, 0)
    x, y, z = (
        np.abs(points_mm[..., :3] @ row[:3] + row[3]) - margin_mm * np.linalg.norm(row[:3], axis=0) for row in rows
    )
    return np.asarray(((x <= 1) & (y <= 1) & (z <= 1)).any(axis=-1))


@dataclass(frozen=True)
class Template:
    surface: Surface
    initial: InitialPoses
    patches: Patches
    noise: NoiseModel
    usual_coefficients: Array
    """The good parts' mean deformation, from which size and bow are measured."""
    usual_height_mm: float
    level: Array | None
    """Where no background is taught: the plane in the camera's frame that the good parts' origins lay in, if any."""
    least_depth_mm: float
    """What good parts that are joined only loosely, as cartons are, may differ by anywhere. 0 for all others."""
    biased_rims: bool
    """Whether the good scans showed the sensor's bias at rims. Taking it off would otherwise only halve a burr."""
    zones: list[Zone] = field(default_factory=list)
