"""Which scan belongs to a trigger. Where that is in doubt, the answer is `invalid`."""

import math
import time
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from trt3dad.errors import ScanError
from trt3dad.runtime.foreground import Foreground
from trt3dad.serve.gates import Gate, frame_job
from trt3dad.serve.records import Job
from trt3dad.serve.sources import Frame
from trt3dad.serve.sources.base import Arrivals

LATEST_SCAN_S = 30.0
"""How long after its trigger a scan is still looked out for."""
WRITING_S = 10.0
"""How long past the timeout a file that began in time may take to become whole."""
FIRST_WAIT_S, DELAY_MARGIN = 2.0, 1.25
_NO_SCAN = "no scan came after the trigger; the trigger comes first, and its scan within trigger_timeout_s"
_LATE = "an earlier trigger got no scan, so this one may be that part's; raise trigger_timeout_s if scans are late"


class _Trigger(NamedTuple):
    job: Job
    time_s: float


class TriggerGate(Gate):
    def __init__(self, timeout_s: float) -> None:
        super().__init__()
        self.waiting: deque[_Trigger] = deque()
        self._timeout_s = timeout_s
        self._owed_s: deque[float] = deque()
        """The times of triggers that were answered without a scan, which may yet come."""

    def open(self, job: Job) -> list[Job]:
        self.waiting.append(_Trigger(replace(job, scan=ScanError(_NO_SCAN)), time.perf_counter()))
        return self.due()

    def _answer(self, frame: Frame | None = None, doubt: str | None = None) -> Job:
        job = self.waiting.popleft().job
        if frame:
            job = replace(job, source=frame.name, scan=frame.scan, file_time=frame.file_time)
        return replace(job, scan=ScanError(doubt)) if doubt else job


class FrameTriggerGate(TriggerGate):
    """A camera's trigger gets the first frame after it in which the part is whole. A recording's gets the next."""

    def __init__(self, timeout_s: float, live: bool) -> None:
        super().__init__(timeout_s)
        self._live = live
        self._under_way = False
        """The frame that comes next was begun before the trigger, and may show the part before."""
        self._best: Frame | None = None

    @property
    def wants_frame(self) -> bool:
        return bool(self.waiting or self._owed_s)

    def open(self, job: Job) -> list[Job]:
        # From now on the camera shows the new part, so an earlier trigger has had its chance.
        ended = [self._conclude()] if self._live and self.waiting else []
        self._under_way = self._live
        return ended + super().open(job)

    def admit(self, frame: Frame, foreground: Foreground | None) -> list[Job]:
        under_way, self._under_way = self._under_way and self.streaming, False
        if self._owed_s:
            self._owed_s.popleft()
        elif self.waiting and not under_way:
            self._best = frame
            incomplete = foreground and (not foreground.blobs or any(map(foreground.is_cut, foreground.blobs)))
            if not (self._live and (incomplete or isinstance(frame.scan, ScanError))):
                return [self._conclude()]
        return []

    def due(self) -> list[Job]:
        now_s, jobs = time.perf_counter(), []
        while self.waiting and now_s - self.waiting[0].time_s > self._timeout_s:
            jobs.append(self._conclude())
        while self._owed_s and now_s - self._owed_s[0] > LATEST_SCAN_S:
            self._owed_s.popleft()
        return jobs

    def interrupt(self, reason: str) -> list[Job]:
        return [self._conclude(reason) for _ in range(len(self.waiting))]

    def _conclude(self, doubt: str | None = None) -> Job:
        frame, self._best = self._best, None
        if frame is None and not (self._live and self.streaming):
            self._owed_s.append(self.waiting[0].time_s)
        return self._answer(frame, doubt)


class FileTriggerGate(TriggerGate):
    """A trigger gets the one file that appears after it, in its time and before the next trigger.

    Nothing in a file says whose it is. So a trigger waits as long as the scanner has lately needed, to see whether a
    second file comes. And once a scan is missing, the next trigger is held until the scanner has shown that it is not
    running one behind.
    """

    def __init__(self, timeout_s: float, arrivals: Arrivals) -> None:
        super().__init__(timeout_s)
        self._arrivals = arrivals
        self._files: list[Frame] = []
        self._delays_s: deque[float] = deque(maxlen=8)

    def admit(self, frame: Frame, foreground: Foreground | None) -> list[Job]:
        if frame.late:
            return [_set_aside(frame, "the scan is an old one that has come back; give each trigger a new scan")]
        if self.waiting and frame.appeared_s > self.waiting[0].time_s:
            self._files.append(frame)
            return []
        cause = "came with no trigger waiting for it; the trigger comes first"
        if self._owed_s and frame.appeared_s > self._owed_s[0]:
            self._owed_s.popleft()
            cause = "came after its trigger had been answered; raise trigger_timeout_s"
        return [_set_aside(frame, f"the scan {cause}")]

    def due(self) -> list[Job]:
        jobs: list[Job] = []
        while self.waiting and not self._may_learn_more():
            jobs += self._conclude()
        return jobs

    def interrupt(self, reason: str) -> list[Job]:
        return [job for _ in range(len(self.waiting)) for job in self._conclude(reason)]

    @property
    def _next_trigger_s(self) -> float:
        return self.waiting[1].time_s if len(self.waiting) > 1 else math.inf

    def _candidates(self) -> list[Frame]:
        return [frame for frame in self._files if frame.appeared_s < self._next_trigger_s]

    def _may_learn_more(self) -> bool:
        now_s, trigger_s, files = time.perf_counter(), self.waiting[0].time_s, self._candidates()
        since_s = self._owed_s[0] if self._owed_s else trigger_s
        if any(
            since_s < appeared_s < self._next_trigger_s and now_s < appeared_s + self._timeout_s + WRITING_S
            for appeared_s in self._arrivals.undelivered_s()
        ):
            return True
        if len(self.waiting) > 1 or len(files) > len(self._owed_s) + (not self._owed_s):
            return False
        if not files:
            return now_s < trigger_s + self._timeout_s
        if self._owed_s:
            lateness_s = min(files[0].appeared_s - self._owed_s[0], LATEST_SCAN_S)
            return now_s < files[-1].appeared_s + lateness_s + self._timeout_s
        usual_s = DELAY_MARGIN * max(self._delays_s) if self._delays_s else FIRST_WAIT_S
        return now_s < trigger_s + min(usual_s, self._timeout_s)

    def _conclude(self, interruption: str | None = None) -> list[Job]:
        trigger_s, files = self.waiting[0].time_s, self._candidates()
        waited_out = bool(files) and len(self.waiting) == 1 and not interruption
        self._files = [frame for frame in self._files if frame.appeared_s >= self._next_trigger_s]
        doubt = interruption
        if files and self._owed_s:
            doubt = doubt or _LATE
        elif len(files) > 1:
            doubt = doubt or f"{len(files)} scans came for one trigger; let only the scanner write into the folder"
        elif files:
            self._delays_s.append(files[0].appeared_s - trigger_s)
        self._owed_s.append(trigger_s)
        self._owed_s = deque() if waited_out else deque(list(self._owed_s)[len(files) :])
        others = [_set_aside(frame, str(doubt)) for frame in files[:-1]]
        return [*others, self._answer(files[-1] if files else None, doubt)]


def _set_aside(frame: Frame, reason: str) -> Job:
    """As a fault, since a scan too many casts doubt on the pass before it."""
    return frame_job(frame._replace(scan=ScanError(reason)), "fault")
