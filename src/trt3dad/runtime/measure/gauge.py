"""Measures a part's features in one scan, once its pose is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.grid import Grid
from trt3dad.runtime.measure.features import CALIPERS, END_PIXELS, SIDE_DIRECTIONS, Body, Feature
from trt3dad.runtime.view import RangeImage

X, Y, LENGTH, WIDTH, HEIGHT, FLATNESS = range(6)
"""The columns of a reading."""
_FIT = {name: kernel_constant(f"FIT_{name}") for name in ("X", "Y", "GROWTH", "STRETCH", "SUPPORT", "RMS")}
LEAST_SUPPORT = 0.5  # of an outline: a shorter arc holds no centre
_FEWEST_PROBES = 8  # a tall pin hides or shadows most of the face around it
_UNLIT = 0.05  # of the probes in a hole
_SAME_SURFACE_PIXELS = 1.5
_ALL_TERMS = (1 + 1e-6) * np.eye(10)  # the normal equations of `_cubic_terms`, with a little damping


@dataclass(frozen=True)
class Specimen:
    """One scan, placed in the plan."""

    surface: RangeImage | Grid
    """The sensor's own pixels where it has any, and otherwise the points."""
    T_plan_part: Array
    floor: Array | None = None
    """The plane that it rests on, where that is known: a point of the part stands n·p + d above it."""
    towards_sensor: Array | None = None
    """In the part's frame. None for a scan of the whole surface."""

    def moved(self, T_new_plan: Array) -> "Specimen":
        return Specimen(self.surface, T_new_plan @ self.T_plan_part, self.floor, self.towards_sensor)

    @cached_property
    def sight(self) -> Array | None:
        """The unit vector towards the sensor, in the plan."""
        if self.towards_sensor is None:
            return None
        return np.asarray(self.T_plan_part[:3, :3] @ self.towards_sensor / math.hypot(*self.towards_sensor))

    @property
    def floor_mm(self) -> float:
        """The floor's z, under the plan's origin."""
        if self.floor is None:
            return np.nan
        normal = self.T_plan_part[:3, :3] @ self.floor[:3]
        return float((normal @ self.T_plan_part[:3, 3] - self.floor[3]) / normal[2])


@dataclass(frozen=True)
class Reading:
    values_mm: Array
    """A row for each feature, and a last one for the part. NaN where there is nothing to measure, or no data."""
    missing: Array
    """The features that the scan plainly shows not to be there."""
    support: Array
    """The share of each outline that was found."""
    rms_mm: Array
    lit: Array
    """The share of the probes within each outline that had data."""
    faces_mm: Array
    """The height of the face around each."""
    side_edges: Array
    """Where the part's calipers found their edges, as x + iy."""


