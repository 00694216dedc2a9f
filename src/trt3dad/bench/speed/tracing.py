"""Inspections on the CPU, with every kernel launch timed and costed."""

import ctypes
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from trt3dad.bench.speed.kernel_costs import COSTS
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import Buffer, Count, CpuDevice, Device, Span
from trt3dad.runtime.devices.cpu import default_threads
from trt3dad.runtime.devices.recording import Step
from trt3dad.runtime.devices.signatures import signatures
from trt3dad.runtime.result import Result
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


class Call(NamedTuple):
    """One kernel, clear or transfer, or one replay of a recording."""

    start_s: float
    native_ms: float
    steps: int


@dataclass(frozen=True)
class Trace:
    """Two passes over the scans: kernel by kernel, and then as they usually run."""

    inspections: int
    points: float
    """Their mean."""
    launches: list[Launch]
    launch_spans: list[Span]
    calls: list[Call]
    downloads_s: list[float]
    """When the host waited for the device."""
    spans: list[Span]
    total_ms: float


class _TracingDevice(CpuDevice):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []
        self.calls: list[Call] = []
        self.downloads_s: list[float] = []

    def download_all(self, *buffers: Buffer) -> list[Array]:
        self.downloads_s.append(time.perf_counter())
        self.calls.append(Call(time.perf_counter(), 0.0, len(buffers)))
        return super().download_all(*buffers)

    def download_later(self, buffer: Buffer) -> Callable[[], Array]:
        """As on a GPU, it is a wait only if there is none in between."""
        array, waits = self.view(buffer).copy(), len(self.downloads_s)
        self.calls.append(Call(time.perf_counter(), 0.0, 1))

        def fetch() -> Array:
            if len(self.downloads_s) == waits:
                self.downloads_s.append(time.perf_counter())
            return array

        return fetch

    def write(self, buffer: Buffer, array: Array) -> None:
        self.calls.append(Call(time.perf_counter(), 0.0, 1))
        super().write(buffer, array)

    def launch(self, kernel: str, count: int | Count, /, **arguments: Any) -> None:
        super().launch(kernel, count, **arguments)
        if not self.records:
            signature, (start_s, kernel_ms, _) = signatures()[kernel], self.calls[-1]
            items, operations, moved_bytes = COSTS[kernel](_resolved(arguments | {signature.count_name: count}))
            threads = _resolved(count) * (32 if signature.is_group else 1)
            self.launches.append(Launch(kernel, threads, items * operations, items * moved_bytes, start_s, kernel_ms))

    def aside(self, run: Callable[[], None], result: Buffer) -> Callable[[], Array]:
        """In line, so that it is timed."""
        return Device.aside(self, run, result)

    def _run(self, step: Step) -> None:
        self._timed(partial(super()._run, step), 1)

    def joined(self, steps: list[Step]) -> Callable[[], None]:
        return partial(self._timed, super().joined(steps), len(steps))

    def _timed(self, call: Callable[[], None], steps: int) -> None:
        start_s = time.perf_counter()
        call()
        self.calls.append(Call(start_s, 1000 * (time.perf_counter() - start_s), steps))


def _resolved(value: Any) -> Any:
    """Arguments and structs' fields as attributes, and counts as numbers."""
    if isinstance(value, Count):
        return min(int(CpuDevice.view(value.known)[0]), value.most)
    if isinstance(value, ctypes.Structure):
        value = value.values
    return SimpleNamespace(**{name: _resolved(each) for name, each in value.items()}) if type(value) is dict else value


def trace(bank: Bank, scans: Sequence[Scan | Array], engines: Path | None) -> Trace:
    with _TracingDevice() as device, Detector(bank, engines, device) as detector:

        def inspect_all() -> tuple[list[Result], list[Span]]:
            device.launches, device.calls, device.downloads_s = [], [], []
            found = [(detector.inspect(scan), detector.spans) for scan in scans]
            return [result for result, _ in found], [span for _, spans in found for span in spans]

        inspect_all()
        device.records = False
        launch_spans, launches = inspect_all()[1], device.launches
        device.records = True
        results, spans = inspect_all()
    points, total_ms = sum(each.points for each in results) / len(scans), sum(each.latency_ms for each in results)
    return Trace(len(scans), points, launches, launch_spans, device.calls, device.downloads_s, spans, total_ms)
