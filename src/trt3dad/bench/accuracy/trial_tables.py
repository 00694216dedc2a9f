"""What a set of trials adds up to, one column for each sensor or kind of scan."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from trt3dad.bench.accuracy.evaluate import Outcome
from trt3dad.bench.accuracy.metrics import auroc
from trt3dad.bench.accuracy.summary import ranks_by_label
from trt3dad.bench.accuracy.trials import Trial
from trt3dad.bench.tables import Table, percent
from trt3dad.runtime.arrays import Array

_FEWEST_POSES = 3


def verdicts_table(title: str, trials: Mapping[str, Sequence[Trial]], groups: Mapping[str, Sequence[str]]) -> Table:
    """One row for each group of kinds, then the ranking and the false rejects."""
    rows: dict[str, Callable[[Sequence[Trial]], str]] = {}
    if groups:
        rows = {f"{name}: rejected": partial(_rejected, kinds) for name, kinds in groups.items()}
        rows["Object AUROC"] = _auroc
    rows["Good parts not passed"] = lambda some: _not_passed(_good(some))
    rows["The same, in the worst bank"] = _worst_bank
    rows["Banks"] = lambda some: str(len(some))
    columns = {**trials, "all": [each for some in trials.values() for each in some]} if len(trials) > 1 else trials
    return Table(title, ["", *columns], [[name, *map(cell, columns.values())] for name, cell in rows.items()])


def pose_table(trials: Mapping[str, Sequence[Trial]], pixel_mm: Mapping[str, float]) -> Table:
    """By family of part, which starts a trial's name."""

    def cell(sensor: str, family: str) -> str:
        errors = [pose_errors_mm(each.corners_mm) for each in trials[sensor] if each.name.startswith(f"{family}:")]
        pixels = np.concatenate(errors) / pixel_mm[sensor]
        return f"{np.median(pixels):.2f}; {pixels.max():.2f}" if len(pixels) else "–"

    families = dict.fromkeys(each.name.split(":")[0] for some in trials.values() for each in some if each.corners_mm)
    rows = [[family, *(cell(sensor, family) for sensor in trials)] for family in families]
    return Table("Pose error at the corners of good parts, in pixels: median; largest", ["", *trials], rows)


def pose_errors_mm(corners_mm: Sequence[Array]) -> Array:
    """A template's frame is the bank's own choice, so each corner's true place there is its median over the scans."""
    if len(corners_mm) < _FEWEST_POSES:
        return np.empty(0)
    return np.asarray(np.linalg.norm(corners_mm - np.median(corners_mm, axis=0), axis=-1).ravel())


def _rejected(kinds: Sequence[str], trials: Sequence[Trial]) -> str:
    verdicts = [each.result.verdict for trial in trials for each in trial.outcomes if each.kind in kinds]
    unjudged = len(verdicts) - verdicts.count("reject") - verdicts.count("pass")
    return _share(verdicts.count("reject"), len(verdicts)) + (f", {unjudged} not judged" if unjudged else "")


def _auroc(trials: Sequence[Trial]) -> str:
    ranks = [ranks_by_label(trial.outcomes) for trial in trials]
    areas = [auroc(good, bad) for good, bad in ranks if len(good) and len(bad)]
    return percent(float(np.mean(areas)) if areas else None)


def _good(trials: Sequence[Trial]) -> list[Outcome]:
    return [each for trial in trials for each in trial.outcomes if each.kind == "good"]


def _not_passed(good: Sequence[Outcome]) -> str:
    return _share(sum(each.sort == "false reject" for each in good), len(good))


def _worst_bank(trials: Sequence[Trial]) -> str:
    banks = [_good([trial]) for trial in trials]
    return _not_passed(max(banks, key=lambda good: sum(each.sort == "false reject" for each in good)))


def _share(count: int, total: int) -> str:
    return f"{count}/{total} ({percent(count / total)}%)" if total else "–"
