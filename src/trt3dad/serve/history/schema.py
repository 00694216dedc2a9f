"""The history's tables, and the upgrade of older ones.

`verdicts` holds each result whole. The tables of `_INDEX` repeat what lists and trends need, in rows narrow enough
that a million are read in a moment.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.serve.history.scans import scan_path
from trt3dad.serve.records import Record, failed_measurements

FILE_NAME = "history.sqlite"
APPLICATION_ID = 0x54334448
SCHEMA_VERSION = 2
_TABLES = (
    "verdicts (row INTEGER PRIMARY KEY, id INTEGER NOT NULL, time_s REAL NOT NULL, verdict TEXT NOT NULL, "
    "record TEXT NOT NULL)",
    "stations (banks TEXT PRIMARY KEY, state TEXT NOT NULL)",
)
_INDEX = (
    "facts (row INTEGER PRIMARY KEY, time_s REAL, verdict TEXT, bank TEXT, part INTEGER, cause TEXT, reason TEXT)",
    "defects (row INTEGER, bank_id TEXT, template INTEGER, kind TEXT, x_mm REAL, y_mm REAL, z_mm REAL)",
    # `dimensions` is a JSON list of [name, nominal_mm, tolerance_mm], and a `sample` is one `sample_dtype`.
    "layouts (layout INTEGER PRIMARY KEY, bank TEXT, dimensions TEXT, UNIQUE (bank, dimensions))",
    "measured (row INTEGER PRIMARY KEY, layout INTEGER, sample BLOB)",
    "changes (time_s REAL, change TEXT)",
    "pictures (bank_id TEXT, template INTEGER, jpeg BLOB, projection TEXT, PRIMARY KEY (bank_id, template))",
)
BY_ROW = ("facts", "defects", "measured", "verdicts")
"""The tables that a verdict has rows in."""
WITHDRAWAL = "withdrawal"
"""The cause of a notice that a pass was taken back. It is no part, so counts leave it out."""


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Safe while a station is writing. An older history is read as it is."""
    path = folder if folder.is_file() else folder / FILE_NAME
    if not path.is_file():
        raise Trt3dadError(f"there is no history in {folder}; name the station's folder with --history")
    try:
        with closing(sqlite3.connect(path)) as database:
            version(database, path)
            yield database
    except sqlite3.Error as error:
        raise Trt3dadError(f"{path} cannot be read: {error}") from error


