"""What a station is asked to judge, and what it says."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from pydantic import BaseModel

from trt3dad.errors import ScanError
from trt3dad.runtime.result import Measurement, Result, Verdict
from trt3dad.runtime.scan import Scan

Origin: TypeAlias = Literal["frame", "part", "trigger", "plc", "request", "fault", "withdrawal"]
Action: TypeAlias = Literal["good", "bad", "spec", "restore"]


class Record(Result):
    """A result with what identifies it. `latency_ms` runs from the frame's arrival or the trigger to the verdict."""

    id: int
    """Rises with every result of a station, across restarts too."""
    time: datetime
    origin: Origin
    """A frame or file, a followed part, an HTTP or PLC trigger, an upload, a fault, or a pass taken back."""
    part: int | None = None
    """The trigger's id, or else the part's or frame's number since the station started."""
    bank: str
    bank_id: str
    """The bank's version: a hash of its content."""
    part_type: int = 0
    """The bank's number at this station, from 1. On a mixed line, 0 and an empty `bank` mean that no type was found."""
    file_time: datetime | None = None
    """When a watched folder's file was last written. With its name, this tells a restart that it has been judged."""
    late: bool = False
    """Its file was there before the station watched, so it says nothing of the part that is on the line now."""
    withdraws: int | None = None
    """The id of a pass that the PLC was given `invalid` in place of."""

    @property
    def name(self) -> str:
        """What a person would call the part."""
        if self.origin not in ("part", "trigger", "plc"):
            return self.source.rpartition("/")[2]
        return "Trigger" if self.part is None else f"Part {self.part}"

    @property
    def count_changes(self) -> dict[Verdict, int]:
        """A withdrawal is not another part: it moves one from the passes."""
        return {self.verdict: 1} if self.withdraws is None else {self.verdict: 1, "pass": -1}

    def withdrawn_by(self, notice: "Record") -> "Record":
        return self.model_copy(update={"verdict": notice.verdict, "reason": notice.reason})


def is_outside(measurement: Measurement) -> bool:
    """Or unmeasured. Rounded as the verdict is, since in floats 5.2 lies more than 0.2 from 5."""
    value_mm = measurement.value_mm
    return value_mm is None or abs(round(value_mm - measurement.nominal_mm, 4)) > measurement.tolerance_mm


def failed_measurements(result: Result) -> dict[str, str]:
    """Each with its heading, a missing feature's first. One that only was not seen has not failed."""
    named = {defect.name for defect in result.defects}
    missing, outside = {}, {}
    for name, measurement in result.measurements.items() if result.verdict == "reject" else ():
        if (heading := f"{name.rpartition('.')[0]} missing") in named:
            missing[name] = heading
        elif measurement.value_mm is not None and is_outside(measurement):
            outside[name] = name
    return missing | outside


class Change(BaseModel):
    """A change that was made to a bank while it was served."""

    time: datetime
    bank: str
    action: Action
    result: int | None
    summary: str
    before_id: str
    after_id: str


class Judged(NamedTuple):
    record: Record
    json: str
    scan: Scan | None
    idle: bool = False
    """A live frame with nothing in it, which nobody asked about."""


@dataclass
class Job:
    source: str
    scan: Scan | ScanError
    origin: Origin
    part: int | None = None
    arrived_s: float | None = field(default_factory=time.perf_counter)
    """None for a file, whose wait for its turn is no latency."""
    answer: Future[Record] | None = None
    file_time: datetime | None = None
    late: bool = False
