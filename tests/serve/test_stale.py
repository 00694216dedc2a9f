"""A part is never passed on another's scan, nor on an old one."""

import os
import shutil
import sqlite3
import threading
import time
from contextlib import closing, nullcontext

import numpy as np
import pytest

from tests.serve.harness import FakeCamera, afresh, running, until, upload
from tests.serve.plc import FAULT, INVALID, PASS, READY, VALID, wired
from trt3dad import PointCloud
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import encode_scan
from trt3dad.serve.archive import read_records
from trt3dad.serve.sources import Source

PASSED, REJECTED, NOT_JUDGED = 1, 2, 4
TIMEOUT_S = 0.5


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    return tmp_path / "scans"


@pytest.fixture
def write(folder, frames):
    """Puts scans of these kinds into the folder, all but at once."""
    encoded = {kind: encode_scan(getattr(frames, kind)) for kind in ("good", "dented")}

    def write(*kinds):
        first = len(list(folder.iterdir()))
        for number, kind in enumerate(kinds, first):
            (folder / f".{number}").write_bytes(encoded[kind])
        for number in range(first, first + len(kinds)):
            (folder / f".{number}").rename(folder / f"{number:02}.npz")

    return write


@pytest.fixture
def triggered(bank, folder):
    return lambda: wired([bank], None, name=str(folder), mode="trigger", trigger_timeout_s=TIMEOUT_S)


def verdict(plc, scanner):
    plc.wait(READY)
    code = plc.trigger(1, then=scanner)[5]
    plc.acknowledge()
    return code


def test_files_from_before_a_trigger_do_not_answer_it(triggered, write):
    write("good", "good", "good")
    with triggered() as (served, plc):
        assert verdict(plc, lambda: write("dented")) == REJECTED
        write("good")  # a stray
        assert verdict(plc, lambda: write("dented")) == REJECTED
        assert verdict(plc, lambda: write("good")) == PASSED
    assert [(r.source[-6:-4], r.verdict) for r in served.records if r.origin != "plc"] == [("04", "invalid")]


def test_a_stray_that_overtakes_the_triggers_own_scan_is_not_taken(bank, folder, write):
    def scanner():
        write("good")
        time.sleep(0.3)
        write("dented")

    with wired([bank], None, name=str(folder), mode="trigger") as (_, plc):
        assert verdict(plc, scanner) == NOT_JUDGED


def test_a_scan_too_many_withdraws_the_pass_before_it(triggered, write):
    with triggered() as (_, plc):
        assert plc.trigger(1, then=lambda: write("good"))[0] & PASS
        write("dented")
        plc.wait(INVALID)


@pytest.mark.slow
def test_a_late_scan_is_not_the_next_parts_and_the_part_after_starts_clean(triggered, write):
    with triggered() as (_, plc):
        assert verdict(plc, lambda: None) == NOT_JUDGED
        assert verdict(plc, lambda: write("good", "dented")) == NOT_JUDGED
        assert verdict(plc, lambda: write("good")) == PASSED

        assert verdict(plc, lambda: None) == NOT_JUDGED
        write("good")
        assert verdict(plc, lambda: write("dented")) == REJECTED


@pytest.mark.slow
def test_after_a_scan_that_never_comes_one_part_is_in_doubt(triggered, write):
    with triggered() as (_, plc):
        scanners = [lambda: None, lambda: write("good"), lambda: write("good")]
        assert [verdict(plc, scanner) for scanner in scanners] == [NOT_JUDGED, NOT_JUDGED, PASSED]


@pytest.mark.slow
def test_a_scanner_that_is_always_too_slow_passes_nothing(triggered, write):
    timers = [threading.Timer(1.5 * TIMEOUT_S, write, ["good"]) for _ in range(4)]
    with triggered() as (_, plc):
        assert [verdict(plc, timer.start) for timer in timers] == [NOT_JUDGED] * 4
    timers[-1].join()


@pytest.mark.parametrize("buffers", [1, 8])
def test_a_camera_that_repeats_its_frames_is_a_fault(bank, frames, buffers):
    camera = FakeCamera(frames.good, buffers=buffers)
    with wired([bank], camera.source, mode="trigger") as (served, plc):
        until(lambda: served.station.feed.frames_read > buffers)
        camera.state, seen = "frozen", served.station.feed.frames_read
        until(lambda: served.station.feed.frames_read > seen + 1)
        assert plc.trigger(1)[5] == NOT_JUDGED
        plc.acknowledge()
        assert not plc.wait(FAULT)[0] & READY
        assert "repeats an earlier frame" in served.health()["faults"]["source"]
        camera.state = "working"
        assert verdict(plc, lambda: None) == PASSED


def test_a_frame_that_was_under_way_at_the_trigger_is_not_judged(bank, frames):
    exposed, triggered = threading.Event(), threading.Event()

    def camera():
        yield afresh(frames.good, 0)
        exposed.set()
        triggered.wait()
        yield afresh(frames.good, 1)
        yield from FakeCamera(frames.dented).source.frames()

    options = {"mode": "trigger", "camera_timeout_s": 60, "trigger_timeout_s": 60}
    with wired([bank], Source("camera", camera), **options) as (_, plc):
        exposed.wait()
        assert verdict(plc, triggered.set) == REJECTED


