"""Works out how the good parts were scanned: how densely, how noisily, and from where."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt3dad.calib.references import raw_points
from trt3dad.calib.standing import standing_mm
from trt3dad.errors import BankError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.devices import Device
from trt3dad.runtime.geometry.cloud import Cloud, fit_planes, point_spacing_mm, sample_about
from trt3dad.runtime.geometry.frames import principal_frame, spread_directions
from trt3dad.runtime.geometry.grid import bulk_size
from trt3dad.runtime.geometry.visibility import ONE_LAYER, facing, hidden_share
from trt3dad.runtime.part import bulging_side
from trt3dad.runtime.scan import MM_PER_UNIT
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.sensor import FullSurface, Orthographic, Pinhole, SensorModel, UnknownSide
from trt3dad.runtime.settings import Settings

_WORKING_POINTS = 4000
_SURVEYED_SCANS = 5
_SURVEYED_POINTS = 40_000
_PLANE_POINTS = 12


@dataclass(frozen=True)
class _Survey:
    points_mm: Array
    normals: Array
    origin_mm: Array
    size_mm: float
    spacing_mm: float
    area_mm2: float
    noise_mm: float

    @property
    def centre_mm(self) -> Array:
        return np.asarray(self.origin_mm + self.points_mm[:, :3].mean(axis=0))

    def hidden_from(self, viewpoint_mm: Array) -> float:
        return hidden_share(self.points_mm, self.normals, viewpoint_mm - self.origin_mm, self.area_mm2, self.noise_mm)

    def seen_from_origin(self) -> bool:
        """A flat sheet hides nothing from anywhere, so the origin must also look along +z, or face it squarely."""
        distance_mm = np.linalg.norm(self.centre_mm)
        cosines = np.abs(facing(self.points_mm, self.normals, -self.origin_mm))
        plausible = self.centre_mm[2] > 0.7 * distance_mm or np.median(cosines) > 0.8
        return bool(plausible and 0.5 < distance_mm / self.size_mm < 200 and self.hidden_from(np.zeros(3)) < ONE_LAYER)

    def best_side(self) -> tuple[float, Array]:
        """The direction from which least is hidden, on the side where the scan bulges."""
        bulge = bulging_side(self.points_mm, principal_frame(self.points_mm))
        directions = spread_directions(60)
        sides = np.vstack([bulge, directions[directions @ bulge > 0]])
        hidden = [self.hidden_from(self.centre_mm + side * 4 * self.size_mm) for side in sides]
        return min(hidden), sides[0 if hidden[0] < ONE_LAYER else np.argmin(hidden)]


def survey_sensor(device: Device, references: Sequence[Reference], scene: Scene, settings: Settings) -> SensorModel:
    surveys = [_survey(device, reference) for reference in references[:: math.ceil(len(references) / _SURVEYED_SCANS)]]
    size_mm, spacing_mm, area_mm2, noise_mm = np.median(
        [(s.size_mm, s.spacing_mm, s.area_mm2, s.noise_mm) for s in surveys], axis=0
    ).tolist()
    if not spacing_mm > 1e-6 * size_mm > 0:
        raise BankError("the good scans' points do not form a surface; check them with: trt3dad info FILE")
    # Thinning gives the same density from any scan only if a disc holds a few points.
    radius_mm = max(math.sqrt(area_mm2 / _WORKING_POINTS / math.pi), 0.85 * spacing_mm)
    return SensorModel(
        size_mm=size_mm,
        spacing_mm=spacing_mm,
        noise_mm=max(noise_mm, 1e-4 * size_mm),
        working_radius_mm=radius_mm,
        area_mm2=area_mm2,
        seen=_seen(surveys, references, scene, settings),
        floor=scene.floor,
        standing_mm=standing_mm(references, scene),
    )


def _seen(
    surveys: Sequence[_Survey], references: Sequence[Reference], scene: Scene, settings: Settings
) -> FullSurface | Pinhole | Orthographic | UnknownSide:
    cameras = [reference.camera for reference in references if reference.camera]
    if side := scene.sensor_side or next((getattr(camera, "sensor_side", None) for camera in cameras), None):
        return Orthographic(direction=(0, 0, side))
    if isinstance(settings.viewpoint, tuple) and not cameras:
        return Pinhole(eye_mm=_vector(np.multiply(settings.viewpoint, MM_PER_UNIT[settings.unit])))
    if settings.viewpoint == "all" and not cameras:
        return FullSurface()
    if cameras or np.mean([survey.seen_from_origin() for survey in surveys]) > 0.5:
        return Pinhole(eye_mm=(0, 0, 0), sight_mm=_vector(-np.mean([each.centre_mm for each in surveys], axis=0)))
    hidden, sides = zip(*(survey.best_side() for survey in surveys[:3]), strict=True)
    if np.median(hidden) >= ONE_LAYER:
        return FullSurface()
    side_mean = np.mean(sides, axis=0)
    return UnknownSide(direction=_vector(side_mean) if len(sides) > 1 and np.linalg.norm(side_mean) > 0.95 else None)


def _survey(device: Device, reference: Reference) -> _Survey:
    cloud = Cloud.clean(device, raw_points(device, reference), None)
    probes = sample_about(device, cloud.grid.points, _SURVEYED_POINTS)
    planes = fit_planes(cloud.grid, cloud.grid.neighbours(probes, [_PLANE_POINTS]), _PLANE_POINTS)
    normals, widths_mm = device.download(planes[0]), device.download(planes[1])[:, 3]
    points_mm, spacing_mm = device.download(probes), point_spacing_mm(cloud.grid, probes)
    # Curved places overstate the noise, so take the flatter ones; 1.35 undoes that quantile and the plane's own fit.
    noise_mm = 1.35 * float(np.quantile(normals[:, 3], 0.3))
    dense = widths_mm < 1.7 * np.median(widths_mm)  # flying pixels would blur which side the scan shows
    return _Survey(
        points_mm[dense],
        normals[dense],
        cloud.origin_mm,
        bulk_size(points_mm),
        spacing_mm,
        len(cloud) * spacing_mm**2,
        noise_mm,
    )


def _vector(values: Array) -> tuple[float, float, float]:
    x, y, z = values.tolist()
    return x, y, z
