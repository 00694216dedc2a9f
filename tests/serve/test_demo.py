import re

import pytest
from PIL import Image
from typer.testing import CliRunner

from trt3dad.cli import app


@pytest.mark.slow
def test_the_demo_finds_the_bad_parts(engines, tmp_path):
    outcome = CliRunner().invoke(app, ["demo", "--parts", "10", "--out", str(tmp_path), "--engines", str(engines)])
    assert outcome.exit_code == 0, outcome.output
    bad = (r"dented +1 +0 +1 +0", r"undrilled +1 +0 +1 +0.*hole.*missing", r"wrong part +1 +0 +1 +0")
    for row in (r"good +7 +7 +0 +0", *bad, r"\d frames a second"):
        assert re.search(row, outcome.stdout), outcome.stdout
    with Image.open(tmp_path / "heatmap.png") as picture:
        assert picture.width > 500
