"""Where work waits for the inspection thread."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.serve.health import Health
from trt3dad.serve.records import Job

Work: TypeAlias = Job | Callable[[], None]
MAX_WAITING_PARTS = 16
READ_AHEAD = 2
REMEMBERED_DROPS = 1000
_REMEDY = "have the camera yield None before its first frame"


class UnavailableError(Trt3dadError):
    """The station cannot take this request now."""


class Inbox:
    """The source's work and requests take turns, so neither starves the other."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._changed = threading.Condition()
        self._line: deque[Work] = deque()
        self._requests: deque[Work] = deque()
        self._newest: Job | None = None
        self._dropped: deque[tuple[str, int | None]] = deque(maxlen=REMEMBERED_DROPS)
        """The frames that were dropped since one was last taken."""
        self._unanswered = 0
        self._requests_first = True
        self._closed = False

    def offer(self, job: Job) -> None:
        """A live frame, which the next one replaces if its turn has not come."""
        with self._changed:
            self._drop_newest()
            self._newest = job
            self._changed.notify_all()

    def answer_offers(self, source: str) -> None:
        """The frames offered so far were parts after all, so each is due a verdict.

        Those that a later frame has overtaken get one fault together, since a result must never come out of turn.
        """
        with self._changed:
            if overtaken := self._unanswered - len(self._dropped):
                self._line.append(
                    Job(source, ScanError(f"{overtaken} earlier frames were dropped; {_REMEDY}"), "fault")
                )
            lost = ScanError(f"the frame was dropped; {_REMEDY}")
            self._line.extend(Job(name, lost, "frame", part) for name, part in self._dropped)
            self._line.extend([self._newest] if self._newest else [])
            self._dropped.clear()
            self._newest, self._unanswered = None, 0
            self._changed.notify_all()

    def queue(self, job: Job) -> None:
        """A job that must get its verdict, in order. Too far behind, the verdict is `invalid`."""
        with self._changed:
            self._drop_newest()
            if len(self._line) >= MAX_WAITING_PARTS and not isinstance(job.scan, ScanError):
                self._health.dropped["parts"] += 1
                job = replace(job, scan=ScanError("parts arrive faster than they can be judged; slow the line down"))
            self._line.append(job)
            self._changed.notify_all()

    def request(self, work: Work, after_line: bool = False) -> None:
        """Once this returns, the work will be done, even if the station is stopped."""
        with self._changed:
            if self._closed:
                raise UnavailableError("the station is stopping")
            (self._line if after_line else self._requests).append(work)
            self._changed.notify_all()

    def has_room(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: len(self._line) < READ_AHEAD, timeout_s)

    def take(self, timeout_s: float) -> Work | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._line or self._requests or self._newest, timeout_s):
                return None
            self._changed.notify_all()
            if self._requests and (self._requests_first or not (self._line or self._newest)):
                self._requests_first = False
                return self._requests.popleft()
            self._requests_first = True
            if self._line:
                return self._line.popleft()
            job, self._newest = self._newest, None
            self._dropped.clear()
            return job

    def close(self) -> None:
        with self._changed:
            self._closed = True

    def _drop_newest(self) -> None:
        if self._newest is not None:
            self._health.dropped["frames"] += 1
            self._unanswered += 1
            self._dropped.append((self._newest.source, self._newest.part))
            self._newest = None
