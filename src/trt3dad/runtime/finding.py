"""What one check says of one part."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.result import CheckScore, Defect, Measurement

MeasureName: TypeAlias = Literal[
    "identity",
    "surface",
    "deviation",  # the largest filter response, over a good scan's usual largest
    "material_px",  # the largest region that is missing or extra
    "outline_mm",  # the largest rms offset of a stretch of edge
    "length_mm",
    "width_mm",
    "thickness_mm",
    "height_mm",  # above the background
    "level_mm",  # the same where the background gives no data: above the plane that the good parts lay in
    "bow_mm",
    "misfit",
    "blind_px",  # the largest region that should have given data, and gave none
    "out_of_view",
    "unjudged",  # the share that is masked, or that no good scan showed
]
Measures: TypeAlias = dict[MeasureName, float]
"""The bank holds a limit for each one's magnitude, set from the good scans' values."""
SIGNED: tuple[MeasureName, ...] = ("length_mm", "width_mm", "thickness_mm", "height_mm", "level_mm")
"""These are differences from the good parts' mean. The others only grow as a part gets worse."""
OF_THE_SCAN: tuple[MeasureName, ...] = ("blind_px", "out_of_view", "unjudged")
"""These say that too little could be judged, and nothing of the part."""


@dataclass(frozen=True)
class Finding:
    score: CheckScore
    measures: Measures
    reason: str = ""
    """Why the check failed, if it did."""
    conclusive: bool = True
    """False if it failed only because too little of the part could be judged."""
    defects: list[Defect] = field(default_factory=list)
    point_scores: Callable[[], Buffer] | None = None
    """Computes a score for each of the cleaned points, 1.0 at the limit."""
    coverage: float | None = None
    measurements: dict[str, Measurement] = field(default_factory=dict)
    reading_mm: Array | None = None
    """All that the drawing's gauge read, from which a trial run learns."""
