import numpy as np
import pytest
from typer.testing import CliRunner

from trt3dad.bench.speed.kernel_costs import COSTS
from trt3dad.bench.speed.workload import Workload
from trt3dad.cli import app
from trt3dad.runtime.devices.signatures import signatures
from trt3dad.runtime.geometry.frames import apply


def tables(engines, sections):
    arguments = ["benchmark", "--sections", sections, "--points", "4000", "--scans", "1", "--device", "cpu"]
    result = CliRunner().invoke(app, [*arguments, "--engines", str(engines)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in result.stdout.splitlines() if "|" in line]
    return {name: cells for name, *cells in rows}


def test_every_kernel_has_its_cost():
    assert COSTS.keys() == signatures().keys()


@pytest.mark.slow
def test_every_kernel_of_a_cloud_and_of_a_frame_is_costed_and_falls_in_a_stage(engines):
    rows = tables(engines, "kernels,orin")
    assert int(rows["All"][0]) > 20
    assert float(rows["All"][1].replace(",", "")) > 10
    assert int(rows["whole frame"][1]) > int(rows["pose"][1]) > 5
    assert float(rows["identity"][6]) > 0


def test_timed_scans_all_differ_in_pose():
    workload = Workload("flange", (2000,), 3, seed=0)
    clouds = [cloud for stream in ("references", "good", "dented") for cloud in workload.clouds(stream, 2000, 3)]
    centres = np.array([cloud.mean(axis=0) for cloud in clouds])
    assert (np.linalg.norm(centres[:, None] - centres, axis=2) + np.eye(9)).min() > 0.005


@pytest.mark.slow
def test_the_surface_baseline_ranks_another_part_above_its_own():
    pytest.importorskip("open3d", exc_type=ImportError)
    pytest.importorskip("torch")
    from trt3dad.bench.speed.surface_baseline import SurfaceBaseline, in_spatial_order, pooled_features

    rng = np.random.default_rng(0)
    plate, again = (in_spatial_order(rng.uniform(size=(2000, 3)) * (1, 1, 0.002)) for _ in range(2))
    ridged = again + np.sin(30 * again[:, :1]) * (0, 0, 0.03)
    baseline = SurfaceBaseline([pooled_features(plate)])
    assert baseline.prototypes.shape == (100, 99)
    assert baseline.score(ridged) > 1.5 * baseline.score(again)
    assert np.linalg.norm(np.diff(plate, axis=0), axis=1).mean() < 0.05


@pytest.mark.slow
def test_the_assembled_baseline_finds_the_pose_and_a_dent():
    pytest.importorskip("open3d", exc_type=ImportError)
    pytest.importorskip("small_gicp")
    from trt3dad.bench.speed.assembled import AssembledBaseline, Registration

    workload = Workload("housing", (20_000,), 1, seed=0)
    references = workload.clouds("references", 20_000, 4)
    good, dented = (workload.clouds(name, 20_000, 1)[0] for name in ("good", "dented"))
    register = Registration(references[0])
    baseline = AssembledBaseline(register, [apply(register(points), points) for points in references])
    assert baseline.score(dented) > 1.5 * baseline.score(good)
