"""Lines on standard output, written by a thread of their own so that a stalled reader stalls nothing else."""

import os
import queue
import threading
import time
from collections.abc import Callable

from trt3dad.serve.health import Health

BEHIND_LINES = 256
MAX_HELD_LINES = 20_000


class LineWriter:
    def __init__(self, descriptor: int, health: Health, on_closed: Callable[[], None]) -> None:
        self._descriptor, self._health, self._on_closed = descriptor, health, on_closed
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="stdout", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        held = self._lines.qsize()
        if held >= BEHIND_LINES:
            self._health.fail("stdout", "standard output is not being read")
        if held < MAX_HELD_LINES:
            self._lines.put(line)
        else:
            self._health.dropped["stdout"] += 1

    def finish(self, give_up: Callable[[], bool]) -> int:
        """Waits for the reader, and says how many lines it never got. One that closed the pipe wanted no more."""
        self._lines.put(None)
        self._thread.join(1.0)
        while self._thread.is_alive() and not give_up():
            self._thread.join(1.0)
        return self._lines.qsize() * self._thread.is_alive() + self._health.dropped["stdout"]

    def _run(self) -> None:
        while (line := self._lines.get()) is not None:
            # Unbuffered: a thread stuck inside sys.stdout would hold its lock against the interpreter's exit.
            data = f"{line}\n".encode()
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BrokenPipeError:
                    self._on_closed()
                    return
                except OSError as error:
                    self._health.fail("stdout", f"standard output cannot be written: {error.strerror}")
                    time.sleep(0.5)
            if self._lines.empty():
                self._health.clear("stdout")
