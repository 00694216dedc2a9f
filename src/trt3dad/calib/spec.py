"""Names what the survey found, and gives each dimension a nominal value and a tolerance: stated, or else learned."""

import itertools
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from trt3dad.calib import limits
from trt3dad.calib.features import is_same
from trt3dad.calib.spec_file import with_lines
from trt3dad.calib.tuning import EDGE_BIAS_SHARE
from trt3dad.errors import SpecError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.drawing import COLUMNS, Callout, Drawing, Learned, Limit, Survey, in_plan, is_ignored
from trt3dad.runtime.measure.gauge import X, Y
from trt3dad.runtime.measure.spec import DEVIATIONS, DIMENSIONS, PART, Dimension, DimensionName, FeatureSpec, Spec
from trt3dad.runtime.settings import Settings
from trt3dad.runtime.shape.reasons import rounded

_PART_ROW = -1
_VARIATION = 5e-4  # of the part's size
_MOST_REMEMBERED = 5000
_MOST_IGNORED = 0.9  # of the view from above
_UNSTEADY_PIXELS = 1.5  # an end that wanders further is the edge of the view, or no edge at all
_HELD_SIGMAS = 6  # with fewer standard deviations to a tolerance, parts a third off its limit are misjudged by chance


def specify(survey: Survey, stated: Spec, settings: Settings, earlier: Drawing | None) -> Drawing:
    """Features that `stated` leaves out keep their own names and learned tolerances, unless they are ignored."""
    with with_lines(stated):
        names = _names(survey, stated)
        entries = {name: stated.features.get(name, FeatureSpec()) for name in names.values()}
        callouts = {
            name: _callout(survey, name, row, entries[name], settings)
            for row, name in names.items()
            if entries[name].dimensions or row == _PART_ROW or not is_ignored(survey, stated.zones, _place(survey, row))
        }
        _check_zones(survey, stated)
    for row, name in names.items():
        if row != _PART_ROW:
            at_mm = entries[name].at_mm or _found_at_mm(survey, row)
            entries[name] = entries[name].model_copy(update={"kind": survey.features[row].kind, "at_mm": at_mm})
    callouts = {name: callout for name, callout in _with_knock_on(callouts, survey).items() if callout.limits}
    learned = [
        Learned(callout.row, key, None if key in entries[name].dimensions else limit.nominal_mm, limit.tolerance_mm)
        for name, callout in callouts.items()
        for key, limit in callout.limits.items()
        if not limit.stated
    ]
    once_learned = list(dict.fromkeys(learned + (_carried_over(earlier, survey) if earlier else [])))[:_MOST_REMEMBERED]
    return Drawing(survey, callouts, Spec(features=entries, zones=stated.zones), once_learned)


def only_stated(spec: Spec, drawing: Drawing) -> Spec:
    """Without the numbers that only repeat what the drawing learned, as most of a printed specification does."""
    with with_lines(spec):
        rows = _matched(drawing.survey, spec, drawing)
    features, names = {}, {callout.row: name for name, callout in drawing.callouts.items()}
    for row, name in rows.items():
        entry, changes = spec.features[name], dict[str, object]()
        for key, given in entry.dimensions.items():
            own = [
                (each.nominal_mm, each.tolerance_mm)
                for each in drawing.once_learned
                if (each.row, each.key) == (row, key)
            ]
            if given.nominal_mm and (given.nominal_mm, given.tolerance_mm) in own:
                changes[key] = None
            elif given.tolerance_mm in [tolerance_mm for _, tolerance_mm in own]:
                changes[key] = Dimension(nominal_mm=given.nominal_mm) if given.nominal_mm else None
        if row != _PART_ROW:
            at_mm = drawing.callouts[names[row]].at_mm if row in names else _found_at_mm(drawing.survey, row)
            changes |= {"kind": drawing.survey.features[row].kind, "at_mm": entry.at_mm or at_mm}
        features[name] = entry.model_copy(update=changes)
    return spec.model_copy(update={"features": features})


def surviving(stated: Spec, survey: Survey) -> Spec:
    """Without the features that a new survey lacks, unless they have stated numbers and so must not be lost."""
    features: dict[str, FeatureSpec] = {}
    for name, entry in stated.features.items():
        with suppress(*[SpecError] * (not entry.dimensions)):
            _matched(survey, Spec(features=features | {name: entry}), None)
            features[name] = entry
    return Spec(features=features, zones=stated.zones)


