"""Sums up a stretch of the history.

Every query returns few rows. Python's sqlite3 takes the interpreter's lock anew for each, which would slow the line.
"""

import json
import math
import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.serve.archive import Selection
from trt3dad.serve.history import reading, schema
from trt3dad.serve.records import Change
from trt3dad.serve.trends.capability import ControlChart, control_chart

HOUR_S, DAY_S = 3600, 86400
SHIFT = timedelta(hours=8)
MAX_SLOTS = 72
MAX_DEFECTS = 1500
MAX_MAPS = 3
MAX_SAMPLES = 200_000


class Counts(NamedTuple):
    passed: int
    rejected: int
    invalid: int

    @property
    def yield_share(self) -> float | None:
        return self.passed / (self.passed + self.rejected) if self.passed + self.rejected else None


@dataclass(frozen=True)
class DefectMap:
    jpeg: bytes | None
    aspect: float
    kinds: list[str]
    places: Array
    """(N, 2): across and down the picture, from 0 to 1."""


@dataclass(frozen=True)
class PartTrends:
    bank: str
    counts: Counts
    causes: list[tuple[str, int]]
    maps: list[DefectMap]
    charts: list[ControlChart]


@dataclass(frozen=True)
class Trends:
    since: datetime
    until: datetime
    counts: Counts
    slot_s: int
    slots: list[tuple[datetime, Counts]]
    parts: list[PartTrends]
    changes: list[Change]


def summarise(folder: Path, since: datetime | None, until: datetime | None, bank: str | None = None) -> Trends:
    """By default, a shift that ends now. Hours and days are those of the time zone of `since`."""
    until = until or datetime.now()
    since = since or until - SHIFT
    zone = since.tzinfo or since.astimezone().tzinfo
    since, until = since.astimezone(zone), until.astimezone(zone)
    if until <= since:
        raise Trt3dadError(f"the time from {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} is empty; begin earlier")
    with reading(folder) as database:
        if schema.version(database, folder) == 1:
            schema.build_index(database, "temp", since.timestamp())
        slot_s, edges = _slot_edges(since, until, zone)
        slots = [
            (start, _count(database, Selection(max(start, since), min(end, until), bank=bank)))
            for start, end in pairwise(edges)
        ]
        where, values = Selection(since, until, bank=bank).where()
        banks = sorted(name for (name,) in database.execute(f"SELECT DISTINCT bank FROM facts WHERE {where}", values))
        parts = [_part_trends(database, Selection(since, until, bank=name)) for name in banks]
        changes = [c for c in read_changes(database) if since <= c.time < until and bank in (None, c.bank)]
    total = Counts(*(sum(part.counts[column] for part in parts) for column in range(3)))
    return Trends(since, until, total, slot_s, slots, parts, changes)


def read_changes(database: sqlite3.Connection) -> list[Change]:
    """The newest first."""
    found = database.execute("SELECT change FROM changes ORDER BY rowid DESC")
    return [Change.model_validate_json(text) for (text,) in found]


def _slot_edges(since: datetime, until: datetime, zone: tzinfo | None) -> tuple[int, list[datetime]]:
    span_s, start = (until - since).total_seconds(), since.replace(minute=0, second=0, microsecond=0)
    slot_s = HOUR_S
    if span_s > MAX_SLOTS * HOUR_S:
        slot_s, start = DAY_S * math.ceil(span_s / DAY_S / MAX_SLOTS), start.replace(hour=0)
    count = math.ceil((until - start).total_seconds() / slot_s)
    return slot_s, [datetime.fromtimestamp(start.timestamp() + slot * slot_s, zone) for slot in range(count + 1)]


def _count(database: sqlite3.Connection, selection: Selection) -> Counts:
    """A withdrawn pass is already `invalid` here, and its notice is not another part."""
    where, values = selection.where()
    invalid = f"verdict = 'invalid' AND cause != '{schema.WITHDRAWAL}'"
    sums = f"total(verdict = 'pass'), total(verdict = 'reject'), total({invalid})"
    return Counts(*map(int, database.execute(f"SELECT {sums} FROM facts WHERE {where}", values).fetchone()))


def _part_trends(database: sqlite3.Connection, selection: Selection) -> PartTrends:
    where, values = selection.where()
    rows = database.execute(f"SELECT min(row), max(row) FROM facts WHERE {where}", values).fetchone()
    causes = f"SELECT cause, count(*) FROM facts WHERE {where} AND verdict = 'reject' GROUP BY 1 ORDER BY 2 DESC, 1"
    return PartTrends(
        bank=str(selection.bank),
        counts=_count(database, selection),
        causes=database.execute(causes, values).fetchall(),
        maps=_defect_maps(database, selection, rows),
        charts=_control_charts(database, selection, rows),
    )


