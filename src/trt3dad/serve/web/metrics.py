"""Prometheus metrics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trt3dad.runtime.result import Verdict
from trt3dad.serve.health import Dropped, Part
from trt3dad.serve.records import Judged, failed_measurements
from trt3dad.serve.station import Station

BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2, 5)
DRIFT_PARTS = 100


@dataclass
class _Drift:
    """The mean of the first passes, and a moving mean of as many."""

    count: int = 0
    first: float = 0.0
    recent: float = 0.0

    def add(self, ratio: float) -> None:
        self.count += 1
        self.recent += (ratio - self.recent) / min(self.count, DRIFT_PARTS)
        if self.count <= DRIFT_PARTS:
            self.first = self.recent


class Metrics(Collector):
    def __init__(self, station: Station) -> None:
        self._station = station
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self._verdicts = Counter("trt3dad_verdicts", "Verdicts given.", ["bank", "verdict"], registry=registry)
        self._withdrawn = Counter(
            "trt3dad_withdrawn_passes", "Passes that have since become invalid.", ["bank"], registry=registry
        )
        self._latency = Histogram(
            "trt3dad_latency_seconds", "From a scan's arrival to its verdict.", buckets=BUCKETS_S, registry=registry
        )
        self._stages = Histogram(
            "trt3dad_stage_seconds", "Time in each stage.", ["stage"], buckets=BUCKETS_S, registry=registry
        )
        self._recent = Gauge(
            "trt3dad_score_ratio", "Recent passes' mean score over its limit.", ["bank", "check"], registry=registry
        )
        self._drift = Gauge(
            "trt3dad_score_drift", "That mean, less the first passes' mean.", ["bank", "check"], registry=registry
        )
        self._measured = Gauge(
            "trt3dad_measurement_mm", "The last part's measurements.", ["bank", "name"], registry=registry
        )
        self._outside = Counter(
            "trt3dad_out_of_tolerance", "Measurements that failed.", ["bank", "name"], registry=registry
        )
        self._coverage = Gauge(
            "trt3dad_coverage_ratio", "The share of the last part that had data.", ["bank"], registry=registry
        )
        self._drifts: dict[tuple[str, str], _Drift] = {}
        for part_type in station.banks.types:
            self._withdrawn.labels(part_type.name)
            for verdict in get_args(Verdict):
                self._verdicts.labels(part_type.name, verdict)

    def publish(self, judged: Judged) -> None:
        record = judged.record
        if record.withdraws is not None:  # a counter cannot fall, so the pass stays among the verdicts
            self._withdrawn.labels(record.bank).inc()
            return
        self._verdicts.labels(record.bank, record.verdict).inc()
        if record.coverage is not None:
            self._coverage.labels(record.bank).set(record.coverage)
        if record.score is None:
            return
        failed = failed_measurements(record)
        for dimension, measurement in record.measurements.items():
            value_mm = measurement.value_mm
            self._measured.labels(record.bank, dimension).set(math.nan if value_mm is None else value_mm)
            self._outside.labels(record.bank, dimension).inc(dimension in failed)
        self._latency.observe(record.latency_ms / 1000)
        for stage, duration_ms in record.stage_ms.items():
            self._stages.labels(stage).observe(duration_ms / 1000)
        for name, check in record.checks.items() if record.verdict == "pass" else ():
            drift = self._drifts.setdefault((record.bank_id, name), _Drift())
            drift.add(check.ratio)
            self._recent.labels(record.bank, name).set(drift.recent)
            self._drift.labels(record.bank, name).set(drift.recent - drift.first)

    def collect(self) -> Iterator[Metric]:
        report = self._station.report()
        yield CounterMetricFamily("trt3dad_frames", "Frames read from the source.", self._station.feed.frames_read)
        dropped = CounterMetricFamily("trt3dad_dropped", "What could not be kept up with.", labels=["what"])
        for what in get_args(Dropped):
            dropped.add_metric([what], report.dropped.get(what, 0))
        faults = GaugeMetricFamily("trt3dad_fault", "1 while this part of the station fails.", labels=["part"])
        for part in get_args(Part):
            faults.add_metric([part], part in report.faults)
        bank = GaugeMetricFamily("trt3dad_bank_info", "The bank in use.", labels=["bank", "bank_id"])
        bank.add_metric([report.bank, report.bank_id], 1)
        yield from (dropped, faults, bank)
