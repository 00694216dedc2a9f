"""Lays the CAD file over the surveyed part, which then takes its frame and its nominal values from it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trt3dad.calib.plan import face_frame, planar_move, top_view
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.geometry.cloud import point_spacing_mm
from trt3dad.runtime.geometry.frames import apply, frame_along, principal_frame, transform
from trt3dad.runtime.geometry.grid import Grid, upload_points
from trt3dad.runtime.measure.drawing import Survey
from trt3dad.runtime.measure.features import SIDE_DIRECTIONS
from trt3dad.runtime.measure.gauge import FLATNESS, Gauge, Reading, Specimen, X, Y
from trt3dad.runtime.measure.top_view import TopView

_FACES, _PLACES, _TURNS, _SEARCHED_POINTS = 3, 2000, 240, 150_000
_OFF_PIXELS = 4  # a place that differs by more is off the CAD file
_MOST_OFF = 0.3  # of the places


def with_cad(device: Device, survey: Survey, cad_mm: Array) -> Survey | None:
    """`cad_mm` are points of its surface. None if no side of it is like the part."""
    middle_mm = cad_mm.mean(axis=0)
    grid = Grid.of(device, cad_mm - middle_mm, 16)
    probes = upload_points(device, cad_mm[:256] - middle_mm)
    spacing_mm = max(survey.pixel_mm, 1.5 * point_spacing_mm(grid, probes))
    gauge = Gauge(device, [replace(each, shows_floor=False) for each in survey.features], survey.body, spacing_mm)

    def read(T_plan_cad: Array) -> Reading:
        up = T_plan_cad[2, :3]
        floor = np.append(up, -((cad_mm - middle_mm) @ up).min())
        return gauge(Specimen(grid, T_plan_cad @ transform(shift=middle_mm), floor, up))

    fits = (_laid_over(survey, cad_mm[:_SEARCHED_POINTS], up) for up in _sides(cad_mm))
    off, T_plan_cad = min(fits, key=lambda fit: round(fit[0], 3))
    if off > _MOST_OFF:
        return None
    for _ in range(2):
        T_plan_cad = _remaining_move(survey, read(T_plan_cad)) @ T_plan_cad
    drawn_mm = read(T_plan_cad).values_mm
    drawn_mm[:, Y + 1 :], drawn_mm[:, FLATNESS] = drawn_mm[:, Y + 1 :].round(2), np.nan
    return replace(survey, T_drawing_plan=np.linalg.inv(T_plan_cad), drawn_mm=drawn_mm)


def _sides(cad_mm: Array) -> Iterator[Array]:
    """The directions that may point up: the file's z, its largest faces' normals and its shortest axis."""
    axes, rest_mm = [np.array([0.0, 0.0, 1.0])], cad_mm
    band_mm = 1e-4 * float(np.ptp(cad_mm, axis=0).max())
    while len(axes) <= _FACES and len(rest_mm) > _PLACES and (T := face_frame(rest_mm, None, band_mm)) is not None:
        axes.append(T[2, :3])
        rest_mm = rest_mm[np.abs(apply(T, rest_mm)[:, 2]) > band_mm]
    axes.append(principal_frame(cad_mm)[:3, 2])
    for row, axis in enumerate(axes):
        if all(abs(axis @ other) < 0.9999 for other in axes[:row]):
            yield from (axis, -axis)


def _laid_over(survey: Survey, cad_mm: Array, up: Array) -> tuple[float, Array]:
    """The share of the part's places that lie off this side of the CAD file at best, and that T_plan_cad."""
    T_side_cad = transform(frame_along(up).T)
    side, rng = top_view(apply(T_side_cad, cad_mm), survey.top_view.cell_mm), np.random.default_rng(0)
    # Features are small, and may be all that tells one turn from another, so each gets places of its own.
    marks = [each.centre + (each.outline()[0][::4] - each.centre) * 0.5 for each in survey.features]
    solid = _solid_places(survey.top_view)
    places = np.concatenate([rng.choice(solid, _PLACES), *marks])
    heights_mm, middle, side_middle = survey.top_view.at(places), solid.mean(), _solid_places(side).mean()
    off_mm = _OFF_PIXELS * survey.pixel_mm + 6 * survey.noise_mm

    def tried(turns_rad: Array, origins: Array) -> tuple[Array, Array]:
        drawn_mm = side.at((places - middle) * np.exp(1j * turns_rad)[:, None] + origins[:, None])
        gaps_mm = drawn_mm - heights_mm
        levels_mm = np.nan_to_num(np.sort(gaps_mm[:, ::16])[:, _PLACES // 40])  # NaN sorts last
        shares = np.fmin(np.abs(gaps_mm - levels_mm[:, None]) / off_mm, 1) * ~(
            np.isnan(drawn_mm) & np.isnan(heights_mm)
        )
        return shares.mean(axis=1), levels_mm

    turns_rad, origins = np.linspace(0, 2 * np.pi, _TURNS, endpoint=False), np.full(_TURNS, side_middle)
    for step in (2.0, 1.0, 0.5, 0.25):
        best = tried(turns_rad, origins)[0].round(3).argmin()
        turn, x, y = np.vstack([np.zeros(3), rng.normal(0, step, (60, 3))]).T
        turns_rad, origins = turns_rad[best] + turn * np.pi / _TURNS, origins[best] + (x + 1j * y) * side.cell_mm
    shares, levels_mm = tried(turns_rad, origins)
    best = shares.argmin()
    T_plan_side = planar_move(0.0, -middle) @ planar_move(-turns_rad[best], origins[best], levels_mm[best])
    unlike = abs(np.log(len(solid) * survey.top_view.cell_mm**2 / len(_solid_places(side)) / side.cell_mm**2))
    return float(shares[best] + unlike), T_plan_side @ T_side_cad


def _solid_places(view: TopView) -> Array:
    return view.places(*np.nonzero(np.isfinite(view.heights_mm)))


def _remaining_move(survey: Survey, drawn: Reading) -> Array:
    """The small move that brings the CAD file's ends, features and faces onto the good parts', by least squares."""
    sides, good_mm = survey.body.sides, np.ma.masked_invalid(survey.good_mm[:, :-1]).mean(axis=0).filled(np.nan)
    places, seen = (each[:, X] + 1j * each[:, Y] for each in (drawn.values_mm[:-1], good_mm))
    rows = [
        (place, along, ((other - place) / along).real, 1.0)
        for place, other in zip(places, seen, strict=True)
        for along in (1, 1j)
    ]
    for along, edges, good in zip(SIDE_DIRECTIONS, drawn.side_edges, sides[..., 0] + 1j * sides[..., 1], strict=False):
        rows += [(edge, along, ((other - edge) / along).real, 0.3) for edge, other in zip(edges, good, strict=True)]
    place, along, gap_mm, weight = np.reshape(rows, (-1, 4)).T
    used = np.abs(gap_mm) < _OFF_PIXELS * survey.pixel_mm
    terms = np.column_stack([along.real, along.imag, (1j * place / along).real]) * weight.real[:, None]
    x, y, turn_rad = np.linalg.lstsq(terms[used], (gap_mm * weight).real[used], rcond=None)[0]
    rises_mm = drawn.faces_mm - [feature.face_mm for feature in survey.features]
    rises_mm = rises_mm[np.isfinite(rises_mm)]
    return planar_move(turn_rad, -complex(x, y), float(np.median(rises_mm)) if len(rises_mm) else 0.0)
