"""A specification, as users write it. Everything is in the part's frame."""

from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from trt3dad.runtime.measure.features import FeatureKind
from trt3dad.runtime.scene import Box

DimensionName: TypeAlias = Literal["diameter", "length", "width", "height", "flatness", "position"]
PART = "part"
DIMENSIONS: dict[str, tuple[DimensionName, ...]] = {
    PART: ("length", "width", "height", "flatness"),
    "hole": ("diameter", "position"),
    "slot": ("length", "width", "position"),
    "pin": ("diameter", "height", "position"),
}
DEVIATIONS: tuple[DimensionName, ...] = ("flatness", "position")
"""These are distances from the ideal, so their nominal value is 0."""
MOST_ZONES = 32

Name: TypeAlias = Annotated[str, StringConstraints(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\x7f]+$")]
Amount: TypeAlias = Annotated[float, Field(gt=0, lt=1e9, strict=True)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Dimension(_Table):
    """What is left out is learned from the good parts."""

    nominal_mm: Annotated[float, Field(ge=0, lt=1e9, strict=True)] | None = None
    tolerance_mm: Amount | None = None


class FeatureSpec(_Table):
    kind: FeatureKind | None = None
    at_mm: tuple[float, float, float] | None = None
    """Its nominal place: its middle, on the face that it is in or stands on."""
    diameter: Dimension | None = None
    length: Dimension | None = None
    width: Dimension | None = None
    height: Dimension | None = None
    flatness: Dimension | None = None
    position: Dimension | None = None

    @property
    def dimensions(self) -> dict[DimensionName, Dimension]:
        return {name: value for name, value in self if isinstance(value, Dimension)}  # type: ignore[misc]


class Zone(_Table):
    """A box that follows the part, in which the shape check ignores the surface or has limits of its own."""

    box_mm: Box
    ignore: Annotated[bool, Field(strict=True)] | None = None
    defect_depth_mm: Amount | None = None
    defect_area_mm2: Amount | None = None

    @model_validator(mode="after")
    def _has_one_rule(self) -> "Zone":
        if bool(self.ignore) == bool(self.defect_depth_mm or self.defect_area_mm2):
            raise ValueError("a zone has either ignore = true, or defect_depth_mm, defect_area_mm2 or both")
        return self


class Spec(_Table):
    features: dict[Name, FeatureSpec] = {}
    zones: Annotated[dict[Name, Zone], Field(max_length=MOST_ZONES)] = {}
    _source: tuple[str, str] = ("", "")
    """The name and text of its file, for messages."""
