"""Each paper on its authors' libraries, an assembled deviation map, and trt3dad, on the same scans in one run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trt3dad.bench.accuracy.metrics import auroc
from trt3dad.bench.identity_baseline import IdentityBaseline
from trt3dad.bench.speed.assembled import AssembledBaseline, Registration
from trt3dad.bench.speed.surface_baseline import SurfaceBaseline, in_spatial_order, pooled_features
from trt3dad.bench.speed.workload import REFERENCES, Workload, ms, timed
from trt3dad.bench.tables import Table, percent
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.settings import Settings

_BASELINE_MARGIN = 1.1
_BASELINE_POINTS = 500_000  # of each sort of scan; the surface baseline would take minutes over more
_WRONG_SCANS = 4


@dataclass(frozen=True)
class Run:
    """Scores are over their limits: above 1 is a reject, and NaN is no judgement."""

    time_ms: float
    good: Array
    dented: Array
    wrong: Array
    ranked_good: Array | None = None
    """What the dents are ranked against, if only some of the checks behind `good` judged them."""

    def row(self, name: str, baseline: "Run | None" = None) -> list[str]:
        def count(flags: Array) -> str:
            return f"{flags.sum()}/{len(flags)}" if len(flags) else "–"

        good = self.good if self.ranked_good is None else self.ranked_good
        ranked = auroc(np.nan_to_num(good, nan=np.inf), np.nan_to_num(self.dented)) if len(self.dented) else None
        speed_up = f"{baseline.time_ms / self.time_ms:.1f}×" if baseline else "–"
        found = [count(self.dented > 1), percent(ranked), count(self.wrong > 1)]
        return [name, ms(self.time_ms), speed_up, count(self.good <= 1), *found]


@dataclass(frozen=True)
class Scans:
    references: list[Array]
    good: list[Array]
    dented: list[Array]
    wrong: list[Array]

    def run(self, time_ms: float, scores: Sequence[float | None]) -> Run:
        ends = np.cumsum([len(self.good), len(self.dented)])
        return Run(time_ms, *np.split(np.array(scores, float), ends))

    @property
    def tested(self) -> list[Array]:
        return self.good + self.dented + self.wrong


def side_by_side(workload: Workload) -> Iterator[Table]:
    calibrations = []
    for points in workload.sizes:
        counts = {"references": REFERENCES, "good": workload.scans, "dented": workload.scans, "wrong": _WRONG_SCANS}
        scans = Scans(**{stream: workload.clouds(stream, points, count) for stream, count in counts.items()})
        for_identity, for_surface = replace(scans, dented=[]), replace(scans, wrong=[])

        whole, calib_ms = _ours(workload, Settings(), scans)
        paper_surface, _ = _ours(workload, Settings.preset("paper", checks=("surface",)), for_surface)
        paper_identity, _ = _ours(workload, Settings.preset("paper", checks=("identity",)), for_identity)
        small_identity, _ = _ours(workload, Settings(checks=("identity",)), for_identity)
        few = max(_BASELINE_POINTS // points, 1)
        surface, features_ms = _surface_baseline(replace(for_surface, good=scans.good[:few], dented=scans.dented[:few]))
        identity = _identity_baseline(for_identity)
        good = np.maximum(surface.good, identity.good[:few])
        both = Run(surface.time_ms + identity.time_ms, good, surface.dented, identity.wrong, surface.good)

        assembled = _assembled_baseline(scans)

        rows = [
            both.row("Both papers' baselines"),
            whole.row("**trt3dad**: pose and all three checks", both),
            assembled.row("Assembled: Open3D RANSAC, small_gicp, k-d tree"),
            whole.row("**trt3dad**, against that", assembled),
            surface.row("Surface baseline: Open3D, k-d tree, torch"),
            paper_surface.row("trt3dad, the paper's surface check", surface),
            identity.row("Identity baseline: torch, open_clip"),
            paper_identity.row("trt3dad, the paper's identity check", identity),
            small_identity.row("trt3dad, the default identity check", identity),
        ]
        header = ["Pipeline", "ms", "Speed-up", "Good passing", "Dents found", "Their AUROC", "Wrong parts found"]
        yield Table(f"{points:,} points", header, rows)
        calibrations.append([f"{points:,}", ms(calib_ms), ms(features_ms), f"{calib_ms / features_ms:.2f}"])
    header = ["Points", f"`calibrate` on {REFERENCES} scans, ms", "The baseline's features for one, ms", "Ratio"]
    yield Table("Calibration", header, calibrations)


def _ours(workload: Workload, settings: Settings, scans: Scans) -> tuple[Run, float]:
    (bank,), calib_ms = timed(lambda references: workload.teach(references, settings), [scans.references])
    results, time_ms = workload.inspect(bank, scans.tested)
    return scans.run(time_ms, [result.score for result in results]), calib_ms


def _surface_baseline(scans: Scans) -> tuple[Run, float]:
    features, features_ms = timed(pooled_features, map(in_spatial_order, scans.references))
    held_out = [SurfaceBaseline(features[:n] + features[n + 1 :]).distance(one) for n, one in enumerate(features)]
    scores, time_ms = timed(SurfaceBaseline(features).score, map(in_spatial_order, scans.tested))
    return scans.run(time_ms, [score / max(held_out) / _BASELINE_MARGIN for score in scores]), features_ms


def _assembled_baseline(scans: Scans) -> Run:
    references = [in_spatial_order(points) for points in scans.references]
    register = Registration(references[0])
    placed = [apply(register(points), points) for points in references]
    held_out = [AssembledBaseline(register, placed[:n] + placed[n + 1 :]).distance(one) for n, one in enumerate(placed)]
    scores, time_ms = timed(AssembledBaseline(register, placed).score, map(in_spatial_order, scans.tested))
    return scans.run(time_ms, [score / max(held_out) / _BASELINE_MARGIN for score in scores])


class _RemembersReferences(IdentityBaseline):
    """Describes each reference once, however often it is held out. Other scans are described afresh."""

    def __init__(self, references: Sequence[Array]) -> None:
        super().__init__()
        self._described = {id(points): IdentityBaseline.describe(self, points) for points in references}

    def describe(self, points: Array) -> Any:
        return self._described.get(id(points)) or super().describe(points)


def _identity_baseline(scans: Scans) -> Run:
    baseline, references, held_out = _RemembersReferences(scans.references), scans.references, []
    for n, one in enumerate(references):
        baseline.fit(references[:n] + references[n + 1 :])
        held_out.append(baseline.score(one) * len(references) / (len(references) - 1))  # it sums over references
    baseline.fit(references)
    scores, time_ms = timed(baseline.score, scans.tested)
    return scans.run(time_ms, [score / max(held_out) / _BASELINE_MARGIN for score in scores])
