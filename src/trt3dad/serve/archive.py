"""Reading a history: its verdicts and scans, searched, as CSV, and judged again."""

import csv
import math
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO, get_args

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import decode_scan
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.files import FileKind, check_output, replacing
from trt3dad.runtime.result import CheckName, Result, Verdict
from trt3dad.serve.history import reading
from trt3dad.serve.history.scans import scan_path
from trt3dad.serve.history.schema import FILE_NAME, cause, version
from trt3dad.serve.records import Record

PAGE_ROWS = 1000
CSV_DEFECTS = 3
CSV_FILE = FileKind("an export of verdicts", rb"\A(\xef\xbb\xbf)?id,time,part,origin,")
_SCAN_FILE = FileKind("a scan that trt3dad saved", rb"(?s)\APK.{28}trt3dad_scan")
_COLUMNS = ["id", "time", "part", "origin", "source", "bank", "bank_id", "verdict", "reason", "score"]
_DEFECT_COLUMNS = ["kind", "x_mm", "y_mm", "z_mm", "depth_mm", "area_mm2"]
_NOT_TEXT_TO_A_SPREADSHEET = re.compile(r"\s*[=+\-@].*|[\t\r].*|[\d.,/:eE %-]*\d[\d.,/:eE %-]*", re.DOTALL)


