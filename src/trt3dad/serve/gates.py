"""Which frames are judged: every one, or one for each part. triggers.py has the gates that wait to be asked."""

import itertools
import statistics
import time
from collections import deque

from trt3dad.errors import BackgroundError, ScanError
from trt3dad.runtime.foreground import Foreground
from trt3dad.runtime.scan import Scan
from trt3dad.serve.follower import Follower
from trt3dad.serve.health import Health
from trt3dad.serve.records import Job, Origin
from trt3dad.serve.sight import RepeatError
from trt3dad.serve.sources import Frame

STALL_S, STALL_PERIODS = 0.25, 4


class Gate:
    """Lets every frame through. The feed calls a gate's methods one at a time."""

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.streaming = True
        """False once the source has said that it is waiting: then each of its frames is a part."""

    @property
    def wants_frame(self) -> bool:
        return True

    def admit(self, frame: Frame, foreground: Foreground | None) -> list[Job]:
        return [frame_job(frame, "frame", next(self.numbers))]

    def due(self) -> list[Job]:
        """What the passing of time has decided."""
        return []

    def interrupt(self, reason: str) -> list[Job]:
        """No frame will follow on from the last one."""
        return []


class PartGate(Gate):
    def __init__(self, is_camera: bool, health: Health) -> None:
        super().__init__()
        self._is_camera, self._health = is_camera, health
        self._follower, self._name = Follower(), ""
        self._arrivals_s: deque[float] = deque(maxlen=10)

    def admit(self, frame: Frame, foreground: Foreground | None) -> list[Job]:
        self._name = frame.name
        stall_s, period_s = self._stall_s()
        jobs = []
        if stall_s and self._follower.may_miss_a_part(stall_s / period_s):
            self._health.dropped["stalls"] += 1
            stall = ScanError(f"the camera stalled for {stall_s:.1f} s, and parts may have passed unjudged")
            jobs.append(Job(frame.name, stall, "fault"))
        if foreground:
            return jobs + self._jobs(self._follower.follow(foreground, after_stall=bool(stall_s)))
        self._follower.coast()
        return jobs if isinstance(frame.scan, RepeatError | BackgroundError) else [*jobs, frame_job(frame, "frame")]

    def interrupt(self, reason: str) -> list[Job]:
        self._arrivals_s.clear()
        return self._jobs(self._follower.abandon(f"the part was not yet wholly in view: {reason}"))

    def _stall_s(self) -> tuple[float, float]:
        """The gap before this frame, or 0 if it was no stall, and the usual gap."""
        self._arrivals_s.append(time.perf_counter())
        gaps_s = [later - earlier for earlier, later in itertools.pairwise(self._arrivals_s)] or [0.0]
        period_s = max(statistics.median_low(gaps_s), 1e-4)
        stalled = self._is_camera and gaps_s[-1] > max(STALL_S, STALL_PERIODS * period_s)
        return gaps_s[-1] if stalled else 0.0, period_s

    def _jobs(self, parts: list[Scan | ScanError]) -> list[Job]:
        return [Job(self._name, part, "part", next(self.numbers)) for part in parts]


def frame_job(frame: Frame, origin: Origin, part: int | None = None) -> Job:
    return Job(frame.name, frame.scan, origin, part, file_time=frame.file_time, late=frame.late)
