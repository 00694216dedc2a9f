"""No command's output replaces an input or a file of another kind."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from trt3dad import Bank
from trt3dad.errors import Trt3dadError

BANK = Path(__file__).parent / "banks/version1.bank"


@pytest.mark.parametrize(
    "command",
    [
        "calib --out a.npy b.npy",
        "calib --out a.npy a.npy b.npy",
        "eval . --report a.npy",
        "profile --trace a.npy",
        "profile --sweep 4k --plot depth.png",
        f"inspect {BANK} cloud.xyz --maps . --device cpu",
    ],
)
def test_a_slip_on_the_command_line_changes_no_file(tmp_path, engines, command):
    points = np.random.default_rng(0).random((500, 3))
    for name in ("a.npy", "b.npy"):
        np.save(tmp_path / name, points)
    np.savetxt(tmp_path / "cloud.xyz", points)
    (tmp_path / "depth.png").write_bytes(BANK.with_name("good.png").read_bytes())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run = subprocess.run(
        [sys.executable, "-m", "trt3dad", *command.split()],
        cwd=tmp_path,
        env=os.environ | {"TRT3DAD_ENGINES": str(engines)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 2
    assert "give the output" in run.stderr or "a folder of its own" in run.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_bank_replaces_only_a_bank_or_an_empty_file(tmp_path):
    bank, path = Bank.load(BANK), tmp_path / "part.bank"
    path.touch()
    bank.save(path)
    bank.save(path)
    path.write_text("the only copy")
    for taken in (path, tmp_path):
        with pytest.raises(Trt3dadError, match="is not a bank"):
            bank.save(taken)
    assert path.read_text() == "the only copy"
