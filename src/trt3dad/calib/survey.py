"""Surveys the good scans: sets the part's frame, finds its features, and measures them in each scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trt3dad.calib.body import fitted_to_edges, lay_out_body, no_body
from trt3dad.calib.features import find_features
from trt3dad.calib.plan import face_frame, planar_move, squared_up, top_view
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.geometry.frames import apply, frame_along, principal_frame, transform
from trt3dad.runtime.measure.datum import Datum
from trt3dad.runtime.measure.drawing import Survey
from trt3dad.runtime.measure.features import Body, Feature
from trt3dad.runtime.measure.gauge import Gauge, Reading, Specimen, X, Y, agreed_means
from trt3dad.runtime.measure.top_view import TopView

_MOST_DRAWN = 8  # scans in the top view: with more, stray points would close its holes
_VOID_PIXELS = 8


@dataclass(frozen=True)
class GoodScans:
    """The good scans of one resting pose, placed in one frame."""

    device: Device
    specimens: Sequence[Specimen]
    pixel_mm: float
    noise_mm: float
    edge_bias_mm: float = 0.0

    def moved(self, T_new_old: Array) -> "GoodScans":
        return replace(self, specimens=[specimen.moved(T_new_old) for specimen in self.specimens])

    @property
    def sight(self) -> Array | None:
        """The mean direction towards the sensor. None for whole scans."""
        sights = [specimen.sight for specimen in self.specimens if specimen.sight is not None]
        return np.sum(sights, axis=0) / np.linalg.norm(np.sum(sights, axis=0)) if sights else None

    @property
    def step_mm(self) -> float:
        """The least difference in height that makes an edge."""
        return max(6 * self.noise_mm, self.pixel_mm)

    @cached_property
    def points_mm(self) -> Array:
        drawn = self.specimens[:: -(-len(self.specimens) // _MOST_DRAWN)]
        return np.concatenate([apply(each.T_plan_part, self.device.download(each.surface.points)) for each in drawn])

    @cached_property
    def view(self) -> TopView:
        return top_view(self.points_mm, self.pixel_mm)

    @cached_property
    def floor_mm(self) -> float:
        """The background's level, or else the part's lowest."""
        floor_mm = float(np.mean([specimen.floor_mm for specimen in self.specimens]))
        if np.isfinite(floor_mm):
            return floor_mm
        heights_mm = self.points_mm[:, 2]
        return float(np.median(heights_mm[heights_mm < np.quantile(heights_mm, 0.002) + 5 * self.noise_mm + 1e-6]))

    @property
    def void_mm(self) -> float:
        """The height that stands for no surface."""
        lowest_mm = min(self.floor_mm, float(np.nanmin(self.view.heights_mm)) - 1e-3)
        return self.floor_mm if self.specimens[0].floor is not None else lowest_mm - _VOID_PIXELS * self.pixel_mm

    def read(self, features: Sequence[Feature], body: Body | None = None) -> list[Reading]:
        return list(map(Gauge(self.device, features, body or no_body(), self.pixel_mm), self.specimens))

    def features(self, known: Sequence[Feature] = ()) -> list[Feature]:
        return find_features(self.view, self.void_mm, self.step_mm, self.pixel_mm, self.read, known)

    def body(self, features: Sequence[Feature]) -> tuple[Body, Array]:
        """With the small move that would square it exactly to its edges."""
        body = lay_out_body(self.view, features, self.void_mm, self.step_mm / 2, whole=self.sight is None)
        edges = np.array([reading.side_edges for reading in self.read([], body)])
        x_mm, y_mm = (
            agreed_means(each.reshape(len(edges), -1).T, 2 * self.pixel_mm, 1) for each in (edges.real, edges.imag)
        )
        return fitted_to_edges(body, (x_mm + 1j * y_mm).reshape(edges.shape[1:]), self.pixel_mm)


def find_plan(scans: GoodScans) -> tuple[Array, bool]:
    """The move from the scans' frame to the plan, and whether the part has a main face."""
    T_face = face_frame(scans.points_mm, scans.sight, scans.step_mm / 2)
    T = _free_form_frame(scans) if T_face is None else T_face
    level = scans.moved(T)
    T = squared_up(level.view, [feature.centre for feature in level.features()]) @ T
    T = planar_move(0.0, 0j, scans.moved(T).floor_mm) @ T
    return (T, False) if T_face is None else (scans.moved(T).body([])[1] @ T, True)


def survey_part(scans: GoodScans, T_plan_template: Array, has_face: bool, known: Sequence[Feature] | None) -> Survey:
    """`scans` lie in the template's frame. With `known` None, as for a flexible part, no features are looked for."""
    scans = scans.moved(T_plan_template)
    features = [] if known is None else scans.features(known)
    body = scans.body(features)[0] if has_face else no_body()
    readings, datum = scans.read(features, body), Datum(features, body, scans.pixel_mm)
    posed_mm, good_mm = np.array([each.values_mm for each in readings]), np.array(list(map(datum, readings)))
    spreads_mm = [np.nansum(each[:, :-1, [X, Y]].var(axis=0)) ** 0.5 for each in (posed_mm, good_mm)]
    has_datum = bool(spreads_mm[1] < 1.5 * spreads_mm[0] + scans.pixel_mm / 10)
    return Survey(
        template=0,
        T_plan_template=T_plan_template,
        T_plan_scans={},
        T_drawing_plan=np.eye(4),
        top_view=scans.view,
        pixel_mm=scans.pixel_mm,
        noise_mm=scans.noise_mm,
        edge_bias_mm=scans.edge_bias_mm,
        leeway_mm=0.0,
        features=features,
        body=body,
        has_datum=has_datum,
        good_mm=good_mm if has_datum else posed_mm,
        drawn_mm=np.full(good_mm.shape[1:], np.nan),
    )


def _free_form_frame(scans: GoodScans) -> Array:
    """Up from the floor, or else towards the sensor, or else along the part's shortest axis."""
    first, up = scans.specimens[0], scans.sight
    if first.floor is not None:
        up = first.T_plan_part[:3, :3] @ first.floor[:3]
    return np.asarray(np.linalg.inv(principal_frame(scans.points_mm)) if up is None else transform(frame_along(up).T))