class Gauge:
    def __init__(self, device: Device, features: Sequence[Feature], body: Body, pixel_mm: float) -> None:
        self._device, self._body, self._pixel_mm, self._count = device, body, pixel_mm, len(features)
        self._is_pin = np.array([feature.kind == "pin" for feature in features], bool)
        self._top_rows = np.append(2 * np.flatnonzero(self._is_pin), 2 * self._count)
        self._shows_floor = np.array([feature.shows_floor for feature in features], bool)
        self._drawn_mm = np.reshape([(f.x_mm, f.y_mm, f.length_mm, f.width_mm) for f in features], (-1, 4))
        self._cuts_mm = np.array([(feature.top_mm + feature.foot_mm) / 2 for feature in features])
        self._faces_mm = np.array([feature.face_mm for feature in features])
        probes = np.concatenate([*(feature.probes(pixel_mm) for feature in features), body.top, body.bottom, body.face])
        self._levels_mm = probes[: len(probes) - len(body.face), 0, 2].astype(float)
        self._probes = device.upload(probes.reshape(-1, 4))
        calipers = np.concatenate([*(feature.calipers(pixel_mm)[None] for feature in features), body.sides])
        self._calipers = device.upload(calipers.reshape(-1, calipers.shape[-1]))
        axes = [np.exp(1j * feature.angle_rad) * (feature.kind == "slot") for feature in features]
        forms = [(axis.real, axis.imag, feature.form_mm, 0) for axis, feature in zip(axes, features, strict=True)]
        self._reaches_mm = calipers[: len(features), 0, kernel_constant("CALIPER_REACH")]
        self._forms = device.upload(np.reshape(forms, (-1, 4)))
        self._bends, self._face_reaches_mm = _cubic_terms(body.face.reshape(-1, 4)), body.face[..., 3].flatten()

    def __call__(self, specimen: Specimen) -> Reading:
        count, rows = self._count, len(self._levels_mm)
        edges, fits, rises_mm = self._sense(specimen)
        means_mm = agreed_means(rises_mm[:rows], _SAME_SURFACE_PIXELS * self._pixel_mm, _FEWEST_PROBES)
        tops_mm = self._levels_mm[0 : 2 * count : 2] + means_mm[0 : 2 * count : 2]
        faces_mm = self._faces_mm + means_mm[1 : 2 * count : 2]

        values_mm = np.full((count + 1, 6), np.nan)
        features_mm, growth_mm = values_mm[:count], np.where(self._is_pin, 2, -2) * fits[:, _FIT["GROWTH"]]
        features_mm[:, :HEIGHT] = self._drawn_mm
        features_mm[:, X : Y + 1] += fits[:, _FIT["X"] : _FIT["Y"] + 1]
        features_mm[:, WIDTH] += growth_mm
        features_mm[:, LENGTH] += growth_mm - 2 * fits[:, _FIT["STRETCH"]]
        features_mm[:, HEIGHT] = np.where(self._is_pin, tops_mm - faces_mm, np.nan)
        lit = np.isfinite(rises_mm[0 : 2 * count : 2]).sum(axis=1) / CALIPERS
        # A circle fits the straight edge of a shadow too, but only by growing beyond where the calipers reach.
        in_reach = np.abs(fits[:, _FIT["GROWTH"]]) < self._reaches_mm
        found = (fits[:, _FIT["SUPPORT"]] > LEAST_SUPPORT) & in_reach & ~(self._shows_floor & (lit < _UNLIT))
        features_mm[~found] = np.nan
        # Whatever stands far above a hole may only be hiding it.
        filled = np.abs(tops_mm - self._faces_mm) < self._faces_mm - self._cuts_mm
        missing = ~found & np.where(self._is_pin, tops_mm < self._cuts_mm, filled)

        side_edges = (edges[count:, :, 0] + 1j * edges[count:, :, 1]).astype(complex)
        hidden = edges[count:, :, 2] > self._body.sides[..., 2] + END_PIXELS * self._pixel_mm  # by something taller
        side_edges[hidden] = complex(np.nan, np.nan)
        if len(side_edges):
            ends_mm = (side_edges / SIDE_DIRECTIONS[:, None]).real + self._body.sags_mm
            ends_mm = agreed_means(ends_mm, _SAME_SURFACE_PIXELS * self._pixel_mm)
            values_mm[count, LENGTH : WIDTH + 1] = ends_mm[0::2] + ends_mm[1::2]
        if len(self._body.top):
            values_mm[count, HEIGHT] = self._height_mm(self._levels_mm + means_mm, specimen)
        values_mm[count, FLATNESS] = self._flatness_mm(rises_mm[rows:].ravel())
        return Reading(values_mm, missing, fits[:, _FIT["SUPPORT"]], fits[:, _FIT["RMS"]], lit, faces_mm, side_edges)

    def _height_mm(self, levels_mm: Array, specimen: Specimen) -> float:
        """From what each row of probes found. Unknown if the place that should be highest gave no data."""
        tops = self._top_rows
        highest = tops[np.where(np.isnan(levels_mm[tops]), self._levels_mm[tops], levels_mm[tops]).argmax()]
        from_below = len(self._body.bottom) and specimen.towards_sensor is None
        return float(levels_mm[highest] - (levels_mm[-1] if from_below else specimen.floor_mm))

    def _sense(self, specimen: Specimen) -> tuple[Array, Array, Array]:
        """Rows of edges, each feature's fit, and rows of how far the surface stands above the probes."""
        device, count, calipers, probes = self._device, self._count, self._calipers, self._probes
        edges, rises = device.empty((len(calipers), 4)), device.empty(len(probes))
        fits = device.empty((count, kernel_constant("FIT_COLUMNS")))
        source, plan = self._placed(specimen)
        device.launch(f"find_edges_in_{source}", len(calipers), calipers=calipers, plan=plan, edges=edges)
        device.launch("fit_outlines", count, calipers=calipers, edges=edges, forms=self._forms, fits=fits)
        device.launch(f"probe_{source}", len(probes), probes=probes, fits=fits, features=count, plan=plan, rises=rises)
        edges_mm, fitted, rises_mm = device.download_all(edges, fits, rises)
        return edges_mm.reshape(-1, CALIPERS, 4), fitted, rises_mm.reshape(-1, CALIPERS)

    def _placed(self, specimen: Specimen) -> tuple[str, Any]:
        surface, T = specimen.surface, specimen.T_plan_part
        if isinstance(surface, Grid):
            poses = {"to_plan": T[:3], "from_plan": np.linalg.inv(T)[:3]}
            return "cloud", kernel_struct("PlanCloud", grid=surface.struct, spacing_mm=self._pixel_mm, **poses)
        view = surface.projection.moved(T)
        return "view", kernel_struct(
            "PlanView", view=view.struct, unproject=T @ surface.projection.inverse, heights=surface.measured
        )

    def _flatness_mm(self, rises_mm: Array) -> float:
        """Between the highest and lowest place of a cubic surface through the face, about its own best plane.

        The extremes of the points themselves would show the sensor's noise. Dents are for the shape check.
        """
        on_face = np.abs(rises_mm) < self._face_reaches_mm
        if np.count_nonzero(on_face) <= np.count_nonzero(self._face_reaches_mm) / 2:
            return np.nan
        bends, rises_mm, used = self._bends, np.where(on_face, rises_mm, 0).astype(float), on_face.copy()
        for _ in range(2):
            left_out = bends.compress(~used, axis=0)
            amounts = np.linalg.solve(_ALL_TERMS - left_out.T @ left_out, (rises_mm * used) @ bends)
            squares = np.square(rises_mm - bends @ amounts)
            used &= squares <= 9 * (squares @ used) / np.count_nonzero(used)
        amounts[:3] = 0
        heights_mm = (bends @ amounts)[on_face]
        return float(heights_mm.max() - heights_mm.min())


def agreed_means(rows: Array, window: float, fewest: int = CALIPERS // 4) -> Array:
    """Each row's mean, of the values near its median. NaN where too few are."""
    middles = np.sort(rows, axis=1)[np.arange(len(rows)), np.isfinite(rows).sum(axis=1) // 2 % rows.shape[1]]
    near = np.abs(rows - middles[:, None]) < window
    counts = near.sum(axis=1)
    return np.asarray(np.where(near, rows, 0).sum(axis=1) / np.where(counts < fewest, np.nan, counts))


def _cubic_terms(places: Array) -> Array:
    """Orthonormal over the places, so that the first three are a plane and the rest are what no plane explains."""
    x, y = places[:, :2].astype(np.float64).T
    terms = [x ** (degree - power) * y**power for degree in range(4) for power in range(degree + 1)]
    return np.asarray(np.linalg.qr(np.column_stack(terms))[0])
