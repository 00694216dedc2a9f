"""What the live page shows. Heat maps are computed and drawn only while somebody is looking."""

import io
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from trt3dad.io.heatmap import render_heatmap
from trt3dad.serve.memory import LARGE_POINTS
from trt3dad.serve.records import Judged, Record
from trt3dad.serve.station import Station

RECENT_RESULTS = 1000
RECENT_REJECTS = 8
WATCHED_S = 2.0
SHORTEST_PERIOD_S = 0.25
DRAWING_SHARE = 0.04
"""Of one core. In frame mode the page shows a sample of the frames, as often as this allows."""
PICTURE_SIZE = (960, 640)


class Board:
    def __init__(self, station: Station) -> None:
        self.recent: deque[Record] = deque(maxlen=RECENT_RESULTS)
        self.rejects: deque[Judged] = deque(maxlen=RECENT_REJECTS)
        self._station = station
        self._latest: Judged | None = None
        self._sample: tuple[Judged, float] | None = None
        self._offered: deque[Judged] = deque(maxlen=2)
        self._pictures: dict[int, bytes | None] = {}
        self._painter = ThreadPoolExecutor(1, "painter")
        """At normal priority: a starved thread that held the interpreter's lock would stall inspection too."""
        self._looked_s = self._mapped_s = -WATCHED_S
        self._period_s = SHORTEST_PERIOD_S

    def wants_maps(self) -> bool:
        now_s = time.monotonic()
        # Only frames are sampled: one part's pass must not stay up while the next is rejected.
        too_soon = self._station.mode == "frame" and now_s - self._mapped_s < self._period_s
        if too_soon or now_s - self._looked_s > WATCHED_S:
            return False
        self._mapped_s = now_s
        return True

    def publish(self, judged: Judged) -> None:
        record = judged.record
        if judged.scan is not None and len(judged.scan) > LARGE_POINTS:
            judged = judged._replace(record=record.model_copy(update={"point_scores": None}), scan=None)
            record = judged.record
        self._latest = judged
        if record.point_scores is not None:
            self._sample = judged, time.monotonic()
            record = record.model_copy(update={"point_scores": None})
        elif record.origin == "fault":
            self._sample = None
        self.recent.append(record)
        if record.verdict == "reject":
            self.rejects.append(judged)

    def shown(self) -> Record | None:
        """The newest sample while samples keep coming, and otherwise the last result. None after a changeover."""
        self._looked_s = now_s = time.monotonic()
        sample = self._sample
        judged = sample[0] if sample and now_s - sample[1] < self._period_s + SHORTEST_PERIOD_S else self._latest
        if judged is None or judged.record.bank_id != self._station.banks.active.bank_id:
            return None
        if not self._offered or self._offered[-1] is not judged:
            self._offered.append(judged)
        return judged.record

    def picture(self, record_id: int) -> Future[bytes | None]:
        """A JPEG of a result that the page was told of."""
        return self._painter.submit(self._picture, record_id)

    def _picture(self, record_id: int) -> bytes | None:
        held = {judged.record.id: judged for judged in (*self._offered.copy(), *self.rejects.copy())}
        self._pictures = {id_: jpeg for id_, jpeg in self._pictures.items() if id_ in held}
        if record_id in held and record_id not in self._pictures:
            self._pictures[record_id] = self._draw(held[record_id])
        return self._pictures.get(record_id)

    def _draw(self, judged: Judged) -> bytes | None:
        record, scan = judged.record, judged.scan
        part_type = next((t for t in self._station.banks.types if t.bank_id == record.bank_id), None)
        if scan is None or part_type is None or record.score is None:
            return None
        result = record if record.point_scores is not None else self._station.map_again(scan, part_type).result()
        started_s = time.thread_time()
        jpeg = io.BytesIO()
        scene = part_type.bank.scene
        render_heatmap(scan, result, scene.unit, PICTURE_SIZE, sensor_side=scene.sensor_side).save(
            jpeg, "JPEG", quality=88
        )
        self._period_s = min(max((time.thread_time() - started_s) / DRAWING_SHARE, SHORTEST_PERIOD_S), 1.5)
        return jpeg.getvalue()
