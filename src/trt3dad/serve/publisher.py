"""Takes verdicts off the inspection thread: first into the history, then to everyone who listens."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, TypeAlias

from trt3dad.errors import ScanError
from trt3dad.serve.history import Recorder
from trt3dad.serve.records import Job, Judged, Record

Fields: TypeAlias = dict[str, Any]
"""Of a record, but for its id and what its job tells."""
MAX_BEHIND = 32
TICK_S = 0.25


class Publisher:
    def __init__(self, recorder: Recorder | None) -> None:
        self.listeners: list[Callable[[Judged], None]] = []
        """Called on the publisher's thread. None of them may block."""
        self.last_run: dict[str, Any] = recorder.last_run if recorder else {}
        self._recorder, self._last_id = recorder, recorder.last_id if recorder else 0
        self._queue: queue.Queue[tuple[Fields, Job] | dict[str, str] | None] = queue.Queue(MAX_BEHIND)
        self._withdrawn: deque[tuple[Record, str]] = deque()
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()

    def publish(self, fields: Fields, job: Job) -> None:
        self._queue.put((fields, job))

    def withdraw(self, record: Record, cause: str) -> None:
        """Takes a pass back. It never blocks, so a listener may call it."""
        self._withdrawn.append((record, cause))

    def remember(self, **facts: str) -> None:
        """What the next run must know, even after a power cut."""
        self._queue.put(facts)

    def close(self) -> None:
        if self._thread.is_alive():
            self._queue.put(None)
            self._thread.join()

    def _run(self) -> None:
        while True:
            with suppress(queue.Empty):
                item = self._queue.get(timeout=TICK_S)
                if item is None:
                    break
                if isinstance(item, tuple):
                    self._announce(*item)
                elif self._recorder:
                    self._recorder.remember(item)
                del item  # its scan may be large, and the next far off
            self._announce_withdrawals()
            if self._recorder:
                self._recorder.catch_up()
        self._announce_withdrawals()
        if self._recorder:
            self._recorder.close()

    def _announce_withdrawals(self) -> None:
        while self._withdrawn:
            record, cause = self._withdrawn.popleft()
            reason = f"the pass of {record.name} was withdrawn: {cause} before the PLC had acknowledged it"
            fields = record.model_dump(include={"source", "bank", "bank_id", "part_type"})
            fields |= {
                "verdict": "invalid",
                "reason": reason,
                "withdraws": record.id,
                "time": datetime.now(timezone.utc),
            }
            self._announce(fields, Job(record.source, ScanError(reason), "withdrawal", record.part))

    def _announce(self, fields: Fields, job: Job) -> None:
        self._last_id = max(self._last_id + 1, int(fields["time"].timestamp() * 1000))
        record = Record(
            **fields, id=self._last_id, origin=job.origin, part=job.part, file_time=job.file_time, late=job.late
        )
        idle = record.verdict == "empty" and job.origin == "frame" and job.arrived_s is not None
        judged = Judged(record, record.model_dump_json(), None if isinstance(job.scan, ScanError) else job.scan, idle)
        if self._recorder and not idle:
            self._recorder.record(judged)
        for listener in self.listeners:
            try:
                listener(judged)
            except Exception:  # one output's bug must not silence the others
                logging.getLogger(__name__).exception("an output failed")
        if job.answer and job.answer.set_running_or_notify_cancel():
            job.answer.set_result(record)
