"""A GPU device that repeats each launch on the CPU, from the same inputs, and notes how well the outputs agree."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Count, CpuDevice, CudaDevice, kernel_struct
from trt3dad.runtime.devices.memory import MemoryPool

LEAST_AGREEMENT = 0.99  # rounding tips a few values over a threshold or into the next bin
_IN_ANY_ORDER = {"count_cells", "find_edges", "list_sightings", "list_proud"}  # atomics hand out their places
_INTEGER_TOLERANCES = {
    "bound_views": 2e-7,  # these three write the bits of floats
    "splat_views": 2e-7,
    "smooth_layers": 2e-7,
    "shade_views": 5e-3,  # a count of pixels under a threshold
}


class _ExactPool(MemoryPool):
    """No padding, so that a sanitizer sees the first byte out of bounds."""

    def block_bytes(self, nbytes: int) -> int:
        return max(nbytes, 1)


class LockstepDevice(CudaDevice):
    records = False

    def __init__(self, engines: Path) -> None:
        super().__init__(engines)
        self.memory = _ExactPool(self._allocate)
        self._cpu = CpuDevice()
        self._block_bytes: dict[int, int] = {}
        self._tallies: dict[str, dict[str, Array]] = {}
        self._sparing = False

    @contextmanager
    def sparing(self) -> Iterator[None]:
        """Inside, kernels that have been compared already run on the CPU alone. An emulated GPU is slow."""
        self._sparing = True
        try:
            yield
        finally:
            self._sparing = False

    @property
    def agreement(self) -> dict[str, float]:
        """For each kernel that has written anything, the share of its values that match. Its worst argument counts."""
        return {
            kernel: min(float(matching / written) for matching, written in tally.values())
            for kernel, tally in sorted(self._tallies.items())
        }

    @property
    def disagreeing(self) -> list[str]:
        return [kernel for kernel, share in self.agreement.items() if share < LEAST_AGREEMENT]

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        buffer = super().empty(shape, dtype)
        self._block_bytes[buffer.address] = buffer.nbytes
        return buffer

    def launch(self, kernel: str, count: int | Count, /, **arguments: Any) -> None:
        blocks: dict[int, tuple[Buffer, Buffer]] = {}
        pairs: list[tuple[str, Buffer, Buffer]] = []

        def twin(name: str, buffer: Buffer) -> Buffer:
            start = buffer.lease.block.address
            if start not in blocks:  # whole blocks, so that arguments which overlap still do
                whole = Buffer(start, (self._block_bytes[start],), np.dtype(np.uint8), buffer.lease)
                blocks[start] = whole, self._cpu.upload(self.download(whole), np.uint8)
            block = blocks[start][1]
            copy = Buffer(block.address + buffer.address - start, buffer.shape, buffer.dtype, block.lease)
            pairs.append((name, buffer, copy))
            return copy

        cpu_count = _with_buffers(count, partial(twin, "count"))
        cpu_arguments = {name: _with_buffers(value, partial(twin, name)) for name, value in arguments.items()}
        before = [self._cpu.download(copy) for *_, copy in pairs]
        self._cpu.launch(kernel, cpu_count, **cpu_arguments)
        if self._sparing and kernel in self._tallies:
            for whole, block in blocks.values():
                self.write(whole, self._cpu.view(block))
            return
        super().launch(kernel, count, **arguments)
        for (name, buffer, copy), earlier in zip(pairs, before, strict=True):
            matching, written = _matches(kernel, self.download(buffer), self._cpu.view(copy), earlier)
            if written:
                tally = self._tallies.setdefault(kernel, {})
                tally[name] = tally.get(name, 0) + np.array([matching, written])


def _with_buffers(argument: Any, replace: Callable[[Buffer], Buffer]) -> Any:
    if isinstance(argument, Count):
        return argument._replace(known=replace(argument.known))
    if isinstance(argument, ctypes.Structure):
        fields = {name: _with_buffers(argument.values[name], replace) for name, *_ in argument._fields_}
        return kernel_struct(type(argument).__name__, **fields)
    return replace(argument) if isinstance(argument, Buffer) else argument


def _matches(kernel: str, gpu: Array, cpu: Array, before: Any) -> tuple[int, int]:
    """Of the values that either device changed: how many are the same but for rounding, and how many there are."""
    if kernel == "fit_lattice" and cpu.dtype == np.uint8:  # a struct: six floats, then its sizes
        gpu, cpu, before = (each.view(np.float32)[:6] for each in (gpu, cpu, before))
    bits = f"u{cpu.itemsize}"
    written = (gpu.view(bits) != before.view(bits)) | (cpu.view(bits) != before.view(bits))
    tolerance: dict[str, Any] = {"rtol": _INTEGER_TOLERANCES.get(kernel, 0), "atol": 0}
    if cpu.dtype.kind == "f":
        axis = 0 if cpu.shape[1:] == (4,) else None  # a point's `w` has a scale of its own
        largest = np.where(written & np.isfinite(cpu), np.abs(cpu), 0).max(axis, initial=0)
        tolerance = {"rtol": 1e-3, "atol": np.broadcast_to(1e-5 * largest, cpu.shape)[written]}
    gpu, cpu = gpu[written], cpu[written]
    if kernel in _IN_ANY_ORDER:
        gpu, cpu = np.sort(gpu), np.sort(cpu)
    with np.errstate(all="ignore"):
        return int(np.isclose(gpu, cpu, equal_nan=True, **tolerance).sum()), len(cpu)
