"""Inspections on the CPU, with every kernel launch timed and costed."""

import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from trt3dad.bench.speed.kernel_costs import COSTS
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import Buffer, CpuDevice, Span
from trt3dad.runtime.devices.cpu import default_threads
from trt3dad.runtime.devices.signatures import signatures
from trt3dad.runtime.scan import Scan


class Machine(NamedTuple):
    operations_per_s: float
    bytes_per_s: float

    def floor_ms(self, operations: float, moved_bytes: float) -> float:
        return 1000 * max(operations / self.operations_per_s, moved_bytes / self.bytes_per_s)


# NVIDIA's peak figures: FP32 without tensor cores, and memory bandwidth.
H100 = Machine(67e12, 3.35e12)
ORIN_NANO_SUPER = Machine(1024 * 2 * 1.02e9, 102e9)


def this_cpu() -> Machine:
    """The best rates of a float32 matrix product, and of a copy within one core's cache on every core.

    Call it after tracing: the BLAS threads keep spinning for a while.
    """
    matrix, (source, target) = np.ones((1024, 1024), np.float32), np.ones((2, 1 << 18), np.uint8)
    product_s = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))
    copy_s = min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=200))
    return Machine(2 * len(matrix) ** 3 / product_s, default_threads() * 2 * source.nbytes / copy_s)


class Launch(NamedTuple):
    kernel: str
    gpu_threads: int
    operations: float
    moved_bytes: float
    start_s: float
    kernel_ms: float
    tracing_ms: float


@dataclass(frozen=True)
class Trace:
    inspections: int
    points: float
    """Their mean."""
    launches: list[Launch]
    downloads_s: list[float]
    """When the host waited for the device."""
    spans: list[Span]
    total_ms: float


class _TracingDevice(CpuDevice):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []
        self.downloads_s: list[float] = []

    def download_all(self, *buffers: Buffer) -> list[Array]:
        self.downloads_s.append(time.perf_counter())
        return super().download_all(*buffers)

    def launch(self, kernel: str, count: int, /, *arguments: Any, **named: Any) -> None:
        start_s = time.perf_counter()
        super().launch(kernel, count, *arguments, **named)
        end_s = time.perf_counter()
        given = SimpleNamespace(**signatures()[kernel].name_all((count, *arguments), named))
        items, operations, moved_bytes = COSTS[kernel](given)
        threads = count * (32 if signatures()[kernel].is_group else 1)
        times = start_s, 1000 * (end_s - start_s), 1000 * (time.perf_counter() - end_s)
        self.launches.append(Launch(kernel, threads, items * operations, items * moved_bytes, *times))


def trace(bank: Bank, scans: Sequence[Scan | Array], engines: Path | None) -> Trace:
    with _TracingDevice() as device, Detector(bank, engines, device) as detector:
        detector.inspect(scans[-1])
        device.launches, device.downloads_s, spans, results = [], [], [], []
        for scan in scans:
            results.append(detector.inspect(scan))
            spans += detector.spans
    points, total_ms = sum(each.points for each in results) / len(scans), sum(each.latency_ms for each in results)
    return Trace(len(scans), points, device.launches, device.downloads_s, spans, total_ms)
