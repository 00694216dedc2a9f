"""Runs the page's work one piece at a time, and holds it to a share of the time while the line is busy."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trt3dad.serve.allowance import Allowance
from trt3dad.serve.inbox import UnavailableError
from trt3dad.serve.tally import Tally

T = TypeVar("T")
MAX_WAITING = 32
LONGEST_WAIT_S = 5.0


class Pacer:
    def __init__(self, tally: Tally, share: float, burst_s: float) -> None:
        self._allowance = Allowance(share, burst_s)
        self._tally = tally
        self._thread = ThreadPoolExecutor(1, "page")
        """At normal priority: a starved thread that held the interpreter's lock would stall inspection too."""
        self._turn = asyncio.Lock()
        self._waiting = 0

    @property
    def wait_s(self) -> float:
        return self._allowance.wait_s if self._tally.busy else 0.0

    async def run(self, work: Callable[[], T]) -> T:
        if self._waiting >= MAX_WAITING:
            raise UnavailableError("too many requests are waiting; try again")
        self._waiting += 1
        try:
            async with self._turn:
                await asyncio.sleep(min(self.wait_s, LONGEST_WAIT_S))
                return await asyncio.wrap_future(self._thread.submit(self._timed, work))
        finally:
            self._waiting -= 1

    def _timed(self, work: Callable[[], T]) -> T:
        """By the clock, which also counts an inspection that the work asks for, and a wait for a core."""
        started_s = time.monotonic()
        try:
            return work()
        finally:
            if self._tally.busy:
                self._allowance.spend(time.monotonic() - started_s)
