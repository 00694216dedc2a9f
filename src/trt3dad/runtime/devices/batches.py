"""Sends all the steps that were queued between two waits to the GPU as one graph.

A graph fixes only the order of its kernels and how many threads each gets. It begins by uploading their arguments,
so it serves every batch with the same kernels, and threads beyond a kernel's count end at once.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.memory import Block, Lease, MemoryPool
from trt3dad.runtime.devices.recording import COPY, Step
from trt3dad.runtime.devices.signatures import ARGUMENT_ALIGNMENT, kernel_constant, signatures

BLOCK_THREADS = kernel_constant("BLOCK_THREADS")
MOST_STEPS = 256
_MOST_KINDS = 64
_SPARE, _WASTEFUL = 1.25, 4


class _Kernel(NamedTuple):
    function: Any
    items_per_block: int


@dataclass
class _Kind:
    """A sequence of kernels. Most of calibration's come only once, so it is captured when it comes again."""

    room: Sequence[int]
    """The items that each kernel has threads for."""
    pinned: Lease
    launch: Callable[[], None] | None = None

    def suits(self, items: Sequence[int]) -> bool:
        return all(map(operator.le, items, self.room)) and sum(self.room) <= _WASTEFUL * sum(items)


class Batches:
    def __init__(
        self,
        cuda: Any,
        module: Any,
        stream: Any,
        allocate: Callable[[int], Block],
        pinned: MemoryPool,
        captured: Callable[[Callable[[], None]], Callable[[], None]],
    ) -> None:
        def kernel(name: str, items_per_block: int) -> _Kernel:
            return _Kernel(module.get_function(f"{name}_packed").prepare("P"), items_per_block)

        lanes = kernel_constant("LANES")
        self._kernels = {
            name: kernel(name, BLOCK_THREADS // (lanes if each.is_group else 1)) for name, each in signatures().items()
        }
        self._kernels[COPY] = kernel(COPY, BLOCK_THREADS * kernel_constant("PIECE_BYTES"))
        self._cuda, self._stream, self._pinned, self._captured = cuda, stream, pinned, captured
        self._arguments = allocate(MOST_STEPS * max(each.nbytes + ARGUMENT_ALIGNMENT for each in signatures().values()))
        self._kinds: dict[tuple[tuple[str, ...], int], _Kind] = {}
        self._sent: dict[tuple[str, ...], int] = {}
        """How often since the last wait. Each time needs pinned arguments of its own."""

    def send(self, steps: Sequence[Step], capture: bool) -> None:
        """Up to `MOST_STEPS`."""
        kernels, items, arguments = zip(*steps, strict=True)
        block = np.frombuffer(b"".join(arguments), np.uint8)
        self._sent[kernels] = times = self._sent.get(kernels, 0) + 1
        known = self._kinds.pop((kernels, times), None)
        kind = self._kinds[kernels, times] = known or _Kind(items, self._pinned.lease(len(block)))
        pinned = kind.pinned.block.owner[: len(block)]
        pinned[:] = block
        if not (known and capture):
            self._launch_each(kernels, items, tuple(map(len, arguments)), pinned)
        else:
            if not (kind.launch and kind.suits(items)):
                sizes, room = tuple(map(len, arguments)), _room_for(items, kind.room)
                kind.room, kind.launch = room, self._captured(lambda: self._launch_each(kernels, room, sizes, pinned))
            kind.launch()

    def wait(self) -> None:
        self._stream.synchronize()
        self._sent.clear()
        while len(self._kinds) > _MOST_KINDS:
            del self._kinds[next(iter(self._kinds))]

    def forget(self) -> None:
        """Only while the GPU is idle."""
        self._kinds.clear()

    def _launch_each(self, kernels: Sequence[str], items: Sequence[int], sizes: Sequence[int], pinned: Array) -> None:
        address = self._arguments.address
        self._cuda.memcpy_htod_async(address, pinned, self._stream)
        for kernel, count, nbytes in zip(kernels, items, sizes, strict=True):
            function, items_per_block = self._kernels[kernel]
            function.prepared_async_call(
                (-(-count // items_per_block), 1), (BLOCK_THREADS, 1, 1), self._stream, address
            )
            address += nbytes


def _room_for(items: Sequence[int], before: Sequence[int]) -> list[int]:
    """What has changed once will change again, and gets room to spare."""
    return [
        int(held if wanted <= held <= 2 * wanted else _SPARE * wanted)
        for wanted, held in zip(items, before, strict=True)
    ]
