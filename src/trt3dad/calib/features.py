"""Finds holes, slots and pins. The top view suggests them, and only those are kept that calipers find in the scans."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from trt3dad.calib.plan import row_ends, tightest_box
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import Blob, find_blobs, spread
from trt3dad.runtime.measure.features import Feature, FeatureKind
from trt3dad.runtime.measure.gauge import HEIGHT, LEAST_SUPPORT, Reading
from trt3dad.runtime.measure.top_view import TopView

SMALLEST_PIXELS = 6
_SMALLEST_ALONE = 9  # in a lone scan, which has no other to tell a hole from a patch of dropouts
MOST_FEATURES = 200
_MOST_LEVELS = 48
_ROUND = 1.25  # length over width, in the coarse top view
_LIT = 0.4  # of a hole: with so much in view in every good scan, no turn of the part puts all of it in shadow
_ALL_AROUND = 0.85  # of an outline
_SHADOW_CELLS = 6  # how much further out a pin's face is looked for, where it casts a shadow
_ABRUPT = 6  # a step is so many times what its face falls in three cells, which no contour of a dome is
_EDGE_RMS_PIXELS = 0.55  # a ragged edge, seen in whole pixels
_HEXAGON_RMS, _HEXAGON_REACH = (
    0.045,
    0.12,
)  # of the radius: how far a screw's head is from round. A sensor's bias does less


def find_features(
    view: TopView,
    void_mm: float,
    step_mm: float,
    pixel_mm: float,
    read: Callable[[Sequence[Feature]], list[Reading]],
    known: Sequence[Feature] = (),
) -> list[Feature]:
    """`read` measures features in every good scan. Those that are `known` come before any rival for their place."""
    view = replace(view, heights_mm=np.nan_to_num(view.heights_mm, nan=void_mm))
    outlines = {_key(outline, view.cell_mm): outline for outline in _outlines(view, step_mm)}
    features = [
        *known,
        *filter(None, (_with_heights(view, each, void_mm, step_mm, pixel_mm) for each in outlines.values())),
    ]
    features = suggested = [replace(feature, shows_floor=False) for feature in features]
    for _ in range(2):
        features = _refined(features, read(features))
    features = [
        replace(each, crown_mm=_crown_mm(view, each, step_mm)) if each.kind == "pin" else each for each in features
    ]
    readings = read(features)
    support = np.array([reading.support for reading in readings]).T
    rms_mm = np.median([reading.rms_mm for reading in readings], axis=0)
    confirmed = [
        row
        for row in np.argsort(rms_mm / (support.mean(axis=1) ** 4 + 1e-9))  # an outline that fits fewer edges is worse
        if _is_confirmed(features[row], suggested[row], support[row], rms_mm[row], pixel_mm)
    ]
    kept: list[Feature] = []
    for row in [*range(len(known)), *confirmed]:
        if not any(is_same(features[row], other) for other in kept):
            shows_floor = features[row].kind != "pin" and min(reading.lit[row] for reading in readings) > _LIT
            kept.append(replace(features[row], shows_floor=bool(shows_floor)))
    return _in_reading_order(kept[:MOST_FEATURES])


def _is_confirmed(feature: Feature, suggested: Feature, support: Array, rms_mm: float, pixel_mm: float) -> bool:
    """Whether every good scan has it, with the size and shape that the top view suggested."""
    is_stubby = feature.kind == "slot" and not feature.square_ends and feature.length_mm < _ROUND * feature.width_mm
    # Most of a cone's height lies within its outline, which is only a contour and moves with the view.
    is_cone = feature.kind == "pin" and feature.crown_mm[2] - feature.top_mm > 1.5 * (feature.top_mm - feature.foot_mm)
    return bool(
        support.min() > LEAST_SUPPORT
        and np.median(support) > _ALL_AROUND
        and rms_mm < math.hypot(_EDGE_RMS_PIXELS * pixel_mm, _HEXAGON_RMS * feature.width_mm / 2)
        and abs(feature.width_mm - suggested.width_mm) < 2 * feature.form_mm
        and feature.width_mm >= (SMALLEST_PIXELS if len(support) > 1 else _SMALLEST_ALONE) * pixel_mm
        and not (is_stubby or is_cone)
    )


def _outlines(view: TopView, step_mm: float) -> Iterator[Feature]:
    """Islands and lakes at every level, and smooth patches, which finds those on a slope. As yet without heights."""
    heights_mm = view.heights_mm
    low_mm, high_mm = float(heights_mm.min()), float(heights_mm.max())
    masks: list[tuple[Array, FeatureKind, int]] = []
    for level_mm in np.arange(low_mm + step_mm / 2, high_mm, max(step_mm / 2, (high_mm - low_mm) / _MOST_LEVELS)):
        masks += [
            (spread(heights_mm > level_mm, np.logical_and), "pin", 1),
            (spread(heights_mm < level_mm, np.logical_and), "hole", 1),
        ]
    smooth = spread(heights_mm, np.maximum) - spread(heights_mm, np.minimum) < max(step_mm, 2 * view.cell_mm)
    masks += [(spread(smooth, np.logical_and), kind, 4) for kind in ("pin", "hole")]
    seen = set()
    for mask, kind, rim_cells in masks:
        for blob in find_blobs(mask, 1, 4):  # which puts back the rim that was taken off
            key = kind, blob.box.tobytes()
            if key not in seen and blob.box.min() > 0:
                seen.add(key)
                yield from _shapes(view, blob, kind, rim_cells * view.cell_mm)


def _shapes(view: TopView, blob: Blob, kind: FeatureKind, rim_mm: float) -> Iterator[Feature]:
    """The outlines that a region may have, whatever lies within it. They are `rim_mm` wider than its cells' middles."""
    rows, columns = row_ends(blob.tiles)
    middle, along, size = tightest_box(view.places(rows + blob.rows.start, columns + blob.columns.start).ravel())
    area_mm2 = (columns[1] - columns[0] + 1).sum() * view.cell_mm**2
    filled = area_mm2 / (size.real + view.cell_mm) / (size.imag + view.cell_mm)
    if filled < 0.65:  # a circle fills 0.79 of its box
        return
    length_mm, width_mm = size.real + rim_mm, size.imag + rim_mm
    if length_mm < _ROUND * width_mm:
        diameter_mm = 2 * math.sqrt(area_mm2 / math.pi) + rim_mm - view.cell_mm
        yield Feature(kind, middle.real, middle.imag, diameter_mm, diameter_mm, 0.0, 0.0)
    if kind == "hole":
        angle_rad = float(np.angle(along))
        square_rad = round(angle_rad / (math.pi / 2)) * math.pi / 2
        angle_rad = square_rad if abs(angle_rad - square_rad) * length_mm < 3 * view.cell_mm else angle_rad
        slot = Feature("slot", middle.real, middle.imag, length_mm, width_mm, 0.0, 0.0, angle_rad)
        if length_mm >= _ROUND * width_mm:
            yield slot
        if filled > 0.86 and length_mm > 2 * SMALLEST_PIXELS * view.cell_mm:
            yield replace(slot, square_ends=True)


