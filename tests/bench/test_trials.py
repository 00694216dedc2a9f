import json

import numpy as np
import pytest
from typer.testing import CliRunner

from trt3dad import Detector, Settings, read_camera, read_scan
from trt3dad.bench.accuracy.cases import Case, Part, Plan, synthetic_part
from trt3dad.bench.accuracy.evaluate import Outcome
from trt3dad.bench.accuracy.layouts import Reading, find_parts
from trt3dad.bench.accuracy.trial_tables import pose_errors_mm, verdicts_table
from trt3dad.bench.accuracy.trials import Trial, run_trial
from trt3dad.cli import app
from trt3dad.io.scans import read_mesh
from trt3dad.runtime.result import Result
from trt3dad.sim.catalogue import draw_part
from trt3dad.sim.poses import moved
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS


def trial(name, **verdicts):
    return Trial(name, [Outcome(kind, None, Result(verdict=each)) for kind in verdicts for each in verdicts[kind]])


def test_only_a_reject_is_a_catch_and_only_a_pass_is_a_pass():
    banks = [
        trial("one", good=["pass"] * 6, pit=["reject", "pass", "invalid"]),
        trial("two", good=["pass", "invalid", "empty", "reject"], pit=["reject"], dent=["pass"]),
    ]
    rows = dict(verdicts_table("", {"fine": banks}, {"pit": ["pit"]}).rows)
    assert rows["pit: rejected"] == "2/4 (50.0%), 1 not judged"
    assert rows["Good parts not passed"] == "3/10 (30.0%)"
    assert rows["The same, in the worst bank"] == "3/4 (75.0%)"


def test_pose_error_does_not_depend_on_where_the_template_s_origin_is():
    corners = np.tile(np.random.default_rng(0).normal(0, 50, (4, 3)), (5, 1, 1))
    corners[0] += (0.3, 0.4, 0)
    assert pose_errors_mm(list(corners)) == pytest.approx([0.5] * 4 + [0] * 16)


@pytest.mark.slow
def test_a_wrong_verdict_is_told_and_can_be_repeated_from_its_files(tmp_path):
    plate, other = (Scanner(draw_part(family, 0), SENSORS["ideal"]) for family in ("plate", "flange"))
    part = synthetic_part("plate:0", plate, Plan(references=4, good=1, kinds=()))
    mislabelled = Case("good/flange", "good", None, lambda: other.sample(0))
    part = Part(part.name, part.references, [mislabelled], background=part.background)
    lines = []
    run_trial(part, Settings(checks=("shape",)), lines.append, tmp_path)
    with Detector.load(tmp_path / "plate-0/part.bank") as detector:
        again = detector.inspect(read_scan(tmp_path / "plate-0/good-flange.png", detector.bank.camera))
    assert len(lines) == 1
    assert lines[0].startswith(f"false reject: plate:0 good/flange: {again.verdict}")
    assert again.reason in lines[0]


@pytest.mark.parametrize("sensor", ["rough", "profiler"])
def test_synth_s_files_agree_with_each_other(tmp_path, sensor):
    pytest.importorskip("manifold3d")
    options = f"--sensor {sensor} --references 1 --good 1 --bad 1 --kinds absent_pin,dent --cad --unit mm --out"
    assert CliRunner().invoke(app, ["synth", "plate:4", *options.split(), str(tmp_path)]).exit_code == 0
    (part,) = find_parts(tmp_path, Reading())
    assert [case.kind for case in part.cases] == ["good", "absent_pin", "dent"]
    assert len(part.background) == 1
    scan = read_scan(tmp_path / "good/000.png", read_camera(tmp_path / "camera.json"))
    T_mesh_scan = np.linalg.inv(np.load(tmp_path / "truth/good/000.npz")["T_scan_mesh"])
    x, y, z = 1000 * moved(T_mesh_scan, scan.points_mm() / 1000).T
    drawn = json.loads((tmp_path / "part.json").read_text())
    assert np.ptp(read_mesh(tmp_path / "part.stl").vertices[:, 0]) == pytest.approx(drawn["length_mm"])
    pin = next(each for each in drawn["features"] if each["kind"] == "pin")
    top = z[np.hypot(x - pin["x_mm"], y - pin["y_mm"]) < pin["width_mm"] / 4]
    assert np.median(top) == pytest.approx(drawn["thickness_mm"] + pin["height_mm"], abs=0.15)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("bracket --kinds dent", "--sensor"),
        ("plate:1 --noise 0.001", "--noise"),
        ("bracket --cad", "plate:1"),
        ("plate", "plate:1"),
        ("bracket --sensor fine --kinds absent_hole", "groove"),
    ],
)
def test_synth_refuses_before_it_writes(tmp_path, arguments, remedy):
    result = CliRunner().invoke(app, ["synth", *arguments.split(), "--out", str(tmp_path)])
    assert result.exit_code
    assert remedy in result.output + str(result.exception)
    assert not any(tmp_path.iterdir())
