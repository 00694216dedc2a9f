"""One verdict a part: by following, and on a trigger."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serve.harness import FakeCamera, running, until
from trt3dad.errors import ScanError
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import DepthFrame
from trt3dad.runtime.scene import Scene, SceneSettings
from trt3dad.serve.follower import Follower
from trt3dad.serve.sources import Source

CAMERA = Camera(width=240, height=160, fx=200, fy=200, cx=120, cy=80, depth_scale=1e-3)
SCENE = Scene(SceneSettings(max_depth_mm=900), "m")


def follow(script, stall_before=None):
    """Each step lists blocks as (depth that names it, top, left, height, width). Gives the depths in each verdict."""
    follower, verdicts = Follower(), []
    for step, blocks in enumerate([*script, *[[]] * 5]):
        depth = np.zeros((160, 240), np.uint16)
        for name, top, left, height, width in blocks:
            depth[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = name
        verdicts += follower.follow(SCENE.foreground(DepthFrame(depth, CAMERA)), step == stall_before)
    return ["invalid" if isinstance(v, ScanError) else np.unique(SCENE.isolate(v).depth)[1:].tolist() for v in verdicts]


@given(st.integers(2, 24), st.integers(0, 30), st.integers(20, 60), st.booleans())
def test_parts_in_two_lanes_get_one_verdict_each(step, stagger, gap, backwards):
    starts = {500 + n: (20 + 70 * (n % 2), -50 - (n // 2) * (40 + gap) - stagger * (n % 2)) for n in range(6)}
    script = [[(n, top, left + moved, 40, 40) for n, (top, left) in starts.items()] for moved in range(0, 560, step)]
    assert sorted(follow(script[::-1] if backwards else script)) == [[name] for name in starts]


@given(st.integers(20, 44), st.integers(0, 40))
def test_small_parts_that_move_further_than_their_length_get_one_verdict_each(step, phase):
    script = [
        [(500 + n, 20 + 20 * n, moved - 100 * n, 16, 16) for n in range(6)] for moved in range(-60 + phase, 800, step)
    ]
    assert follow(script) == [[500 + n] for n in range(6)]


def test_a_part_that_is_put_down_and_left_is_judged_once():
    assert follow([[(500, 30, 30, 40, 40)]] * 50 + [[]] * 6 + [[(501, 30, 30, 40, 40)]] * 9) == [[500], [501]]


def test_a_blank_frame_does_not_make_two_parts_of_one():
    assert follow([[] if x in (130, 140) else [(500, 60, x, 40, 40)] for x in range(-40, 260, 10)]) == [[500]]


def test_after_a_stall_the_next_part_is_not_taken_for_the_judged_one():
    first = [[(500, 60, x, 40, 40)] for x in range(-40, 125, 5)]
    assert follow(first + [[(501, 60, x, 40, 40)] for x in range(108, 260, 5)], len(first)) == [[500], [501]]
    assert follow(first + [[(500, 60, x, 40, 40)] for x in range(125, 260, 5)], len(first)) == [[500]]


def test_after_a_stall_a_long_part_that_is_still_entering_is_not_missed():
    first = [[(500, 60, x, 40, 150)] for x in range(-140, 70, 5)]
    assert follow(first + [[(501, 60, x, 40, 150)] for x in range(-20, 260, 5)], len(first)) == [[500], [501]]


def test_a_part_that_is_never_whole_is_invalid():
    assert follow([[(500, -10, x, 40, 40)] for x in range(-40, 260, 10)]) == ["invalid"]


def test_a_part_that_runs_into_a_judged_one_is_not_missed():
    script = [[(500, 60, 60, 40, 40)]] * 3 + [
        [(500, 60, 60, 40, 40), (501, 60, min(x, 20), 40, 40)] for x in range(-40, 60, 5)
    ]
    assert follow(script) == [[500], [500, 501]]


@pytest.mark.slow
def test_500_parts_give_500_verdicts_each_with_its_id(line, bank, stand_in):
    truths, centres = [], []

    def belt():
        for shot in line.belt(500, step_mm=45, stock=3):
            truths.append(shot.parts)
            yield shot.frame

    def locate(scan):
        columns = np.flatnonzero(scan.depth.any(axis=0))
        centres.append((columns[0] + columns[-1]) / 2)

    stand_in.before = locate
    with running([bank], Source("belt", belt, live=False), once=True) as served:
        served.thread.join()
    assert [(r.part, r.origin, r.verdict) for r in served.records] == [(n, "part", "pass") for n in range(1, 501)]
    assert len({record.id for record in served.records}) == 500
    for record, column in zip(served.records, centres, strict=True):
        in_view = truths[int(record.source.partition("#")[2]) - 1]
        judged = min(in_view, key=lambda part: abs(line.camera.project(np.array([part.center_mm]))[0, 0] - column))
        assert (judged.number + 1, judged.whole) == (record.part, True)


def test_a_trigger_waits_until_the_part_is_whole(bank, frames):
    cut = DepthFrame(
        np.where(np.arange(640) < 320, np.roll(frames.good.depth, -320, 1), frames.empty.depth), frames.good.camera
    )
    camera = FakeCamera(cut)
    with running([bank], camera.source, mode="trigger", trigger_timeout_s=50) as served, ThreadPoolExecutor() as pool:
        until(lambda: served.health()["status"] == "ok")
        answer = pool.submit(served.http.post, "/v1/trigger", json={"part": 4711})
        until(lambda: served.station.feed.gate.waiting)
        seen = served.station.feed.frames_read
        until(lambda: served.station.feed.frames_read > seen + 3)
        assert not served.records
        camera.frame = frames.good
        result = answer.result().json()
    assert (result["part"], result["verdict"], result["origin"]) == (4711, "pass", "trigger")


def test_a_trigger_on_an_empty_belt_is_empty(bank, frames):
    with running([bank], FakeCamera(frames.empty).source, mode="trigger", trigger_timeout_s=0.5) as served:
        until(lambda: served.health()["status"] == "ok")
        assert served.http.post("/v1/trigger").json()["verdict"] == "empty"


def test_the_page_never_shows_an_earlier_parts_pass(bank, frames):
    camera = FakeCamera(frames.good)
    with running([bank], camera.source, mode="trigger") as served:
        until(lambda: served.health()["status"] == "ok")
        served.http.get("/page/state")
        for frame, verdict in [(frames.good, "pass"), (frames.dented, "reject")] * 2:
            camera.frame, seen = frame, served.station.feed.frames_read
            until(lambda: served.station.feed.frames_read > seen + 1)  # noqa: B023
            served.http.post("/v1/trigger")
            assert served.http.get("/page/state").json()["live"]["latest"]["verdict"] == verdict


@pytest.mark.parametrize("background", [True, False])
def test_calibration_takes_one_scan_a_part_from_a_camera(line, tmp_path, monkeypatch, background):
    from trt3dad.serve.sources import collect

    monkeypatch.setattr(collect, "SETTLING_FRAMES", 0)
    (tmp_path / "camera.py").write_text(
        "from trt3dad.sim.line import Line\n"
        "def frames():\n"
        "    yield from (shot.frame for shot in Line().belt(3, step_mm=45, stock=1))\n"
    )
    monkeypatch.setattr(collect, "SPACING_S", 1000)
    scans = collect.collect_scans(f"python:{tmp_path}/camera.py", 9, background=line.empty_frames(2 * background))
    assert len(scans) == (3 if background else 1)
