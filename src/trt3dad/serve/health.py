"""What is wrong with a station right now."""

import time
from collections import Counter
from typing import Literal, TypeAlias

from pydantic import BaseModel

from trt3dad.io.scans import printable

Part: TypeAlias = Literal["source", "inspection", "changeover", "history", "mqtt", "modbus", "stdout"]
Dropped: TypeAlias = Literal[
    "frames", "stalls", "parts", "requests", "stream_clients", "history", "mqtt", "modbus", "stdout"
]
STOPS_JUDGING: frozenset[Part] = frozenset({"source", "inspection", "changeover"})
STALL_S = 30.0


class HealthReport(BaseModel):
    status: Literal["ok", "degraded", "failed", "stopping"]
    """`degraded`: parts are judged, but an output is failing. `failed`: parts cannot be judged."""
    faults: dict[Part, str]
    dropped: dict[Dropped, int]
    bank: str
    bank_id: str
    changeovers: int
    last_stop: Literal["clean", "unclean"] | None
    """How the previous run with these banks and this history ended."""
    uptime_s: float


class Health:
    """Each part of the station sets and clears its own fault, from its own thread."""

    def __init__(self) -> None:
        self.dropped: Counter[Dropped] = Counter()
        self.stopping = False
        self.beat_s = time.monotonic()
        """When the inspection loop last came round."""
        self._faults: dict[Part, str] = {}

    def fail(self, part: Part, message: str) -> None:
        self._faults[part] = printable(message)

    def clear(self, part: Part) -> None:
        self._faults.pop(part, None)

    def faults(self) -> dict[Part, str]:
        faults = self._faults.copy()
        if time.monotonic() - self.beat_s > STALL_S:
            faults["inspection"] = f"an inspection has been running for over {STALL_S:.0f} s"
        return faults

    @property
    def status(self) -> Literal["ok", "degraded", "failed", "stopping"]:
        if self.stopping:
            return "stopping"
        faults = self.faults()
        return "failed" if faults.keys() & STOPS_JUDGING else "degraded" if faults else "ok"

    @property
    def can_judge(self) -> bool:
        return self.status in ("ok", "degraded")
