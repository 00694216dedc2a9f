"""A watched folder: what is there, then what arrives, each file once and only when it is whole."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.scans import READERS, SCAN_SUFFIXES, is_scan_file, read_scan
from trt3dad.runtime.camera import AnyCamera
from trt3dad.serve.sources.base import POLL_S, Frame

SETTLE_S = 0.1
UNSIZED_SETTLE_S = 2.0
"""Tables and OBJ files do not declare their length, so half of one reads as well as the whole."""
PATIENCE_S = 5.0
"""How long a file that cannot be read may still be completed."""


class _Version(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int


class WatchedFolder:
    def __init__(self, path: Path, camera: Callable[[], AnyCamera | None], once: bool) -> None:
        """`path` may also be a single file. With `once`, the source ends when nothing is left to wait for."""
        self._path, self._camera, self._once = path, camera, once
        self._is_file = path.is_file()
        self._done: dict[Path, tuple[int, int]] = {}
        self._first_seen: dict[Path, tuple[_Version, float]] = {}
        self._unreadable: dict[Path, _Version] = {}

    def frames(self) -> Iterator[Frame | None]:
        while True:
            started_s = time.monotonic()
            waiting = self._list_new()
            pause_s = max(POLL_S, 10 * (time.monotonic() - started_s))  # so that a huge folder costs a tenth of a core
            if self._once and not waiting:
                return
            for path in waiting:
                if frame := self._take(path):
                    pause_s = 0
                    yield frame
            yield None
            time.sleep(pause_s)

    def _list_new(self) -> list[Path]:
        try:
            paths = [self._path] if self._is_file else list(self._path.iterdir())
        except OSError as error:
            raise Trt3dadError(f"{self._path} cannot be listed: {error.strerror}") from error
        # rsync and editors write under a hidden name, and rename when they have finished.
        scans = (
            p for p in paths if self._is_file or (p.suffix.lower() in SCAN_SUFFIXES and not p.name.startswith("."))
        )
        present = {path: version for path in scans if (version := _version(path))}
        self._done = {path: done for path, done in self._done.items() if path in present}
        new = {path: version for path, version in present.items() if self._done.get(path) != version[:2]}
        self._first_seen = {path: self._seen(path, version) for path, version in new.items()}
        self._unreadable = {path: version for path, version in self._unreadable.items() if path in new}
        return sorted(new)

    def _seen(self, path: Path, version: _Version) -> tuple[_Version, float]:
        """The file's version and since when it has been so. A server's clock may differ, so ours bounds the wait."""
        if (known := self._first_seen.get(path)) and known[0] == version:
            return known
        age_s = 0.0 if known else max(time.time() - max(version[1:]) / 1e9, 0)
        return version, time.monotonic() - age_s

    def _take(self, path: Path) -> Frame | None:
        version, since_s = self._first_seen[path]
        quiet_s = time.monotonic() - since_s
        unsized = READERS.get(path.suffix.lower()) in ("table", "obj")
        if quiet_s < (UNSIZED_SETTLE_S if unsized else SETTLE_S) or _is_being_written(path):
            return None
        if quiet_s < PATIENCE_S and self._unreadable.get(path) == version:
            return None
        frame = None
        try:
            if self._is_file or is_scan_file(path):
                frame = Frame(str(path), read_scan(path, self._camera()))
        except ScanError as error:
            if quiet_s < PATIENCE_S:
                self._unreadable[path] = version
                return None
            frame = Frame(str(path), error)
        if _version(path) != version:
            return None
        self._done[path] = version[:2]
        return frame


def _version(path: Path) -> _Version | None:
    with suppress(OSError):
        status = path.stat()
        return _Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


def _is_being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. False where leases are not to be had."""
    if sys.platform == "linux":
        with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease would otherwise kill us with SIGIO
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False
