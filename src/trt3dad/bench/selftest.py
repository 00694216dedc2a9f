"""Calibrates and inspects simulated parts on the CPU and on the GPU, comparing every launch and every result."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from trt3dad.bench.lockstep import LockstepDevice
from trt3dad.calib.body import no_body
from trt3dad.calib.calibrate import calibrate
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import CpuDevice, Device, kernel_constant
from trt3dad.runtime.devices.signatures import signatures
from trt3dad.runtime.geometry.compact import prefix_sum
from trt3dad.runtime.geometry.frames import spins, transform
from trt3dad.runtime.geometry.grid import Grid, upload_points
from trt3dad.runtime.geometry.listing import begin_list
from trt3dad.runtime.identity.projection import RASTERS, project
from trt3dad.runtime.identity.settings import TowerName
from trt3dad.runtime.identity.viewpoints import VIEW_ROTATIONS
from trt3dad.runtime.measure.features import Feature
from trt3dad.runtime.measure.gauge import Gauge, Specimen
from trt3dad.runtime.projection import Projection
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.icp import rows_of
from trt3dad.runtime.registration.symmetries import challenge, lay_probes
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import DepthFrame, Scan
from trt3dad.runtime.settings import PresetName, Settings
from trt3dad.runtime.view import RangeImage, draw_heights
from trt3dad.sim.parts import build_part
from trt3dad.sim.samples import Conditions, Sampler

MOST_SCORE_GAP = 0.05  # in limits
_REFERENCES = 3
_PART_PIXELS = 40_000


@dataclass(frozen=True)
class Trial:
    name: str
    settings: Settings
    references: Sequence[Scan]
    good: Scan
    damaged: Scan

    def bank(self, engines: Path, device: Device) -> Bank:
        bank = calibrate(self.references, settings=self.settings, engines=engines, device=device)
        # These scans have no bias at their rims, whose kernel would then not run.
        return bank.changed(templates=[replace(template, biased_rims=True) for template in bank.templates])

    def results(self, detector: Detector) -> list[Result]:
        """Closes the detector."""
        with detector:
            scans = {"good": self.good, "damaged": self.damaged}
            return [detector.inspect(scan, source=f"{self.name}, {part}", maps=True) for part, scan in scans.items()]


@dataclass(frozen=True)
class Comparison:
    kernels: dict[str, float]
    """The share of each kernel's outputs that match the CPU's."""
    inspections: list[tuple[Result, Result]]
    """On the CPU, and on the GPU."""
    faults: list[str]


def trials(points: int, towers: Collection[TowerName] = ()) -> Iterator[Trial]:
    """Both presets, on whole clouds and on depth frames. Identity is checked where its tower is among `towers`."""
    for conditions in (Conditions(points=points), Conditions(view="frame", free_pose=False)):
        sampler = Sampler(build_part("bracket"), conditions)
        samples = [*(sampler.sample(seed) for seed in range(_REFERENCES + 1)), sampler.sample(0, "missing_corner")]
        *references, good, damaged = (_coarsened(sample.scan, points) for sample in samples)
        for preset in get_args(PresetName):
            settings = Settings.preset(preset)
            if settings.identity.tower not in towers:
                settings = settings.changed(checks=[check for check in settings.checks if check != "identity"])
            yield Trial(f"{preset} preset, {conditions.view} scan", settings, references, good, damaged)
    # As in a scan of many more points, where the pools leave most of them out.
    sparse = Settings.preset(checks=["surface"], surface={"centres": 16})
    yield Trial("few centres", sparse, references, good, damaged)


def compare_with_cpu(engines: Path, points: int = 2000, towers: Collection[TowerName] = ()) -> Comparison:
    inspections: list[tuple[Result, Result]] = []
    with CpuDevice() as cpu, LockstepDevice(engines) as gpu:
        for number, trial in enumerate(trials(points, towers)):
            with gpu.sparing():  # one bank is made on the GPU, for the kernels that only calibration uses
                bank = trial.bank(engines, cpu if number else gpu)
                on_gpu = Detector(bank, engines, gpu)
            found = trial.results(on_gpu)
            inspections += zip(trial.results(Detector(bank, engines, cpu)), found, strict=True)
            if not number:
                _slide_back(SurfaceIndex(gpu, bank.templates[0].surface))
        for tower in RASTERS.keys() - towers:  # without weights, the projection can still be compared
            project_part(gpu, points, tower)
        _gauge_pin(gpu)
        _list_proud(gpu)
        prefix_sum(gpu, gpu.upload(np.arange(50_000) % 3, np.int32))  # small scans fit into one block
        kernels = gpu.agreement
        faults = [f"{kernel} matches in only {kernels[kernel]:.1%} of its outputs" for kernel in gpu.disagreeing]
    faults += [f"{kernel} was not exercised" for kernel in signatures() if kernel not in kernels]
    return Comparison(kernels, inspections, faults + differences(inspections))


def project_part(device: Device, points: int, tower: TowerName) -> None:
    """The identity check's kernels alone, timed as one stage."""
    cloud = upload_points(device, build_part("bracket").sample(points, np.random.default_rng(0))[0])
    with device.stage("projection"):
        project(device, cloud, VIEW_ROTATIONS[10], RASTERS[tower], 224, gamma=0.2)


