"""What an inspection finds. Its JSON form is what `--json` and the HTTP API print."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from trt3dad.runtime.arrays import Array

Verdict: TypeAlias = Literal["pass", "reject", "empty", "invalid"]
CheckName: TypeAlias = Literal["identity", "surface", "shape"]


class CheckScore(BaseModel):
    """A check fails when its score is over its limit."""

    score: float
    limit: float

    @property
    def ratio(self) -> float:
        return self.score / self.limit


class Defect(BaseModel):
    """A region that differs from the good parts, in the scan's frame."""

    kind: Literal["dent", "bump", "missing", "extra"]
    name: str = ""
    """What it looks like, such as `hole missing`. The wording may change; `kind` does not."""
    center_mm: tuple[float, float, float]
    depth_mm: float
    """Negative into the part and positive out of it. 0 for missing surface with nothing seen behind it."""
    area_mm2: float


class Measurement(BaseModel):
    """One dimension of a named feature. It passes within the tolerance of its nominal value."""

    value_mm: float | None
    """None for a feature that is absent or could not be measured."""
    nominal_mm: float
    tolerance_mm: float


class Pose(BaseModel):
    """Where the part lay."""

    T_template_scan: list[list[float]]
    """4x4, from the scan's frame in mm to the template's."""
    template: int
    """Which of the bank's templates it matched; a part has one for each resting pose."""
    fit: float
    """The share of the scan that lies on the template."""
    rms_mm: float


class Result(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    source: str = ""
    verdict: Verdict
    reason: str = ""
    score: float | None = None
    """The worst check over its limit, so 1.0 at the limit. None without a judgement."""
    checks: dict[CheckName, CheckScore] = {}
    defects: list[Defect] = []
    measurements: dict[str, Measurement] = {}
    """By feature and dimension, such as `hole_1.diameter`."""
    coverage: float | None = None
    """The share of the expected surface that the scan had data for. None without the shape check."""
    pose: Pose | None = None
    points: int = 0
    """How many points were left to judge after cleaning."""
    latency_ms: float = 0.0
    stage_ms: SkipJsonSchema[dict[str, float]] = Field(default={}, exclude=True, repr=False)
    point_scores: SkipJsonSchema[Array | None] = Field(default=None, exclude=True, repr=False)
    """With `maps=True`: one float32 for each input point or pixel, 1.0 at the limit and NaN where not judged."""


class PartResult(Result):
    """One part's result, and where the part lies."""

    part: int
    """Counted from 1 in reading order: rows from the top of the picture, each from the left."""
    row: int
    column: int
    center_mm: tuple[float, float, float]
    """The middle of its bounding box, in the scan's frame."""
    size_mm: tuple[float, float, float] = Field(exclude=True, repr=False)
