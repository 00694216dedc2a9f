"""Holds each patch of a part against the nearest patch of the good parts."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, Rows
from trt3dad.runtime.finding import Finding
from trt3dad.runtime.geometry.cloud import fit_planes, lowest_lots, sample_about
from trt3dad.runtime.geometry.grid import Cells, Grid, with_w
from trt3dad.runtime.part import ROUGHNESS_POINTS, Part
from trt3dad.runtime.result import CheckScore
from trt3dad.runtime.settings import SurfaceSettings
from trt3dad.runtime.shape.template import Zone, inside_any
from trt3dad.runtime.surface.features import Roughness, describe_patches
from trt3dad.runtime.surface.prototypes import Prototypes, spread_scores

_SAME_DENSITY = 1.2  # a ratio that the estimate of a scan's density stays within


class Patches(NamedTuple):
    centres_mm: Array
    features: Buffer


def patches_of(part: Part) -> Patches:
    if part.settings.surface.full_resolution:
        return _of_every_point(part)
    centres_mm, inputs = _working_cloud(part)
    return Patches(centres_mm, part.device.replay(_describe, **inputs)[: len(centres_mm)])


def _working_cloud(part: Part) -> tuple[Array, dict[str, Any]]:
    """Its first points, as centres, and the inputs of `_describe`. Of one side, only what faces the sensor."""
    settings, points_mm = part.settings.surface, part.sample_mm
    if settings.roughness:  # the working cloud is too sparse to show it
        points_mm = with_w(points_mm, part.survey.planes(_roughness_neighbours(part))[0][:, 3])
    if part.viewpoint:
        points_mm = np.take(points_mm, part.facing_rows(part.viewpoint), axis=0)
    _require_points(len(points_mm), settings)
    spacing_mm = part.working_radius_mm * math.sqrt(math.pi)
    cells = Cells.for_surface(points_mm, len(points_mm), settings.scales[-1], spacing_mm).packed
    inputs = {"points": Rows(points_mm), "cells": cells, "settings": settings, "noise_mm": part.sensor.noise_mm}
    return points_mm[: settings.centres], inputs


def _describe(device: Device, points: Buffer, cells: Buffer, settings: SurfaceSettings, noise_mm: float) -> Buffer:
    grid, centres = Grid.sort(device, points, cells), points[: settings.centres].using(points.used)
    return describe_patches(grid, centres, settings, Roughness(grid.points, noise_mm) if settings.roughness else None)


def _search(device: Device, prototypes: Prototypes, **inputs: Any) -> Buffer:
    return prototypes.search(_describe(device, **inputs))


def _of_every_point(part: Part) -> Patches:
    device, grid, settings, roughness = part.device, part.cloud.grid, part.settings.surface, None
    _require_points(len(grid), settings)
    spare = settings.centres + settings.centres // 8 + 32
    centres_mm = lowest_lots(device.download(sample_about(device, grid.points, spare)), settings.centres)
    if settings.roughness:
        k = _roughness_neighbours(part)
        roughness = Roughness(fit_planes(grid, grid.neighbours(grid.points, [k]), k)[0], part.sensor.noise_mm)
    return Patches(centres_mm, describe_patches(grid, device.upload(centres_mm), settings, roughness))


def _roughness_neighbours(part: Part) -> int:
    """The same area at any density."""
    density = (part.sensor.spacing_mm / max(part.spacing_mm, 1e-9)) ** 2
    share = 1.0 if 1 / _SAME_DENSITY < density < _SAME_DENSITY else min(max(density, 0.5), 4.0)
    return min(round(share * ROUGHNESS_POINTS), len(part.cloud))


def _require_points(count: int, settings: SurfaceSettings) -> None:
    needed = max(settings.scales[-1], settings.normal_neighbours, settings.pool)
    if count < needed:
        raise ScanError(f"only {count} points are left to describe the surface, which takes at least {needed}")


def ranked_distance(distances: Array, settings: SurfaceSettings) -> float:
    return float(np.sort(distances)[-min(settings.rank, len(distances))])


class SurfaceCheck:
    def __init__(self, device: Device, prototypes: Array, limit: float) -> None:
        self._device, self._limit = device, limit
        self._prototypes = Prototypes(device, prototypes)

    def begin(self, part: Part) -> Callable[[Sequence[Zone]], Finding]:
        """Starts the search aside, since it needs no pose, and returns what finishes the check."""
        with self._device.stage("surface"):
            if part.settings.surface.full_resolution:
                centres_mm, features = _of_every_point(part)
                fetch = self._device.download_later(self._prototypes.search(features))
            else:
                centres_mm, inputs = _working_cloud(part)
                fetch = self._device.replay_aside(_search, prototypes=self._prototypes, **inputs)
        return partial(self._finish, part, centres_mm, fetch)

    def _finish(self, part: Part, centres_mm: Array, fetch: Callable[[], Array], zones: Sequence[Zone]) -> Finding:
        """Patches that reach into a zone are left to that zone's own limits."""
        with self._device.stage("surface"):
            distances = fetch()[: len(centres_mm)]
        if zones:
            settings = part.settings.surface
            reach_mm = part.working_radius_mm * (settings.pool**0.5 + settings.scales[-1] ** 0.5)
            distances = np.where(inside_any(zones, centres_mm, reach_mm), 0, distances)
        worst, score = distances.argmax(), ranked_distance(distances, part.settings.surface)
        x, y, z = centres_mm[worst, :3] + part.cloud.origin_mm
        return Finding(
            CheckScore(score=score, limit=self._limit),
            {"surface": score},
            f"the surface near ({x:.1f}, {y:.1f}, {z:.1f}) mm is unlike the good parts'",
            point_scores=lambda: spread_scores(
                self._device, centres_mm, distances.clip(max=score) / self._limit, part.cloud.grid.points
            ),
        )
