import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.parts import FIRST_TEST_SEED, good_scans, sampler
from trt3dad import Bank, Detector, Trt3dadError
from trt3dad.cli import app


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, engines):
    folder = tmp_path_factory.mktemp("part")
    (folder / "good").mkdir()
    for number, scan in enumerate(good_scans(count=3)):
        np.save(folder / f"good/{number}.npy", scan.points * 1000)
    for kind in ("good", "areal"):
        np.save(folder / f"{kind}.npy", sampler().sample(FIRST_TEST_SEED, kind).scan.points * 1000)
    (folder / "broken.ply").write_text("ply\n")
    output = run("calib", folder / "good", "--out", folder / "part.bank", "--unit", "mm", "--engines", engines).stdout
    assert "whole surface" in output
    assert "smallest dent" in output
    return folder


@pytest.mark.parametrize(
    ("names", "verdicts", "status"),
    [
        (["good.npy"], ["pass"], 0),
        (["broken.ply", "good.npy"], ["invalid", "pass"], 3),
        (["good.npy", "broken.ply", "areal.npy"], ["pass", "invalid", "reject"], 1),
    ],
)
def test_inspect_prints_results_in_order_and_exits_by_the_worst(folder, engines, names, verdicts, status):
    done = run("inspect", folder / "part.bank", *(folder / name for name in names), "--json", "--engines", engines)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert ([result["verdict"] for result in results], done.exit_code) == (verdicts, status)
    assert set(results[names.index("good.npy")]["checks"]) == {"identity", "surface", "shape"}


def test_settings_reach_the_bank(folder):
    options = ["--checks", "Surface", "--set", "surface.scales=8,24", "--max-depth", "9000", "--viewpoint", "all"]
    run("calib", folder / "good", "--out", folder / "other.bank", "--unit", "mm", *options)
    settings = Bank.load(folder / "other.bank").settings
    assert (settings.checks, settings.surface.scales, settings.scene.max_depth_mm) == (("surface",), (8, 24), 9000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--checks", "colour"], "checks"), (["--set", "identity.views=7"], "identity.views"), (["--box", "a"], "--box")],
)
def test_wrong_settings_are_named(folder, options, cause):
    with pytest.raises(Trt3dadError, match=cause):
        run("calib", folder / "good", "--out", folder / "never.bank", *options)


def test_calib_never_overwrites_a_scan(folder):
    with pytest.raises(Trt3dadError, match="one of the inputs"):
        run("calib", folder / "good", "--out", folder / "good/1.npy")


def test_a_bank_refuses_another_encoder(folder, engines):
    bank = Bank.load(folder / "part.bank")
    other = type(bank.identity)(bank.identity.features, bank.identity.dark_shares, "0" * 64, "RN50/openai")
    with pytest.raises(Trt3dadError, match="run: trt3dad export --backbone RN50/openai"):
        Detector(bank.changed(identity=other), engines)


def test_an_inspection_loads_no_heavy_library(folder, engines):
    program = """
import sys, numpy, trt3dad
assert trt3dad.Detector.load(sys.argv[1], sys.argv[2]).inspect(numpy.load(sys.argv[3])).verdict == "pass"
print(*{"torch", "open_clip", "open3d", "scipy", "sklearn"} & set(sys.modules))"""
    arguments = [folder / "part.bank", engines, folder / "good.npy"]
    assert subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).strip() == ""
