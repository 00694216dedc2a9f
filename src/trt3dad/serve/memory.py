"""Gives back the memory that an unusually large scan took."""

import ctypes
import threading
from contextlib import suppress

from trt3dad.serve.inbox import UnavailableError
from trt3dad.serve.records import Judged
from trt3dad.serve.station import Station

LARGE_POINTS = 1_500_000
QUIET_S = 2.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # as in glibc's malloc.h


class Sweeper:
    """The device's pool keeps what it was given. That suits a stream of large scans, so wait until none follows."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._timer: threading.Timer | None = None

    def publish(self, judged: Judged) -> None:
        if judged.scan is not None and len(judged.scan) > LARGE_POINTS:
            self.close()
            self._timer = threading.Timer(QUIET_S, self._sweep)
            self._timer.start()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _sweep(self) -> None:
        with suppress(UnavailableError):
            self._station.release_memory().add_done_callback(lambda _: _trim_heap())


def share_one_heap() -> None:
    """Call it before any thread starts. glibc gives each a heap of its own, whose free end a sweep cannot trim."""
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        # The most that glibc would choose by itself, so that each scan reuses the pages of the one before.
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _trim_heap() -> None:
    with suppress(AttributeError):  # only glibc has it, and only glibc needs it
        ctypes.CDLL(None).malloc_trim(0)
