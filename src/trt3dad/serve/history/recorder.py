"""Writes verdicts and scans, keeps them under the cap, and rides out a failing disk."""

import errno
import json
import os
import shutil
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import encode_scan
from trt3dad.runtime.files import replacing
from trt3dad.serve.allowance import Allowance
from trt3dad.serve.health import Health
from trt3dad.serve.history import schema
from trt3dad.serve.history.scans import FOLDER_NAME, KEPT, ScanStore
from trt3dad.serve.records import Change, Judged

SYNC_S = 1.0
MAX_HELD_VERDICTS = 100_000
MAX_HELD_SCANS = 32
LOG_SHARE = 0.1
"""Of the cap, left for SQLite's write-ahead log."""
SPARE_BYTES = 200e6
"""Scans leave this much of the disk free, or a quarter of a smaller one."""
PASS_SHARE = 0.05
"""Of one core, for packing the scans of parts that were not rejected. Beyond it, a sample of them is kept."""
LOSS_SHOWN_S = 60.0
_DISK_ERRORS = (sqlite3.Error, OSError)


class Recorder:
    """Commits each verdict before it is announced. While the disk fails, it holds them and keeps trying."""

    def __init__(self, folder: Path, cap_mb: float, station: str, health: Health, recent_scans: int = 200) -> None:
        self.last_id = 0
        self.last_run: dict[str, Any] = {}
        self._folder, self._path, self._cap_bytes = folder, folder / schema.FILE_NAME, cap_mb * 1e6
        self._station, self._health, self._recent_scans = station, health, recent_scans
        self._verdicts: deque[Judged] = deque()
        self._scans: deque[Judged] = deque()
        self._changes: deque[Change] = deque()
        self._overflowed = self._failed_scans = 0
        self._statements: deque[tuple[str, Sequence[Any]]] = deque()
        self._database: sqlite3.Connection | None = None
        self._store = ScanStore(folder, recent_scans)
        self._packing = Allowance(PASS_SHARE, burst_s=2.0)
        self._state: dict[str, Any] = {}
        self._retry_s = self._sync_s = self._fault_until_s = 0.0
        with suppress(*_DISK_ERRORS):  # a file that is no history of ours is refused; the disk's errors are faults
            self._connect()
        self._attempt(self._recall)

    def remember(self, facts: dict[str, str]) -> None:
        self._state = {**self._state, "stop": "unclean", **facts}
        self.write("REPLACE INTO stations VALUES (?, ?)", [self._station, json.dumps(self._state)])
        self._sync_s = 0.0

    def write(self, statement: str, values: Sequence[Any]) -> None:
        """Safe from any thread. For what a later run can do without; it is committed at the next `catch_up`."""
        self._statements.append((statement, values))

    def record_change(self, change: Change) -> None:
        """Safe from any thread."""
        self._changes.append(change)

    def record(self, judged: Judged) -> None:
        record = judged.record.model_copy(update={"point_scores": None})
        self._verdicts.append(judged._replace(record=record, scan=None))
        if len(self._verdicts) > MAX_HELD_VERDICTS:
            self._verdicts.popleft()
            self._overflowed += 1
            self._health.dropped["history"] += 1
        self._attempt(self._write_verdicts)
        spare = self._recent_scans and not (self._verdicts or self._packing.wait_s)
        if judged.scan is not None and record.verdict in KEPT and (record.verdict == "reject" or spare):
            self._scans.append(judged._replace(record=record))
        if len(self._scans) > MAX_HELD_SCANS:
            self._scans.popleft()
            self._health.dropped["history"] += 1

    def catch_up(self) -> None:
        """The slower work, done once the verdict is out: scans, the cap, and the flush that outlasts a power cut."""
        self._attempt(self._catch_up)

    def close(self) -> None:
        if self._state:
            self.remember({"stop": "clean"})
        self._retry_s = self._sync_s = 0.0
        self.catch_up()
        if self._database:
            self._database.close()

    def losses(self) -> dict[str, Callable[[], int]]:
        """What has not reached the disk. The counts are final after `close`."""
        return {
            "verdicts": lambda: self._overflowed + len(self._verdicts),
            "bank changes": self._changes.__len__,
            "scans": lambda: self._failed_scans + len(self._scans),
        }

    def _attempt(self, work: Callable[[sqlite3.Connection], None]) -> None:
        """Scans give way to the work if the disk is full. Any other failure is a fault, and rests the disk a while."""
        while time.monotonic() >= self._retry_s:
            try:
                return work(self._checked_database())
            except (*_DISK_ERRORS, Trt3dadError) as error:
                with suppress(OSError):
                    if self._is_full(error) and self._store.free(self._store.nbytes / 10):
                        continue
                self._retry_s, self._sync_s = time.monotonic() + SYNC_S, 0.0
                self._health.fail("history", f"{self._path} cannot be written ({error}); verdicts are held in memory")
        return None

    def _is_full(self, error: Exception) -> bool:
        over_quota = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error)
        return over_quota or shutil.disk_usage(self._folder).free == 0

    def _checked_database(self) -> sqlite3.Connection:
        """An open file takes writes even when it has been deleted or made read-only, so look at its path each time."""
        if self._database and not (self._path.exists() and os.path.samestat(self._path.stat(), self._opened)):
            self._rescue(self._database)
        database = self._database or self._connect()
        if not (os.access(self._folder, os.W_OK) and os.access(self._path, os.W_OK)):
            raise OSError("it is read-only")
        return database

    def _rescue(self, database: sqlite3.Connection) -> None:
        """The deleted file is still open here, so its verdicts can be put back."""
        if not self._path.exists():
            with replacing(self._path) as scratch, closing(sqlite3.connect(scratch)) as copy:
                database.backup(copy)
                for suffix in ("-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            outcome = "was deleted or moved; its verdicts have been put back, but no scans that went with it"
        else:
            outcome = "was replaced; verdicts go to the new file"
        database.close()
        self._database = None
        self._show_loss(f"{self._path} {outcome}")

    def _show_loss(self, message: str) -> None:
        """Nothing will mend it, so its fault stands long enough to be seen."""
        self._fault_until_s = time.monotonic() + LOSS_SHOWN_S
        self._health.fail("history", message)

    @contextmanager
    def _scan_failures(self, scans_lost: int) -> Iterator[None]:
        """They are reported and never retried, so that nothing waits behind them."""
        try:
            yield
        except (OSError, Trt3dadError) as error:
            self._failed_scans += scans_lost
            if scans_lost:
                self._health.dropped["history"] += scans_lost
            self._show_loss(f"scans cannot be kept in {self._folder / FOLDER_NAME} ({error}); make it writable")

    def _connect(self) -> sqlite3.Connection:
        self._folder.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=0.5, check_same_thread=False)
        try:
            database.execute("PRAGMA secure_delete = OFF")  # some builds would rewrite every page that is freed
            schema.upgrade(database, self._path)
            log_bytes = int(min(self._cap_bytes * LOG_SHARE / 2, 16e6))
            database.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = {log_bytes};"
                f"PRAGMA wal_autocheckpoint = {max(log_bytes // 4096, 1)};"
            )
            self._opened, self._store = self._path.stat(), ScanStore(self._folder, self._recent_scans)
        except BaseException:
            database.close()
            raise
        self._database = database
        return database

    def _recall(self, database: sqlite3.Connection) -> None:
        self.last_id = database.execute("SELECT coalesce(max(id), 0) FROM verdicts").fetchone()[0]
        found = database.execute("SELECT state FROM stations WHERE banks = ?", [self._station]).fetchone()
        self.last_run = json.loads(found[0]) if found else {}

    def _write_verdicts(self, database: sqlite3.Connection) -> None:
        with database:
            for judged in self._verdicts:
                schema.insert(database, judged.record, judged.json)
        self._verdicts.clear()

    def _catch_up(self, database: sqlite3.Connection) -> None:
        self._write_verdicts(database)
        while self._changes:
            with database:
                change = self._changes[0]
                database.execute(
                    "INSERT INTO changes VALUES (?, ?)", [change.time.timestamp(), change.model_dump_json()]
                )
            self._changes.popleft()
        while self._statements:
            with database:
                database.execute(*self._statements[0])
            self._statements.popleft()
        if flush := time.monotonic() > self._sync_s:
            database.execute("PRAGMA wal_checkpoint(PASSIVE)")
        with self._scan_failures(scans_lost=0):
            self._make_room(database, 0)
        while self._scans:
            with self._scan_failures(scans_lost=1):
                self._write_scan(database, self._scans[0])
            self._scans.popleft()
        if flush:
            self._store.sync()
            self._sync_s = time.monotonic() + SYNC_S
            if time.monotonic() > self._fault_until_s:
                self._health.clear("history")

    def _write_scan(self, database: sqlite3.Connection, judged: Judged) -> None:
        """A scan that finds no room is only counted: it must never hold a verdict up."""
        record, started_s = judged.record, time.thread_time()
        assert judged.scan is not None
        npz = encode_scan(judged.scan)
        if record.verdict != "reject":
            self._packing.spend(time.thread_time() - started_s)
        (row,) = database.execute("SELECT max(row) FROM verdicts WHERE id = ?", [record.id]).fetchone()
        if row and len(npz) <= self._cap_bytes / 4 and self._make_room(database, len(npz)):
            try:
                return self._store.add(record.verdict, record.id, row, npz)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                self._store.free(2 * len(npz))
        if record.verdict == "reject":
            self._health.dropped["history"] += 1
        return None

    def _make_room(self, database: sqlite3.Connection, wanted_bytes: int) -> bool:
        """The oldest scans go first. Verdicts go only at the cap, and only once they alone fill half of it."""
        disk = shutil.disk_usage(self._folder)
        if (short_bytes := min(SPARE_BYTES, disk.total / 4) + wanted_bytes - disk.free) > 0:
            before_bytes = self._store.nbytes
            self._store.free(short_bytes)
            if before_bytes < short_bytes and wanted_bytes:
                return False
        used = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        while True:
            (verdict_bytes,) = database.execute(used).fetchone()
            over_bytes = verdict_bytes + self._store.nbytes + wanted_bytes - self._cap_bytes * (1 - LOG_SHARE)
            if over_bytes <= 0:
                return True
            scans_went = verdict_bytes < self._cap_bytes / 2 and self._store.free(over_bytes)
            if not (scans_went or self._prune(database)):
                return False

    def _prune(self, database: sqlite3.Connection) -> bool:
        """Deletes a few of the oldest verdicts: few enough that the line does not wait."""
        first, last = database.execute("SELECT (SELECT min(row) FROM verdicts), max(row) FROM verdicts").fetchone()
        if first == last:
            return False
        last = first + min((last - first) // 100, 1000)
        with database:
            for table in schema.BY_ROW:
                database.execute(f"DELETE FROM {table} WHERE row <= ?", [last])
        self._store.forget(last)
        return True