def version(database: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file."""
    application, number, tables = database.execute(
        "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_master)"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise Trt3dadError(f"{path} is another program's database; choose another --history folder")
    if number > SCHEMA_VERSION:
        raise Trt3dadError(f"{path} has format {number}, and this release reads up to {SCHEMA_VERSION}; upgrade it")
    return int(number)


def upgrade(database: sqlite3.Connection, path: Path) -> None:
    """Makes the tables, or brings schema 1 up to date. If it is cut short, the file stays as it was."""
    if (number := version(database, path)) == SCHEMA_VERSION:
        return
    database.execute("PRAGMA auto_vacuum = FULL")  # so that the file shrinks when verdicts are pruned
    with database:
        database.execute("BEGIN IMMEDIATE")
        if number == 0:
            for table in _TABLES:
                database.execute(f"CREATE TABLE {table}")
            database.execute("CREATE INDEX verdicts_by_id ON verdicts (id)")
        else:
            _move_scans_out(database, path)
        build_index(database, "main")
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
    with suppress(sqlite3.OperationalError):  # without room for it, the freed pages are used by later verdicts
        database.execute("VACUUM")


def build_index(database: sqlite3.Connection, schema: str, since_s: float = 0.0) -> None:
    """In the schema `temp`, this lets an older history be queried without changing it."""
    for table in _INDEX:
        database.execute(f"CREATE TABLE {schema}.{table}")
    database.execute(f"CREATE INDEX {schema}.facts_by_time ON facts (time_s, bank, verdict, cause)")
    database.execute(f"CREATE INDEX {schema}.defects_by_row ON defects (row)")
    for row, text in database.execute("SELECT row, record FROM verdicts WHERE time_s >= ?", [since_s]):
        _index(database, row, Record.model_validate_json(text))


def insert(database: sqlite3.Connection, record: Record, text: str) -> int:
    """Returns the verdict's row."""
    values = record.id, record.time.timestamp(), record.verdict, text
    row = database.execute("INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?)", values).lastrowid
    assert row is not None
    _index(database, row, record)
    if record.withdraws is not None:
        _withdraw(database, record)
    return row


def sample_dtype(dimensions: int) -> np.dtype[np.void]:
    """One part's measurements, NaN where there is none."""
    return np.dtype([("time_s", "<f8"), ("values_mm", "<f4", (dimensions,))])


def cause(record: Record) -> str:
    """The one heading that a reject is counted under: `identity`, a measurement, a kind of defect, or a check."""
    if record.verdict != "reject":
        return WITHDRAWAL if record.origin == "withdrawal" else ""
    failed = [name for name, check in record.checks.items() if check.ratio > 1]
    defects = [defect.name or defect.kind for defect in record.defects]
    ranked = [*{"identity"} & set(failed), *failed_measurements(record).values(), *defects, *reversed(failed)]
    return ranked[0] if ranked else "other"


def _index(database: sqlite3.Connection, row: int, record: Record) -> None:
    heading = cause(record)
    facts = row, record.time.timestamp(), record.verdict, record.bank, record.part, heading, record.reason
    database.execute("INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?, ?)", facts)
    if heading == "identity":  # another object's places and sizes say nothing of this part's making
        return
    if record.pose and record.defects:
        T_template_scan = np.array(record.pose.T_template_scan)
        for defect in record.defects:
            at_mm = (T_template_scan[:3] @ [*defect.center_mm, 1]).tolist()
            place = row, record.bank_id, record.pose.template, defect.kind, *at_mm
            database.execute("INSERT INTO defects VALUES (?, ?, ?, ?, ?, ?, ?)", place)
    if record.measurements and record.score is not None:
        layout = json.dumps([(name, m.nominal_mm, m.tolerance_mm) for name, m in record.measurements.items()])
        values_mm = [measurement.value_mm for measurement in record.measurements.values()]
        sample = np.array((record.time.timestamp(), values_mm), sample_dtype(len(values_mm))).tobytes()
        database.execute("INSERT OR IGNORE INTO layouts VALUES (NULL, ?, ?)", [record.bank, layout])
        found = "SELECT ?, layout, ? FROM layouts WHERE bank = ? AND dimensions = ?"
        database.execute(f"INSERT INTO measured {found}", [row, sample, record.bank, layout])


def _withdraw(database: sqlite3.Connection, notice: Record) -> None:
    """The column `verdicts.verdict` stays as it was given, since it names the scan's folder."""
    for row, text in database.execute("SELECT row, record FROM verdicts WHERE id = ?", [notice.withdraws]).fetchall():
        record = Record.model_validate_json(text).withdrawn_by(notice)
        database.execute("UPDATE verdicts SET record = ? WHERE row = ?", [record.model_dump_json(), row])
        database.execute("UPDATE facts SET verdict = ?, reason = ? WHERE row = ?", [record.verdict, record.reason, row])


def _move_scans_out(database: sqlite3.Connection, path: Path) -> None:
    """Schema 1 kept scans in the database, where deleting one cannot make room on a full disk."""
    written = []
    try:
        for row, record_id, npz in database.execute("SELECT row, id, npz FROM scans JOIN verdicts USING (row)"):
            written.append(file := scan_path(path.parent, "reject", record_id, row))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(npz)
    except OSError as error:
        for file in written:
            with suppress(OSError):
                file.unlink()
        raise Trt3dadError(
            f"{path} cannot be upgraded ({error.strerror}), which takes {path.stat().st_size / 1e6:.0f} MB for a "
            "moment; make that room, or choose another --history folder"
        ) from error
    os.sync()
    database.execute("DROP TABLE scans")
