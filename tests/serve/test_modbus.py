"""The handshake and the registers, as a PLC sees them."""

import shutil
import threading

import pytest

from tests.serve.harness import FakeCamera, until
from tests.serve.plc import BUSY, FAIL, FAULT, INVALID, OVERRUN, PASS, READY, VALID, wired
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import encode_scan
from trt3dad.serve.archive import read_records
from trt3dad.serve.sources import Source
from trt3dad.serve.trends.summary import summarise


def test_the_whole_handshake(bank, other_bank, frames):
    camera = FakeCamera(frames.good)
    with wired([bank, other_bank], camera.source, mode="trigger") as (served, plc):
        idle = plc.wait(READY)
        assert (idle[0], idle[2], idle[4:]) == (READY, 1, [0] * 16)
        result = plc.trigger(41)
        assert (result[0], result[4], result[5]) == (READY | VALID | PASS, 41, 1)
        until(lambda: plc.read()[1] != result[1], "the heartbeat")
        assert plc.read()[4:] == result[4:]
        assert plc.acknowledge()[4:] == [0] * 16

        camera.frame, seen = frames.dented, served.station.feed.frames_read
        until(lambda: served.station.feed.frames_read > seen + 1)
        result, record = plc.trigger(42), until(lambda: served.records[1:])[0]
        assert (result[0], result[4], result[5], result[6]) == (READY | VALID | FAIL, 42, 2, round(1000 * record.score))
        micrometres = plc.modbus.convert_from_registers(result[10:20], plc.modbus.DATATYPE.INT32)
        defect = record.defects[0]
        assert micrometres == [round(1000 * value) for value in (defect.depth_mm, defect.area_mm2, *defect.center_mm)]
        assert micrometres[0] < 0
        plc.acknowledge()

        camera.frame = frames.wrong
        plc.modbus.write_register(2, 2)
        until(lambda: plc.wait(READY)[2] == 2)
        assert plc.trigger(43)[4:6] == [43, 1]
        plc.acknowledge()

        plc.modbus.write_register(2, 7)
        assert plc.wait(FAULT)[0] & READY == 0
        assert plc.trigger(44)[4:6] == [44, 4]
        plc.acknowledge()
        plc.modbus.write_register(2, 2)
        plc.wait(READY)
        assert plc.modbus.write_register(100, PASS).isError()


def test_a_pass_does_not_outlast_the_camera(bank, frames):
    camera = FakeCamera(frames.good)
    with wired([bank], camera.source, mode="trigger") as (_, plc):
        plc.wait(READY)
        assert plc.trigger(1)[0] & PASS
        camera.state = "gone"
        assert plc.wait(FAULT)[0] == VALID | INVALID | FAULT
        camera.state = "working"
        assert plc.wait(READY)[0] == READY | VALID | INVALID


def test_a_pass_that_is_withdrawn_from_the_plc_is_withdrawn_everywhere(bank, frames, tmp_path):
    camera = FakeCamera(frames.good)
    with wired([bank], camera.source, mode="trigger", history={"folder": tmp_path}) as (served, plc):
        plc.wait(READY)
        assert plc.trigger(7)[0] & PASS
        plc.acknowledge()
        assert plc.trigger(8)[0] & PASS
        picture = f"/v1/results/{served.http.get('/page/state').json()['live']['picture']}/heatmap.jpg"
        as_a_pass = served.http.get(picture).content
        camera.state = "gone"
        kept, given, fault, notice = until(lambda: len(served.records) == 4 and served.records)
        assert (notice.origin, notice.verdict, notice.part, notice.withdraws) == ("withdrawal", "invalid", 8, given.id)
        assert "the pass of Part 8 was withdrawn" in served.http.get(f"/v1/results/{given.id}").json()["reason"]
        assert [result["id"] for result in served.http.get("/v1/results?verdict=pass").json()] == [kept.id]
        until(lambda: served.http.get(f"/v1/results/{given.id}/scan.npz").is_success)
        assert served.http.get(picture).raise_for_status().content != as_a_pass
        state, metrics = served.http.get("/page/state").json(), served.http.get("/metrics").text
    assert f'trt3dad_withdrawn_passes_total{{bank="{given.bank}"}} 1.0' in metrics
    assert f'trt3dad_verdicts_total{{bank="{given.bank}",verdict="pass"}} 2.0' in metrics
    assert f'trt3dad_verdicts_total{{bank="{given.bank}",verdict="invalid"}} 1.0' in metrics  # the fault
    assert [verdict for verdict, _ in state["live"]["scores"]] == ["pass", "invalid", "invalid"]
    assert state["live"]["counts"] == state["figures"]["counts"] == {"pass": 1, "reject": 0, "empty": 0, "invalid": 2}
    assert summarise(tmp_path, None, None).counts == (1, 0, 2)
    assert [(r.id, r.verdict) for r in read_records(tmp_path)] == [
        (kept.id, "pass"),
        *((record.id, "invalid") for record in (given, fault, notice)),
    ]