def doubts(drawing: Drawing, smallest_dent_mm: float | None) -> list[str]:
    """The stated limits that good parts would break, or that the sensor cannot hold."""
    shaky = defaultdict(list)
    broken = [
        f"this sensor cannot hold a defect depth of {zone.defect_depth_mm:g} mm in {name}: dents that shallow can pass"
        for name, zone in drawing.zones.items()
        if zone.defect_depth_mm and zone.defect_depth_mm < (smallest_dent_mm or math.inf)
    ]
    for name, callout in drawing.callouts.items():
        for key, limit in callout.limits.items():
            errors_mm = _errors_mm(drawing.survey, callout, key, limit.nominal_mm)
            worst_mm, unmeasured = float(np.nanmax(errors_mm)), int(np.isnan(errors_mm).sum())
            if unmeasured:
                broken.append(
                    f"{name}.{key} could not be measured in {unmeasured} good scans; such parts will be invalid"
                )
            scatter_mm = _HELD_SIGMAS * limit.repeatability_mm if limit.stated else 0.0
            if limit.tolerance_mm < scatter_mm:
                shaky[limit.tolerance_mm].append((f"{name}.{key}", limit.repeatability_mm))
            if worst_mm > max(limit.tolerance_mm, scatter_mm):
                broken.append(
                    f"a good part's {name}.{key} is {worst_mm:.2g} mm from its nominal, beyond the tolerance of "
                    f"{limit.tolerance_mm:g}; check the nominal, and the part against a gauge"
                )
    return broken + [
        f"the sensor cannot hold a tolerance of {tolerance_mm:g} mm on {', '.join(key for key, _ in found)}: "
        f"good parts repeat to {(spread_mm := max(each for _, each in found)):.2g} mm, so some will be misjudged; "
        f"allow {rounded(1.05 * _HELD_SIGMAS * spread_mm)} mm, or bring the sensor closer"
        for tolerance_mm, found in shaky.items()
    ]


def _carried_over(earlier: Drawing, survey: Survey) -> list[Learned]:
    """By the rows of a new survey, which may have found more features or fewer."""
    rows = {_PART_ROW: _PART_ROW} | {
        old_row: row
        for (old_row, old), (row, new) in itertools.product(*map(enumerate, (earlier.survey.features, survey.features)))
        if is_same(old, new)
    }
    return [replace(each, row=rows[each.row]) for each in earlier.once_learned if each.row in rows]


def _names(survey: Survey, stated: Spec) -> dict[int, str]:
    """By row, with the part first."""
    names = {_PART_ROW: PART} | _matched(survey, stated, None)
    for row, feature in enumerate(survey.features):
        free = (name for number in itertools.count(1) if (name := f"{feature.kind}_{number}") not in names.values())
        names.setdefault(row, next(free))
    order = {row: list(DIMENSIONS).index(_kind(survey, row)) for row in names}
    return dict(sorted(names.items(), key=lambda item: (order[item[0]], item[0])))


def _matched(survey: Survey, spec: Spec, earlier: Drawing | None) -> dict[int, str]:
    """An entry means the feature at its place. Without a place, it means the one that has its name."""
    names: dict[int, str] = {}
    for name, entry in spec.features.items():
        key = ("features", name)
        if name == PART:
            if entry.kind or entry.at_mm:
                raise SpecError("part has no kind or at_mm; give this feature another name", key)
            row = _PART_ROW
        elif entry.at_mm:
            kind = entry.kind or (earlier.feature(name).kind if earlier and name in earlier.callouts else None)
            row = _row_at(survey, name, entry.model_copy(update={"kind": kind}))
        elif earlier and name in earlier.callouts:
            row = earlier.callouts[name].row
        else:
            raise SpecError(f"no feature is called {name}; give its kind and at_mm, or a name from trt3dad spec", key)
        if entry.kind not in (None, _kind(survey, row)):
            raise SpecError(f'{name} is no {entry.kind}; write kind = "{_kind(survey, row)}"', (*key, "kind"))
        if names.setdefault(row, name) != name:
            raise SpecError(f"{name} and {names[row]} are the same feature; remove one, or correct its at_mm", key)
    return names


def _row_at(survey: Survey, name: str, entry: FeatureSpec) -> int:
    assert entry.at_mm
    place_mm, key = in_plan(survey, entry.at_mm), ("features", name, "at_mm")
    rows = [row for row, feature in enumerate(survey.features) if entry.kind in (None, feature.kind)]
    if not rows:
        raise SpecError(f"{name}: the good scans show no {entry.kind or 'feature'} at all; remove this entry", key)
    row = min(rows, key=lambda row: math.dist(_place(survey, row), place_mm))
    if math.dist(_place(survey, row)[:2], place_mm[:2]) > survey.features[row].width_mm / 2:
        raise SpecError(
            f"{name}: the good scans show no {entry.kind or 'feature'} at {list(entry.at_mm)}, and the nearest is at "
            f"{list(_found_at_mm(survey, row))}; compare the frame with the picture, and correct at_mm",
            key,
        )
    return row


