"""Calibrates on each part's references, inspects its labelled scans, and keeps what the metrics need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from trt3dad.bench.accuracy.cases import Case, Part
from trt3dad.bench.accuracy.metrics import PointTally
from trt3dad.bench.progress import Advance, quietly
from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.heatmap import render_heatmap
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import DeviceName, open_device
from trt3dad.runtime.result import Result
from trt3dad.runtime.settings import Settings
from trt3dad.sim.samples import Sample

Group: TypeAlias = tuple[str, str | None]
"""A kind and a level."""
_LOCATED_SHARE_OF_SIZE = 0.03


@dataclass(frozen=True)
class Outcome:
    kind: str
    level: str | None
    result: Result
    true_depth_mm: float | None = None
    found_depth_mm: float | None = None
    """Of the reported defect that lies on the true one, if any does."""
    width_pixels: float | None = None

    @property
    def judged(self) -> bool:
        return self.result.score is not None

    @property
    def rank(self) -> float:
        """The score. A scan without one ranks where it does the most harm."""
        if self.result.score is not None:
            return self.result.score
        return np.inf if self.kind == "good" else -np.inf

    @property
    def sort(self) -> str:
        passed = self.result.verdict == "pass"
        if self.kind == "good":
            return "passed" if passed else "false reject"
        return "escape" if passed else "caught" if self.judged else "not judged"


@dataclass
class PartResult:
    name: str
    warnings: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    tallies: defaultdict[Group, PointTally] = field(default_factory=lambda: defaultdict(PointTally))
    points: int = 0
    unjudged_points: int = 0
    pictures: list[tuple[Outcome, Image.Image]] = field(default_factory=list)


def evaluate(
    parts: Iterable[Part],
    taught: Settings | Bank,
    engines: Path | None = None,
    device: DeviceName = "auto",
    pictures: bool = False,
    progress: Advance = quietly,
) -> list[PartResult]:
    """With settings, each part gets a bank from its own references. A given bank judges them all."""
    results = []
    with open_device(device, engines) as opened:
        for part in parts:
            bank = taught
            if isinstance(bank, Settings):
                bank = calibrate(
                    part.references,
                    settings=bank.changed(**part.settings),
                    camera=part.camera,
                    background=part.background,
                    engines=engines,
                    device=opened,
                )
            results.append(PartResult(part.name, list(bank.report.warnings)))
            with Detector(bank, engines, opened) as detector:
                for done, case in enumerate(part.cases, 1):
                    _judge(detector, case, results[-1], pictures)
                    progress(done, len(part.cases))
    return results


def _judge(detector: Detector, case: Case, part: PartResult, pictures: bool) -> None:
    try:
        sample = case.load()
    except ScanError as error:
        unreadable = Result(source=case.name, verdict="invalid", reason=str(error))
        part.outcomes.append(Outcome(case.kind, case.level, unreadable))
        return
    unit = detector.bank.settings.unit
    result = detector.inspect(sample.scan, source=case.name, maps=True)
    points_mm = sample.scan.points_mm(unit)
    if sample.mask is not None:
        if len(sample.mask) != len(points_mm):
            raise Trt3dadError(
                f"{case.name} has {len(points_mm):,} points but {len(sample.mask):,} labels; fix its truth"
            )
        scores, regions, unjudged = scored_points(result, sample.mask, np.isfinite(points_mm[:, 0]))
        part.tallies[case.kind, case.level].add(scores, regions)
        part.points += int(np.isfinite(points_mm[:, 0]).sum())
        part.unjudged_points += unjudged
    found_mm = _found_depth_mm(result, sample, points_mm, _LOCATED_SHARE_OF_SIZE * detector.bank.size_mm)
    kept = result.model_copy(update={"point_scores": None})
    outcome = Outcome(case.kind, case.level, kept, sample.depth_mm, found_mm, sample.width_pixels)
    part.outcomes.append(outcome)
    shown = any((other.sort, other.kind) == (outcome.sort, outcome.kind) for other, _ in part.pictures)
    if pictures and outcome.judged and outcome.sort != "passed" and not shown:
        part.pictures.append((outcome, render_heatmap(sample.scan, result, unit, size=(480, 360))))


def scored_points(result: Result, regions: Array, measured: Array) -> tuple[Array, Array, int]:
    """The scores and regions that enter the point metrics, and how many measured points were not judged.

    Declining to judge never helps. A defect's unjudged point is a miss. An unjudged good point earns no credit, and is
    a false alarm if the whole scan went unjudged.
    """
    scores = np.full(len(regions), np.nan) if result.point_scores is None else result.point_scores.ravel()
    regions = regions.astype(np.intp)
    unjudged = np.isnan(scores)
    counted = measured & (~unjudged | (regions > 0) | (result.score is None))
    worst = np.where(regions > 0, 0, np.inf)
    return np.where(unjudged, worst, scores)[counted], regions[counted], int((unjudged & measured).sum())


def _found_depth_mm(result: Result, sample: Sample, points_mm: Array, reach_mm: float) -> float | None:
    if sample.depth_mm is None or sample.mask is None:
        return None
    region_mm, true_mm = points_mm[sample.mask > 0], sample.depth_mm
    depths_mm = [
        defect.depth_mm
        for defect in result.defects
        if defect.depth_mm and (np.linalg.norm(region_mm - defect.center_mm, axis=1) < reach_mm).any()
    ]
    # A dent in a thin wall is a bump on its other side, and the truth names one of the two.
    return max(depths_mm, key=lambda depth_mm: (depth_mm * true_mm > 0, abs(depth_mm)), default=None)
