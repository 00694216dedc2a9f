"""The commissioning page, run as it is written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/commissioning.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_from_a_drawing_to_a_running_station(engines, tmp_path):
    pytest.importorskip("manifold3d")
    environment, said = {**os.environ, "TRT3DAD_ENGINES": str(engines), "XDG_DATA_HOME": str(tmp_path)}, {}
    for language, block in re.findall(r"```(sh|toml)\n(.*?)```", PAGE, re.DOTALL):
        if language == "toml":
            (tmp_path / "part.toml").write_text(block, encoding="utf-8")
            continue
        for program, name, *arguments in map(shlex.split, block.splitlines()):
            command = [sys.executable, "-m", program, name, *arguments, *["--port", "0"] * (name == "serve")]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
            assert done.returncode == (name == "inspect"), done.stderr
            said[name] = done.stdout
    assert "[features.hole_5]" in said["spec"]
    assert re.search(r"pin_1 missing\n.*hole_\d is 1\.\d+ mm out of position", said["inspect"])
    assert re.search(r"5 of 20 tolerances stated; 1 zone\nkit +2 bad parts.*\nfalse rejects +0 of 4", said["calib"])
    assert re.findall(r"^(?:pass|reject|empty|invalid)\b", said["serve"], re.MULTILINE) == ["pass"] * 4
    assert (tmp_path / "part.bank.png").is_file()
