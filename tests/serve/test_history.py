import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.serve.harness import running, upload
from trt3dad.cli import app
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import decode_scan
from trt3dad.runtime.result import Defect, Measurement
from trt3dad.runtime.scan import PointCloud
from trt3dad.serve.archive import (
    Selection,
    check_bank_name,
    judged_files,
    read_records,
    read_scan_bytes,
    search,
    write_csv,
)
from trt3dad.serve.health import Health
from trt3dad.serve.history import Recorder
from trt3dad.serve.records import Change, Judged, Record

SAMPLES = Path(__file__).parents[1] / "histories"


def judged(number, verdict="reject", scan=None, **fields):
    fields = {"time": datetime.now(timezone.utc), "bank": "b", **fields}
    record = Record(id=number, origin="part", bank_id="ab", verdict=verdict, **fields)
    return Judged(record, record.model_dump_json(), scan)


def history_command(*arguments):
    return CliRunner().invoke(app, ["history", *map(str, arguments)], catch_exceptions=False).stdout.splitlines()


def recorded(folder, results, **options):
    recorder = Recorder(folder, 100, "station", Health(), **options)
    for result in results:
        recorder.record(result)
        recorder.catch_up()
    recorder.close()


def test_a_scan_that_cannot_be_written_holds_nothing_up(tmp_path):
    (tmp_path / "history-scans").mkdir()
    (tmp_path / "history-scans/reject").touch()  # in the folder's way, even for root
    recorder = Recorder(tmp_path, 100, "station", health := Health())
    for number, verdict in enumerate(["reject", "pass"], 1):
        recorder.record(judged(number, verdict, PointCloud(np.ones((1, 3)))))
    recorder.catch_up()
    (tmp_path / "without the log").mkdir()
    shutil.copy(tmp_path / "history.sqlite", tmp_path / "without the log")
    assert [record.id for record in read_records(tmp_path / "without the log")] == [1, 2]
    assert read_scan_bytes(tmp_path, 2)
    recorder.close()
    assert "history-scans/reject" in health.faults()["history"]
    assert (health.dropped, recorder.losses()["scans"]()) == ({"history": 1}, 1)


