"""Records a stage's launches once, and replays them on new data: in one native call on the CPU, or within a CUDA graph.

A recording fixes every address and number, so what changes from scan to scan must lie in buffers, and a buffer whose
length changes has room to spare and a count on the device.
"""

import math
import struct
import weakref
from collections.abc import Callable, Hashable
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.memory import PADDING_BYTES, Block, Buffer, Lease, MemoryPool

if TYPE_CHECKING:
    from trt3dad.runtime.devices.base import Device

COPY = "copy"  # the one step that is none of the sources' kernels
_COPIED = struct.Struct("PPN8x")
_MOST_BYTES = 256 << 20  # in all recordings together
_ALIGNMENT = 16
_INT, _BYTE = np.dtype(np.int32), np.dtype(np.uint8)
_Outputs = TypeVar("_Outputs")


class Step(NamedTuple):
    kernel: str
    items: int
    arguments: bytes

    @classmethod
    def copy(cls, source_address: int, target_address: int, nbytes: int) -> "Step":
        """From address 0 come zeros."""
        return cls(COPY, nbytes, _COPIED.pack(target_address, source_address, nbytes))


class Rows(NamedTuple):
    """An input whose length changes from call to call."""

    of: Array | Buffer


def room_for(rows: int) -> int:
    """Up to a quarter more, so that scans of about one size share a recording."""
    step = 1 << max(rows.bit_length() - 3, 6)
    return (rows // step + 1) * step


class _Inputs:
    """Where a work finds its inputs. All that comes from the host lies in one block, and so is one upload."""

    def __init__(self, device: "Device", inputs: dict[str, Any]) -> None:
        places: dict[str, tuple[int, tuple[int, ...], np.dtype[Any]]] = {}
        end = 0
        for name, value in inputs.items():
            if isinstance(value, Rows):
                places[f"{name} rows"], end = (end, (1,), _INT), end + _ALIGNMENT
            if isinstance(array := value.of if isinstance(value, Rows) else value, np.ndarray):
                places[name] = end, _shape(value), array.dtype
                end += -(-math.prod(_shape(value)) * array.itemsize // _ALIGNMENT) * _ALIGNMENT
        host, self._block = np.zeros(end, np.uint8), device.empty(end, _BYTE)
        self._host, self._device = host, device
        self._arrays = {name: np.ndarray(shape, dtype, host, first) for name, (first, shape, dtype) in places.items()}
        buffers = {
            name: Buffer(self._block.address + first, shape, dtype, self._block.lease)
            for name, (first, shape, dtype) in places.items()
        }
        self._buffers = {name: buffers[name] for name in inputs if name in buffers}
        for name, value in inputs.items():
            source = value.of if isinstance(value, Rows) else value
            if isinstance(source, Buffer):
                self._buffers[name] = device.empty(_shape(value), source.dtype).using(
                    source.used and device.empty(1, _INT)
                )
            if isinstance(value, Rows):
                self._buffers[name] = self._buffers[name].using(buffers[f"{name} rows"])

    def given(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return inputs | self._buffers

    def send(self, inputs: dict[str, Any]) -> None:
        copies = []
        for name, buffer in self._buffers.items():
            if isinstance(source := inputs[name], Rows):
                source = source.of
                self._arrays[f"{name} rows"][0] = len(source)
            if isinstance(source, Buffer):
                copies += [(source, buffer), *([(source.used, buffer.used)] if source.used and buffer.used else [])]
            else:
                self._arrays[name][: len(source)] = source
        self._device.write(self._block, self._host)
        for source, target in copies:
            self._device.copy(source, target)


class _Memory:
    """Blocks of the device's pool that a recording keeps to itself."""

    def __init__(self, pool: MemoryPool) -> None:
        self._pool, self._leases, self.nbytes = pool, list[Lease](), 0

    def allocate(self, nbytes: int) -> Block:
        self._leases.append(self._pool.lease(nbytes - PADDING_BYTES))
        self.nbytes += nbytes
        return self._leases[-1].block


class _Loan:
    """Lives as long as any output of one replay does."""

    def __init__(self, memory: _Memory) -> None:
        self._memory = memory

    def of(self, outputs: Any) -> Any:
        if isinstance(outputs, Buffer):
            lease = Lease(outputs.lease.block, [], keeps=self)
            return Buffer(outputs.address, outputs.shape, outputs.dtype, lease, outputs.used and self.of(outputs.used))
        if isinstance(outputs, tuple):
            return getattr(outputs, "_make", tuple)([self.of(each) for each in outputs])
        return outputs


class _Recording:
    def __init__(self, device: "Device", work: Callable[..., Any], inputs: dict[str, Any]) -> None:
        self.memory = _Memory(device.memory)
        with device.recording(MemoryPool(self.memory.allocate)) as steps:
            self._inputs = _Inputs(device, inputs)
            self._outputs = work(device, **self._inputs.given(inputs))
        self._run, self.used_at = device.joined(steps), math.inf
        self.loan: Callable[[], _Loan | None] = lambda: None

    def ready(self, inputs: dict[str, Any]) -> tuple[Callable[[], None], Any]:
        self._inputs.send(inputs)
        self.loan = weakref.ref(loan := _Loan(self.memory))
        return self._run, loan.of(self._outputs)


class Recordings:
    """A device's recordings, of which the ones longest unused give way."""

    def __init__(self, device: "Device") -> None:
        self._device, self._clock = device, count()
        self._kept: dict[tuple[Hashable, ...], _Recording] = {}

    def replay(self, work: Callable[..., _Outputs], inputs: dict[str, Any]) -> _Outputs:
        run, outputs = self.ready(work, inputs)
        run()
        return outputs

    def ready(self, work: Callable[..., _Outputs], inputs: dict[str, Any]) -> tuple[Callable[[], None], _Outputs]:
        """Sends the inputs. Gives what is left to run, and the outputs that it will fill."""
        key = (work, *inputs, *map(_likeness, inputs.values()))
        recording = self._kept.get(key)
        # A replay would overwrite the last one's outputs, which calibration, for one, still holds.
        if not self._device.records or (recording and recording.loan()):
            return lambda: None, self._run_plainly(work, inputs)
        if not recording:
            self._kept = {key: each for key, each in self._kept.items() if not any(map(_is_gone, key))}
            self._kept[key] = recording = _Recording(self._device, work, inputs)
            while sum(each.memory.nbytes for each in self._kept.values()) > _MOST_BYTES:
                del self._kept[min(self._kept, key=lambda key: self._kept[key].used_at)]
        recording.used_at = next(self._clock)
        return recording.ready(inputs)

    def _run_plainly(self, work: Callable[..., _Outputs], inputs: dict[str, Any]) -> _Outputs:
        plain = _Inputs(self._device, inputs)
        plain.send(inputs)
        return work(self._device, **plain.given(inputs))

    def forget(self) -> None:
        self._kept.clear()


def _shape(value: Array | Buffer | Rows) -> tuple[int, ...]:
    return (room_for(len(value.of)), *value.of.shape[1:]) if isinstance(value, Rows) else value.shape


def _is_gone(likeness: Hashable) -> bool:
    return isinstance(likeness, weakref.ref) and likeness() is None


def _likeness(value: Any) -> Hashable:
    """Equal for two inputs that one recording can take."""
    if isinstance(value, Rows):
        return isinstance(value.of, Buffer), _shape(value), value.of.dtype
    if isinstance(value, Buffer):
        return value.shape, value.dtype, value.used is None
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    # An object such as a template is not kept alive, and its recordings go after it.
    kind: Any = type(value)
    return weakref.ref(value) if kind.__weakrefoffset__ and kind.__hash__ is object.__hash__ else value
