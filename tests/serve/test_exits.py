"""What a process's exit code says, and what it leaves behind."""

import json
import os
import resource
import subprocess
import sys

import pytest

from tests.serve.harness import PATIENCE_S, running, serving, until, upload
from trt3dad.errors import DeviceError
from trt3dad.io.scans import encode_scan

_FAILING = """
import sys
from trt3dad import Detector, cli, errors
from trt3dad.runtime.devices import CpuDevice

def fail_once(*arguments, real=Detector.{method}, calls=[], **options):
    calls.append(1)
    if len(calls) == 1:
        {fault}
    return real(*arguments, **options)

Detector.{method} = fail_once
{more}
del sys.argv[1:4]
cli.main()
"""


def failing(fault, method="inspect", more=""):
    """A command to put before `python -m trt3dad`."""
    return [sys.executable, "-c", _FAILING.format(fault=fault, method=method, more=more)]


def inspect(under, *arguments):
    command = [*under, sys.executable, "-m", "trt3dad", "inspect", *arguments, "--json"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("error", ["MemoryError", "IndexError"])
def test_a_crash_is_no_reject_and_later_files_are_judged(bank, frames, tmp_path, error):
    for name in "ab":
        (tmp_path / f"{name}.npz").write_bytes(encode_scan(frames.good))
    run = inspect(failing(f"raise {error}"), bank, tmp_path)
    assert [json.loads(line)["verdict"] for line in run.stdout.splitlines()] == ["invalid", "pass"]
    assert run.returncode == 3
    assert inspect(failing(f"raise {error}", "__init__"), bank, tmp_path).returncode == 2


def test_a_closed_pipe_is_no_reject(bank, frames, tmp_path):
    (tmp_path / "a.npz").write_bytes(encode_scan(frames.good))
    command = [sys.executable, "-m", "trt3dad", "inspect", bank, tmp_path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
        assert process.wait(PATIENCE_S) == 2


def test_verdicts_that_are_lost_at_a_stop_are_reported(bank, frames, tmp_path):
    with serving(bank, "--history", tmp_path) as served:
        limits = resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        ids = [upload(served.http, frame).json()["id"] for frame in (frames.good, frames.dented)]
        served.process.terminate()
        assert served.process.wait(PATIENCE_S) == 2
        assert "lost 2 verdicts that the history could not store and 1 scans" in served.process.stderr.read()
        assert [served.read()["id"] for _ in ids] == ids


@pytest.mark.slow
def test_lines_that_nobody_read_are_reported(bank, tmp_path):
    for number in range(900):
        (tmp_path / f"{number:03}.npy").touch()
    with serving(bank, "--source", tmp_path, "--no-history") as served:
        until(lambda: "stdout" in served.health()["faults"])
        served.process.terminate()
        assert served.process.wait(PATIENCE_S) == 2
        assert "lines that standard output never took" in served.process.stderr.read()


@pytest.mark.slow
def test_a_gpu_fault_is_reported_and_ends_the_process(bank, frames):
    with serving(bank, "--no-history", under=failing("raise errors.DeviceError('illegal address')")) as served:
        assert upload(served.http, frames.good).json()["verdict"] == "invalid"
        assert served.process.wait(PATIENCE_S / 4) == 2
        assert "illegal address. The station stops" in served.process.stderr.read()


@pytest.mark.slow
def test_a_gpu_that_hangs_ends_the_process(bank, frames, tmp_path):
    (tmp_path / "a.npz").write_bytes(encode_scan(frames.good))
    more = "CpuDevice.kind = 'cuda'; import trt3dad.serve.terminal as t; t.GPU_HUNG_S = 1"
    with serving(bank, "--source", tmp_path, "--no-history", under=failing("t.time.sleep(99)", more=more)) as served:
        assert served.process.wait(PATIENCE_S / 4) == 2
        assert "the GPU has not answered" in served.process.stderr.read()


def test_after_a_gpu_fault_auto_does_not_drop_to_the_cpu(bank, frames, stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    history, stand_in.before = {"folder": tmp_path}, lambda scan: 1 / 0
    with pytest.raises(DeviceError, match="station stops"), running([bank], history=history) as served:
        served.station.banks.device = "cuda"
        upload(served.http, frames.good)
        assert served.health()["status"] == "failed"
    with pytest.raises(DeviceError), running([bank], history=history):
        pass
    with running([bank], history=history, device="cpu") as served:
        assert served.health()["status"] == "ok"


def test_telemetry_is_off_before_onnxruntime_loads(tmp_path):
    """A stand-in for it tells what it found, so that a failure here sends nothing either."""
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", "import trt3dad.runtime.encoders, onnxruntime"]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "1\n"
