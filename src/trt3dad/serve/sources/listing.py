"""What comes, changes and goes in a folder. Each version of a file that rests there is one scan."""

import fcntl
import os
import signal
import stat
import sys
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import SCAN_SUFFIXES

SETTLE_S = 0.1
_ENDING_BYTES = 4096


class Memory:
    """Which files have been judged, each known by its path and time of writing. This one remembers none."""

    def holds(self, path: Path, file_time: datetime) -> bool:
        """Asked of each file that is put into the folder, once it rests."""
        return False

    def leaves_alone(self, found: dict[Path, datetime]) -> set[Path]:
        """Asked of the files that a folder holds when it is first seen."""
        return set()


class Version(NamedTuple):
    size: int
    modified_ns: int
    inode: int

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.modified_ns / 1e9, timezone.utc)


@dataclass(eq=False)
class Entry:
    path: Path
    version: Version
    appeared_s: float
    changed_s: float
    ending: int | None = None
    """A checksum of its last bytes, taken once it has rested."""
    earlier: "Entry | None" = None
    """The version before, until it shows whether this one completes it or replaces it."""
    late: bool = False
    """It was there when the folder was first seen, or has come back with the whole folder."""
    same_tick: bool = False
    """It replaced a file of another size and the same coarse time, so what is remembered of that is not of this."""
    gone: bool = False
    unreadable: bool = False


class Listing:
    """Any thread may call its methods.

    A file's times cannot tell an old scan from a new one: copies keep them, and a server has its own clock. The
    folder's identity can. A share that is mounted is another folder, and what it holds is found, as at the start.
    """

    def __init__(self, path: Path, memory: Memory) -> None:
        """`path` may also be a single file."""
        self.path, self.is_file = path, path.is_file()
        self.looked_s = -float("inf")
        self._memory, self._lock = memory, threading.Lock()
        self._identity: tuple[int, int] | None = None
        self._versions: dict[Path, Version] = {}
        self._newest: dict[Path, Entry] = {}
        self._waiting: dict[Entry, None] = {}
        self._away: dict[Path, Version] = {}
        """What the folder held when it last fell empty, as the mount point of a lost share does."""
        self.look()

    def look(self) -> None:
        with self._lock:
            started_s = time.perf_counter()
            before, (self._versions, is_another) = self._versions, self._list()
            vanished = {before[path]: path for path in before.keys() - self._versions.keys()}
            if before and not self._versions:
                self._away = before
            now_s = time.perf_counter()
            new = {path: version.time for path, version in self._versions.items() if before.get(path) != version}
            left_alone = self._memory.leaves_alone(new) if is_another else set()
            for path in sorted(new):
                if old_name := vanished.pop(self._versions[path], None):
                    self._rename(old_name, path)
                elif path in left_alone:
                    self._remove(path)
                else:
                    self._change(path, before.get(path), now_s, found=is_another)
            for path in vanished.values():
                self._remove(path)
            for entry in list(self._newest.values()):
                if entry.ending is None and now_s - entry.changed_s >= SETTLE_S:
                    self._rest(entry)
            self.looked_s = started_s

    def waiting(self) -> list[Entry]:
        """In the order of their coming, and of their names where they came together."""
        with self._lock:
            return list(self._waiting)

    def undelivered_s(self) -> list[float]:
        return [entry.appeared_s for entry in self.waiting()]

    def finish(self, entry: Entry) -> None:
        with self._lock:
            self._waiting.pop(entry, None)
            if self._newest.get(entry.path) is entry:
                del self._newest[entry.path]

    def has_namesake(self, path: Path) -> bool:
        return any(other in self._versions for suffix in SCAN_SUFFIXES if (other := path.with_suffix(suffix)) != path)

    def _list(self) -> tuple[dict[Path, Version], bool]:
        """And whether the folder is another than when the last listing began, so that a mount amid one is seen too."""
        try:
            identity = self._identify()
            paths = [self.path] if self.is_file else filter(_may_be_a_scan, list(self.path.iterdir()))
            versions = {path: version for path in paths if (version := version_of(path))}
            is_another, self._identity = self._identify() != self._identity, identity
        except OSError as error:
            raise Trt3dadError(f"{self.path} cannot be listed: {error.strerror}") from error
        return versions, is_another

    def _identify(self) -> tuple[int, int]:
        status = (self.path.parent if self.is_file else self.path).stat()
        return status.st_dev, status.st_ino

    def _change(self, path: Path, old: Version | None, now_s: float, found: bool) -> None:
        version, entry = self._versions[path], self._newest.get(path)
        # A server's clock may differ from ours, so our own last look bounds the file's age.
        changed_s = min(max(now_s - _age_s(path), self.looked_s), now_s)
        if entry and entry.ending is None:
            entry.version, entry.changed_s, entry.late = version, now_s, entry.late or found
        else:
            is_back = path in self._away and self._away[path].modified_ns == version.modified_ns
            entry = Entry(path, version, now_s, changed_s, earlier=entry, late=found or is_back)
            entry.same_tick = old is not None and old.modified_ns == version.modified_ns and old.size != version.size
            self._newest[path], self._waiting[entry] = entry, None

    def _rename(self, old_name: Path, path: Path) -> None:
        self._remove(path)
        if entry := self._newest.pop(old_name, None):
            entry.path, self._newest[path] = path, entry

    def _remove(self, path: Path) -> None:
        if entry := self._newest.pop(path, None):
            if entry.earlier:
                entry.earlier.gone = True
            if entry.ending is None:  # a writer's scratch file
                del self._waiting[entry]
            else:
                entry.gone = True

    def _rest(self, entry: Entry) -> None:
        if is_being_written(entry.path):
            return
        # Asked only now, since a copy is given its time last.
        if not entry.same_tick and self._memory.holds(entry.path, entry.version.time):
            self._remove(entry.path)
            return
        entry.ending = _ending(entry.path, entry.version.size)
        if earlier := entry.earlier:
            entry.earlier, size = None, earlier.version.size
            if size < entry.version.size and _ending(entry.path, size) == earlier.ending:
                entry.appeared_s = earlier.appeared_s
                self._waiting.pop(earlier, None)
            else:
                earlier.gone = True


def version_of(path: Path) -> Version | None:
    with suppress(OSError):
        if not stat.S_ISDIR((status := path.stat()).st_mode):
            return Version(status.st_size, status.st_mtime_ns, status.st_ino)
    return None


def is_being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. False where leases are not to be had."""
    if sys.platform == "linux":
        with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease would otherwise kill us with SIGIO
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False


def _may_be_a_scan(path: Path) -> bool:
    """rsync, editors and Excel write under a hidden name."""
    return path.suffix.lower() in SCAN_SUFFIXES and not path.name.startswith((".", "~$"))


def _age_s(path: Path) -> float:
    with suppress(OSError):
        return time.time() - path.stat().st_ctime
    return 0.0


def _ending(path: Path, size: int) -> int:
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return zlib.crc32(os.pread(file.fileno(), min(size, _ENDING_BYTES), max(size - _ENDING_BYTES, 0)))
    return 0