def _with_heights(view: TopView, outline: Feature, void_mm: float, step_mm: float, pixel_mm: float) -> Feature | None:
    """None unless a step runs all around the outline, with a face outside it."""
    places, normals, _ = outline.outline()
    is_pin, radius_mm = outline.kind == "pin", outline.width_mm / 2
    inner = view.at(places - normals * 2 * view.cell_mm)
    rings = places + normals * view.cell_mm * np.arange(2, 2 + _SHADOW_CELLS * is_pin + 4)[:, None]
    # The face begins beyond any shadow, and beyond the foot of a dome whose contour this is.
    rings_mm, each = view.at(rings), np.arange(len(places))
    gentle = np.abs(np.diff(rings_mm, axis=0))[:-2] < max(step_mm, view.cell_mm)
    lit = ((rings_mm[:-3] > void_mm) * (1 + gentle)).argmax(axis=0)
    outer, beyond = rings_mm[lit, each], rings_mm[lit + 3, each]
    rises_mm, on_face = (inner - outer) * (1 if is_pin else -1), outer > void_mm
    if (rises_mm > step_mm / 2).mean() < _ALL_AROUND or on_face.mean() < 0.5:
        return None
    rise_mm, fall_mm = np.median(rises_mm[on_face]), abs(np.median((outer - beyond)[on_face]))
    if rise_mm < max(step_mm, _ABRUPT * fall_mm):
        return None
    offsets = rings[lit, each] - outline.centre
    terms = np.column_stack([np.ones(len(places)), offsets.real, offsets.imag])
    for _ in range(4):
        plane = np.linalg.lstsq(terms[on_face], outer[on_face], rcond=None)[0]
        errors_mm = np.abs(terms @ plane - outer)
        on_face &= errors_mm <= 3 * np.median(errors_mm[on_face])
    level = errors_mm < max(step_mm, rise_mm / _ABRUPT * is_pin)
    if level.mean() < (0.5 if is_pin else _ALL_AROUND):  # the shadow of a wall is no slot
        return None
    face_mm, within_mm = float(plane[0]), float(np.median(inner))
    return replace(
        outline,
        top_mm=max(face_mm, within_mm),
        foot_mm=min(face_mm, within_mm),
        slope=(plane[1], plane[2]) if math.hypot(*plane[1:]) * radius_mm > step_mm / 2 else (0.0, 0.0),
        crown_mm=_crown_mm(view, outline, step_mm) if is_pin else (0.0, 0.0, 0.0),
        form_mm=1.5 * pixel_mm + _HEXAGON_REACH * radius_mm,
    )