def test_results_wait_in_order_and_an_overrun_shows(bank, frames, stand_in):
    source = Source("files", lambda: iter([frames.good] * 70), live=False, parts_move=False)
    with wired([bank], source) as (served, plc):
        until(lambda: len(served.records) == 70)
        assert plc.read()[0] & OVERRUN
        assert served.health()["dropped"] == {"modbus": 6}
        for part in range(1, 65):
            assert plc.wait(VALID)[4] == part
            plc.acknowledge()
        assert (plc.read()[0], served.health()["status"]) == (READY, "ok")


def test_a_verdict_a_frame_is_not_sent_to_a_plc(bank, frames):
    with pytest.raises(Trt3dadError, match="--mode trigger"), wired([bank], FakeCamera(frames.good).source):
        pass


@pytest.mark.parametrize("next_id", [7, 8])
@pytest.mark.parametrize("trigger_left_set", [False, True])
def test_a_rebooted_plc_never_gets_the_pass_that_it_left(bank, frames, next_id, trigger_left_set):
    camera = FakeCamera(frames.good)
    with wired([bank], camera.source, mode="trigger") as (served, plc):
        plc.wait(READY)
        plc.modbus.write_registers(0, [1, 7])
        plc.modbus.write_register(0, int(trigger_left_set))
        plc.wait(PASS)
        plc.reboot()
        camera.frame, seen = frames.dented, served.station.feed.frames_read
        until(lambda: served.station.feed.frames_read > seen + 1)
        plc.wait(READY)
        result = plc.trigger(next_id)
        assert (result[0] & (PASS | FAIL | OVERRUN), result[3:6]) == (FAIL | OVERRUN, [1, next_id, 2])
        assert plc.acknowledge()[0] == READY


def test_a_trigger_whose_answer_is_still_to_come_gives_way_to_the_next(bank, frames, stand_in):
    released = threading.Event()
    stand_in.before = lambda scan: released.wait()
    with wired([bank], FakeCamera(frames.good).source, mode="trigger") as (_, plc):
        plc.wait(READY)
        plc.modbus.write_registers(0, [1, 7])
        plc.modbus.write_register(0, 0)
        plc.wait(BUSY)
        assert plc.trigger(8, then=released.set)[4] == 8


def test_without_triggers_a_pass_does_not_outlast_the_plc(bank, frames, tmp_path):
    with wired([bank], None, name=str(tmp_path)) as (_, plc):
        plc.wait(READY)
        (tmp_path / "a.npz").write_bytes(encode_scan(frames.good))
        plc.wait(PASS)
        plc.reboot()
        assert plc.read()[0] == READY | VALID | INVALID


def test_refused_triggers_reach_the_history(bank, frames, tmp_path):
    history, other = {"folder": tmp_path}, shutil.copy(bank, tmp_path / "b.bank")
    with wired([bank, other], FakeCamera(frames.good).source, mode="trigger", history=history) as (_, plc):
        plc.wait(READY)
        plc.modbus.write_registers(0, [1, 5, 2])  # together with a changeover
        assert plc.wait(VALID)[4:6] == [5, 4]
    with wired([other], None, history=history) as (served, plc):
        assert plc.trigger(6)[4:6] == [6, 4]
        assert served.http.post("/v1/trigger", json={"part": 7}).status_code == 409
    assert [(r.part, r.verdict) for r in read_records(tmp_path)] == [(5, "invalid"), (6, "invalid"), (7, "invalid")]


def test_measurements_and_coverage_follow_the_older_registers(bank, frames, stand_in):
    values_mm = {"part.length": 120.004, "hole_1.position": 0.0, "pin_1.height": None, "pin_2.height": -0.25}
    stand_in.fields = {
        "coverage": 0.9712,
        "measurements": {
            name: {"value_mm": value_mm, "nominal_mm": round(value_mm or 0), "tolerance_mm": 0.3}
            for name, value_mm in values_mm.items()
        },
    }

    def further(plc):
        registers = plc.modbus.read_input_registers(100, count=125).registers
        return registers[20:24], plc.modbus.convert_from_registers(registers[24:34], plc.modbus.DATATYPE.INT32)

    with wired([bank], FakeCamera(frames.good).source, mode="trigger") as (_, plc):
        plc.wait(READY)
        plc.trigger(1)
        assert further(plc) == ([1, 971, 4, 3], [120_004, 0, -(2**31), -250, -(2**31)])
        assert plc.modbus.read_input_registers(622, count=2).registers == [0x8000, 0]
        plc.acknowledge()
        assert further(plc) == ([0, 65535, 0, 0], [-(2**31)] * 5)
