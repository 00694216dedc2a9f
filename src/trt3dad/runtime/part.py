"""From a scan to the part that the checks look at: cleaned, sampled, and with the side it was seen from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera, ImageCamera
from trt3dad.runtime.devices import Buffer, Device
from trt3dad.runtime.framing import draw_view
from trt3dad.runtime.geometry.cloud import Cloud, Strays, rising_order
from trt3dad.runtime.geometry.frames import apply, principal_frame, spins
from trt3dad.runtime.geometry.grid import bulk_size
from trt3dad.runtime.geometry.ingest import RawPoints
from trt3dad.runtime.geometry.survey import Survey, SurveyPlan
from trt3dad.runtime.geometry.visibility import ONE_LAYER, SQUARELY, facing, hidden_share
from trt3dad.runtime.scan import Scan
from trt3dad.runtime.sensor import Orthographic, SensorModel, Viewpoint
from trt3dad.runtime.settings import Settings
from trt3dad.runtime.view import RangeImage

FEWEST_POINTS = 32
ROUGHNESS_POINTS = 24
_NORMAL_POINTS = 10
_THIN = 1.5  # times the usual width of a neighbourhood
_ONE_SIDE = 0.65  # of a whole surface, at most
_ABOUT_Z = np.vstack([[0.0, 0.0, 1.0], spins(6) @ [1.0, 0.0, 1.0]])  # lines of sight
_SPARSEST = 2.0
_KIND_DIGITS = np.array([1, 7, 49, 0], np.float32)  # a normal's kind is its components, each rounded to one of 7


@dataclass
class Part:
    cloud: Cloud
    survey: Survey
    camera: ImageCamera | None
    size_mm: float
    working_radius_mm: float
    sensor: SensorModel
    settings: Settings
    surroundings: Scan | None = None
    """The scan before the part was cut out of it, or at least what lay around the part."""
    picture: tuple[int, int] | None = None
    """The rows and columns of the image that it came in."""
    _facing: dict[bytes, Array] = field(default_factory=dict, init=False)
    _telling: dict[bytes, Array] = field(default_factory=dict, init=False)
    _views: dict[bytes, RangeImage] = field(default_factory=dict, init=False)

    @classmethod
    def prepare(
        cls,
        device: Device,
        raw: RawPoints,
        camera: ImageCamera | None,
        sensor: SensorModel,
        settings: Settings,
        surroundings: Scan | None = None,
        picture: tuple[int, int] | None = None,
    ) -> "Part":
        size_mm = bulk_size(raw.sample_mm)
        ratio = size_mm / sensor.size_mm
        if 200 < max(ratio, 1 / max(ratio, 1e-30)) < 5000:
            likely = {("m", True): "mm", ("mm", False): "m"}.get((settings.unit, ratio > 1), "another unit")
            raise ScanError(
                f"the scan is {ratio:.4g} times the size of the good parts, so it is probably in {likely} while "
                f"the bank expects {settings.unit}; convert it, or calibrate on such scans with their --unit"
            )
        # An object of quite another size is sampled to its own scale, which keeps the work bounded.
        zoom = 2.0 ** int(math.log2(max(ratio, 1e-6)))
        # A one-sided cloud trails sheets of flying pixels. A depth frame has already lost its own.
        spacings, company = (3.0, 10) if sensor.single_view and camera is None else (6.0, 4)
        strays = Strays(spacings * sensor.spacing_mm * max(zoom, 1.0), company) if settings.remove_strays else None
        neighbours = settings.surface.scales[-1] if settings.surface.full_resolution else 16
        rough = "surface" in settings.checks and settings.surface.roughness
        planes = (_NORMAL_POINTS,) * (sensor.single_view or camera is not None) + (ROUGHNESS_POINTS,) * bool(rough)
        # Thinning leaves a point to each disc, or all of an image's if a disc does not reach the next pixel.
        each_mm2 = (
            math.pi * sensor.working_radius_mm**2
            if sensor.working_radius_mm > sensor.spacing_mm
            else sensor.spacing_mm**2
        )
        plan = SurveyPlan(sensor.working_radius_mm * zoom, round(sensor.area_mm2 / each_mm2), planes)
        # The paper's checks take every point, so that most of their scans are never surveyed.
        cloud = Cloud.clean(device, raw, strays, neighbours, None if settings.surface.full_resolution else plan)
        if len(cloud) < FEWEST_POINTS:
            raise ScanError(f"only {len(cloud)} distinct points lie close enough together to form a surface")
        return cls(cloud, Survey(cloud, plan), camera, size_mm, plan.radius_mm, sensor, settings, surroundings, picture)

    @property
    def device(self) -> Device:
        return self.cloud.grid.device

    def require_density(self) -> None:
        """The same object scanned much more sparsely would show gaps and blur that are no fault of the part."""
        settings, sensor = self.settings, self.sensor
        if (
            not settings.remove_strays
            or settings.checks == ("identity",)
            or not 0.8 < self.size_mm / sensor.size_mm < 1.25
        ):
            return
        if self.spacing_mm > _SPARSEST * sensor.spacing_mm:
            raise ScanError(
                f"its points are {self.spacing_mm:.2g} mm apart and the good scans' {sensor.spacing_mm:.2g} mm; "
                "scan it as densely as those, or calibrate on scans like this one"
            )

    @property
    def sample_mm(self) -> Array:
        """The working cloud in random order: any number of its first points is an even sample."""
        return self.survey.sample_mm

    @cached_property
    def sample(self) -> Buffer:
        return self.device.upload(self.sample_mm)

    @property
    def spacing_mm(self) -> float:
        """At a typical point, as calibration measures it. The working cloud would favour the sparse places."""
        return self.survey.spacing_mm

    def facing_sample_mm(self, viewpoint: Viewpoint) -> Array:
        """The sample without its steep places, which one view shows and the next does not."""
        return self.sample_mm.take(self.facing_rows(viewpoint), axis=0)

    def facing_rows(self, viewpoint: Viewpoint) -> Array:
        key = viewpoint.eye.tobytes()
        if key not in self._facing:
            normals, centroids = self.survey.planes(_NORMAL_POINTS)
            spreads_mm, third = centroids[:, 3], len(centroids) // 3
            dense = spreads_mm < _THIN * np.partition(spreads_mm, third)[third]
            cosines = facing(self.sample_mm, normals, viewpoint.place_mm(self.size_mm))
            rows = np.flatnonzero(dense & (np.abs(cosines) > SQUARELY))
            enough = len(rows) > max(len(normals) / 4, 4 * FEWEST_POINTS)
            self._facing[key] = rows if enough else np.arange(len(normals))
        return self._facing[key]

    def telling_sample_mm(self, viewpoint: Viewpoint) -> Array:
        """The same, with the points of rare normals first: on a flat part they alone hold the pose."""
        if (key := viewpoint.eye.tobytes()) not in self._telling:
            rows = self.facing_rows(viewpoint)
            normals = self.survey.planes(_NORMAL_POINTS)[0].take(rows, axis=0)
            sides = np.sign(normals @ (viewpoint.eye * (1, 1, 1, 0)).astype(np.float32))
            kinds = (np.rint(3 * normals) @ _KIND_DIGITS * sides + 3 * _KIND_DIGITS.sum()).astype(int)
            order = rising_order(np.arange(len(rows)) * np.sqrt(np.bincount(kinds))[kinds])
            self._telling[key] = self.sample_mm.take(rows[order], axis=0)
        return self._telling[key]

    @cached_property
    def T_part_principal(self) -> Array:
        return principal_frame(self.sample_mm)

    def viewpoints(self) -> Iterator[Viewpoint | None]:
        """Where the part may have been seen from, likeliest first. None stands for all sides."""
        if isinstance(self.camera, Camera):
            yield Viewpoint.at(-self.cloud.origin_mm)
        elif self.camera is not None:
            yield Viewpoint.along((0, 0, self.camera.sensor_side))
        else:
            sensor = self.sensor
            in_doubt = self.settings.viewpoint == "auto" and not isinstance(sensor.seen, Orthographic)
            partial = in_doubt and not sensor.single_view and self._may_be_one_side
            yield from [] if partial else sensor.seen.viewpoints(self.cloud.origin_mm)
            if partial or (in_doubt and sensor.single_view):
                bulge = bulging_side(self.sample_mm, self.T_part_principal)
                yield from (Viewpoint.along(side * bulge, exact=False) for side in (1, -1))
            yield from [None] * partial

    @cached_property
    def _may_be_one_side(self) -> bool:
        """Too little surface for a whole scan, and a single layer from some side. A whole template can judge that."""
        area_mm2, sensor = len(self.cloud) * self.spacing_mm**2, self.sensor
        if area_mm2 >= _ONE_SIDE * sensor.area_mm2:
            return False
        normals, eyes_mm = self.survey.planes(_NORMAL_POINTS)[0], 50 * self.size_mm * _ABOUT_Z
        return any(
            hidden_share(self.sample_mm, normals, eye_mm, area_mm2, sensor.noise_mm) < 1.5 * ONE_LAYER
            for eye_mm in apply(self.T_part_principal, eyes_mm)
        )

    @cached_property
    def viewpoint(self) -> Viewpoint | None:
        """The likeliest."""
        return next(self.viewpoints())

    def view(self, viewpoint: Viewpoint) -> RangeImage:
        if (key := viewpoint.eye.tobytes()) not in self._views:
            self._views[key] = draw_view(self, viewpoint)
        return self._views[key]


def bulging_side(points_mm: Array, T_points_principal: Array) -> Array:
    """The shortest axis, towards the side where the middle stands out: where a one-sided scan was likely seen from."""
    x, y, z = ((points_mm[:, :3] - T_points_principal[:3, 3]) @ T_points_principal[:3, :3]).T
    return np.asarray(T_points_principal[:3, 2] * (-1 if np.dot(z, x * x + y * y) > 0 else 1))
