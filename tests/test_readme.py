"""The README's "Use" section, run as it is written, and the manual's links."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
USE = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Use\n")[1].split("\n## ")[0]


@pytest.mark.slow
def test_the_commands_and_the_python_example(engines, tmp_path):
    environment = {**os.environ, "TRT3DAD_ENGINES": str(engines), "XDG_DATA_HOME": str(tmp_path)}

    def python(*arguments, status=0):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return re.findall(r"^(?:pass|reject|empty|invalid)\b", done.stdout, re.MULTILINE)

    blocks = dict(re.findall(r"```(sh|python)\n(.*?)```", USE, re.DOTALL))
    verdicts = {}
    for line in blocks["sh"].splitlines():
        program, name, *arguments = shlex.split(line, comments=True)
        free_port = ["--port", "0"] if name == "serve" else []
        verdicts[name] = python("-m", program, name, *arguments, *free_port, status=int(name == "inspect"))
    assert verdicts["inspect"] == ["pass"] * 3 + ["reject"] * 2
    assert len(list((tmp_path / "maps").iterdir())) == 3 * 5
    assert verdicts["serve"] == ["pass"] * 3
    assert python("-c", blocks["python"]) == ["pass"]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    links = [
        (page.parent / path if path else page, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8"))
    ]
    for source in [*ROOT.glob("src/**/*.py"), *ROOT.glob("scripts/*.py"), *ROOT.glob("deploy/*")]:
        links += [(ROOT / path, "") for path in re.findall(r"docs/\w+\.md", source.read_text(encoding="utf-8"))]
    assert len(links) > 50
    assert not [(page, to) for page, to in links if not page.exists() or (to and to not in anchors(page))]
