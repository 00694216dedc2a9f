"""What the pipeline needs from a CPU or a GPU."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.memory import Block, Buffer, MemoryPool

_DeviceT = TypeVar("_DeviceT", bound="Device")


class Span(NamedTuple):
    """One stage of an inspection. `start_s` is on the clock of `time.perf_counter`."""

    name: str
    start_s: float
    duration_ms: float


class Device(ABC):
    """Runs kernels in the order of their launch. One thread opens a device, uses it and closes it."""

    kind: Literal["cpu", "cuda"]
    description: str

    def __init__(self) -> None:
        self.memory = MemoryPool(self._reserve)
        self.reserved_bytes = 0
        """All that the pool has asked for. It keeps what it gets, so this is its peak."""
        self.annotate: Callable[[str], AbstractContextManager[Any]] = nullcontext
        """Entered around each stage, with its name. Set it to `nvtx.annotate` to see the stages in Nsight."""
        self._spans: list[Span] = []

    def _reserve(self, nbytes: int) -> Block:
        self.reserved_bytes += nbytes
        return self._allocate(nbytes)

    @abstractmethod
    def _allocate(self, nbytes: int) -> Block:
        """New memory, aligned to 256 bytes."""

    @abstractmethod
    def write(self, buffer: Buffer, array: Array) -> None:
        """Copies an array of the buffer's shape into it, converting the type."""

    @abstractmethod
    def download_all(self, *buffers: Buffer) -> list[Array]:
        """Waits once for the work launched so far, and returns copies."""

    @abstractmethod
    def clear(self, buffer: Buffer) -> None:
        """Sets every byte to zero."""

    @abstractmethod
    def launch(self, kernel: str, count: int, /, *arguments: Any, **named: Any) -> None:
        """Runs a kernel over `count` items. Arguments have its source's names: buffers, None, numbers and structs."""

    def download(self, buffer: Buffer) -> Array:
        return self.download_all(buffer)[0]

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        shape, dtype = shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype)
        lease = self.memory.lease(int(math.prod(shape)) * dtype.itemsize)
        return Buffer(lease.block.address, shape, dtype, lease)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        buffer = self.empty(shape, dtype)
        self.clear(buffer)
        return buffer

    def upload(self, array: Array, dtype: DTypeLike = np.float32) -> Buffer:
        buffer = self.empty(array.shape, dtype)
        self.write(buffer, array)
        return buffer

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Times the work launched inside the block."""
        start_s = time.perf_counter()
        try:
            with self.annotate(name):
                yield
        finally:
            self._spans.append(Span(name, start_s, (time.perf_counter() - start_s) * 1000))

    def take_spans(self) -> list[Span]:
        """The stages timed since the last call."""
        spans, self._spans = self._spans, []
        return spans

    def release_unused(self) -> None:
        """Gives back the memory that no buffer uses, as after an unusually large scan."""
        self.memory.release_unused()

    def close(self) -> None:
        self.memory.release_unused()

    def __enter__(self: _DeviceT) -> _DeviceT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
