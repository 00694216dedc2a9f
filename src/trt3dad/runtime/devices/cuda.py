"""The kernels on an NVIDIA GPU, through PyCUDA: the primary context, one stream, and pinned staging."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from trt3dad.errors import DeviceError, Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.base import Device, Span
from trt3dad.runtime.devices.batches import MOST_STEPS, Batches
from trt3dad.runtime.devices.cubins import architecture, build_cubins
from trt3dad.runtime.devices.graphs import Graph
from trt3dad.runtime.devices.memory import Block, Buffer, Lease, MemoryPool
from trt3dad.runtime.devices.recording import Step

_MOST_STAGED_BYTES = 64 << 20
_NON_BLOCKING = 1  # while any other kind of stream is captured, no thread may use the default stream
_Method = TypeVar("_Method", bound=Callable[..., Any])


class _Stage(NamedTuple):
    name: str
    queued_s: float
    start: Any
    end: Any


def _on_owner(method: _Method) -> _Method:
    """Refuses any thread but the one that opened the device, and turns the driver's errors into ours."""

    @wraps(method)
    def guarded(device: "CudaDevice", /, *arguments: Any, **named: Any) -> Any:
        if not hasattr(device._owner, "token"):
            state = "belongs to another thread" if device._finalizer.alive else "is closed"
            raise DeviceError(f"the GPU device {state}; open, use and close a Detector on one thread")
        try:
            return method(device, *arguments, **named)
        except device._cuda.Error as error:
            raise DeviceError(f"the GPU failed ({error}); restart trt3dad, and run: trt3dad doctor") from error

    return cast(_Method, guarded)


