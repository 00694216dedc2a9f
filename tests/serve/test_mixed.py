"""Several part types on one belt."""

import shutil

import numpy as np
import pytest

from tests.serve.harness import FakeCamera, running, upload
from tests.serve.plc import FAIL, PASS, READY, wired
from trt3dad import Bank, Detector, MixedDetector
from trt3dad.sim.line import Line


@pytest.fixture(scope="module")
def stranger():
    return next(Line("flange").single_parts(1, stock=1)).frame


def test_each_part_is_judged_as_its_own_bank_would(bank, other_bank, frames, stranger, engines):
    with MixedDetector.load([other_bank, bank], engines) as mixed, Detector.load(bank) as alone:
        results = [mixed.inspect(scan) for scan in (frames.good, frames.dented, frames.wrong, stranger, frames.empty)]
        assert results[0].checks == alone.inspect(frames.good).checks
        assert np.nanmax(mixed.inspect(frames.dented.depth, maps=True).point_scores) > 1
    assert [(result.verdict, result.bank) for result in results] == [
        ("pass", "bracket"),
        ("reject", "bracket"),
        ("pass", "other"),
        ("reject", ""),
        ("empty", ""),
    ]
    assert results[3].reason == "it is none of the 2 part types"


def test_a_part_that_two_banks_pass_is_given_to_neither(bank, frames, engines, tmp_path, caplog):
    with MixedDetector.load([bank, shutil.copy(bank, tmp_path / "twin.bank")], engines) as mixed:
        result = mixed.inspect(frames.good)
    assert (result.verdict, result.bank) == ("invalid", "")
    assert "may be bracket or twin" in result.reason
    assert "twin passes good parts of bracket" in caplog.text


def test_the_plc_is_told_each_parts_type(bank, other_bank, frames, stranger, engines):
    camera, told = FakeCamera(frames.empty), []
    with wired([bank, other_bank], camera.source, mode="trigger", mixed=True, engines=engines) as (served, plc):
        assert plc.wait(READY)[2] == 0
        for camera.frame in (frames.wrong, frames.good, frames.dented, stranger):
            told.append((plc.trigger(1)[0] & (PASS | FAIL), plc.modbus.read_input_registers(120).registers[0]))
            plc.acknowledge()
    assert told == [(PASS, 2), (PASS, 1), (FAIL, 1), (FAIL, 0)]
    assert [record.bank for record in served.records] == ["other", "bracket", "bracket", ""]


def test_a_bank_is_swapped_without_a_changeover(bank, other_bank, frames, tmp_path):
    with running([bank, second := shutil.copy(bank, tmp_path / "second.bank")]) as served:
        before = served.station.since, served.health()["bank"]
        shutil.copy(other_bank, second)
        assert served.station.reload_bank("second").result().bank_id == Bank.load(other_bank).id
        assert (served.station.since, served.health()["bank"]) == before
        served.http.put("/v1/bank", json={"bank": "second"})
        assert upload(served.http, frames.wrong).json()["verdict"] == "pass"
