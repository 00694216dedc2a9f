import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from trt3dad.runtime.result import CheckScore, Result
from trt3dad.runtime.settings import Settings
from trt3dad.sim.line import Line


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("TRT3DAD_TOKEN", raising=False)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Pauses that decide nothing. Uvicorn's two as it stops are longer than most of these tests work."""
    for pause in ("feed.RETRY_S", "station.REOPEN_S", "station.WAKE_S", "publisher.TICK_S"):
        monkeypatch.setattr(f"trt3dad.serve.{pause}", 0.02)
    hurried = SimpleNamespace(**{**vars(asyncio), "sleep": lambda delay_s: asyncio.sleep(delay_s / 10)})
    monkeypatch.setattr("uvicorn.server.asyncio", hurried)


@pytest.fixture(scope="session")
def line():
    return Line()


@pytest.fixture(scope="session")
def frames(line):
    """One frame of each kind of part, and one of the empty belt."""
    shots = {shot.parts[0].kind: shot.frame for shot in line.single_parts(10, stock=10)}
    return SimpleNamespace(**shots, empty=line.empty_frames(6)[-1])


def _taught(line, path):
    from trt3dad.calib.calibrate import calibrate

    settings = Settings(checks=("surface", "shape"))
    calibrate(line.references(6), settings=settings, background=line.empty_frames(3), device="cpu").save(path)
    return path


@pytest.fixture(scope="session")
def bank(line, tmp_path_factory):
    return _taught(line, tmp_path_factory.mktemp("banks") / "bracket.bank")


@pytest.fixture(scope="session")
def other_bank(tmp_path_factory):
    """Of the part that is the wrong one for `bank`."""
    return _taught(Line("other_bracket", "bracket"), tmp_path_factory.mktemp("banks") / "other.bank")


@pytest.fixture
def stand_in(monkeypatch):
    """Replaces the inspection, for tests of the plumbing that need thousands of verdicts or a stalled one."""
    from trt3dad.runtime.detector import Detector

    control = SimpleNamespace(before=lambda scan: None, reason="", fields={})

    def inspect(self, scan, *, source="", maps=False):
        control.before(scan)
        checks, scores = {"shape": CheckScore(score=0.5, limit=1)}, np.zeros(len(scan), np.float32) if maps else None
        return Result(
            verdict="pass", reason=control.reason, score=0.5, checks=checks, point_scores=scores, **control.fields
        )

    monkeypatch.setattr(Detector, "inspect", inspect)
    return control