def _crown_mm(view: TopView, pin: Feature, step_mm: float) -> tuple[float, float, float]:
    """The highest rings, from the edge inwards up to any bore or further pin. Sensors err near either edge."""
    radii_mm = np.arange(max(pin.width_mm / 2 - 1.5 * view.cell_mm, view.cell_mm), 0, -view.cell_mm / 2)
    rings_mm = np.median(view.at(pin.centre + np.outer(radii_mm, pin.outline()[1])), axis=1)
    jumps = np.abs(np.diff(rings_mm, prepend=rings_mm[0])) > max(step_mm, 1.5 * view.cell_mm)
    rings_mm = rings_mm[~np.logical_or.accumulate(jumps)]
    crown = np.flatnonzero(rings_mm > rings_mm[min(3, len(rings_mm) // 2) :].max() - step_mm / 2)
    inner_mm, outer_mm = float(radii_mm[crown[-1]]), float(radii_mm[crown[0]])
    margin_mm = min(1.5 * view.cell_mm, (outer_mm - inner_mm) / 2)
    is_disc = crown[-1] == len(radii_mm) - 1
    outer_mm -= margin_mm / 3  # the rings began within the edge, and a small top needs all its pixels
    return 0.0 if is_disc else inner_mm + margin_mm, outer_mm, float(np.median(rings_mm[crown]))


def _refined(features: Sequence[Feature], readings: Sequence[Reading]) -> list[Feature]:
    refined = []
    for row, feature in enumerate(features):
        found = np.array([[*r.values_mm[row, :HEIGHT], r.faces_mm[row]] for r in readings])
        found = found[np.isfinite(found[:, 0])]
        if len(found):
            x_mm, y_mm, length_mm, width_mm, face_mm = np.median(found, axis=0).tolist()
            feature = replace(feature, x_mm=x_mm, y_mm=y_mm, length_mm=length_mm, width_mm=width_mm)
            if feature.kind == "pin" and face_mm < feature.top_mm:
                feature = replace(feature, foot_mm=face_mm)
            elif feature.kind != "pin" and face_mm > feature.foot_mm:
                feature = replace(feature, top_mm=face_mm)
        refined.append(feature)
    return refined


def _key(outline: Feature, cell_mm: float) -> tuple[object, ...]:
    sizes_mm = np.array([outline.x_mm, outline.y_mm, outline.length_mm, outline.width_mm])
    return outline.kind, outline.square_ends, *np.rint(sizes_mm / cell_mm)


def is_same(a: Feature, b: Feature) -> bool:
    """A counterbore and its hole, or a washer and its screw, are two: one ends where the other begins."""
    shared_mm = min(a.top_mm, b.top_mm) - max(a.foot_mm, b.foot_mm)
    return (
        (a.kind == "pin") == (b.kind == "pin")
        and abs(a.centre - b.centre) < min(a.width_mm, b.width_mm) / 2
        and (shared_mm > min(a.top_mm - a.foot_mm, b.top_mm - b.foot_mm) / 2 or abs(a.width_mm / b.width_mm - 1) < 0.15)
    )


def _in_reading_order(features: Sequence[Feature]) -> list[Feature]:
    """Row by row from the top, and from left to right."""
    rows: list[list[Feature]] = []
    for feature in sorted(features, key=lambda feature: -feature.y_mm):
        if not rows or rows[-1][0].y_mm - feature.y_mm > min(feature.width_mm, rows[-1][0].width_mm) / 2:
            rows.append([])
        rows[-1].append(feature)
    return [feature for row in rows for feature in sorted(row, key=lambda f: f.x_mm + f.width_mm / 4)]
