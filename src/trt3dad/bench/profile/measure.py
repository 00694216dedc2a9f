"""The timed loop."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt3dad.bench.profile import fresh_process
from trt3dad.bench.profile.report import ColdStart, Latency, Profile, describe_machine, installed_versions
from trt3dad.bench.profile.subjects import Subject
from trt3dad.errors import Trt3dadError, needs_extra
from trt3dad.io.scans import encode_scan
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import DeviceName, Span
from trt3dad.runtime.result import Verdict
from trt3dad.runtime.scan import Scan

_FRESH_PROCESS_SCANS = 3


@dataclass(frozen=True)
class Plan:
    warm_up_s: float = 1.0
    duration_s: float = 5.0
    arrivals_per_s: float | None = None
    nvtx: bool = False
    engines: Path | None = None
    device: DeviceName = "auto"


class Inspection(NamedTuple):
    """Times are on the clock of `time.perf_counter`."""

    arrived_s: float
    start_s: float
    end_s: float
    spans: list[Span]
    verdict: Verdict
    reason: str
    points: int


def measure(subject: Subject, plan: Plan) -> tuple[Profile, list[Inspection]]:
    with Detector(subject.bank, plan.engines, plan.device) as detector:
        detector.device.exact_stages = True
        if plan.nvtx:
            with needs_extra("bench"):
                import nvtx
            detector.device.annotate = nvtx.annotate
        _require_judgement(run(detector, subject.scans, plan.warm_up_s))
        inspections = run(detector, subject.scans, plan.duration_s, plan.arrivals_per_s)
        device, kernel_bytes = detector.description, detector.device.reserved_bytes
    cold_start, peak_bytes = _start_cold(subject, plan)
    duration_s = inspections[-1].end_s - inspections[0].arrived_s
    # At a set rate, the last scan's slot lasts until the next would have come.
    duration_s = max(duration_s, len(inspections) / plan.arrivals_per_s) if plan.arrivals_per_s else duration_s
    profile = Profile(
        subject=subject.name,
        bank=subject.bank.id,
        checks=list(subject.bank.settings.checks),
        points=round(np.median([each.points for each in inspections if each.points])),
        verdicts=Counter(each.verdict for each in inspections),
        duration_s=duration_s,
        arrivals_per_s=plan.arrivals_per_s,
        throughput_per_s=len(inspections) / duration_s,
        end_to_end_ms=Latency.of([1000 * (each.end_s - each.arrived_s) for each in inspections]),
        stages_ms=stage_latencies(inspections),
        cold_start_ms=cold_start,
        peak_memory_mb=peak_bytes / 1e6,
        kernel_memory_mb=kernel_bytes / 1e6,
        device=device,
        machine=describe_machine(),
        versions=installed_versions(),
    )
    return profile, inspections


def run(
    detector: Detector, scans: Sequence[Scan], duration_s: float, arrivals_per_s: float | None = None
) -> list[Inspection]:
    """Goes round the scans for at least the duration, and at least once.

    Arrivals keep to their timetable when the detector falls behind, so a slow scan is charged to those that it delays.
    """
    inspections: list[Inspection] = []
    began_s = time.perf_counter()
    for number, scan in enumerate(cycle(scans)):
        if arrivals_per_s:
            time.sleep(max(began_s + number / arrivals_per_s - time.perf_counter(), 0))
        start_s = time.perf_counter()
        with detector.device.annotate("inspect"):
            result = detector.inspect(scan)
        end_s = time.perf_counter()
        arrived_s = min(began_s + number / arrivals_per_s, start_s) if arrivals_per_s else start_s
        inspections.append(
            Inspection(arrived_s, start_s, end_s, detector.spans, result.verdict, result.reason, result.points)
        )
        if len(inspections) >= len(scans) and end_s - inspections[0].arrived_s >= duration_s:
            break
    return inspections


def stage_latencies(inspections: Sequence[Inspection]) -> dict[str, Latency]:
    """In the order that they run, each over the inspections that ran it. `other` is the time that no stage covers."""
    times_ms: defaultdict[str, list[float]] = defaultdict(list)
    if any(each.arrived_s < each.start_s for each in inspections):
        times_ms["queue"] = [1000 * (each.start_s - each.arrived_s) for each in inspections]
    other_ms = []
    for each in sorted(inspections, key=lambda each: -len(each.spans)):
        own_ms: defaultdict[str, float] = defaultdict(float)
        covered_s, covered_until_s = 0.0, each.start_s
        for span in sorted(each.spans, key=lambda span: span.start_s):
            own_ms[span.name] += span.duration_ms
            end_s = max(span.start_s + span.duration_ms / 1000, covered_until_s)
            covered_s, covered_until_s = covered_s + end_s - max(span.start_s, covered_until_s), end_s
        for name, duration_ms in own_ms.items():
            times_ms[name].append(duration_ms)
        other_ms.append(1000 * max(each.end_s - each.start_s - covered_s, 0))
    return {name: Latency.of(values) for name, values in {**times_ms, "other": other_ms}.items()}


def _require_judgement(inspections: Sequence[Inspection]) -> None:
    """A scan that is turned away takes no time, and would meet any budget."""
    unjudged = [each for each in inspections if each.verdict in ("empty", "invalid")]
    if len(unjudged) == len(inspections):
        raise Trt3dadError(f"no scan could be judged ({unjudged[0].reason}); profile with scans of the bank's part")


def _start_cold(subject: Subject, plan: Plan) -> tuple[ColdStart, int]:
    with tempfile.TemporaryDirectory() as scratch:
        bank, files = Path(scratch, "part.bank"), []
        subject.bank.save(bank)
        for number, scan in enumerate(sorted(subject.scans, key=len)[-_FRESH_PROCESS_SCANS:]):
            files.append(Path(scratch, f"{number}.npz"))
            files[-1].write_bytes(encode_scan(scan))
        command = [sys.executable, "-m", fresh_process.__name__, bank, plan.engines or "", plan.device, *files]
        start_s = time.monotonic()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise Trt3dadError(f"the cold start failed with status {done.returncode}: {done.stderr.strip()[-500:]}")
    ends_s, peak_bytes = json.loads(done.stdout.splitlines()[-1])
    imports, load, first = (1000 * np.diff([start_s, *ends_s])).tolist()
    return ColdStart(imports=imports, load=load, first_inspection=first), peak_bytes
