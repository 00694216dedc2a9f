"""The few items of many that a kernel has marked, so that the host need not fetch them all."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device

_USUAL_SHARE, _USUAL_ROWS = 1 / 64, 256  # that are fetched before their number is known


Listed: TypeAlias = tuple[list[int], Array]
"""A list's counts, and its rows of ints in the order of their first column."""


def begin_list(
    device: Device, kernel: str, count: int, shape: tuple[int, int], /, **arguments: Any
) -> Callable[[], Listed]:
    """Launches a kernel that may `append` so many rows to its `list`. A short list comes with the next wait."""
    listed = device.empty((1 + shape[0], shape[1]), np.int32)
    device.clear(listed[:1])
    device.launch(kernel, count, list=listed, **arguments)
    fetch_usual = device.download_later(listed[: _USUAL_ROWS + int(_USUAL_SHARE * shape[0])])

    def fetch() -> Listed:
        rows = fetch_usual()
        counts = rows[0].tolist()
        if counts[0] >= len(rows):
            rows = device.download(listed[: 1 + counts[0]])
        rows = rows[1 : 1 + counts[0]]
        return counts, rows.take(rows[:, 0].argsort(), axis=0)

    return fetch
