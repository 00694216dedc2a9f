"""The running figures of a station, for the page and the status line."""

import math
import time
from collections import Counter, deque
from typing import get_args

import numpy as np
from pydantic import BaseModel

from trt3dad.runtime.result import Verdict
from trt3dad.serve.feed import Feed
from trt3dad.serve.records import Judged

RATE_WINDOW_S = 5.0
BUSY_SHARE = 0.5


class Figures(BaseModel):
    counts: dict[Verdict, int]
    frames_per_s: float
    verdicts_per_s: float
    median_ms: float | None
    p99_ms: float | None


class Tally:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._counts: Counter[Verdict] = Counter(dict.fromkeys(get_args(Verdict), 0))
        self._latencies_ms: deque[float] = deque(maxlen=500)
        self._samples = deque([(time.monotonic(), 0, 0)], maxlen=1000)
        self._work_s = self._worked_s = 0.0

    def publish(self, judged: Judged) -> None:
        self._counts.update(judged.record.count_changes)
        if judged.record.score is not None:
            self._latencies_ms.append(judged.record.latency_ms)
        if judged.record.origin != "request":
            own_ms = judged.record.latency_ms - judged.record.stage_ms.get("queue", 0)
            self._work_s, self._worked_s = self._recent_work_s() + own_ms / 1000, time.monotonic()

    @property
    def busy(self) -> bool:
        """Whether the line has lately kept the detector so busy that side work would cost it parts."""
        return self._recent_work_s() > BUSY_SHARE * RATE_WINDOW_S

    def _recent_work_s(self) -> float:
        return self._work_s * math.exp((self._worked_s - time.monotonic()) / RATE_WINDOW_S)

    def figures(self) -> Figures:
        counts, latencies_ms = dict(self._counts), self._latencies_ms.copy()
        now = time.monotonic(), self._feed.frames_read, sum(counts.values())
        samples = self._samples.copy()
        then = next((s for s in reversed(samples) if now[0] - s[0] >= RATE_WINDOW_S), samples[0])
        self._samples.append(now)
        elapsed_s = max(now[0] - then[0], 1e-3)
        median_ms, p99_ms = np.percentile(latencies_ms, [50, 99]).tolist() if latencies_ms else (None, None)
        return Figures(
            counts=counts,
            frames_per_s=(now[1] - then[1]) / elapsed_s,
            verdicts_per_s=(now[2] - then[2]) / elapsed_s,
            median_ms=median_ms,
            p99_ms=p99_ms,
        )
