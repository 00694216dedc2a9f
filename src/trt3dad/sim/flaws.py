"""Smooth dents, bumps and grooves, sized in a sensor's pixels and noise."""

from dataclasses import dataclass

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.sim.casting import Sight
from trt3dad.sim.poses import unit
from trt3dad.sim.sensors import Sensor

# Width and length in pixels, and depth in standard deviations of the noise.
_SIZES = {"pit": (6, 6, 8), "dent": (16, 16, 4), "dish": (40, 40, 2), "groove": (3, 40, 4)}
FLAW_KINDS = tuple(_SIZES)
_SQUARELY_COSINE, _IN_VIEW_SHARE, _TRIES = 0.5, 0.7, 200


@dataclass(frozen=True, eq=False)
class Flaw:
    """A raised cosine about a point of the part, or about a line through it."""

    center_mm: Array | tuple[float, float, float]
    width_mm: float
    depth_mm: float
    """Negative into the part."""
    half_line_mm: Array | tuple[float, float, float] = (0.0, 0.0, 0.0)
    """From the centre to one end of a groove's floor."""

    def profile(self, points_mm: Array) -> Array:
        """The share of its depth by which each point moves along its normal."""
        line, offsets = np.asarray(self.half_line_mm), points_mm - np.asarray(self.center_mm, points_mm.dtype)
        near = np.einsum("...i,...i", offsets, offsets) < (np.linalg.norm(line) + self.width_mm / 2) ** 2
        along = np.clip(offsets[near] @ line / max(line @ line, 1e-12), -1, 1)
        radii = np.linalg.norm(offsets[near] - along[:, None] * line, axis=1) / (self.width_mm / 2)
        profile = np.zeros(near.shape, np.float32)
        profile[near] = (1 + np.cos(np.pi * np.minimum(radii, 1))) / 2
        return profile


def place_flaw(kind: str, sight: Sight, sensor: Sensor, rng: np.random.Generator) -> Flaw:
    """At a random place where most of it is lit and seen at 60° or less. Grooves go in, and the rest either way."""
    width_mm, length_mm = np.multiply(_SIZES[kind][:2], sensor.pixel_mm).tolist()
    sign = -1 if kind == "groove" else int(rng.choice([-1, 1]))
    depth_mm = sign * _SIZES[kind][2] * sensor.noise_mm * sensor.flaw_scale
    seen = sight.on_part & (sight.cosine > _SQUARELY_COSINE) & ~sensor.shadowed(sight.depth_mm)
    points_mm, normals = sight.points_mm[seen], sight.normals[seen]
    volume_mm2 = (np.pi / 8 - 0.5 / np.pi) * width_mm**2 + (length_mm - width_mm) * width_mm / 2
    surface_mm2 = sensor.footprint_mm2(sight.depth_mm[seen]) / sight.cosine[seen]
    for anchor in rng.permutation(len(points_mm))[:_TRIES]:
        half_line_mm = unit(np.cross(normals[anchor], rng.normal(size=3))) * (length_mm - width_mm) / 2
        flaw = Flaw(points_mm[anchor], width_mm, depth_mm, half_line_mm)
        if flaw.profile(points_mm) @ surface_mm2 > _IN_VIEW_SHARE * volume_mm2:
            return flaw
    raise Trt3dadError(f"the sensor sees no face of this part that is large enough for a {kind}; leave that kind out")