@pytest.mark.parametrize("history_of", ["now", "0.1.0"])
def test_a_restart_judges_only_what_the_history_does_not_hold(bank, folder, write, tmp_path, history_of):
    history = {"folder": tmp_path}
    write("good", "good", "good")
    if history_of == "now":
        os.utime(folder / "00.npz", (time.time() + 3600,) * 2)  # from a server whose clock is ahead
    with running([bank], name=str(folder), history=history) as served:
        until(lambda: len(served.records) == 3)
    if history_of == "0.1.0":
        with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database, database:
            database.execute("UPDATE verdicts SET record = json_remove(record, '$.file_time')")
    write("dented")
    shutil.copy(folder / "03.npz", folder / "01.npz")
    with wired([bank], None, name=os.path.relpath(folder), history=history) as (served, plc):
        until(lambda: served.records[-1:] and served.records[-1].source.endswith("03.npz"))
        assert [(r.source[-6:-4], r.verdict) for r in served.records] == [("01", "reject"), ("03", "reject")]
        assert plc.wait(VALID)[3:6] == [1, 0, NOT_JUDGED]
    with running([bank], name=str(folder), history=history, once=True) as served:
        served.thread.join()
    assert (len(served.records), len(list(read_records(tmp_path)))) == (4, 9)


@pytest.mark.parametrize("history", ["off", "damaged", "pruned", "deleted"])
def test_a_restart_without_its_history_gives_the_plc_no_old_pass(bank, folder, write, tmp_path, history):
    write("good", "good")
    options = {"name": str(folder), "history": {"folder": tmp_path, "enabled": history != "off"}}
    with running([bank], **options) as served:
        until(lambda: len(served.records) == 2)
        upload(served.http, PointCloud(np.ones((1, 3))))
    if history == "damaged":
        (tmp_path / "history.sqlite").write_bytes(b"x" * 4096)
    elif history == "deleted":
        (tmp_path / "history.sqlite").unlink()
    elif history == "pruned":
        with closing(sqlite3.connect(tmp_path / "history.sqlite")) as database, database:
            database.execute("DELETE FROM verdicts WHERE row <= 2")
    stop = pytest.raises(Trt3dadError, match="lost 2 verdicts") if history == "damaged" else nullcontext()
    with stop, wired([bank], None, **options) as (served, plc):
        write("good")
        until(lambda: plc.read()[3] == 2)
        assert plc.read()[4:6] == [0, NOT_JUDGED]
        plc.acknowledge()
        result = plc.wait(PASS)
        plc.acknowledge()
    assert (served.records[-1].source[-6:], served.records[-1].part) == ("02.npz", result[4])
    if history == "deleted":  # which is how a first start looks
        assert [(r.verdict, r.late) for r in served.records] == [("pass", True), ("pass", True), ("pass", False)]
    else:
        assert [r.origin for r in served.records] == ["fault", "frame"]
        assert "whether 2 of the folder's files have been judged" in served.records[0].reason


@pytest.mark.parametrize("history", [True, False])
def test_a_share_that_is_mounted_after_the_start_gives_the_plc_no_old_pass(bank, folder, write, tmp_path, history):
    options = {"name": str(folder), "history": {"folder": tmp_path, "enabled": history}}
    write("good")
    with running([bank], **options) as served:
        until(lambda: served.records)
    write("good")
    share = folder.rename(tmp_path / "share")
    folder.mkdir()
    with wired([bank], None, **options) as (served, plc):
        share.replace(folder)
        assert plc.wait(VALID)[4:6] == [0, NOT_JUDGED]
        plc.acknowledge()
        served.station.feed.source.arrivals.look()  # a mount amid one listing casts doubt on the next as well
        write("dented")
        assert plc.wait(VALID)[5] == REJECTED
    old, _ = served.records
    assert (old.name, old.late) == ("01.npz", True) if history else "whether 2 of the folder's files" in old.reason


def test_an_old_file_that_is_put_in_is_current_unless_the_history_holds_it(bank, folder, write, tmp_path):
    options, store = {"name": str(folder), "history": {"folder": tmp_path}}, tmp_path / "store"
    write("good")
    with running([bank], **options) as served:
        until(lambda: served.records)
    write("good", "good", "good")
    folder.rename(store)
    folder.mkdir()
    with running([bank], **options) as served:
        shutil.copy2(store / "00.npz", folder)  # judged in the run before
        shutil.copy2(store / "01.npz", folder)
        (store / "02.npz").rename(folder / "02.npz")
        until(lambda: len(served.records) >= 2)
        (folder / "01.npz").unlink()
        served.station.feed.source.arrivals.look()
        shutil.copy2(store / "01.npz", folder)  # judged in this run
        shutil.copy2(store / "03.npz", folder)
        until(lambda: served.records[-1].name == "03.npz")
    assert [(r.name, r.verdict, r.late) for r in served.records] == [(f"0{n}.npz", "pass", False) for n in (1, 2, 3)]


def test_a_file_that_is_rewritten_within_a_coarse_clocks_tick_is_judged_again(bank, folder, write, tmp_path):
    write("good")
    with running([bank], name=str(folder), history={"folder": tmp_path}) as served:
        until(lambda: served.records)
        (folder / ".next").write_bytes(encode_scan(PointCloud(np.ones((1, 3)))))
        shutil.copystat(folder / "00.npz", folder / ".next")
        (folder / ".next").replace(folder / "00.npz")
        first, second = until(lambda: served.records[1:] and served.records)
    assert (second.file_time, second.late) == (first.file_time, False)


@pytest.mark.parametrize("mode", ["frame", "trigger"])
def test_a_share_that_comes_back_gives_the_plc_no_old_pass(bank, folder, write, tmp_path, mode):
    with wired([bank], None, name=str(folder), mode=mode, trigger_timeout_s=TIMEOUT_S) as (served, plc):
        write("good")
        until(lambda: served.records and (mode == "trigger" or plc.read()[0] & PASS))
        plc.acknowledge()
        (folder / "00.npz").rename(tmp_path / "away")
        served.station.feed.source.arrivals.look()
        plc.modbus.write_register(0, int(mode == "trigger"))
        (tmp_path / "away").rename(folder / "00.npz")
        assert plc.wait(VALID)[5] == NOT_JUDGED