def _defect_maps(database: sqlite3.Connection, selection: Selection, rows: tuple[int, int]) -> list[DefectMap]:
    """One for each resting pose. Versions of a bank share one if their pictures lie alike."""
    where, values = selection.where()
    newest = f"""SELECT * FROM defects CROSS JOIN facts USING (row) WHERE row BETWEEN ? AND ? AND {where}
        ORDER BY row DESC LIMIT {MAX_DEFECTS}"""
    query = f"""SELECT bank_id, template, json_group_array(json_array(kind, x_mm, y_mm, z_mm, 1))
        FROM ({newest}) GROUP BY 1, 2 ORDER BY max(row) DESC"""
    maps: list[tuple[Array, DefectMap]] = []
    for bank_id, template, text in database.execute(query, [*rows, *values]).fetchall():
        defects = json.loads(text)
        kinds, places_mm = [kind for kind, *_ in defects], np.array([place for _, *place in defects], float)
        jpeg, aspect, projection = _picture(database, bank_id, template, places_mm)
        places = places_mm @ projection.T
        for number, (other, earlier) in enumerate(maps):
            if jpeg and earlier.jpeg and np.allclose(places_mm @ other.T, places, atol=0.02):
                merged = DefectMap(earlier.jpeg, earlier.aspect, earlier.kinds + kinds, np.r_[earlier.places, places])
                maps[number] = other, merged
                break
        else:
            maps.append((projection, DefectMap(jpeg, aspect, kinds, places)))
    return [defect_map for _, defect_map in maps[:MAX_MAPS]]


def _picture(
    database: sqlite3.Connection, bank_id: str, template: int, places_mm: Array
) -> tuple[bytes | None, float, Array]:
    """With its aspect and its 2x4 projection. Without a picture, the defects are seen from their broad side."""
    query = "SELECT jpeg, projection FROM pictures WHERE bank_id = ? AND template = ?"
    if found := database.execute(query, [bank_id, template]).fetchone():
        projection = json.loads(found[1])
        return found[0], projection["aspect"], np.array(projection["matrix"])
    offsets_mm = places_mm[:, :3] - (centre_mm := places_mm[:, :3].mean(axis=0))
    axes = np.linalg.eigh(offsets_mm.T @ offsets_mm)[1].T[:0:-1]
    axes = axes / (2.4 * max(np.abs(offsets_mm @ axes.T).max(), 10.0))
    return None, 1.0, np.c_[axes, 0.5 - axes @ centre_mm]


def _control_charts(database: sqlite3.Connection, selection: Selection, rows: tuple[int, int]) -> list[ControlChart]:
    """Each is held against the newest tolerance of its name."""
    assert selection.since
    assert selection.until
    used = """SELECT layout, dimensions FROM layouts JOIN (
        SELECT layout, max(row) AS newest FROM measured WHERE row BETWEEN ? AND ? GROUP BY 1
    ) USING (layout) WHERE bank = ? ORDER BY newest"""
    joined = """SELECT CAST(group_concat(sample, '') AS BLOB) FROM (
        SELECT sample FROM measured WHERE row BETWEEN ? AND ? AND layout = ? ORDER BY row DESC LIMIT ?)"""
    limits_mm: dict[str, list[float]] = {}
    series: defaultdict[str, list[tuple[Array, Array]]] = defaultdict(list)
    for layout, text in database.execute(used, [*rows, selection.bank]).fetchall():
        dimensions = json.loads(text)
        (blob,) = database.execute(joined, [*rows, layout, MAX_SAMPLES]).fetchone()
        samples = np.frombuffer(blob or b"", schema.sample_dtype(len(dimensions)))[::-1]
        times_s = samples["time_s"]
        inside = (times_s >= selection.since.timestamp()) & (times_s < selection.until.timestamp())
        times_s = times_s[inside]
        for (name, *limits), values_mm in zip(dimensions, samples["values_mm"][inside].T.copy(), strict=True):
            limits_mm[name] = limits
            series[name].append((times_s, values_mm))
    charts = []
    for name, pieces in series.items():
        times_s, values_mm = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(times_s, kind="stable")
        charts.append(control_chart(name, limits_mm[name][0], limits_mm[name][1], times_s[order], values_mm[order]))
    return [chart for chart in charts if chart]