def _callout(survey: Survey, name: str, row: int, entry: FeatureSpec, settings: Settings) -> Callout:
    kind = _kind(survey, row)
    callout = Callout(row, None if row == _PART_ROW else entry.at_mm or _found_at_mm(survey, row), {})
    for key, given in (dict.fromkeys(DIMENSIONS[kind], Dimension()) | entry.dimensions).items():
        where = ("features", name, key)
        if key not in DIMENSIONS[kind]:
            raise SpecError(f"a {kind} has no {key}; use {', '.join(DIMENSIONS[kind])}", where)
        if key in DEVIATIONS and given.nominal_mm:
            raise SpecError(f"{name}.{key} is a distance from the ideal; leave out its nominal_mm", where)
        good_mm = survey.good_mm[:, row, COLUMNS[key]]
        measured = np.isfinite(good_mm[:, 0])
        steady = measured.all() and (kind != PART or good_mm.std() < _UNSTEADY_PIXELS * survey.pixel_mm)
        if steady or (given != Dimension() and measured.mean() > 0.5):
            callout.limits[key] = _limit(survey, callout, key, given, settings)
        elif given != Dimension():
            remedy = "calibrate with --background" if where[1:] == (PART, "height") else "scan it more squarely"
            raise SpecError(f"{name}.{key} cannot be measured in most good scans; remove it, or {remedy}", where)
    return callout


def _limit(survey: Survey, callout: Callout, key: DimensionName, given: Dimension, settings: Settings) -> Limit:
    """A few parts say little of one feature's spread, so it is at least that of all the features of its kind."""
    row, columns, count = callout.row, COLUMNS[key], len(survey.good_mm)
    found_mm = 0.0 if key in DEVIATIONS else round(float(_found_mm(survey, row)[columns[0]]), 3)
    nominal_mm = found_mm if given.nominal_mm is None else given.nominal_mm
    kin = [other for other in range(_PART_ROW, len(survey.features)) if _kind(survey, other) == _kind(survey, row)]
    good_mm = np.ma.masked_invalid(survey.good_mm)
    variances = good_mm[:, :, columns].var(axis=0).mean(axis=1).filled(np.nan) * count / max(count - 1, 1)
    spread_mm = math.sqrt(max(variances[row], np.nanmedian(variances[kin])))
    resolution_mm = math.hypot(_resolution_mm(survey, row, key), EDGE_BIAS_SHARE * survey.edge_bias_mm)
    mean = replace(survey, good_mm=good_mm.mean(axis=0, keepdims=True).filled(np.nan))
    # The sensor's bias against a CAD file is allowed for. A stated nominal that lies further off widens nothing.
    as_found = replace(callout, at_mm=callout.at_mm and _found_at_mm(survey, row))
    offset_mm = float(min(_errors_mm(mean, callout, key, nominal_mm)[0], _errors_mm(mean, as_found, key, found_mm)[0]))
    # A few parts can also hide how parts vary, which a feature's own size feels less than its place does.
    size_mm = max(survey.top_view.heights_mm.shape) * survey.top_view.cell_mm
    hidden_mm = math.hypot(resolution_mm, _VARIATION * size_mm * (1 if row == _PART_ROW or key == "position" else 0.5))
    learned_mm = limits.limit([offset_mm], max(spread_mm, hidden_mm), count, settings.sensitivity) + survey.leeway_mm
    if key in ("height", "flatness"):  # what is let through as a bump or a bow is no fault under another name
        learned_mm = max(learned_mm, settings.shape.defect_depth_mm or 0.0)
    return Limit(
        nominal_mm=nominal_mm,
        tolerance_mm=given.tolerance_mm or _marked_as_learned(learned_mm),
        repeatability_mm=max(spread_mm, resolution_mm / 2),
        stated=given.tolerance_mm is not None,
    )


def _resolution_mm(survey: Survey, row: int, key: DimensionName) -> float:
    """The spread that good scans can hide, if they lie alike or are few.

    An edge along the rows of pixels is known to 1/√12 of one. Around a circle most of that averages out.
    """
    if key in ("height", "flatness"):
        return survey.noise_mm / 2 + survey.pixel_mm / 100
    if _kind(survey, row) in ("hole", "pin"):
        return survey.pixel_mm / 6
    return survey.pixel_mm * math.sqrt((1 if key == "position" else 2) / 12)