@dataclass(frozen=True)
class Selection:
    """Which results are meant. Times without a zone are the station's."""

    since: datetime | None = None
    until: datetime | None = None
    verdict: Verdict | None = None
    bank: str | None = None
    part: int | None = None
    reason: str | None = None
    """Words in the reason, in any case, or the heading that a reject is counted under."""

    def where(self) -> tuple[str, list[Any]]:
        """A condition on the table `facts`, with its values."""
        tests = {
            "time_s >= ?": self.since and self.since.timestamp(),
            "time_s < ?": self.until and self.until.timestamp(),
            "verdict = ?": self.verdict,
            "bank = ?": self.bank,
            "part = ?": self.part,
            "reason != '' AND (instr(lower(reason), lower(?)) OR cause = ?)": self.reason,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        values = [value for test, value in given.items() for _ in range(test.count("?"))]
        return " AND ".join(given) or "1", values

    def holds(self, record: Record) -> bool:
        time_s, reason = record.time.timestamp(), self.reason
        return (
            (self.since is None or time_s >= self.since.timestamp())
            and (self.until is None or time_s < self.until.timestamp())
            and self.verdict in (None, record.verdict)
            and self.bank in (None, record.bank)
            and self.part in (None, record.part)
            and (reason is None or reason.lower() in record.reason.lower() or reason == cause(record))
        )


def check_time(time: datetime | None) -> datetime | None:
    """Near the calendar's ends, a time cannot be moved between zones."""
    if time and not 1970 <= time.year < 9000:
        raise ValueError("the year must be from 1970 to 8999")
    return time


def read_records(folder: Path, since: datetime | None = None, until: datetime | None = None) -> Iterator[Record]:
    """Oldest first, a page at a time: a long read would keep the station's write-ahead log from being reused."""
    query = "SELECT row, record FROM verdicts WHERE row > ? AND time_s >= ? AND time_s < ? ORDER BY row LIMIT ?"
    last_row, span_s = 0, [since.timestamp() if since else 0, until.timestamp() if until else float("inf")]
    with reading(folder) as database:
        while page := database.execute(query, [last_row, *span_s, PAGE_ROWS]).fetchall():
            last_row = page[-1][0]
            yield from (Record.model_validate_json(text) for _, text in page)


def search(folder: Path, selection: Selection, limit: int, before: int | None = None) -> list[Record]:
    """The newest results that match, from those that came before the result with the id `before`."""
    where, values = selection.where()
    with reading(folder) as database:
        if before is not None:
            newest = "SELECT row FROM verdicts WHERE id < ? ORDER BY id DESC LIMIT 1"
            where, values = f"row <= ({newest}) AND {where}", [before, *values]
        # Walking back from the newest row finds a page at once; the index on time would have to sort every match.
        rows = f"SELECT row FROM facts NOT INDEXED WHERE {where} ORDER BY row DESC LIMIT {limit:d}"
        found = database.execute(f"SELECT record FROM verdicts WHERE row IN ({rows}) ORDER BY row DESC", values)
        return [Record.model_validate_json(text) for (text,) in found]


def find_record(folder: Path, record_id: int) -> Record | None:
    with reading(folder) as database:
        found = database.execute("SELECT record FROM verdicts WHERE id = ?", [record_id]).fetchone()
    return Record.model_validate_json(found[0]) if found else None


def judged_files(folder: Path) -> Iterator[tuple[str, datetime | None, float]]:
    """Each judged file: its path, its `file_time`, and when it was last judged, in seconds since the epoch."""
    if not (folder / FILE_NAME).is_file():
        return
    query = """SELECT json_extract(record, '$.source'), json_extract(record, '$.file_time') AS file_time, max(time_s)
        FROM verdicts WHERE file_time IS NOT NULL OR json_type(record, '$.file_time') IS NULL GROUP BY 1, 2"""
    with reading(folder) as database:
        for source, text, time_s in database.execute(query):
            yield source, text and datetime.fromisoformat(text.replace("Z", "+00:00")), time_s


def pruned_until_s(folder: Path) -> float:
    """The time of the oldest verdict, if the cap has taken some before it."""
    if not (folder / FILE_NAME).is_file():
        return -math.inf
    with reading(folder) as database:
        row, time_s = database.execute("SELECT min(row), time_s FROM verdicts").fetchone()
    return time_s if row and row > 1 else -math.inf


def read_scan_bytes(folder: Path, record_id: int) -> bytes | None:
    """A result's scan as an .npz file, if the history still has it."""
    with reading(folder) as database:
        return _scan_bytes(database, folder, record_id)


def find_scan(folder: Path, record_id: int) -> Path | None:
    with reading(folder) as database:
        return _scan_file(database, folder, record_id)


def _scan_file(database: sqlite3.Connection, folder: Path, record_id: int) -> Path | None:
    found = database.execute("SELECT verdict, id, row FROM verdicts WHERE id = ?", [record_id]).fetchone()
    path = scan_path(folder.parent if folder.is_file() else folder, *found) if found else None
    return path if path and path.is_file() else None


def _scan_bytes(database: sqlite3.Connection, folder: Path, record_id: int) -> bytes | None:
    if version(database, folder) == 1:
        found = database.execute("SELECT npz FROM verdicts JOIN scans USING (row) WHERE id = ?", [record_id]).fetchone()
        return found[0] if found else None
    with suppress(FileNotFoundError):  # the cap can take it at any moment
        if path := _scan_file(database, folder, record_id):
            return path.read_bytes()
    return None


def save_scan(folder: Path, record_id: int, out: Path) -> None:
    check_output(out, _SCAN_FILE)
    if (npz := read_scan_bytes(folder, record_id)) is None:
        raise Trt3dadError(f"{folder} holds no scan for {record_id}; only the newest results keep theirs")
    with replacing(out) as scratch:
        scratch.write_bytes(npz)


def replay(
    folder: Path, detector: Detector, since: datetime | None = None, bank: str | None = None
) -> Iterator[tuple[Record, Result]]:
    """Each stored reject, or each of the bank of this name, with what `detector` says of it."""
    rejects = Selection(verdict="reject", bank=bank)
    with reading(folder) as database:
        for record in filter(rejects.holds, read_records(folder, since)):
            if npz := _scan_bytes(database, folder, record.id):
                yield record, detector.inspect(decode_scan(npz, f"{record.id}.npz"), source=record.source)


def check_bank_name(folder: Path, name: str) -> None:
    with reading(folder) as database:
        banks = "SELECT json_extract(record, '$.bank') AS bank FROM verdicts"
        banks = "SELECT bank FROM facts" if version(database, folder) > 1 else banks
        known = sorted(bank for (bank,) in database.execute(f"SELECT DISTINCT bank FROM ({banks})") if bank)
    if name not in known:
        remedy = f"choose from {', '.join(known)}" if known else "check --history"
        raise Trt3dadError(f"{folder} holds no result of a bank called {name}; {remedy}")


def measurement_names(folder: Path) -> list[str]:
    """Of every measurement that the history has known, in the order in which they first came."""
    query = "SELECT DISTINCT json_extract(value, '$[0]') FROM layouts, json_each(dimensions) ORDER BY layout, key"
    with reading(folder) as database:
        return [name for (name,) in database.execute(query)] if version(database, folder) > 1 else []


def write_csv(records: Iterable[Record], file: TextIO, measurements: Iterable[str] = ()) -> int:
    """One row a result, with its first defects and a column for each of the named measurements."""
    writer, names, count = csv.writer(file), list(measurements), 0
    checks = [(check, value) for check in get_args(CheckName) for value in ("score", "limit")]
    header = [*_COLUMNS, *map("_".join, checks), "defects", "points", "latency_ms", "coverage"]
    header += [f"defect_{number}_{name}" for number in range(1, CSV_DEFECTS + 1) for name in _DEFECT_COLUMNS]
    writer.writerow(map(_as_text, header + [f"{name}_mm" for name in names]))
    for record in records:
        values = record.model_dump(mode="json")
        row = [values[name] for name in _COLUMNS]
        row += [values["checks"].get(check, {}).get(value) for check, value in checks]
        row += [len(record.defects), record.points, record.latency_ms, record.coverage]
        for defect in record.defects[:CSV_DEFECTS]:
            row += [defect.kind, *defect.center_mm, defect.depth_mm, defect.area_mm2]
        row += [None] * (len(header) - len(row))
        row += [values["measurements"].get(name, {}).get("value_mm") for name in names]
        writer.writerow(map(_as_text, row))
        count += 1
    return count


def _as_text(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula, or rounding it as a number."""
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT_TO_A_SPREADSHEET.fullmatch(value) else value
