"""Prefix sums, and keeping some of a buffer's points."""

import numpy as np

from trt3dad.runtime.devices import Buffer, Device

_BLOCK = 256  # a GPU gives a block one warp


def groups_of(count: int, size: int) -> int:
    return -(-count // size)


def prefix_sum(device: Device, values: Buffer) -> Buffer:
    """Replaces each value by the sum of those before it, in place."""
    count = len(values)
    if count <= 2 * _BLOCK:
        device.launch("scan_blocks", 1, block_size=count, values=values, count=count, offsets=None)
        return values
    blocks = groups_of(count, _BLOCK)
    sums = device.empty(blocks, np.int32)
    device.launch("sum_blocks", blocks, block_size=_BLOCK, values=values, count=count, sums=sums)
    device.launch(
        "scan_blocks", blocks, block_size=_BLOCK, values=values, count=count, offsets=prefix_sum(device, sums)
    )
    return values


def new_flags(device: Device, count: int) -> Buffer:
    """Flags have one spare element, in which their prefix sum leaves the total."""
    return device.zeros(count + 1, np.int32)


def keep_flagged(device: Device, points: Buffer, flags: Buffer, room: int | None = None) -> Buffer:
    """Given `room` for them, the host does not wait to hear how many they are, and any beyond it are left out."""
    slots = prefix_sum(device, flags)
    kept = device.empty((int(device.download(slots[-1:])[0]) if room is None else room, 4))
    device.launch("keep_points", points.count, points=points, slots=slots, room=len(kept), kept=kept)
    return kept if room is None else kept.using(slots[-1:])
