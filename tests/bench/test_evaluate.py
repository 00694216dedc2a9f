import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from trt3dad.bench.accuracy.evaluate import Outcome, PartResult, scored_points
from trt3dad.bench.accuracy.summary import Summary
from trt3dad.cli import app
from trt3dad.runtime.result import Result


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def outcome(kind, score, verdict=None, level=None, **depths):
    return Outcome(kind, level, Result(verdict=verdict or ("reject" if score > 1 else "pass"), score=score), **depths)


def test_scans_without_a_judgement_count_against_us():
    good = [
        outcome("good", 0.5),
        outcome("good", None, "invalid"),
        outcome("good", None, "empty"),
        outcome("good", 0.6),
    ]
    bad = [outcome("areal", 3.0), outcome("areal", None, "invalid")]
    overall = Summary.of([PartResult("part", outcomes=good + bad)]).overall
    assert overall.object_auroc == 2 / 8
    assert (overall.false_rejects.count, overall.caught.count, overall.escapes.count, overall.not_judged) == (
        2,
        1,
        0,
        3,
    )


def test_unjudged_points_count_against_us():
    regions, measured = np.array([0, 0, 1, 1, 0]), np.array([True, True, True, True, False])
    partly = Result(verdict="pass", score=0.5, point_scores=np.array([0.2, np.nan, 0.9, np.nan, np.nan]))
    scores, kept, unjudged = scored_points(partly, regions, measured)
    assert (scores.tolist(), kept.tolist(), unjudged) == ([0.2, 0.9, 0], [0, 1, 1], 2)
    assert scored_points(Result(verdict="invalid"), regions, measured)[0].tolist() == [np.inf, np.inf, 0, 0]


def test_each_kind_and_level_is_ranked_against_its_own_part_s_good_scans():
    quiet = [outcome("good", 0.1), outcome("areal", 0.2, level="hard"), outcome("sphere", 0.05, level="hard")]
    loud = [outcome("good", 0.8), outcome("areal", 2, level="easy", true_depth_mm=-2.0, found_depth_mm=-1.5)]
    summary = Summary.of([PartResult("quiet", outcomes=quiet), PartResult("loud", outcomes=loud)])
    assert summary.overall.object_auroc == 0.75
    assert {name: summary.flaws[name].object_auroc for name in ("areal", "sphere", "all, hard", "areal, easy")} == {
        "areal": 1,
        "sphere": 0,
        "all, hard": 0.5,
        "areal, easy": 1,
    }
    assert (summary.flaws["areal"].median_depth_error, summary.flaws["areal"].depths_within_tolerance) == (0.25, 0)


@pytest.mark.slow
def test_synth_then_eval(tmp_path):
    folder, report = tmp_path / "<i>part", tmp_path / "report.html"
    run("synth", "bracket", "--out", folder, "--points", 30_000, "--good", 3, "--kinds", "Areal", "--levels", "easy")
    (folder / "good/torn.ply").write_bytes((folder / "good/000.ply").read_bytes()[:500])
    overall = json.loads(run("eval", folder, "--checks", "surface,shape", "--json", "--report", report))["overall"]
    assert (overall["false_rejects"]["count"], overall["false_rejects"]["total"]) == (1, 4)
    assert overall["caught"]["count"] == 2
    assert overall["point_auroc"] > 0.9
    page = report.read_text()
    assert "torn.ply" in page
    assert "<i>" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}


def boxes_and_balls(count):
    cloud = np.random.default_rng(0).normal(size=(2, count, 1500, 3))
    return {
        "plank": cloud[0] / np.abs(cloud[0]).max(axis=2, keepdims=True) * (1, 0.4, 0.1),
        "ball": cloud[1] / np.linalg.norm(cloud[1], axis=2, keepdims=True),
    }


def test_few_shot_on_arrays(tmp_path, engines):
    np.savez(path := tmp_path / "shapes.npz", **boxes_and_balls(4))
    found = json.loads(run("eval", path, "--turned", "--references", 2, "--seeds", 3, "--engines", engines, "--json"))
    assert found.pop("rejected") == {"2": {"ball": [1.0, 0.0], "plank": [1.0, 0.0]}}
    assert found == {"turned": True, "shapes": 8, "aurocs": {"2": {"ball": [1.0] * 3, "plank": [1.0] * 3}}}


@pytest.mark.parametrize("place", ["{}/points/{}.pts", "{}/{}.txt"])
def test_few_shot_on_shapenet_part_tests_its_test_split(tmp_path, engines, place):
    splits = {"train": [], "test": []}
    for synset, shapes in zip(("01", "02"), boxes_and_balls(3).values(), strict=True):
        for index, points in enumerate(shapes):
            (path := tmp_path / place.format(synset, index)).parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(
                path, points if path.suffix == ".pts" else np.hstack([points, points, points[:, :1]]), fmt="%.5f"
            )
            splits["test" if index else "train"].append(f"shape_data/{synset}/{index}")
    (tmp_path / "synsetoffset2category.txt").write_text("Plank\t01\nBall\t02\n")
    (tmp_path / "train_test_split").mkdir()
    for split, entries in splits.items():
        (tmp_path / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(entries))
    table = run("eval", tmp_path, "--references", 1, "--engines", engines)
    assert re.search(r"\| Plank +\| 100\.0", table)
    assert "4 shapes, as stored" in table
