"""What a station reads from."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol, TypeAlias

from trt3dad.errors import ScanError
from trt3dad.runtime.scan import Scan

POLL_S = 0.05


class Frame(NamedTuple):
    """A scan with its own name, or the reason why it could not be read."""

    name: str
    scan: Scan | ScanError
    file_time: datetime | None = None
    appeared_s: float = 0.0
    """When its file was first seen, by `time.perf_counter`."""
    late: bool = False
    """Its file was written before the station watched, and may have been judged before."""


Delivery: TypeAlias = Scan | Frame | None


class Arrivals(Protocol):
    """Scans that take a while to become whole, and so are known of before they are delivered."""

    def look(self) -> None:
        """Whatever is there by now will have appeared before this returns."""

    def undelivered_s(self) -> list[float]:
        """When each scan appeared that is still to be delivered."""


@dataclass(frozen=True)
class Source:
    name: str
    frames: Callable[[], Iterator[Delivery]]
    """A generator that opens the device, yields scans, and closes it in a `finally`. None means: alive, and waiting.

    It runs on a thread of its own and may block. When it returns, the source is exhausted.
    """
    live: bool = True
    """A live source cannot wait: its stale frames are dropped, and its silence is a fault. Others wait their turn."""
    reopens: bool = True
    """After an error or silence, `frames` is called afresh."""
    parts_move: bool = True
    """Successive frames show the same parts, so that they can be followed."""
    played: bool = False
    """Recorded or simulated: nothing passes unseen during a pause, and a frame may equal the one before."""
    arrivals: Arrivals | None = None
    """Set for a folder that a scanner writes into."""

    @property
    def is_camera(self) -> bool:
        return self.live and not self.played


def paced(timed: Iterable[tuple[float, Delivery]]) -> Iterator[Delivery]:
    """Holds each delivery back until its time, in seconds on any clock, has come."""
    offset_s = None
    for time_s, delivery in timed:
        late_s = 0.0 if offset_s is None else time.monotonic() - time_s - offset_s
        if offset_s is None or late_s > 0.25:  # like a camera, it sends no burst after a stall
            offset_s = time.monotonic() - time_s
        time.sleep(max(time_s + offset_s - time.monotonic(), 0))
        yield delivery
