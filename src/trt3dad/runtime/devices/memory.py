"""Device memory that is reused, so that a steady stream of scans allocates nothing."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

PADDING_BYTES = 128  # the CPU's kernels read whole vectors, past the last element


@dataclass(frozen=True, slots=True)
class Block:
    address: int
    owner: Any
    """Frees the memory when it is dropped."""


class Lease:
    """Returns a block to its pool once no buffer uses it. Launches run in order, so it can be reused at once."""

    __slots__ = ("_free", "block", "keeps")

    def __init__(self, block: Block, free: list[Block], keeps: object = None) -> None:
        self.block, self._free, self.keeps = block, free, keeps

    def __del__(self) -> None:
        self._free.append(self.block)


@dataclass(slots=True)
class Buffer:
    """A contiguous array on a device."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    lease: Lease
    used: "Buffer | None" = None
    """One int on the device: how many of the first rows hold anything. None if all do."""

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Buffer({self.dtype}, {self.shape})"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def count(self) -> "int | Count":
        """The rows in use, for a kernel's `Count`."""
        return self.shape[0] if self.used is None else Count(self.used, self.shape[0])

    def using(self, used: "Buffer | None") -> "Buffer":
        return Buffer(self.address, self.shape, self.dtype, self.lease, used)

    def __getitem__(self, rows: slice) -> "Buffer":
        """A view of consecutive rows, all of which count as used."""
        first, last, _ = rows.indices(self.shape[0])
        offset = first * math.prod(self.shape[1:]) * self.dtype.itemsize
        return Buffer(self.address + offset, (last - first, *self.shape[1:]), self.dtype, self.lease)


class Count(NamedTuple):
    """A number that only the device knows, so that the host need not wait for it."""

    known: Buffer
    most: int


class MemoryPool:
    """Keeps freed blocks by size. Sizes are powers of two, so scans of similar size share them."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        self._free: defaultdict[int, list[Block]] = defaultdict(list)

    def block_bytes(self, nbytes: int) -> int:
        return 1 << (nbytes + PADDING_BYTES - 1).bit_length()

    def lease(self, nbytes: int) -> Lease:
        free = self._free[size := self.block_bytes(nbytes)]
        return Lease(free.pop() if free else self._allocate(size), free)

    def release_unused(self) -> None:
        for free in self._free.values():
            free.clear()
