"""No fault may read as a pass or lose a verdict; each shows in /healthz, and mends by itself."""

import json
import resource
import shutil
import signal
import socket
import sqlite3
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.serve.harness import PATIENCE_S, FakeCamera, afresh, running, serving, until, upload
from trt3dad.io.scans import encode_scan
from trt3dad.runtime.detector import Detector
from trt3dad.serve import feed
from trt3dad.serve.archive import read_records
from trt3dad.serve.sources import Source


@pytest.fixture
def scans(frames, tmp_path):
    """A folder that takes a station a good while."""
    (folder := tmp_path / "scans").mkdir()
    for kind in ("good", "dented"):
        (tmp_path / kind).write_bytes(encode_scan(getattr(frames, kind)))
    for number in range(1000):
        (folder / f"{number:04}.npz").hardlink_to(tmp_path / ("dented" if number % 2 else "good"))
    return folder


@pytest.mark.parametrize("fault", ["blocked", "gone", "stop hangs"])
def test_the_camera_fails_and_returns(bank, frames, fault, monkeypatch, stand_in):
    monkeypatch.setattr(feed, "OPENING_S", 0)
    camera = FakeCamera(frames.good)
    with running([bank], camera.source, camera_timeout_s=0.3) as served:
        until(lambda: len(served.records) >= 3 and served.records[-1].verdict == "pass")
        camera.state, opens = fault, camera.opens
        until(lambda: served.records[-1].origin == "fault")
        count = len(served.records)
        until(lambda: camera.opens > opens)
        assert served.http.get("/healthz").status_code == 503
        assert (served.health()["status"], list(served.health()["faults"])) == ("failed", ["source"])
        assert (len(served.records), served.records[-1].verdict) == (count, "invalid")
        camera.state = "working"
        until(lambda: served.records[-1].verdict == "pass" and served.http.get("/healthz").status_code == 200)
        camera.released.set()


def test_a_trigger_without_a_camera_is_invalid(bank, frames):
    camera = FakeCamera(frames.good)
    with running([bank], camera.source, mode="trigger") as served:
        until(lambda: served.health()["status"] == "ok")
        assert served.http.post("/v1/trigger").json()["verdict"] == "pass"
        camera.state = "gone"
        until(lambda: served.health()["faults"])
        result = served.http.post("/v1/trigger").json()
    assert (result["verdict"], result["part"]) == ("invalid", 2)
    assert "No device connected" in result["reason"]


def test_a_failing_device_is_reopened(bank, frames, stand_in, monkeypatch):
    with running([bank]) as served:
        stand_in.before = lambda scan: 1 / 0
        with monkeypatch.context() as broken:
            broken.setattr(Detector, "__init__", None)
            assert upload(served.http, frames.good).json()["verdict"] == "invalid"
            assert "inspection" in served.health()["faults"]
        stand_in.before = lambda scan: None
        until(lambda: served.health()["status"] == "ok")
        assert upload(served.http, frames.good).json()["verdict"] == "pass"


def test_stale_frames_are_dropped_and_counted(bank, frames, stand_in):
    released = threading.Event()
    stand_in.before = lambda scan: released.wait()

    def burst():
        yield from (afresh(frames.good, number) for number in range(50))
        released.set()

    with running([bank], Source("camera", burst, parts_move=False), once=True) as served:
        served.thread.join()
    assert served.records[-1].part == 50
    assert len(served.records) <= 2
    assert served.station.health.dropped["frames"] + len(served.records) == 50


def test_parts_that_come_too_fast_are_invalid_not_lost(line, bank, stand_in):
    released = threading.Event()
    stand_in.before = lambda scan: released.wait()

    def belt():
        yield from (shot.frame for shot in line.belt(25, step_mm=45, stock=1))
        released.set()

    with running([bank], Source("belt", belt, played=True), once=True, camera_timeout_s=PATIENCE_S) as served:
        served.thread.join()
    assert [record.part for record in served.records] == list(range(1, 26))
    assert 0 < sum(r.verdict == "invalid" for r in served.records) == served.station.health.dropped["parts"]


