"""An estimate of one frame on a Jetson Orin Nano Super, from a trace on this CPU and stated assumptions."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from trt3dad.bench.speed.frames import line_frames, recorded_frames
from trt3dad.bench.speed.tracing import ORIN_NANO_SUPER, Launch, Machine, Trace, this_cpu, trace
from trt3dad.bench.speed.workload import Workload
from trt3dad.bench.tables import Table
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.engines import find_tower

_HOST_SLOWDOWN = 3.0
_KERNEL_EFFICIENCY = 0.1
_FILLING_THREADS = 8 * 16 * 32  # 16 warps on each of its 8 multiprocessors
_LAUNCH_MS, _GRAPH_NODE_MS, _WAIT_MS = 0.04, 0.005, 0.05
# NVIDIA's Jetson AI Lab reports 314 images a second for CLIP ViT-B/32, which is 8.8 GFLOP an image.
_TENSOR_CORES = Machine(314 * 8.8e9, ORIN_NANO_SUPER.bytes_per_s / 2)
_PATCH_PIXELS = 32
_WEIGHT_BYTES = {"fp32": 4, "fp16": 2, "int8": 1}
_ASSUMPTIONS = (
    f"**An estimate: nothing here ran on a Jetson.** Python and numpy take {_HOST_SLOWDOWN:g} times their time on this "
    "CPU. A kernel takes the longer of two times: its time here, scaled by the two machines' peak arithmetic; and "
    f"{1 / _KERNEL_EFFICIENCY:g} times its floor, or proportionally more when launched, as on the CPU, with under "
    f"{_FILLING_THREADS:,} threads. A graph's launch costs {1000 * _LAUNCH_MS:.0f} µs, each of its steps "
    f"{1000 * _GRAPH_NODE_MS:.0f} µs, and a wait for the GPU {1000 * _WAIT_MS:.0f} µs. The encoder runs at the "
    f"{_TENSOR_CORES.operations_per_s / 1e12:.1f} TFLOP/s implied by "
    "NVIDIA's 314 images a second for ViT-B/32, or reads its weights at half the memory's bandwidth if that takes "
    "longer. Nothing overlaps."
)


def estimate(workload: Workload) -> Iterator[Table]:
    sources = {"the simulated line": line_frames(workload, 2 * workload.scans)[:2]}
    if recording := workload.recording:
        sources[recording.folder.resolve().name] = recorded_frames(workload, recording)
    for name, (bank, frames) in sources.items():
        traced = trace(bank, frames, workload.engines)
        stages = _stages(traced, this_cpu(), _encoder_ms(workload, bank))
        stages["whole frame"] = sum(stages.values(), np.zeros(7))
        rows = [
            [stage, f"{here:.1f}", f"{steps:.0f}", f"{waits:.0f}", *(f"{each:.1f}" for each in (*orin, sum(orin)))]
            for stage, (here, steps, waits, *orin) in stages.items()
        ]
        header = [
            "Stage",
            "Measured here, ms",
            "Steps",
            "Waits",
            "Host",
            "Launching",
            "Kernels",
            "Encoder",
            "Orin, ms",
        ]
        title = f"Estimate for an Orin Nano Super: {name}, {traced.points:,.0f} points a frame"
        yield Table(title, header, rows, _ASSUMPTIONS)


def _stages(traced: Trace, cpu: Machine, encoder_ms: float) -> dict[str, Array]:
    """For each stage: ms here, steps, waits, then the Orin's ms for the host, launching, kernels and encoder."""
    stages: defaultdict[str, Array] = defaultdict(lambda: np.zeros(7))
    for name, start_s, duration_ms in traced.launch_spans:
        launches = [launch for launch in traced.launches if 0 <= launch.start_s - start_s < duration_ms / 1000]
        stages[name][5] += sum(_kernel_ms(launch, cpu) for launch in launches)
    for name, start_s, duration_ms in traced.spans:
        calls = [call for call in traced.calls if 0 <= call.start_s - start_s < duration_ms / 1000]
        waits = sum(0 <= moment_s - start_s < duration_ms / 1000 for moment_s in traced.downloads_s)
        host_ms = _HOST_SLOWDOWN * (duration_ms - sum(call.native_ms for call in calls))
        # Each wait sends a graph. The encoder is one too, and its images are sent before it.
        steps, graphs = sum(call.steps for call in calls), waits + 2 * (name == "identity" and bool(calls))
        launching_ms = graphs * _LAUNCH_MS + steps * _GRAPH_NODE_MS + waits * _WAIT_MS
        # What the identity stage spends outside its kernels is the encoder.
        orin = (0, launching_ms, 0, encoder_ms) if name == "identity" else (host_ms, launching_ms, 0, 0)
        stages[name] += (duration_ms, steps, waits, *orin)
    between_ms = traced.total_ms - sum(span.duration_ms for span in traced.spans)
    stages["verdict"] += (between_ms, 0, 0, _HOST_SLOWDOWN * between_ms, 0, 0, 0)
    return {name: totals / traced.inspections for name, totals in stages.items()}


def _kernel_ms(launch: Launch, cpu: Machine) -> float:
    filled = min(max(launch.gpu_threads, 1) / _FILLING_THREADS, 1)
    from_floor_ms = ORIN_NANO_SUPER.floor_ms(launch.operations, launch.moved_bytes) / _KERNEL_EFFICIENCY / filled
    return max(from_floor_ms, launch.kernel_ms * cpu.operations_per_s / ORIN_NANO_SUPER.operations_per_s)


def _encoder_ms(workload: Workload, bank: Bank) -> float:
    tower = find_tower(workload.engines, bank.settings.identity.tower).entry
    tokens = bank.settings.identity.views * ((tower.image_size // _PATCH_PIXELS) ** 2 + 1)
    return _TENSOR_CORES.floor_ms(2 * tokens * tower.gpu.size / _WEIGHT_BYTES[tower.gpu.precision], tower.gpu.size)
