"""No part goes by without a verdict, or a fault that says so."""

import re
import threading
import time
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from tests.serve.harness import PATIENCE_S, FakeCamera, afresh, running, until, upload
from tests.serve.plc import FAULT, INVALID, READY, VALID, wired
from trt3dad import DepthFrame
from trt3dad.io.scans import encode_scan
from trt3dad.serve.sources import Source, folder
from trt3dad.sim.line import Line


def closer(frame, by_mm):
    return DepthFrame(np.where(frame.depth, frame.depth - np.int32(by_mm * 10), 0).astype(np.uint16), frame.camera)


@pytest.fixture(scope="module")
def belt(line):
    return list(line.belt(10, step_mm=45, stock=1))


def camera_of(frames, period_s=0.0):
    """Sends the frames, and then waits."""

    def send():
        for number, frame in enumerate(frames):
            time.sleep(period_s)
            yield afresh(frame, number)
        while True:
            time.sleep(0.01)
            yield None

    return {"source": Source("camera", send), "camera_timeout_s": PATIENCE_S}


def drifted(closer_mm, tilt_deg=0.0):
    """The line, seen from a camera that has moved."""
    line = Line()
    line.rig = replace(line.rig, distance=line.rig.distance - closer_mm / 1000, tilt_deg=line.rig.tilt_deg + tilt_deg)
    line._belts = [line.rig.measure_belt(np.random.default_rng(0))]
    return line


def test_parts_are_judged_while_the_belt_drifts(bank):
    lines = [drifted(0), drifted(1), drifted(3, 0.3), drifted(-2)]
    frames = (shot.frame for line in lines for shot in line.belt(2, step_mm=45, stock=1))
    with running([bank], Source("belt", lambda: frames, live=False), once=True) as served:
        served.thread.join()
    assert [(record.part, record.verdict) for record in served.records] == [(n, "pass") for n in range(1, 9)]


def test_a_single_scan_follows_the_belt_or_says_that_it_no_longer_fits(bank, frames):
    good = next(drifted(1).single_parts(1, stock=1)).frame
    with running([bank]) as served:
        scans = [good, closer(frames.dented, 1), closer(frames.empty, 1), closer(frames.good, 20)]
        results = [upload(served.http, scan).json() for scan in scans]
    assert [result["verdict"] for result in results] == ["pass", "reject", "empty", "invalid"]
    assert "the background no longer fits" in results[-1]["reason"]


@pytest.mark.parametrize(("by_mm", "cause"), [(20, "no longer fits.* closer"), (-20, " farther"), (None, "no data")])
def test_a_background_that_does_not_fit_is_a_fault(bank, frames, by_mm, cause):
    blank = DepthFrame(np.zeros_like(frames.empty.depth), frames.empty.camera)
    camera = FakeCamera(closer(frames.empty, by_mm) if by_mm else blank)
    with wired([bank], camera.source, mode="part") as (served, plc):
        until(lambda: served.records)
        assert plc.wait(VALID)[0] == FAULT | VALID | INVALID
        assert re.search(cause, served.health()["faults"]["source"])
        camera.frame = frames.good
        plc.wait(READY)
        until(lambda: len(served.records) > 1)
    assert [(record.origin, record.verdict) for record in served.records] == [("fault", "invalid"), ("part", "pass")]


def test_a_stall_in_which_parts_pass_is_reported_to_the_plc(bank, belt):
    def stalling():
        yield from (shot.frame for shot in belt[:12])
        time.sleep(0.6)
        yield from (shot.frame for shot in belt[27:])

    with wired([bank], **camera_of(stalling(), 0.01)) as (served, plc):
        until(lambda: served.station.feed.frames_read == len(belt) - 15)
        assert served.health()["dropped"].get("stalls")
        assert "stalled" in until(lambda: [record for record in served.records if record.origin == "fault"])[0].reason
        while plc.wait(VALID)[4:6] != [0, 4]:
            plc.acknowledge()


def test_a_belts_camera_that_is_alive_but_sends_nothing_is_a_fault(bank, frames):
    def resting():
        yield frames.empty
        while True:
            time.sleep(0.01)
            yield None

    with running([bank], Source("camera", resting), camera_timeout_s=0.2) as served:
        assert "stopped sending frames" in until(lambda: served.records)[0].reason


def test_each_frame_of_a_hardware_triggered_camera_gets_a_verdict(bank, frames, stand_in):
    released = threading.Event()
    stand_in.before = lambda scan: released.wait()

    def burst():
        yield None
        yield from (afresh(frames.good, number) for number in range(20))
        yield None
        released.set()

    with running([bank], Source("camera", burst), mode="frame", once=True) as served:
        served.thread.join()
    assert [record.part for record in served.records] == list(range(1, 21))
    assert sum(record.verdict == "pass" for record in served.records) >= 16


def test_frames_that_were_dropped_before_the_camera_said_that_it_waits_are_never_told_out_of_turn(
    bank, frames, stand_in
):
    begun, may_end = threading.Semaphore(0), threading.Semaphore(0)
    stand_in.before = lambda scan: (begun.release(), may_end.acquire())

    def bursts():
        shots = (afresh(frames.good, number) for number in range(7))
        yield next(shots)
        begun.acquire()
        yield from islice(shots, 3)
        may_end.release()
        begun.acquire()
        yield from shots
        yield None
        may_end.release(2)

    with running([bank], Source("camera", bursts), mode="frame", once=True, camera_timeout_s=PATIENCE_S) as served:
        served.thread.join()
    told = [(record.part, record.verdict) for record in served.records]
    assert told == [(1, "pass"), (4, "pass"), (None, "invalid"), (5, "invalid"), (6, "invalid"), (7, "pass")]
    assert served.records[2].reason.startswith("2 earlier frames were dropped")


def test_a_file_that_is_rewritten_behind_a_backlog_gets_a_line_for_each_scan(bank, frames, tmp_path, stand_in):
    released, good = threading.Event(), encode_scan(frames.good)
    stand_in.before = lambda scan: released.wait()
    for number in range(6):
        (tmp_path / f"{number}.npz").write_bytes(good)
    with running([bank], name=str(tmp_path)) as served:
        listing = getattr(served.station.feed.source, "arrivals", None)
        for name, content in [("a", encode_scan(frames.dented))] * 2 + [("a", good), ("b", good[:9000]), ("b", good)]:
            (tmp_path / f"{name}.npz").write_bytes(content)
            for _ in range(2 if listing else 0):
                listing.look()
                time.sleep(0.11)
        released.set()
        until(lambda: served.records[-1:] and served.records[-1].source.endswith("b.npz"))
    told = [(record.source[-5], record.verdict) for record in served.records[6:]]
    assert told == [("a", "invalid"), ("a", "invalid"), ("a", "pass"), ("b", "pass")]


def test_an_image_that_is_no_scan_gets_a_line_unless_it_lies_beside_its_scan(bank, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "PATIENCE_S", 0)
    for name in ("a.png", "b.png"):
        Image.fromarray((frames.good.depth >> 8).astype(np.uint8)).save(tmp_path / name)
    (tmp_path / "b.npz").write_bytes(encode_scan(frames.good))
    with running([bank], name=str(tmp_path), once=True) as served:
        served.thread.join()
    assert sorted((r.source[-5:], r.verdict) for r in served.records) == [("a.png", "invalid"), ("b.npz", "pass")]