def test_changeover_in_mid_stream_outlasts_a_restart(bank, other_bank, frames, tmp_path):
    banks, history = [bank, shutil.copy(other_bank, tmp_path)], {"folder": tmp_path}
    with running(banks, FakeCamera(frames.good).source, history=history) as served:
        until(lambda: served.records)
        chosen = served.http.put("/v1/bank", json={"bank": "other"}).json()
        until(lambda: sum(record.bank == "other" for record in served.records) > 2)
        health = served.health()
        assert (health["bank_id"], health["changeovers"]) == (chosen["bank_id"], 1)
    told = [(record.bank, record.verdict) for record in served.records]
    assert set(told) == {("bracket", "pass"), ("other", "reject")}
    assert told == sorted(told)
    assert [record.id for record in read_records(tmp_path)] == [record.id for record in served.records]
    with running(banks, history=history) as served:
        assert served.health()["bank"] == "other"
        (tmp_path / "other.bank").write_bytes(b"damaged")
        assert served.http.put("/v1/bank", json={"bank": 2}).status_code == 409
        shutil.copy(bank, tmp_path / "other.bank")
        served.http.put("/v1/bank", json={"bank": 2})
        assert upload(served.http, frames.good).json()["verdict"] == "pass"


def test_a_stream_client_that_stops_reading_is_cut_off(bank, frames, stand_in):
    stand_in.reason = "x" * 30_000
    camera = FakeCamera(frames.good, period_s=0.001)
    with running([bank], camera.source) as served, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", urlsplit(served.url).port))
        client.sendall(b"GET /v1/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
        until(lambda: served.health()["dropped"].get("stream_clients"))
        count = len(served.records)
        until(lambda: len(served.records) > count + 5)
        assert served.health()["status"] == "ok"


@pytest.mark.slow
def test_standard_output_that_is_not_read_pauses_a_folder_and_loses_nothing(bank, tmp_path):
    for number in range(900):
        (tmp_path / f"{number:03}.npy").touch()
    with serving(bank, "--source", tmp_path, "--once", "--no-history") as served:
        until(lambda: "stdout" in served.health()["faults"])
        sources = [json.loads(line)["source"] for line in served.process.stdout]
        assert served.process.wait(PATIENCE_S) == 0
    assert sorted(sources) == sorted(map(str, tmp_path.iterdir()))


@pytest.mark.slow
def test_the_disk_is_full(bank, frames, tmp_path):
    with serving(bank, "--history", tmp_path) as served:
        ids = [upload(served.http, frames.good).json()["id"]]
        limits = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        results = [upload(served.http, frame).json() for frame in (frames.dented, frames.good)]
        assert [result["verdict"] for result in results] == ["reject", "pass"]
        assert (served.health()["status"], list(served.health()["faults"])) == ("degraded", ["history"])
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, limits)
        until(lambda: served.health()["status"] == "ok")
        assert served.http.get(f"/v1/results/{results[0]['id']}/scan.npz").status_code == 200
    assert [record.id for record in read_records(tmp_path)] == ids + [result["id"] for result in results]


@pytest.mark.slow
def test_kill_9_and_then_sigterm_lose_no_verdict(bank, scans, tmp_path):
    announced = []
    for last_stop, signal_number in [(None, signal.SIGKILL), ("unclean", signal.SIGTERM), ("clean", signal.SIGKILL)]:
        with serving(bank, "--source", scans, "--history", tmp_path) as served:
            assert served.health()["last_stop"] == last_stop
            # Just after a reject is announced, its scan is being written.
            results = [served.read() for _ in range(4)]
            served.process.send_signal(signal_number)
            results += map(json.loads, served.process.stdout)
            assert served.process.wait(PATIENCE_S) == (0 if signal_number == signal.SIGTERM else -signal.SIGKILL)
        assert [r["verdict"] for r in results] == [("pass", "reject")[int(r["source"][-8:-4]) % 2] for r in results]
        assert len(results) < 1000
        announced += [result["id"] for result in results]
    assert announced == sorted(set(announced))
    assert set(announced) <= {record.id for record in read_records(tmp_path)}
    recorded = [record.source for record in read_records(tmp_path)]
    assert recorded == sorted(map(str, scans.iterdir()))[: len(recorded)]
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
