"""What the pipeline needs from a CPU or a GPU."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.memory import Block, Buffer, Count, MemoryPool
from trt3dad.runtime.devices.recording import Recordings, Step
from trt3dad.runtime.devices.signatures import signatures

_Outputs = TypeVar("_Outputs")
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
    records = True
    """If not, `replay` runs its work in Python every time, and a GPU launches each kernel by itself."""
    exact_stages = False
    """Whether a GPU times each stage by its own clock, which takes a graph for each. Otherwise the host times them."""

    def __init__(self) -> None:
        self.memory = MemoryPool(self._reserve)
        self.reserved_bytes = 0
        """All that the pool has asked for. It keeps what it gets, so this is its peak."""
        self.annotate: Callable[[str], AbstractContextManager[Any]] = nullcontext
        """Entered around each stage, with its name. Set it to `nvtx.annotate` to see the stages in Nsight."""
        self._spans: list[Span] = []
        self._submit: Callable[[Step], None] = self._run
        self._recordings = Recordings(self)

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
    def _run(self, step: Step) -> None:
        """Queues one step."""

    @abstractmethod
    def joined(self, steps: list[Step]) -> Callable[[], None]:
        """What queues all the steps in one call."""

    def launch(self, kernel: str, count: int | Count, /, **arguments: Any) -> None:
        """Runs a kernel over `count` items. Arguments have its source's names: buffers, None, numbers and structs."""
        signature = signatures()[kernel]
        arguments[signature.count_name] = count
        self._submit(Step(kernel, count.most if isinstance(count, Count) else count, signature.pack(arguments)))

    def clear(self, buffer: Buffer) -> None:
        """Sets every byte to zero."""
        self._submit(Step.copy(0, buffer.address, buffer.nbytes))

    def copy(self, source: Buffer, target: Buffer) -> None:
        """To the first bytes of the target."""
        self._submit(Step.copy(source.address, target.address, source.nbytes))

    def flush(self) -> None:  # noqa: B027
        """Starts the work launched so far. Call it before another library uses the device's buffers."""

    def replay(self, work: Callable[..., _Outputs], /, **inputs: Any) -> _Outputs:
        """`work(device, **inputs)`, which is run in Python only the first time for inputs like these.

        Arrays and buffers reach the work as copies, and `Rows` as copies with room to spare. A buffer keeps its `used`.
        Other inputs must be hashable, and are fixed into the recording. The work may allocate, clear, copy and launch,
        but not upload or download. It returns buffers, in tuples.
        """
        return self._recordings.replay(work, inputs)

    def replay_aside(self, work: Callable[..., Buffer], /, **inputs: Any) -> Callable[[], Array]:
        """As `replay` and `download`, in the manner of `aside`."""
        return self.aside(*self._recordings.ready(work, inputs))

    def aside(self, run: Callable[[], None], result: Buffer) -> Callable[[], Array]:
        """Starts what fills `result`, and returns what fetches it. Work launched in between may run beside it.

        So `run` must keep to memory of its own, and may not use the device.
        """
        run()
        return self.download_later(result)

    def rejoin(self) -> None:  # noqa: B027
        """Lets what was started aside end, whether or not its result is still wanted."""

    def download_later(self, buffer: Buffer) -> Callable[[], Array]:
        """It needs no wait of its own if another download comes in between. Leave the buffer as it is until then."""
        return partial(self.download, buffer)

    @contextmanager
    def recording(self, memory: MemoryPool) -> Iterator[list[Step]]:
        """Inside, steps are listed instead of run, and buffers come from `memory`."""
        steps: list[Step] = []
        usual, self.memory, self._submit = self.memory, memory, steps.append
        try:
            yield steps
        finally:
            self.memory, self._submit = usual, self._run

    def download(self, buffer: Buffer) -> Array:
        assert self._submit == self._run, "a recording has no results yet"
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
        assert self._submit == self._run, "a recording takes its arrays as inputs"
        buffer = self.empty(array.shape, dtype)
        self.write(buffer, array)
        return buffer

    def stage(self, name: str) -> AbstractContextManager[None]:
        """Times the block: what it spends starting work, and waiting for it."""
        return self._host_stage(name)

    @contextmanager
    def _host_stage(self, name: str) -> Iterator[None]:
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
        self._recordings.forget()
        self.memory.release_unused()

    def close(self) -> None:
        self._recordings.forget()
        self.memory.release_unused()

    def __enter__(self: _DeviceT) -> _DeviceT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
