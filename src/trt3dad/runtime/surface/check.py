"""Holds each patch of a part against the nearest patch of the good parts."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.finding import Finding
from trt3dad.runtime.part import Part
from trt3dad.runtime.result import CheckScore
from trt3dad.runtime.settings import SurfaceSettings
from trt3dad.runtime.shape.template import Zone, inside_any
from trt3dad.runtime.surface.features import Detail, Patches, describe_patches
from trt3dad.runtime.surface.prototypes import Prototypes, spread_scores

_ROUGHNESS_POINTS = 24


def patches_of(part: Part) -> Patches:
    settings = part.settings.surface
    grid = part.cloud.grid if settings.full_resolution else part.working(part.viewpoint)
    if not settings.roughness:
        return describe_patches(grid, settings)
    neighbours = round(
        _ROUGHNESS_POINTS * (part.sensor.spacing_mm / max(part.spacing_mm, 1e-9)) ** 2
    )  # the same area at any density
    neighbours = min(max(neighbours, _ROUGHNESS_POINTS // 2), 4 * _ROUGHNESS_POINTS, len(part.cloud))
    return describe_patches(grid, settings, Detail(part.cloud.grid, neighbours, part.sensor.noise_mm))


def ranked_distance(distances: Array, settings: SurfaceSettings) -> float:
    return float(np.sort(distances)[-min(settings.rank, len(distances))])


class SurfaceCheck:
    def __init__(self, device: Device, prototypes: Array, limit: float) -> None:
        self._device, self._limit = device, limit
        self._prototypes = Prototypes(device, prototypes)

    def __call__(self, part: Part, zones: Sequence[Zone] = ()) -> Finding:
        """Patches that reach into a zone are left to that zone's own limits."""
        patches = patches_of(part)
        with self._device.stage("prototypes"):
            distances = self._prototypes.distances(patches.features)
        if zones:
            settings = part.settings.surface
            reach_mm = part.working_radius_mm * (settings.pool**0.5 + settings.scales[-1] ** 0.5)
            distances = np.where(inside_any(zones, patches.centres_mm, reach_mm), 0, distances)
        worst, score = distances.argmax(), ranked_distance(distances, part.settings.surface)
        x, y, z = patches.centres_mm[worst, :3] + part.cloud.origin_mm
        return Finding(
            CheckScore(score=score, limit=self._limit),
            {"surface": score},
            f"the surface near ({x:.1f}, {y:.1f}, {z:.1f}) mm is unlike the good parts'",
            point_scores=lambda: spread_scores(
                self._device, patches.centres_mm, distances.clip(max=score) / self._limit, part.cloud.grid.points
            ),
        )
