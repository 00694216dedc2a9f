"""Takes verdicts off the inspection thread: first into the history, then to everyone who listens."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trt3dad.errors import ScanError
from trt3dad.serve.history import Recorder
from trt3dad.serve.records import Job, Judged, Record

MAX_BEHIND = 32
TICK_S = 0.25


class Publisher:
    def __init__(self, recorder: Recorder | None) -> None:
        self.listeners: list[Callable[[Judged], None]] = []
        """Called on the publisher's thread. None of them may block."""
        self.last_id = recorder.last_id if recorder else 0
        self.last_run: dict[str, Any] = recorder.last_run if recorder else {}
        self._recorder = recorder
        self._queue: queue.Queue[tuple[Record, Job] | dict[str, str] | None] = queue.Queue(MAX_BEHIND)
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()

    def publish(self, record: Record, job: Job) -> None:
        self._queue.put((record, job))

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
            if self._recorder:
                self._recorder.catch_up()
        if self._recorder:
            self._recorder.close()

    def _announce(self, record: Record, job: Job) -> None:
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
