"""Banks taught and tried on simulated parts, as a user would: `calibrate`, then a `Detector`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trt3dad.bench.accuracy.cases import Part
from trt3dad.bench.accuracy.evaluate import Outcome
from trt3dad.bench.accuracy.synth import write_scan
from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import BankError
from trt3dad.io.heatmap import render_heatmap
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import Scan
from trt3dad.runtime.settings import Settings
from trt3dad.sim.machined import MachinedPart
from trt3dad.sim.poses import moved
from trt3dad.sim.scanner import Shot


@dataclass
class Trial:
    """One bank's verdicts."""

    name: str
    outcomes: list[Outcome] = field(default_factory=list)
    corners_mm: list[Array] = field(default_factory=list)
    """For each good machined part: where its found pose puts the corners of its top face, in the template's frame."""


def run_trial(part: Part, settings: Settings, tell: Callable[[str], None], keep: Path | None = None) -> Trial:
    """Tells of each wrong verdict, and keeps its scan, heat map and bank. Without a bank, every scan is `invalid`."""
    try:
        bank = calibrate(part.references, settings=settings.changed(**part.settings), background=part.background)
    except BankError as error:
        tell(f"no bank: {part.name}: {error}")
        unjudged = Result(verdict="invalid", reason=str(error))
        return Trial(part.name, [Outcome(case.kind, case.level, unjudged) for case in part.cases])
    trial = Trial(part.name)
    with Detector(bank) as detector:
        for case in part.cases:
            sample = case.load()
            result = detector.inspect(sample.scan, source=case.name)
            trial.outcomes.append(outcome := Outcome(case.kind, case.level, result))
            if isinstance(sample, Shot) and isinstance(sample.part, MachinedPart) and case.kind == "good":
                trial.corners_mm += _corners_mm(sample.part, sample.T_scan_part, result)
            if outcome.sort not in ("passed", "caught"):
                score = "" if result.score is None else f" at {result.score:.2f}"
                details = [f"{result.verdict}{score}", result.reason, sample.note if isinstance(sample, Shot) else ""]
                tell(f"{outcome.sort}: {part.name} {case.name}: {'; '.join(filter(None, details))}")
                if keep:
                    _keep(keep / part.name.replace(" ", "-").replace(":", "-"), case.name, sample.scan, detector)
    return trial


def _corners_mm(part: MachinedPart, T_scan_part: Array, result: Result) -> list[Array]:
    if result.pose is None:
        return []
    outline = part.body.polygon()
    corners = outline[len(outline) // 8 :: len(outline) // 4]
    T_template_part = result.pose.T_template_scan @ T_scan_part
    return [moved(T_template_part, np.column_stack([corners, np.full(4, part.thickness_mm)]))]


def _keep(folder: Path, name: str, scan: Scan, detector: Detector) -> None:
    stem, unit = folder / name.replace("/", "-"), detector.bank.settings.unit
    write_scan(stem, scan, unit)
    detector.bank.save(folder / "part.bank")
    render_heatmap(scan, detector.inspect(scan, maps=True), unit).save(f"{stem}-map.jpg")
