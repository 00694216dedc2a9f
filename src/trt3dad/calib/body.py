"""Where to measure the part as a whole: at its four ends, over its main face, and on its top and underside."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt3dad.calib.plan import planar_move, row_ends
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import spread
from trt3dad.runtime.measure.features import (
    CALIPERS,
    END_PIXELS,
    SIDE_DIRECTIONS,
    Body,
    Feature,
    caliper_rows,
    probe_rows,
)
from trt3dad.runtime.measure.top_view import TopView

_FACE_ROWS = 16
_END_CELLS = 2.5  # an end is the stretch of outline that comes this near to its outermost point
_REACH = 0.04  # of the part's size: how far from its place an end or a face is looked for


def lay_out_body(view: TopView, features: Sequence[Feature], void_mm: float, band_mm: float, whole: bool) -> Body:
    reach_mm = max(_REACH * max(view.heights_mm.shape), 8) * view.cell_mm
    places, heights_mm = _level_places(view, band_mm)
    face = _spread_over(places, heights_mm, _commonest(heights_mm, band_mm), band_mm, _FACE_ROWS, reach_mm)
    for pin in (feature for feature in features if feature.kind == "pin"):
        outside = np.abs(places - pin.centre) > pin.width_mm / 2
        places, heights_mm = places[outside], heights_mm[outside]
    highest = np.sort(heights_mm)[-CALIPERS // 2 :]
    top = _spread_over(places, heights_mm, highest[0] if len(highest) else 0.0, band_mm, 1, reach_mm)
    underside = places[np.linspace(0, len(places) - 1, CALIPERS * (whole and len(top))).astype(int)]
    bottom = probe_rows(underside, np.zeros(len(underside)), -reach_mm).reshape(-1, CALIPERS, 4)
    sides = np.stack([_side(view, direction, void_mm, reach_mm) for direction in SIDE_DIRECTIONS])
    return Body(sides, np.zeros((4, CALIPERS)), face, top, bottom)


def no_body() -> Body:
    """A free-form part has no ends or face that a drawing would give."""
    nowhere = np.zeros((0, CALIPERS))
    probes = probe_rows(nowhere, nowhere, 0.0)
    return Body(caliper_rows(nowhere, nowhere, nowhere, nowhere, 0.0), nowhere, probes, probes, probes)


def fitted_to_edges(body: Body, edges: Array, pixel_mm: float) -> tuple[Body, Array]:
    """From the good parts' mean edges: the body with each end's curve, and the move that squares and centres it."""
    sides = body.sides.copy()
    sags_mm, ends_mm, turns, weights = np.zeros((4, CALIPERS)), np.zeros(4), [0.0], [1e-9]
    for side, seen in enumerate(edges / SIDE_DIRECTIONS[:, None]):
        found = np.isfinite(seen)
        if found.sum() < CALIPERS // 2 or np.ptp(seen.imag[found]) < pixel_mm:
            return body, np.eye(4)
        along = np.where(found, seen.imag, seen.imag[found].mean())
        for _ in range(2):
            curve = np.polynomial.Polynomial.fit(along[found], seen.real[found], 2)
            errors_mm = np.abs(curve(along) - seen.real)
            found &= errors_mm <= 3 * np.median(errors_mm[found])
        line = np.polynomial.Polynomial.fit(along[found], seen.real[found], 1)
        fitted = (curve(along) + 1j * along) * SIDE_DIRECTIONS[side]
        sides[side, :, 0], sides[side, :, 1] = fitted.real, fitted.imag
        if np.ptp(curve(along) - line(along)) > pixel_mm / 2:
            ends_mm[side] = curve(along).max()
            sags_mm[side] = ends_mm[side] - curve(along)
        else:
            ends_mm[side] = line(along).mean()
            turns.append(float(line.deriv()(0)))
            weights.append(np.ptp(along) ** 3)
    middle = complex(ends_mm[0] - ends_mm[1], ends_mm[2] - ends_mm[3]) / 2
    return replace(body, sides=sides, sags_mm=sags_mm), planar_move(float(np.average(turns, weights=weights)), middle)


def _side(view: TopView, direction: complex, void_mm: float, reach_mm: float) -> Array:
    solid = np.isfinite(view.heights_mm)
    rows, columns = row_ends(solid) if direction.real else row_ends(solid.T)[::-1]
    outline = view.places(rows, columns)[int(direction.real + direction.imag > 0)]
    outwards_mm = (outline / direction).real
    end = outline[outwards_mm >= np.sort(outwards_mm)[-3:][0] - _END_CELLS * view.cell_mm]
    places = end[(np.linspace(0.08, 0.92, CALIPERS) * len(end)).astype(int)]  # short of rounded corners
    top_mm = np.fmax.reduce([view.at(places - direction * view.cell_mm * cells) for cells in range(3)])
    # Further down, a wall may be set back under a rim, and only the views that face it would measure it there.
    foot_mm = np.fmax(void_mm, top_mm - 2 * END_PIXELS * view.cell_mm)
    return caliper_rows(places, top_mm, foot_mm, np.full(CALIPERS, direction), reach_mm)


def _level_places(view: TopView, band_mm: float) -> tuple[Array, Array]:
    """The places around which the surface is level for three cells, and their heights."""
    low_mm = high_mm = view.heights_mm
    for _ in range(3):
        low_mm, high_mm = spread(low_mm, np.minimum), spread(high_mm, np.maximum)
    rows, columns = np.nonzero(high_mm - low_mm < 2 * band_mm)
    return view.places(rows, columns), view.heights_mm[rows, columns]


def _commonest(heights_mm: Array, band_mm: float) -> float:
    if not len(heights_mm):
        return 0.0
    ordered = np.sort(heights_mm)
    counts = np.searchsorted(ordered, ordered + 2 * band_mm) - np.arange(len(ordered))
    return float(ordered[counts.argmax() + counts.max() // 2])


def _spread_over(
    places: Array, heights_mm: Array, level_mm: float, band_mm: float, rows: int, reach_mm: float
) -> Array:
    """Rows of probes over the places at about this level, or none if there are too few."""
    near = np.abs(heights_mm - level_mm) < 2 * band_mm
    count = rows * CALIPERS * (near.sum() >= rows * CALIPERS // 4)
    chosen = np.resize(np.random.default_rng(0).permutation(places[near]), count)
    return probe_rows(chosen, np.full(count, level_mm), reach_mm).reshape(-1, CALIPERS, 4)
