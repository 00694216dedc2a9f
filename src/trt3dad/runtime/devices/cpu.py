"""The kernels on the CPU, as the wheel's build compiled them."""

import ctypes
import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from trt3dad.errors import DeviceError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.base import Device
from trt3dad.runtime.devices.memory import Block, Buffer
from trt3dad.runtime.devices.recording import COPY, Step
from trt3dad.runtime.devices.signatures import KERNELS, signatures

_ALIGNMENT = 256
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class _Errand:
    """Work for one of the kernels' threads, which would otherwise idle while Python runs."""

    def __init__(self, library: ctypes.CDLL, run: Callable[[], None], result: Buffer) -> None:
        outcome = self._outcome = Future[Buffer]()

        def attempt() -> None:
            try:
                run()
                outcome.set_result(result)
            except BaseException as error:
                outcome.set_exception(error)

        callback = ctypes.CFUNCTYPE(None)(attempt)
        self.finish = weakref.finalize(self, library.finish_errand, callback)
        library.begin_errand(callback)

    def fetch(self) -> Array:
        self.finish()
        return CpuDevice.view(self._outcome.result(timeout=0)).copy()


class CpuDevice(Device):
    kind = "cpu"

    def __init__(self, threads: int | None = None, library: Path | None = None) -> None:
        """By default: every core this process may use (or TRT3DAD_THREADS), and the widest vectors the CPU has."""
        super().__init__()
        library = library or widest_library()
        self.threads = threads or default_threads()
        self.description = f"CPU ({self.threads} threads, {library.stem.removeprefix('cpu_')})"
        self._library = _load(library)
        self._entries = _entries(self._library)
        self._errand: _Errand | None = None
        self._library.set_cpu_threads(self.threads)

    def _allocate(self, nbytes: int) -> Block:
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        aligned = memory[-memory.ctypes.data % _ALIGNMENT :]
        return Block(aligned.ctypes.data, aligned)

    @staticmethod
    def view(buffer: Buffer) -> Array:
        """The buffer's own memory, valid while the buffer lives."""
        block = buffer.lease.block
        return np.ndarray(buffer.shape, buffer.dtype, block.owner, buffer.address - block.address)

    def write(self, buffer: Buffer, array: Array) -> None:
        self.view(buffer)[...] = array

    def download_all(self, *buffers: Buffer) -> list[Array]:
        return [self.view(buffer).copy() for buffer in buffers]

    def aside(self, run: Callable[[], None], result: Buffer) -> Callable[[], Array]:
        self.rejoin()
        self._errand = _Errand(self._library, run, result)
        return self._errand.fetch

    def rejoin(self) -> None:
        if self._errand:
            self._errand.finish()
            self._errand = None

    def _run(self, step: Step) -> None:
        self._entries[step.kernel](step.arguments)

    def joined(self, steps: list[Step]) -> Callable[[], None]:
        entries = (_Entry * len(steps))(*(self._entries[step.kernel] for step in steps))
        arguments = (ctypes.c_char_p * len(steps))(*(step.arguments for step in steps))
        return partial(self._library.run_steps, entries, arguments, len(steps))


def default_threads() -> int:
    chosen = os.environ.get("TRT3DAD_THREADS")
    if chosen is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not chosen.isdecimal() or int(chosen) < 1:
        raise DeviceError(f"TRT3DAD_THREADS is {chosen!r}; set it to a whole number from 1, or unset it")
    return int(chosen)


def widest_library() -> Path:
    probe = _load(KERNELS / "cpu_baseline.so").widest_instruction_set
    probe.restype = ctypes.c_char_p
    return KERNELS / f"cpu_{probe().decode()}.so"


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise _not_built(error) from error


@cache
def _entries(library: ctypes.CDLL) -> dict[str, Any]:
    """For each kernel, the function that takes its arguments packed."""
    try:
        return {name: _Entry((f"{name}_packed", library)) for name in (*signatures(), COPY)}
    except AttributeError as error:
        raise _not_built(error) from error


def _not_built(error: Exception) -> DeviceError:
    return DeviceError(f"the CPU kernels are not built ({error}); reinstall trt3dad with pip")
