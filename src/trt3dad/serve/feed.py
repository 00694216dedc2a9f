"""Reads a source into the inbox, and brings it back when it fails or falls silent."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.runtime.scan import Scan
from trt3dad.serve.gates import Gate, PartGate
from trt3dad.serve.health import Health
from trt3dad.serve.inbox import Inbox, UnavailableError
from trt3dad.serve.records import Job, Origin, Record
from trt3dad.serve.sight import RepeatError, Sight
from trt3dad.serve.sources.base import POLL_S, Delivery, Frame, Source
from trt3dad.serve.triggers import TriggerGate

OPENING_S = 10.0
RETRY_S = 0.5
MAX_STUCK_READERS = 16


class Feed:
    """A driver can block for ever, in a read or in its `stop()`, so a silent reader is left behind for a new one."""

    def __init__(self, source: Source, sight: Sight, gate: Gate, inbox: Inbox, health: Health, timeout_s: float):
        self.source, self.gate = source, gate
        self.frames_read = 0
        self.exhausted = False
        self.refusal: Trt3dadError | None = None
        """Why the source cannot be used as the user named it. It ends the station."""
        self._sight, self._inbox, self._health, self._timeout_s = sight, inbox, health, timeout_s
        self._lock = threading.RLock()
        self._reader: threading.Thread | None = None
        self._readers: list[threading.Thread] = []
        self._deadline_s = 0.0
        self._failing = self._only_alive = self._stopped = False

    def start(self) -> None:
        if self.source.live:
            self._health.fail("source", "waiting for the first frame")
        threading.Thread(target=self._supervise, name="feed", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped, self._reader = True, None
            self._queue(self.gate.interrupt("the station is stopping"))

    def join(self, timeout_s: float) -> None:
        """Gives the driver a moment to close its device."""
        for reader in self._readers[-1:]:
            reader.join(timeout_s)

    def trigger(self, origin: Origin, part: int | None, refusal: str | None = None) -> Future[Record]:
        """A trigger that is refused is recorded too, as `invalid`."""
        answer: Future[Record] = Future()
        job = Job(self.source.name, ScanError("the station is stopping"), origin, part, answer=answer)
        if self.source.arrivals:
            with suppress(Trt3dadError):  # the folder's own watcher reports it
                self.source.arrivals.look()
        with self._lock:
            if not isinstance(self.gate, TriggerGate):
                reason = "this station takes no triggers; start it with --mode trigger"
                self._inbox.queue(replace(job, scan=ScanError(reason)))
                raise Trt3dadError(reason)
            if self._stopped:
                self._inbox.queue(job)
                raise UnavailableError(str(job.scan))
            self._queue(self.gate.open(replace(job, part=next(self.gate.numbers) if part is None else part)))
            if self._failing or self.exhausted:
                refusal = self._health.faults().get("source", "the source has ended")
            if refusal:
                self._queue(self.gate.interrupt(refusal))
            return answer

    def report(self, reason: str) -> None:
        """An `invalid` result that stands for no one part."""
        self._inbox.queue(Job(self.source.name, ScanError(reason), "fault"))

    def end_triggers(self, reason: str) -> None:
        with self._lock:
            if isinstance(self.gate, TriggerGate):
                self._queue(self.gate.interrupt(reason))

    def _supervise(self) -> None:
        while not self._stopped:
            with self._lock:
                self._queue(self.gate.due())
                if not (self.exhausted or self._stopped) and time.monotonic() > self._deadline_s:
                    if self._reader is None:
                        self._open()
                    elif self.source.live and self.source.reopens:
                        remedy = "; if it waits for a trigger, give --mode frame" * self._only_alive
                        self._fail(f"{self.source.name} has stopped sending frames{remedy}")
            time.sleep(POLL_S)

    def _open(self) -> None:
        self._readers = [reader for reader in self._readers if reader.is_alive()]
        if len(self._readers) < MAX_STUCK_READERS:
            self._deadline_s = time.monotonic() + max(OPENING_S, self._timeout_s)
            self._reader = threading.Thread(target=self._read, name="source", daemon=True)
            self._readers.append(self._reader)
            self._reader.start()

    def _read(self) -> None:
        me = threading.current_thread()
        deliveries: Iterator[Delivery] = iter(())
        failure = None
        try:
            deliveries = iter(self.source.frames())
            while self._reader is me:
                if self.source.live or self._is_its_turn():
                    delivery = next(deliveries)
                    with self._lock:
                        if self._reader is me:
                            self._deliver(delivery)
        except StopIteration:
            pass
        except Exception as error:  # a user's driver may raise anything
            failure = error
        with self._lock:
            if self._reader is me:
                self._end(failure)
        getattr(deliveries, "close", lambda: None)()

    def _is_its_turn(self) -> bool:
        if not self.gate.wants_frame or "stdout" in self._health.faults():
            time.sleep(POLL_S / 10)
            return False
        return self._inbox.has_room(POLL_S)

    def _deliver(self, delivery: Delivery) -> None:
        if delivery is None and self.source.live and isinstance(self.gate, PartGate):
            self._only_alive = True
            return  # a belt is not watched by a camera that is only alive
        if isinstance(delivery, Scan):
            delivery = Frame(f"{self.source.name}#{self.frames_read + 1}", delivery)
        self._deadline_s = time.monotonic() + self._timeout_s
        if isinstance(delivery, Frame):
            self.frames_read += 1
            self._queue(self.gate.admit(*self._sight.look(delivery)))
        elif delivery is not None:
            raise TypeError(f"a source yields a DepthFrame, HeightMap or PointCloud, not {type(delivery).__name__}")
        else:
            self.gate.streaming = False
            self._inbox.answer_offers(self.source.name)
            self._queue(self.gate.due())
        if (blindness := self._sight.fault) is None:
            self._failing = False
            self._health.clear("source")
        elif delivery is not None:
            self._fail(str(blindness), reopen=isinstance(blindness, RepeatError) and self.source.reopens)

    def _queue(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.origin == "frame" and self.source.live and self.gate.streaming:
                self._inbox.offer(job)
            else:
                self._inbox.queue(job if self.source.live or job.answer else replace(job, arrived_s=None))

    def _end(self, failure: Exception | None) -> None:
        if failure is None:
            self._queue(self.gate.interrupt("the source has ended"))
            if self.source.live:
                self._health.fail("source", f"{self.source.name} has ended")
        elif not self.source.reopens and isinstance(failure, Trt3dadError) and not isinstance(failure, ScanError):
            self.refusal = failure
        else:
            ours = isinstance(failure, Trt3dadError)
            self._fail(str(failure) if ours else f"{self.source.name} failed: {type(failure).__name__}: {failure}")
        self.exhausted = failure is None or not self.source.reopens

    def _fail(self, reason: str, reopen: bool = True) -> None:
        self._health.fail("source", reason)
        if reopen:
            self._reader, self._deadline_s = None, time.monotonic() + RETRY_S
        self._queue(self.gate.interrupt(reason))
        if not self._failing:  # so that the last word before an outage is never `pass`
            self.report(reason)
        self._failing = True