def _with_knock_on(callouts: dict[str, Callout], survey: Survey) -> dict[str, Callout]:
    """Widens the learned tolerances that a part within its stated ones could break."""

    def stated_mm(key: DimensionName, of_part: bool) -> float:
        found = (each.limits.get(key) for name, each in callouts.items() if (name == PART) == of_part)
        return max((limit.tolerance_mm for limit in found if limit and limit.stated), default=0.0)

    length_mm, width_mm = stated_mm("length", True), stated_mm("width", True)
    is_round = survey.body.is_round
    extra_mm: dict[tuple[bool, DimensionName], float] = {
        (False, "position"): math.hypot(length_mm, width_mm) / 2,  # the pose lies midway between the ends
        (True, "height"): stated_mm("flatness", True) + stated_mm("height", False),
        (True, "width"): length_mm * is_round,
        (True, "length"): width_mm * is_round,
    }
    for name, callout in callouts.items():
        for key, limit in callout.limits.items():
            if not limit.stated and (more_mm := extra_mm.get((name == PART, key))):
                callout.limits[key] = replace(limit, tolerance_mm=_marked_as_learned(limit.tolerance_mm + more_mm))
    return callouts


def _check_zones(survey: Survey, spec: Spec) -> None:
    rows, columns = np.nonzero(np.isfinite(survey.top_view.heights_mm))
    places, tops_mm = survey.top_view.places(rows, columns), survey.top_view.heights_mm[rows, columns]
    plan_mm = np.column_stack([np.tile(places.real, 2), np.tile(places.imag, 2), np.append(tops_mm, 0 * tops_mm)])
    points_mm = apply(survey.T_drawing_plan, plan_mm)
    low_mm, high_mm = points_mm.min(axis=0) - survey.pixel_mm, points_mm.max(axis=0) + survey.pixel_mm
    for name, zone in spec.zones.items():
        if (zone.box_mm[:3] > high_mm).any() or (zone.box_mm[3:] < low_mm).any():
            raise SpecError(
                f"the zone {name} lies off the part, whose own box is {np.round([*low_mm, *high_mm], 1).tolist()}; "
                "give box_mm in the part's frame, which the picture shows",
                ("zones", name, "box_mm"),
            )
    if is_ignored(survey, spec.zones, plan_mm[: len(places)]).mean() > _MOST_IGNORED:
        name = max(spec.zones, key=lambda name: is_ignored(survey, {name: spec.zones[name]}, plan_mm).sum())
        raise SpecError(
            f"the zones ignore over {_MOST_IGNORED:.0%} of the part as its picture shows it; shrink the box_mm of "
            f"{name} to what varies, or give it a defect_depth_mm in place of ignore",
            ("zones", name, "box_mm"),
        )


def _errors_mm(survey: Survey, callout: Callout, key: DimensionName, nominal_mm: float) -> Array:
    """How far each good part lay from the nominal."""
    nominal = in_plan(survey, callout.at_mm)[:2] if key == "position" and callout.at_mm else nominal_mm
    return np.asarray(np.linalg.norm(survey.good_mm[:, callout.row, COLUMNS[key]] - nominal, axis=1))


def _kind(survey: Survey, row: int) -> str:
    return PART if row == _PART_ROW else survey.features[row].kind


def _found_mm(survey: Survey, row: int) -> Array:
    """As drawn, where there is a CAD file, and otherwise as the good parts have it."""
    drawn_mm, good_mm = survey.drawn_mm[row], np.ma.masked_invalid(survey.good_mm[:, row]).mean(axis=0)
    return np.asarray(np.where(np.isfinite(drawn_mm), drawn_mm, good_mm.filled(np.nan)))


def _place(survey: Survey, row: int) -> Array:
    feature, found_mm = survey.features[row], _found_mm(survey, row)
    return np.append(np.where(np.isnan(found_mm[X]), (feature.x_mm, feature.y_mm), found_mm[[X, Y]]), feature.face_mm)


def _found_at_mm(survey: Survey, row: int) -> tuple[float, float, float]:
    x_mm, y_mm, z_mm = (apply(survey.T_drawing_plan, _place(survey, row)).round(3) + 0.0).tolist()
    return x_mm, y_mm, z_mm


def _marked_as_learned(tolerance_mm: float) -> float:
    """Rounded up to three digits that end in 1, 3, 7 or 9, so that no drawing's tolerance is mistaken for it."""
    decimals = 2 - math.floor(math.log10(tolerance_mm))
    digits = next(
        digits for digits in itertools.count(math.ceil(tolerance_mm * 10.0**decimals)) if digits % 2 and digits % 5
    )
    return round(digits / 10.0**decimals, decimals)