def test_export_and_replay(bank, other_bank, frames, tmp_path, monkeypatch):
    with running([bank], history={"folder": tmp_path}) as served:
        results = [upload(served.http, frame).json() for frame in (frames.good, frames.wrong, frames.dented)]
    monkeypatch.chdir(tmp_path)

    def history(*arguments):
        return history_command(*arguments, "--history", ".")

    history("export", "--out", "shift.csv")
    rows = list(csv.DictReader((tmp_path / "shift.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(int(r["id"]), r["verdict"], float(r["score"])) for r in rows] == [
        (r["id"], r["verdict"], r["score"]) for r in results
    ]
    assert len(history("export", "--since", "2999-01-01")) == 1
    again = [json.loads(line) for line in history("replay", bank, "--json") if line.startswith("{")]
    assert [result["score"] for result in again] == [result["score"] for result in results[1:]]
    again = [json.loads(line) for line in history("replay", other_bank, "--json") if line.startswith("{")]
    assert [result["verdict"] for result in again] == ["pass", "reject"]
    assert (tmp_path / history("scan", results[2]["id"])[0]).is_file()


@pytest.mark.parametrize("name", ["=1+1", " @x", "-a", "+a\n=b", "007", "1e5", "3-4"])
def test_names_stay_text_in_a_spreadsheet(name):
    file = io.StringIO()
    write_csv([judged(1, source=name, score=-1.0).record, judged(2, source='7, "b".ply').record], file)
    rows = list(csv.DictReader(io.StringIO(file.getvalue(), newline="")))
    assert [(row["source"], row["score"]) for row in rows] == [(f"'{name}", "-1.0"), ('7, "b".ply', "")]


@pytest.mark.slow
def test_the_cap_takes_old_scans_before_old_verdicts(tmp_path):
    recorder, rng = Recorder(tmp_path, 2, "station", Health()), np.random.default_rng(0)
    for number in range(100):
        recorder.record(judged(number, scan=PointCloud(rng.random((2000, 3)))))
        recorder.catch_up()
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.*")) <= 2e6
    assert len(list(read_records(tmp_path))) == 100
    assert (read_scan_bytes(tmp_path, 0), bool(read_scan_bytes(tmp_path, 99))) == (None, True)
    for number in range(100, 400):
        recorder.record(judged(number, "pass", reason="x" * 10_000))
        recorder.catch_up()
    recorder.close()
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.*")) <= 2e6
    ids = [record.id for record in read_records(tmp_path)]
    assert ids == list(range(ids[0], 400))


def test_only_the_newest_passes_and_invalid_parts_keep_their_scans(tmp_path):
    scan, verdicts = PointCloud(np.ones((5, 3))), ["pass", "invalid", "reject", "empty"] * 3
    recorded(tmp_path, [judged(number, verdict, scan) for number, verdict in enumerate(verdicts)], recent_scans=2)
    assert [number for number in range(12) if read_scan_bytes(tmp_path, number)] == [2, 4, 5, 6, 8, 9, 10]


def test_all_that_a_failing_disk_never_took_is_counted_at_the_close(tmp_path):
    recorder = Recorder(tmp_path, 10, "station", Health())
    change = Change(
        time=datetime.now(timezone.utc), bank="b", action="spec", result=None, summary="", before_id="a", after_id="b"
    )
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        recorder.record(judged(1, "pass"))
        recorder.record(judged(2, scan=PointCloud(np.ones((5, 3)))))
        recorder.record_change(change)
        recorder.close()
    assert {what: count() for what, count in recorder.losses().items()} == {
        "verdicts": 2,
        "bank changes": 1,
        "scans": 1,
    }


def test_the_csv_has_defects_coverage_and_measurements(tmp_path):
    dent = Defect(kind="dent", center_mm=(1, -2, 3), depth_mm=-0.5, area_mm2=7)
    sizes = {name: Measurement(value_mm=mm, nominal_mm=5, tolerance_mm=1) for name, mm in [("=a.b", 5.25), ("c", None)]}
    recorded(tmp_path, [judged(1, "pass"), judged(2, score=2, defects=[dent], coverage=0.9, measurements=sizes)])
    plain, row = csv.DictReader(history_command("export", "--history", tmp_path))
    assert [row[f"defect_1_{name}"] for name in ("kind", "y_mm", "depth_mm", "area_mm2")] == [
        "dent",
        "-2.0",
        "-0.5",
        "7.0",
    ]
    assert (row["coverage"], row["'=a.b_mm"], row["c_mm"], plain["'=a.b_mm"]) == ("0.9", "5.25", "", "")


@pytest.mark.parametrize("name", ["history.sqlite", "part.bank", "notes.csv"])
def test_an_export_replaces_only_an_export(tmp_path, name):
    recorded(tmp_path, [judged(1)])
    for other in ("part.bank", "notes.csv"):
        (tmp_path / other).write_text("mine")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(Trt3dadError, match="output"):
        history_command("export", "--history", tmp_path, "--out", tmp_path / name)
    assert (tmp_path / name).read_bytes() == before
    for _ in range(2):
        assert history_command("export", "--history", tmp_path, "--out", tmp_path / "a.csv")[0].endswith("1 verdicts")


def test_a_history_of_the_first_release_opens_whole(tmp_path):
    """It was written by that release's `serve`, and the CSV by its `history export`."""
    path = shutil.copy(SAMPLES / "version1.sqlite", tmp_path / "history.sqlite")
    expected = list(csv.DictReader((SAMPLES / "version1.csv").read_text(encoding="utf-8-sig").splitlines()))
    ids = [int(row["id"]) for row in expected]

    def contents():
        rows = csv.DictReader(history_command("export", "--history", tmp_path))
        assert [{name: row[name] for name in expected[0]} for row in rows] == expected
        assert {source for source, _, _ in judged_files(tmp_path)} == {row["source"] for row in expected}
        return read_scan_bytes(tmp_path, ids[0])

    npz = contents()
    assert len(decode_scan(npz, "a.npz")) > 2000
    assert path.read_bytes() == (SAMPLES / "version1.sqlite").read_bytes()
    recorder = Recorder(tmp_path, 10, "station", Health())
    assert (contents(), recorder.last_id) == (npz, ids[-1])
    recorder.record(judged(ids[-1] + 1))
    recorder.close()
    assert [record.id for record in search(tmp_path, Selection(verdict="reject"), 9)] == [ids[-1] + 1, ids[0]]


def test_an_upgrade_that_fails_leaves_the_history_as_it_was(tmp_path):
    shutil.copy(SAMPLES / "version1.sqlite", tmp_path / "history.sqlite")
    (tmp_path / "history-scans").touch()
    with pytest.raises(Trt3dadError, match="cannot be upgraded"):
        Recorder(tmp_path, 10, "station", Health())
    assert read_scan_bytes(tmp_path, next(read_records(tmp_path)).id)


def test_a_later_schema_is_refused(tmp_path):
    recorded(tmp_path, [])
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(Trt3dadError, match="upgrade"):
        Recorder(tmp_path, 10, "station", Health())


@pytest.mark.parametrize(
    ("span", "remedy"),
    [
        (["--since", "0001-01-01"], "1970"),
        (["--since", "2027-01-04 22:00:00", "--until", "2027-01-04 06:00:00"], "next day"),
    ],
)
def test_an_export_of_an_impossible_time_is_refused(tmp_path, span, remedy):
    recorded(tmp_path, [judged(1)])
    with pytest.raises(Trt3dadError, match=remedy):
        history_command("export", "--history", tmp_path, *span)


def test_a_mistyped_bank_is_told_the_names_that_the_history_has():
    history = SAMPLES / "version1.sqlite"
    check_bank_name(history, name := next(read_records(history)).bank)
    with pytest.raises(Trt3dadError, match=f"called typo; choose from .*{name}"):
        check_bank_name(history, "typo")
