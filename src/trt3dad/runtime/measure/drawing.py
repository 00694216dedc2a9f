"""A bank's drawing: the features found on the good parts, with their names, tolerances and zones."""

from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.features import Body, Feature
from trt3dad.runtime.measure.gauge import FLATNESS, HEIGHT, LENGTH, WIDTH, X, Y
from trt3dad.runtime.measure.spec import DEVIATIONS, PART, Dimension, DimensionName, FeatureSpec, Spec, Zone
from trt3dad.runtime.measure.top_view import TopView

COLUMNS: dict[DimensionName, list[int]] = {
    "diameter": [WIDTH],
    "length": [LENGTH],
    "width": [WIDTH],
    "height": [HEIGHT],
    "flatness": [FLATNESS],
    "position": [X, Y],
}
"""Where a reading holds each dimension."""


@dataclass(frozen=True)
class Survey:
    """What was found, whatever a specification makes of it."""

    template: int
    """The resting pose in which the features are measured."""
    T_plan_template: Array
    T_plan_scans: dict[str, Array]
    """Where each good scan lay, so that a template made anew from them finds the same plan."""
    T_drawing_plan: Array
    """The identity, unless a CAD file sets the part's frame."""
    top_view: TopView
    pixel_mm: float
    noise_mm: float
    edge_bias_mm: float
    leeway_mm: float
    """What loosely made parts, such as cartons, may differ by anywhere."""
    features: list[Feature]
    body: Body
    has_datum: bool
    """False where the outline holds positions worse than the pose does, as when it is the edge of the view."""
    good_mm: Array
    """The good parts' readings."""
    drawn_mm: Array
    """A reading of the CAD file. NaN without one."""


@dataclass(frozen=True)
class Limit:
    nominal_mm: float
    tolerance_mm: float
    repeatability_mm: float
    """The standard deviation among good parts."""
    stated: bool
    """Whether a specification gave the tolerance."""


@dataclass(frozen=True)
class Callout:
    """One named feature, or the part itself."""

    row: int
    """In a reading."""
    at_mm: tuple[float, float, float] | None
    limits: dict[DimensionName, Limit]


@dataclass(frozen=True)
class Learned:
    row: int
    key: DimensionName
    nominal_mm: float | None
    """None if it was stated."""
    tolerance_mm: float


@dataclass(frozen=True)
class Drawing:
    survey: Survey
    callouts: dict[str, Callout]
    stated: Spec
    """Every name and place, but only the numbers that were not learned."""
    once_learned: list[Learned]
    """Newest first. By these, learned numbers are known in a file that was printed long ago."""

    @property
    def template(self) -> int:
        return self.survey.template

    @property
    def zones(self) -> dict[str, Zone]:
        return self.stated.zones

    @property
    def T_drawing_template(self) -> Array:
        return np.asarray(self.survey.T_drawing_plan @ self.survey.T_plan_template)

    def feature(self, name: str) -> Feature:
        return self.survey.features[self.callouts[name].row]

    def spec(self) -> Spec:
        features = {}
        for name, callout in self.callouts.items():
            dimensions: dict[str, Dimension] = {
                key: Dimension(
                    nominal_mm=None if key in DEVIATIONS else limit.nominal_mm, tolerance_mm=limit.tolerance_mm
                )
                for key, limit in callout.limits.items()
            }
            place = {} if name == PART else {"kind": self.feature(name).kind, "at_mm": callout.at_mm}
            features[name] = FeatureSpec.model_validate(place | dimensions)
        return Spec(features=features, zones=self.zones)


def in_plan(survey: Survey, at_mm: tuple[float, float, float]) -> Array:
    return apply(np.linalg.inv(survey.T_drawing_plan), np.array(at_mm))


def is_ignored(survey: Survey, zones: dict[str, Zone], plan_mm: Array) -> Array:
    """Which of these points lie in a zone that is ignored."""
    boxes = np.reshape([zone.box_mm for zone in zones.values() if zone.ignore], (-1, 2, 3))
    points_mm = apply(survey.T_drawing_plan, plan_mm)[..., None, :]
    return np.asarray(((points_mm >= boxes[:, 0]) & (points_mm <= boxes[:, 1])).all(axis=-1).any(axis=-1))