class CudaDevice(Device):
    """The first GPU that CUDA_VISIBLE_DEVICES shows. Work is queued, and a download sends it and waits for it."""

    kind = "cuda"
    ordinal = 0

    def __init__(self, engines: Path) -> None:
        super().__init__()
        self._cuda = load_driver()
        self._staging = MemoryPool(self._allocate_pinned)
        self._staged: list[Lease] = []
        self._staged_bytes = 0
        self._queued: list[Step] = []
        self._allocations: weakref.WeakSet[Any] = weakref.WeakSet()
        self._graphs: weakref.WeakSet[Graph] = weakref.WeakSet()
        self.graph_fault: str | None = None
        """Why kernels are launched one by one, if they are."""
        self._stages: list[_Stage] = []
        self._spare_events: list[Any] = []
        self._stream: Any = None
        self._batches: Batches
        with self._reporting("cannot be opened"):
            gpu = self._cuda.Device(self.ordinal)
            self.gpu_name: str = gpu.name()
            self.compute_capability: tuple[int, int] = gpu.compute_capability()
            self.description = f"{self.gpu_name} (CUDA, {architecture(self.compute_capability)})"
            cubin = build_cubins(engines, self.compute_capability)
            self._context = gpu.retain_primary_context()  # the one that TensorRT and onnxruntime use
            self._context.push()

        # PyCUDA aborts the process if a thread ends with a context pushed. The token dies with this thread.
        self._owner = threading.local()
        self._owner.token = threading.Event()
        self._finalizer = weakref.finalize(self._owner.token, self._release)
        self._finalizer.atexit = threading.current_thread() is threading.main_thread()
        try:
            self._load(cubin)
        except BaseException:
            self._finalizer()
            raise

    def _load(self, cubin: Path) -> None:
        with self._reporting(f"cannot load {cubin}", "delete that file to have it rebuilt with this machine's nvcc"):
            self._stream = self._cuda.Stream(_NON_BLOCKING)
            self.stream_handle: int = self._stream.handle
            module = self._cuda.module_from_buffer(cubin.read_bytes())
            self._batches = Batches(self._cuda, module, self._stream, self._allocate, self._staging, self._as_graph)

    @_on_owner
    def _allocate(self, nbytes: int) -> Block:
        with self._reporting(f"cannot allocate {nbytes / 1e6:.0f} MB", "close other programs, or crop the scans"):
            try:
                allocation = self._cuda.mem_alloc(nbytes)
            except self._cuda.MemoryError:
                self.flush()
                self._stream.synchronize()
                self.memory.release_unused()
                allocation = self._cuda.mem_alloc(nbytes)
        self._allocations.add(allocation)
        return Block(int(allocation), allocation)

    def _allocate_pinned(self, nbytes: int) -> Block:
        with self._reporting(f"cannot pin {nbytes / 1e6:.0f} MB", "close other programs, or crop the scans"):
            memory = self._cuda.pagelocked_empty(nbytes, np.uint8)
        return Block(memory.ctypes.data, memory)

    def _stage_for(self, buffer: Buffer) -> tuple[Lease, Array]:
        """Pinned memory of the buffer's shape, which nothing else gets until the stream has been waited for."""
        nbytes = buffer.nbytes
        self._staged.append(lease := self._staging.lease(nbytes))
        self._staged_bytes += nbytes
        return lease, np.ndarray(buffer.shape, buffer.dtype, lease.block.owner)

    @_on_owner
    def write(self, buffer: Buffer, array: Array) -> None:
        if self._staged_bytes > _MOST_STAGED_BYTES:
            self.synchronize()
        lease, pinned = self._stage_for(buffer)
        pinned[...] = array
        self._queued.append(Step.copy(lease.block.address, buffer.address, pinned.nbytes))

    @_on_owner
    def download_all(self, *buffers: Buffer) -> list[Array]:
        fetches = [self.download_later(buffer) for buffer in buffers]
        return [fetch() for fetch in fetches]

    @_on_owner
    def download_later(self, buffer: Buffer) -> Callable[[], Array]:
        lease, pinned = self._stage_for(buffer)
        self._queued.append(Step.copy(buffer.address, lease.block.address, pinned.nbytes))
        return partial(self._fetch, self._staged, pinned, lease)

    def _fetch(self, staged: list[Lease], pinned: Array, _held: Lease) -> Array:
        if staged is self._staged:
            self.synchronize()
        return pinned.copy()

    @_on_owner
    def _run(self, step: Step) -> None:
        self._queued.append(step)

    def joined(self, steps: list[Step]) -> Callable[[], None]:
        return partial(self._queued.extend, steps)

    @_on_owner
    def flush(self) -> None:
        """What cannot be sent stays queued, since it may be a template's upload that later frames count on."""
        queued = self._queued
        queued[:] = [step for step in queued if step.items > 0]  # the driver refuses an empty grid
        while queued:
            self._batches.send(queued[:MOST_STEPS], capture=self.records)
            del queued[:MOST_STEPS]

    @_on_owner
    def captured(self, queue: Callable[[], None]) -> Callable[[], None]:
        """What another library's `queue` puts on the stream, as a graph of its own behind the work launched so far."""
        return partial(self._after_flush, self._as_graph(queue))

    @_on_owner
    def _after_flush(self, launch: Callable[[], None]) -> None:
        self.flush()
        launch()

    def _as_graph(self, queue: Callable[[], None]) -> Callable[[], None]:
        """Where capture fails, it is `queue` itself."""
        if self.graph_fault:
            return queue
        try:
            graph = Graph(self.stream_handle, queue)
        except Trt3dadError as error:
            self.graph_fault = str(error)
            return queue
        self._graphs.add(graph)
        return graph.launch

    @_on_owner
    def synchronize(self) -> None:
        """Waits for everything queued so far."""
        self.flush()
        self._batches.wait()
        self._staged.clear()
        self._staged, self._staged_bytes = [], 0

    def stage(self, name: str) -> AbstractContextManager[None]:
        return self._exact_stage(name) if self.exact_stages else super().stage(name)

    @contextmanager
    def _exact_stage(self, name: str) -> Iterator[None]:
        queued_s, start = time.perf_counter(), self._record()
        try:
            with self.annotate(name):
                yield
        finally:
            self._stages.append(_Stage(name, queued_s, start, self._record()))

    def release_unused(self) -> None:
        self.synchronize()
        self._batches.forget()
        self._staging.release_unused()
        super().release_unused()

    def take_spans(self) -> list[Span]:
        """Exact stages are as the GPU ran them."""
        stages, self._stages = self._stages, []
        if not stages:
            return super().take_spans()
        self.synchronize()
        first = min(stages, key=lambda stage: stage.queued_s)
        self._spare_events += [event for stage in stages for event in (stage.start, stage.end)]
        return [
            Span(name, first.queued_s + start.time_since(first.start) / 1000, end.time_since(start))
            for name, _, start, end in stages
        ]

    @_on_owner
    def _record(self) -> Any:
        self.flush()
        event = self._spare_events.pop() if self._spare_events else self._cuda.Event()
        event.record(self._stream)
        return event

    def close(self) -> None:
        if self._finalizer.alive:
            self._disown()

    @_on_owner
    def _disown(self) -> None:
        self._finalizer()
        del self._owner.token

    def _release(self) -> None:
        """Frees everything now, on this thread, whatever buffers are still referred to."""
        try:
            if self._stream is not None:
                self._stream.synchronize()
        except self._cuda.Error:
            pass  # a failed kernel was reported where it was waited for, and must not keep the context pushed
        for graph in list(self._graphs):
            graph.destroy()
        self._recordings.forget()
        for allocation in list(self._allocations):
            allocation.free()
        for held in (self._queued, self._staged, self._stages, self._spare_events):
            held.clear()
        if hasattr(self, "_batches"):
            self._batches.forget()
            del self._batches
        self._staging.release_unused()
        self.memory.release_unused()
        self._stream = None
        self._context.detach()  # unlike pop(), right in whichever order a thread closes its devices

    @contextmanager
    def _reporting(self, what: str, remedy: str = "run: trt3dad doctor") -> Iterator[None]:
        try:
            yield
        except self._cuda.Error as error:
            raise DeviceError(f"the GPU {what} ({error}); {remedy}") from error


def load_driver() -> Any:
    """`pycuda.driver`, initialised."""
    try:
        cuda = import_module("pycuda.driver")
    except ModuleNotFoundError as error:
        raise DeviceError(
            f"{error.name} is not installed; in the trt3dad checkout, run: pip install '.[gpu]'"
        ) from error
    except ImportError as error:
        raise DeviceError(
            f"pycuda cannot load NVIDIA's driver ({error}); install the driver, or start Docker with --runtime nvidia"
        ) from error
    try:
        cuda.init()
    except cuda.Error as error:
        raise DeviceError(
            f"CUDA finds no usable GPU ({error}); check CUDA_VISIBLE_DEVICES, "
            "and on a Jetson that this user is in the video and render groups"
        ) from error
    return cuda


def gpu_present() -> bool:
    """Whether this machine seems to have an NVIDIA GPU, usable or not."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return any(Path(sign).exists() for sign in ("/dev/nvidiactl", "/etc/nv_tegra_release"))
    return True
