import json
import shutil
import sys

import pytest
from typer.testing import CliRunner

from trt3dad.bench.doctor import jetpack
from trt3dad.bench.selftest import differences
from trt3dad.cli import app
from trt3dad.runtime.result import CheckScore, Result


def doctor(*arguments):
    done = CliRunner().invoke(app, ["doctor", "--json", *map(str, arguments)], catch_exceptions=False)
    return done.exit_code, [json.loads(line) for line in done.stdout.splitlines()]


def faults(findings):
    return {finding["topic"]: finding["text"] for finding in findings if finding["state"] == "fault"}


def test_a_working_machine_passes(engines):
    pytest.importorskip("onnxruntime")
    status, findings = doctor("--engines", engines, "--device", "cpu")
    assert (status, faults(findings)) == (0, {})
    assert [finding["topic"] for finding in findings][-4:] == ["engines", "encoder", "encoder", "self-test"]


def test_each_fault_comes_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    status, findings = doctor("--engines", tmp_path, "--device", "cuda", "--no-self-test")
    assert (status, list(faults(findings))) == (1, ["GPU", "engines"])
    assert "pip install '.[gpu]'" in faults(findings)["GPU"]
    assert f"trt3dad export --out {tmp_path}" in faults(findings)["engines"]


def test_a_folder_copied_in_part_is_found_out(engines, tmp_path):
    pytest.importorskip("onnxruntime")
    shutil.copy(engines / "manifest.json", tmp_path)
    status, findings = doctor("--engines", tmp_path, "--device", "cpu", "--no-self-test")
    assert status == 1
    assert "trt3dad export" in faults(findings)["encoder"]


@pytest.mark.parametrize(
    ("release", "state", "text"),
    [
        ("# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic", "ok", "JetPack 6"),
        ("# R39 (release), REVISION: 2.1, GCID: 1, BOARD: generic", "ok", "JetPack 7"),
        ("# R36 (release), REVISION: 3.0, GCID: 1, BOARD: generic", "fault", "flash JetPack 6.1"),
        ("", "note", "names no release"),
    ],
)
def test_jetpack_is_read_from_the_release_file(release, state, text):
    finding = jetpack(release)
    assert finding.state == state
    assert text in finding.text


def test_the_comparison_accepts_only_judged_and_close_results():
    def judged(score, verdict="pass"):
        return Result(verdict=verdict, score=score, checks={"shape": CheckScore(score=score, limit=1)})

    unjudged = Result(verdict="invalid")
    assert differences([(judged(0.5), judged(0.51))]) == []
    wrong = [(judged(0.5), judged(0.6)), (judged(0.99), judged(1.01, "reject")), (unjudged, unjudged)]
    assert len(differences([*wrong, (judged(0.5), judged(float("nan")))])) == 4


@pytest.mark.toolchain
def test_the_self_test_runs_on_a_gpu(emulator, cubins):
    done = emulator.python("-m", "trt3dad", "doctor", "--json", "--engines", cubins)
    findings = {finding["topic"]: finding for finding in map(json.loads, done.stdout.splitlines())}
    assert (list(faults(findings.values())), done.stderr) == (["engines"], "")
    assert "Emulated GPU" in findings["GPU"]["text"]
    assert (findings["graphs"]["state"], "replay as CUDA graphs" in findings["graphs"]["text"]) == ("ok", True)
    assert "match the CPU" in findings["self-test"]["text"]


@pytest.mark.toolchain
def test_a_driver_that_cannot_capture_is_a_note(emulator, cubins):
    done = emulator.python(
        "-m", "trt3dad", "doctor", "--json", "--no-self-test", "--engines", cubins, EMULATED_GRAPHS="0"
    )
    found = json.loads(done.stdout.splitlines()[-1])
    assert (found["topic"], found["state"], "one by one" in found["text"]) == ("graphs", "note", True)