def _slide_back(index: SurfaceIndex) -> None:
    """The trials' poses are never in doubt, so a template is tried in a wrong one."""
    device, motions = index.device, rows_of(transform(shift=np.outer([0, 1, -1], index.extents_mm / 8)))
    strays = np.where(np.arange(500) < 20, 2, 1)[:, None]
    probes = lay_probes(device, device.upload(index.surface.surfels_mm[:500] * strays))
    challenge(Placement.rigid(index, device.upload(motions[1])), probes, device.upload(motions))


def _gauge_pin(device: Device) -> None:
    """The trials' scans are too coarse to show a feature, so one pin is measured on its own."""
    x, y = np.mgrid[-20:20, -20:20].reshape(2, -1) + np.random.default_rng(0).uniform(0.4, 0.6, (2, 1600))
    points_mm = np.column_stack([x, y, np.where(np.hypot(x - 0.7, y) < 9, 5 + y / 50, x / 100)])
    pin = Feature("pin", 0, 0, length_mm=18, width_mm=18, top_mm=5, foot_mm=0, crown_mm=(0, 6, 5), form_mm=1)
    grid, above = Grid.of(device, points_mm, 16), Projection(np.eye(4), np.array([0.0, 0, 1, 0]), 1.0)
    above = above.cropped(np.array([-20, -20]), (40, 40), floor_mm=-10)
    view = RangeImage.draw(device, above, grid.points, draw_heights(device, above, None), step_mm=1.5)
    view.with_backdrop()  # nor do they lie on a belt
    gauge = Gauge(device, [pin], no_body(), pixel_mm=1.0)
    for T_plan_part in transform(spins(16)):
        gauge(Specimen(grid, T_plan_part))
        gauge(Specimen(view, T_plan_part))


def _list_proud(device: Device) -> None:
    """Nothing of the trials' parts stands out into the air."""
    rows, columns = np.arange(500), kernel_constant("PROUD_COLUMNS")
    numbers, placed = device.upload(rows - 9, np.int32), device.upload(rows[:, None] * np.ones(4))
    inputs = {"clearances": device.upload(rows % 3), "pixels": numbers, "bins": numbers, "placed": placed}
    begin_list(device, "list_proud", len(rows), (len(rows), columns), **inputs)()


def differences(inspections: Sequence[tuple[Result, Result]]) -> list[str]:
    """Two results that were never judged prove nothing, so they count as different."""
    return [
        f"{expected.source}: {found.verdict} at {found.score} against {expected.verdict} at {expected.score} on the CPU"
        for expected, found in inspections
        if found.verdict != expected.verdict or not score_gap(expected, found) <= MOST_SCORE_GAP
    ]


def score_gap(expected: Result, found: Result) -> float:
    """The worst difference in a check's score or in 99 of 100 points' scores, in limits or relative above the limit."""
    if not expected.checks or expected.checks.keys() != found.checks.keys():
        return np.inf
    gaps = [
        abs(found.checks[name].ratio - check.ratio) / max(check.ratio, 1) for name, check in expected.checks.items()
    ]
    if expected.point_scores is not None and found.point_scores is not None:
        scores, others = expected.point_scores, found.point_scores
        by_point = (np.abs(others - scores) / np.maximum(scores, 1))[~(np.isnan(scores) & np.isnan(others))]
        gaps.append(float(np.quantile(np.nan_to_num(by_point, nan=1.0), 0.99)))
    return float(np.max(gaps))


def _coarsened(scan: Scan, points: int) -> Scan:
    """A depth frame at every few pixels, so that a part of the usual size covers about so many."""
    if not isinstance(scan, DepthFrame):
        return scan
    step, camera = max(1, round((_PART_PIXELS / points) ** 0.5)), scan.camera
    depth = scan.depth[::step, ::step]
    intrinsics = {name: getattr(camera, name) / step for name in ("fx", "fy", "cx", "cy")}
    return DepthFrame(depth, camera.model_copy(update={"height": len(depth), "width": depth.shape[1], **intrinsics}))
