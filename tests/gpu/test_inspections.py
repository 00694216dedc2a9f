"""Whole calibrations and inspections on the emulated GPU, against the CPU device."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from trt3dad.runtime.devices.signatures import signatures
from trt3dad.runtime.encoders.trt import plan_path
from trt3dad.runtime.engines import find_tower

pytestmark = pytest.mark.toolchain
DOCS = Path(__file__).parents[2] / "docs/gpu.md"


@pytest.fixture(scope="module")
def gpu_engines(engines, cubins, tmp_path_factory):
    """Both towers, with the kernels and the stand-in TensorRT's plans."""
    folder = shutil.copytree(cubins, tmp_path_factory.mktemp("gpu") / "engines")
    for file in engines.iterdir():
        if file.is_file() and file.suffix != ".cubin":
            (folder / file.name).symlink_to(file.resolve())
    gpu = SimpleNamespace(gpu_name="Emulated GPU", compute_capability=(8, 7))
    for tower in (find_tower(folder, "small"), find_tower(folder, "paper")):
        plan = plan_path(tower, tower.entry.gpu, gpu, SimpleNamespace(__version__="10.3.0"))
        plan.parent.mkdir(parents=True, exist_ok=True)
        plan.write_text(str(folder / tower.entry.gpu.name))
    return folder


def test_every_kernel_and_every_inspection_matches_the_cpu(emulator, gpu_engines):
    def scenario(engines):
        from pathlib import Path

        from trt3dad.bench.selftest import compare_with_cpu

        found = compare_with_cpu(Path(engines), 2000, ("small", "paper"))
        return found.faults, found.kernels, {gpu.source: gpu.model_dump() for _, gpu in found.inspections}

    faults, kernels, results = emulator.call(scenario, gpu_engines)
    assert faults == []
    assert kernels.keys() == signatures().keys()
    assert sum("identity" in result["checks"] for result in results.values()) == 8
    assert {result["verdict"] for result in results.values()} == {"pass", "reject"}


def test_crowds_ties_and_gaps_take_the_same_rare_branches(emulator, cubins):
    def scenario(cubins):
        from pathlib import Path

        import numpy as np

        from trt3dad.bench.lockstep import LockstepDevice
        from trt3dad.runtime.geometry.cloud import Cloud, Strays, thin
        from trt3dad.runtime.geometry.grid import Grid
        from trt3dad.runtime.geometry.ingest import Ingest
        from trt3dad.runtime.scan import PointCloud

        lattice = np.indices((7, 7, 7)).reshape(3, -1).T + 1.0  # whole numbers, so that ties are exact on both
        crowd, far = np.full((450, 3), 3.0), [[4096, 0, 0], [0, -8192, 0]]
        points = np.concatenate([lattice, crowd, far])
        with LockstepDevice(Path(cubins)) as device:
            grid = Grid.of(device, points, 12)
            for counts in ([1], [5, 33], [10, 40, 80, 120]):
                grid.neighbours(grid.points, counts)
            scan = PointCloud(np.concatenate([points, np.full((9, 3), np.nan), np.zeros((9, 3))]))
            thin(Cloud.clean(device, Ingest(device, "mm", True)(scan), Strays(2.0, 4)).grid, 1.5)
            return device.agreement

    agreement = emulator.call(scenario, cubins)
    assert agreement["find_neighbours"] == min(agreement.values()) == 1


def test_a_steady_stream_allocates_nothing_and_the_docs_give_its_traffic(emulator, gpu_engines):
    def scenario(engines):
        from pathlib import Path

        from tests.gpu.emulator.counts import driver_counts
        from trt3dad.bench.selftest import trials
        from trt3dad.runtime.detector import Detector

        trial = next(trial for trial in trials(2000, ["small"]) if trial.name == "default preset, frame scan")
        counters = (
            "graphs",
            "launches",
            "uploads",
            "waits",
            "steps",
            "copies in",
            "copies out",
            "allocations",
            "streams",
        )
        with Detector(trial.bank(Path(engines), "cpu"), engines, "cuda") as detector:
            for scan in (*trial.references, trial.damaged, trial.good, trial.good):
                detector.inspect(scan)
            before = driver_counts(*counters)
            verdict = detector.inspect(trial.good).verdict
            return verdict, before, driver_counts(*counters)

    verdict, before, after = emulator.call(scenario, gpu_engines)
    frame = {counter: after[counter] - before[counter] for counter in after}
    assert (verdict, frame.pop("allocations"), frame.pop("streams"), after["streams"]) == ("pass", 0, 0, 1)
    assert (frame["waits"], frame["graphs"] + frame["launches"], frame["uploads"]) == (4, 6, 0), frame
    documented = dict(re.findall(r"^\| ([\w ]+) \| (\d+) \|", DOCS.read_text().lower(), re.MULTILINE))
    assert frame == pytest.approx({counter: int(documented[counter]) for counter in frame}, rel=0.3), frame
