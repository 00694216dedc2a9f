"""What the live view shows: the run of the present part type. Heat maps are computed only while somebody looks."""

import math
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import get_args

from pydantic import BaseModel

from trt3dad.runtime.result import Verdict
from trt3dad.serve.memory import LARGE_POINTS
from trt3dad.serve.records import Judged, Record
from trt3dad.serve.station import Station

RECENT_RESULTS = 1000
RECENT_FAILURES = 12
RECENT_SCORES = 50
WATCHED_S = 2.0
SAMPLE_PERIOD_S = 0.4
"""In frame mode, how often a frame gets its heat map."""


class Live(BaseModel):
    since: datetime
    """The start or the last changeover. Everything here counts from then."""
    counts: dict[Verdict, int]
    scores: list[tuple[Verdict, float | None]]
    latest: Record | None
    picture: int | None
    """The result whose picture stands for the latest: itself, or a frame just before it with the same verdict."""
    failures: list[Record]
    """The rejects and invalid parts that the page has not had yet, the oldest first."""


@dataclass
class _Run:
    since: datetime
    counts: Counter[Verdict] = field(default_factory=lambda: Counter(dict.fromkeys(get_args(Verdict), 0)))
    first_id: float = math.inf
    parts: deque[Record] = field(default_factory=lambda: deque(maxlen=RECENT_SCORES))
    failures: deque[Judged] = field(default_factory=lambda: deque(maxlen=RECENT_FAILURES))
    shown: tuple[Judged, Judged] | None = None
    """The latest result, and the one to picture. They change together."""


class Board:
    def __init__(self, station: Station) -> None:
        self.recent: deque[Record] = deque(maxlen=RECENT_RESULTS)
        self._station = station
        self._run = _Run(station.since)
        self._offered: deque[Judged] = deque(maxlen=6)
        self._looked_s = self._mapped_s = -WATCHED_S

    def wants_maps(self) -> bool:
        now_s = time.monotonic()
        too_soon = self._station.mode == "frame" and now_s - self._mapped_s < SAMPLE_PERIOD_S
        if too_soon or now_s - self._looked_s > WATCHED_S:
            return False
        self._mapped_s = now_s
        return True

    def publish(self, judged: Judged) -> None:
        record = judged.record.model_copy(update={"point_scores": None})
        if judged.scan is not None and len(judged.scan) > LARGE_POINTS:
            judged = judged._replace(record=record, scan=None)
        _withdraw(self.recent, record)
        self.recent.append(record)
        if (since := self._station.since) != self._run.since:
            self._run = _Run(since)
        run = self._run
        if record.time < since or (record.withdraws is not None and record.withdraws < run.first_id):
            return
        run.first_id = min(run.first_id, record.id)
        run.counts.update(record.count_changes)
        _withdraw(run.parts, record)
        if record.verdict != "empty" and record.withdraws is None:
            run.parts.append(record)
        if record.verdict in ("reject", "invalid"):
            run.failures.append(judged)
        run.shown = judged, run.shown[1] if run.shown and _stands_for(run.shown[1].record, judged.record) else judged

    def live(self, after: int, watching: bool) -> Live:
        """`after` is the id of the newest failure that the page has."""
        since = self._station.since
        run = self._run if self._run.since == since else _Run(since)
        # Failures are read after the latest result, so that none before it can be missing from them.
        latest, pictured = run.shown or (None, None)
        failures = [judged.record for judged in run.failures.copy() if judged.record.id > after]
        if watching:
            self._looked_s = time.monotonic()
        if pictured and not (self._offered and self._offered[-1] is pictured):
            self._offered.append(pictured)
        return Live(
            since=since,
            counts=dict(run.counts),
            scores=[(part.verdict, part.score) for part in run.parts.copy()],
            latest=latest.record if latest else None,
            picture=pictured.record.id if pictured else None,
            failures=failures,
        )

    def find(self, record_id: int) -> Record | None:
        return next((record for record in reversed(self.recent.copy()) if record.id == record_id), None)

    def held(self, record_id: int) -> Judged | None:
        """One of the few results whose scans are still in memory."""
        held = (*(self._run.shown or ()), *self._offered.copy(), *self._run.failures.copy())
        judged = next((judged for judged in held if judged.record.id == record_id), None)
        if judged and (now := self.find(record_id)) and now.verdict != judged.record.verdict:
            return judged._replace(record=now)
        return judged


def _withdraw(records: deque[Record], notice: Record) -> None:
    for index, record in enumerate(records) if notice.withdraws is not None else ():
        if record.id == notice.withdraws:
            records[index] = record.withdrawn_by(notice)
            return


def _stands_for(sample: Record, record: Record) -> bool:
    return (
        sample.point_scores is not None
        and record.point_scores is None
        and (sample.origin, sample.verdict) == ("frame", record.verdict)
        and record.origin == "frame"
        and (record.time - sample.time).total_seconds() < 2 * SAMPLE_PERIOD_S
    )
