"""Puts the edits to a specification into words, for the preview and the history."""

from collections.abc import Iterator

from trt3dad.runtime.measure.spec import Dimension, FeatureSpec, Spec

MOST_NAMED = 8


def describe_edits(old: Spec, new: Spec) -> str:
    edits = [*_dimension_edits(old, new), *_zone_edits(old, new)]
    more = [f"{len(edits) - MOST_NAMED} more edits"] if len(edits) > MOST_NAMED else []
    return "; ".join(edits[:MOST_NAMED] + more) or "specification replaced"


def _dimension_edits(old: Spec, new: Spec) -> Iterator[str]:
    for name, feature in new.features.items():
        for key, now in feature.dimensions.items():
            was = old.features.get(name, FeatureSpec()).dimensions.get(key, Dimension())
            pairs = ("", now.nominal_mm, was.nominal_mm), ("± ", now.tolerance_mm, was.tolerance_mm)
            values = [f"{sign}{now_mm:g}" for sign, now_mm, was_mm in pairs if now_mm not in (None, was_mm)]
            if values:
                yield f"{name}.{key} set to {' '.join(values)}"


def _zone_edits(old: Spec, new: Spec) -> Iterator[str]:
    for name in {**old.zones, **new.zones}:
        if old.zones.get(name) != new.zones.get(name):
            yield f"zone {name} {'removed' if name not in new.zones else 'edited' if name in old.zones else 'added'}"
