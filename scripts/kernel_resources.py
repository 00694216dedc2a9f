"""Prints each kernel's registers, shared memory, stack and occupancy on Orin (sm_87). Needs nvcc, and no GPU."""

import re
from pathlib import Path
from typing import NamedTuple

from trt3dad.runtime.devices.batches import BLOCK_THREADS
from trt3dad.runtime.devices.cubins import run_nvcc
from trt3dad.runtime.devices.signatures import KERNELS

ORIN = (8, 7)
# One Orin multiprocessor, from the table of compute capabilities in the CUDA programming guide.
MOST_WARPS, REGISTERS, SHARED_BYTES, RESERVED_SHARED_BYTES = 48, 65536, 164 * 1024, 1024


class Resources(NamedTuple):
    kernel: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spilled_bytes: int

    @property
    def occupancy(self) -> float:
        block_warps = BLOCK_THREADS // 32
        block_registers = -(-self.registers // 8) * 8 * BLOCK_THREADS  # threads get theirs in eights
        blocks = min(REGISTERS // block_registers, SHARED_BYTES // (self.shared_bytes + RESERVED_SHARED_BYTES))
        return min(blocks * block_warps / MOST_WARPS, 1.0)


def kernel_resources(source: Path, compute_capability: tuple[int, int] = ORIN) -> list[Resources]:
    _, log = run_nvcc([source], compute_capability, "-cubin", "-Xptxas=-v", "--Werror=all-warnings")
    labels = ("registers", "bytes smem", "bytes stack frame", "bytes spill")
    return [
        Resources(
            entry.split("_packed'")[0], *(sum(map(int, re.findall(rf"(\d+) {label}", entry))) for label in labels)
        )
        for entry in log.split("Compiling entry function '")[1:]
        if not entry.startswith("copy_packed")
    ]


if __name__ == "__main__":
    print("| Kernel | Registers | Shared bytes | Stack bytes | Spilled bytes | Occupancy |\n|---|--:|--:|--:|--:|--:|")
    for source in sorted(KERNELS.glob("*.cu")):
        for used in sorted(kernel_resources(source)):
            print("|", " | ".join(map(str, used)), f"| {used.occupancy:.0%} |")
