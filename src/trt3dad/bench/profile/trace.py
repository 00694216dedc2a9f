"""Inspections in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trt3dad.bench.profile.measure import Inspection
from trt3dad.runtime.files import FileKind, replacing

TRACE_FILE = FileKind("a trace", rb'\A\{"traceEvents"')
# Stages have a track of their own: on a GPU they keep the GPU's clock, and need not nest within the host's slice.
_HOST, _STAGES = 1, 2


def write_trace(path: Path, runs: Mapping[str, Sequence[Inspection]]) -> None:
    """Each run appears as a process."""
    events = [
        {"pid": number, **event}
        for number, (name, inspections) in enumerate(runs.items(), start=1)
        for event in _events(name, inspections)
    ]
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


def _events(name: str, inspections: Sequence[Inspection]) -> Iterator[dict[str, Any]]:
    def microseconds(time_s: float) -> int:
        return round((time_s - inspections[0].arrived_s) * 1e6)

    def slice_of(name: str, track: int, start_s: float, end_s: float) -> dict[str, Any]:
        start_us = microseconds(start_s)
        return {"ph": "X", "name": name, "tid": track, "ts": start_us, "dur": microseconds(end_s) - start_us}

    yield {"ph": "M", "name": "process_name", "args": {"name": name}}
    for track, label in ((_HOST, "inspections"), (_STAGES, "stages")):
        yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": label}}
    for number, each in enumerate(inspections):
        details = {"number": number, "reason": each.reason, "points": each.points}
        details["queue_ms"] = 1000 * (each.start_s - each.arrived_s)
        yield {**slice_of(each.verdict, _HOST, each.start_s, each.end_s), "args": details}
        for span in sorted(each.spans, key=lambda span: span.start_s):
            yield slice_of(span.name, _STAGES, span.start_s, span.start_s + span.duration_ms / 1000)
