"""The inspection loop: the one thread that owns the detectors, and what other threads may ask of it."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime, timezone
from typing import TypeVar

from trt3dad.errors import DeviceError, ScanError, Trt3dadError
from trt3dad.io.scans import printable
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import Scan
from trt3dad.serve.banks import Banks, PartType
from trt3dad.serve.feed import Feed
from trt3dad.serve.gates import Gate, PartGate
from trt3dad.serve.health import Health, HealthReport
from trt3dad.serve.inbox import Inbox
from trt3dad.serve.publisher import Fields, Publisher
from trt3dad.serve.records import Job, Record
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.sight import Sight
from trt3dad.serve.sources import Source
from trt3dad.serve.triggers import FileTriggerGate, FrameTriggerGate

T = TypeVar("T")
WAKE_S = 0.05
REOPEN_S = 1.0
TELLING_S = 1.0
"""How long a fault that ends the station stands first, for a PLC and a broker to see it."""


class Station:
    def __init__(self, settings: StationSettings, banks: Banks, source: Source, publisher: Publisher, health: Health):
        self.banks, self.health = banks, health
        follows = source.parts_move and all(part_type.bank.scene.can_follow for part_type in banks.types)
        self.mode = ("part" if follows else "frame") if settings.mode == "auto" else settings.mode
        self.description = ""
        self.since = datetime.now(timezone.utc)
        """The start, or the last changeover."""
        self.listeners, self.withdraw = publisher.listeners, publisher.withdraw
        self.wants_maps: Callable[[], bool] = lambda: False
        self._settings, self._publisher = settings, publisher
        self._inbox = Inbox(health)
        self._started_s = time.monotonic()
        self._changeovers = 0
        self._reopen_s = 0.0
        self._gpu_fault: DeviceError | None = None
        if publisher.last_run.get("gpu") == "failed":
            banks.insist_on_gpu()
        if remembered := [t for t in banks.types if t.name == publisher.last_run.get("bank") and not banks.mixed]:
            banks.active = remembered[0]
        for part_type in banks.types:
            self._check_mode(part_type)
        watches_background = self.mode == "part" or (self.mode == "trigger" and source.live)
        sight = Sight((lambda: banks.active.bank.scene) if watches_background else None, source.is_camera)
        self.feed = Feed(source, sight, self._gate(source), self._inbox, health, settings.camera_timeout_s)

    def open(self) -> None:
        """Loads every bank's engines now, so that none fails at a changeover."""
        self.description = self.banks.open()
        self._publisher.remember(bank=self.banks.active.name)

    def run(self) -> None:
        """Judges until stopped, then finishes what it had accepted."""
        self.feed.start()
        while not self.health.stopping and not (self.feed.refusal or self._gpu_fault):
            ended = self._settings.once and self.feed.exhausted
            if not self._work(0 if ended else WAKE_S) and ended:
                break
        told_s = time.monotonic() + TELLING_S
        while self._gpu_fault and time.monotonic() < told_s:
            self._work(WAKE_S)
        self.stop()
        self.feed.stop()
        self._inbox.close()
        while self._work(0):
            pass
        self.feed.join(1.0)
        if failure := self._gpu_fault or self.feed.refusal:
            raise failure

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self.health.stopping = True

    def inspect(self, name: str, scan: Scan | ScanError, arrived_s: float) -> Future[Record]:
        answer: Future[Record] = Future()
        self._inbox.request(Job(name, scan, "request", arrived_s=arrived_s, answer=answer))
        return answer

    def change_bank(self, choice: str | int) -> Future[PartType]:
        """Parts that are already waiting are judged with the old bank first. A mixed line only reads it anew."""
        if self.banks.mixed:
            return self.reload_bank(choice)
        part_type = self._reload(choice)
        if part_type.number != self.banks.active.number:
            self.feed.end_triggers("the part type was changed before the part was seen")

        def change() -> PartType:
            self.banks.install(part_type)
            self.banks.active, self.since = part_type, datetime.now(timezone.utc)
            self._changeovers += 1
            self._publisher.remember(bank=part_type.name)
            self.health.clear("changeover")
            return part_type

        return self._call(change, after_line=True)

    def reload_bank(self, choice: str | int) -> Future[PartType]:
        """Puts a bank's file into effect between two parts. The part type in use stays."""
        part_type = self._reload(choice)
        return self._call(lambda: self.banks.install(part_type))

    def map_again(self, scan: Scan, part_type: PartType) -> Future[Result]:
        """The same verdict with its heat map, and nothing recorded."""
        return self._call(lambda: self.banks.detector(part_type).inspect(scan, maps=True))

    def release_memory(self) -> Future[None]:
        return self._call(lambda: self.banks.detector(self.banks.active).device.release_unused())

    def report(self) -> HealthReport:
        active = self.banks.active
        return HealthReport(
            status=self.health.status,
            faults=self.health.faults(),
            dropped=dict(self.health.dropped),
            bank=active.name,
            bank_id=active.bank_id,
            changeovers=self._changeovers,
            last_stop=self._publisher.last_run.get("stop"),
            uptime_s=round(time.monotonic() - self._started_s, 1),
        )

    def _gate(self, source: Source) -> Gate:
        timeout_s = self._settings.trigger_timeout_s
        if self.mode == "trigger":
            arrivals = source.arrivals
            return FileTriggerGate(timeout_s, arrivals) if arrivals else FrameTriggerGate(timeout_s, source.live)
        return PartGate(source.is_camera, self.health) if self.mode == "part" else Gate()

    def _reload(self, choice: str | int) -> PartType:
        part_type = self.banks.reload(choice)
        self._check_mode(part_type)
        return part_type

    def _check_mode(self, part_type: PartType) -> None:
        if self.mode == "part" and not part_type.bank.scene.separates_parts:
            raise Trt3dadError(
                f"parts cannot be followed with {part_type.path}; calibrate it with --background or --remove-plane, "
                "on good parts that lie wholly in view"
            )

    def _call(self, function: Callable[[], T], after_line: bool = False) -> Future[T]:
        answer: Future[T] = Future()

        def work() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(function())
                except Exception as error:
                    if isinstance(error, DeviceError):
                        self._fail(error)
                    answer.set_exception(error)

        self._inbox.request(work, after_line)
        return answer

    def _work(self, timeout_s: float) -> bool:
        self.health.beat_s = time.monotonic()
        work = self._inbox.take(timeout_s)
        if isinstance(work, Job):
            self._publisher.publish(self._fields(work), work)
        elif work is not None:
            work()
        elif "inspection" in self.health.faults() and not self._gpu_fault and time.monotonic() > self._reopen_s:
            self._reopen()
        return work is not None

    def _reopen(self) -> None:
        """A PLC sends no trigger until the station is ready, so recovery cannot wait for the next part."""
        self._reopen_s = time.monotonic() + REOPEN_S
        with suppress(Exception):
            self.banks.open()
            self.health.clear("inspection")

    def _fields(self, job: Job) -> Fields:
        started_s = time.perf_counter()
        arrived_s = job.arrived_s or started_s
        result, part_type = self._judge(job.scan)
        own = {
            "time": datetime.now(timezone.utc),
            "bank": part_type.name if part_type else "",
            "bank_id": part_type.bank_id if part_type else "",
            "part_type": part_type.number if part_type else 0,
            "source": printable(job.source),
            "reason": printable(result.reason),
            "latency_ms": round((time.perf_counter() - arrived_s) * 1000, 2),
            "stage_ms": {"queue": (started_s - arrived_s) * 1000, **result.stage_ms},
        }
        return dict(result) | own

    def _judge(self, scan: Scan | ScanError) -> tuple[Result, PartType | None]:
        if isinstance(scan, ScanError):
            reason = str(scan)
        elif refusal := self._gpu_fault or self.health.faults().get("changeover"):
            reason = str(refusal)
        else:
            try:
                judged = self.banks.inspect(scan, self.wants_maps())
                self.health.clear("inspection")
                return judged
            except Exception as error:
                reason = self._fail(error)
        return Result(verdict="invalid", reason=reason), self.banks.chosen

    def _fail(self, error: Exception) -> str:
        """A device that has failed once is not trusted again. The CPU's is reopened, but CUDA needs a new process."""
        if "inspection" not in self.health.faults():
            logging.getLogger(__name__).error("an inspection failed", exc_info=error)
        reason = f"the inspection failed: {type(error).__name__}: {error}"
        self.health.fail("inspection", reason)
        if isinstance(error, DeviceError) or self.banks.device == "cuda":
            self._gpu_fault = DeviceError(f"{reason}. The station stops, since a GPU recovers only in a new process")
        if self.banks.device == "cuda":
            self._publisher.remember(gpu="failed")
        self._reopen_s = time.monotonic() + REOPEN_S
        with suppress(Exception):
            self.banks.close()
        return reason
