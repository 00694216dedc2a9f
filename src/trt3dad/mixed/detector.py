"""Finds a part's type, and judges it by that type's bank."""

import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt3dad.calib.references import Preparer
from trt3dad.errors import BankError, ScanError
from trt3dad.io.scans import printable
from trt3dad.mixed.signature import TypeModel, begin_signature, evenly, signature_of
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank, Reference
from trt3dad.runtime.detector import Detector, Examination, judge
from trt3dad.runtime.devices import Device, DeviceName
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.part import FEWEST_POINTS, Part
from trt3dad.runtime.resampling import Resampled
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import PointCloud, Scan, points_at

MOST_REFERENCES = 12
RIVAL_DISTANCE = 2.5
"""A type is tried if it is at most this much farther than the nearest. A good part's own is within about 1."""
STRANGER_DISTANCE, STRANGER_FIT = 4.0, 0.9
"""A reject that is farther from a type, or of which less lies on its template, is not of that type."""
LIKELY_BY = 1.0
"""A type that is so much nearer in size than any other will hardly lose its lead to the embedding."""
CLEAR_SCORE = 2.0
"""A bank that scores another type's good scans above this cannot pass that type's parts."""


class MixedResult(Result):
    bank: str = ""
    """The part's type. Empty for an unknown object, and for a scan that could not be told."""


class _Type(NamedTuple):
    detector: Detector
    model: TypeModel
    references: list[Reference]


class _Trial(NamedTuple):
    name: str
    examination: Examination
    result: Result


class MixedDetector:
    """A part passes only if one bank passes it, with all of its checks, and no bank that could be confused with it."""

    def __init__(
        self,
        banks: Mapping[str, Bank],
        engines: Path | str | None = None,
        device: DeviceName | Device | Hardware = "auto",
    ) -> None:
        self._owns_hardware = not isinstance(device, Hardware)
        self._hardware = device if isinstance(device, Hardware) else Hardware(device, engines)
        self._types: dict[str, _Type] = {}
        self._may_pass: set[tuple[str, str]] = set()
        """Pairs of a bank and another type whose parts it may pass."""
        try:
            for name, bank in banks.items():
                self.put(name, Detector(bank, device=self._hardware))
        except BaseException:
            self.close()
            raise

    @classmethod
    def load(
        cls, banks: Iterable[Path | str], engines: Path | str | None = None, device: DeviceName | Device = "auto"
    ) -> "MixedDetector":
        """Each type is named after its file."""
        paths = list(map(Path, banks))
        if not paths or len({path.stem for path in paths}) < len(paths):
            raise BankError("give a bank for each part type, each with a name of its own")
        return cls({printable(path.stem): Bank.load(path) for path in paths}, engines, device)

    @property
    def detectors(self) -> dict[str, Detector]:
        return {name: part_type.detector for name, part_type in self._types.items()}

    @property
    def description(self) -> str:
        return self._first.description

    def put(self, name: str, detector: Detector) -> None:
        """Adds a type, or replaces its bank. The detector must be on this one's hardware."""
        bank = detector.bank
        if not bank.templates:
            raise BankError(f"{name} has no shape check, whose pose confirms a part's type; calibrate it with one")
        if self._types and bank.settings.unit != self._first.bank.settings.unit:
            raise BankError(f"{name} has another unit than the first bank; calibrate all types on one sensor's scans")
        scans = [reference for reference in bank.references if not reference.is_cad] or bank.references
        references = scans[:: math.ceil(len(scans) / MOST_REFERENCES)]
        signatures = [signature_of(self._hardware, r.points_mm[evenly(len(r.points_mm))]) for r in references]
        self._types[name] = _Type(detector, TypeModel(signatures), references)
        self._may_pass = {pair for pair in self._may_pass if name not in pair}
        pairs = [pair for other in self._types if other != name for pair in ((name, other), (other, name))]
        self._may_pass.update(pair for pair in pairs if self._confuses(*pair))

    def inspect(self, scan: Scan | Array, *, source: str = "", maps: bool = False) -> MixedResult:
        """As `Detector.inspect`."""
        outcome: dict[str, object] = {}
        result = self._first.inspect_with(partial(self._examine, outcome), scan, source, maps)
        return MixedResult.model_validate(dict(result) | outcome)

    def close(self) -> None:
        self._types.clear()
        if self._owns_hardware:
            self._hardware.close()

    def __enter__(self) -> "MixedDetector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _first(self) -> Detector:
        return next(iter(self._types.values())).detector

    def _examine(self, outcome: dict[str, object], scan: Scan) -> Examination | None:
        """Notes in `outcome` what the result must say beyond the examination."""
        device = self._hardware.device
        with device.stage("type"):
            if (points_mm := self._sample_mm(scan)) is None:
                return None
            spreads_mm, finish = begin_signature(self._hardware, points_mm)
        try:
            prepared = self._prepare_likeliest(spreads_mm, scan)
        finally:
            with device.stage("type"):
                signature = finish()
        distances = {name: part_type.model.distance(signature) for name, part_type in self._types.items()}
        farthest = min(distances.values()) + RIVAL_DISTANCE
        rivals = sorted((name for name in distances if distances[name] <= farthest), key=distances.__getitem__)
        trials: list[_Trial] = []
        for name in rivals:
            if (trial := self._try(name, scan, prepared.get(name))) is None:
                return None
            if trial.result.verdict == "pass":
                self._refuse_doubt(name, rivals[len(trials) + 1 :], trials, scan)
                outcome["bank"] = name
                return trial.examination
            trials.append(trial)
        known = [t for t in trials if distances[t.name] < STRANGER_DISTANCE and _fit(t.result) > STRANGER_FIT]
        if not known:
            reason = f"it is none of the {len(self._types)} part types"
            outcome.update(verdict="reject", reason=reason, defects=[], measurements={}, coverage=None, pose=None)
            return trials[0].examination
        # A bank that cannot judge the part may be its own. Otherwise the type is the one that asks for fewest faults.
        best = min(known, key=lambda t: (t.result.verdict != "invalid", len(t.result.defects), -_fit(t.result)))
        outcome["bank"] = best.name
        return best.examination

    def _sample_mm(self, scan: Scan) -> Array | None:
        """None if there is no part."""
        bank = self._first.bank
        scan = bank.scene.isolate(bank.scene.resample(scan).scan)
        if isinstance(scan, PointCloud):
            points = scan.points.reshape(-1, 3)
            rows = np.flatnonzero(np.isfinite(points).all(axis=1) & points.any(axis=1))
        else:
            rows = np.flatnonzero(scan.valid())
        if not len(rows):
            return None
        if len(rows) < FEWEST_POINTS:
            raise ScanError(f"only {len(rows)} points are too few to tell the part's type")
        return points_at(scan, rows[evenly(len(rows))], bank.settings.unit)

    def _prepare_likeliest(self, spreads_mm: Array, scan: Scan) -> dict[str, tuple[Part, Resampled] | None]:
        """While the encoder runs, the part is cleaned for the type that its size points to, if there is one."""
        (nearest, name), *others = sorted((t.model.size_distance(spreads_mm), name) for name, t in self._types.items())
        if not others or others[0][0] > nearest + LIKELY_BY:
            with suppress(ScanError):  # it will come again if that type is tried
                return {name: self._types[name].detector.prepare(scan)}
        return {}

    def _try(self, name: str, scan: Scan, prepared: tuple[Part, Resampled] | None = None) -> _Trial | None:
        detector = self._types[name].detector
        examination = detector.check(*prepared) if prepared else detector.examine(scan)
        return _Trial(name, examination, judge(examination)) if examination else None

    def _refuse_doubt(self, name: str, untried: list[str], tried: list[_Trial], scan: Scan) -> None:
        """Each rival whose parts this bank may pass must reject the part."""
        further = (self._try(other, scan) for other in untried if (name, other) in self._may_pass)
        for trial in chain(tried, further):
            if trial and (name, trial.name) in self._may_pass and trial.result.verdict != "reject":
                raise ScanError(f"it may be {name} or {trial.name}; tighten the limits that tell the two apart")

    def _confuses(self, name: str, other: str) -> bool:
        """Whether a bank comes near to passing another type's good scans."""
        (detector, model, _), (_, others_model, references) = self._types[name], self._types[other]
        if min(map(model.distance, others_model.signatures)) > 2 * RIVAL_DISTANCE:
            return False
        preparer, scores = Preparer(detector.device, detector.bank.sensor, detector.bank.settings), []
        for reference in references[:2]:
            examination = detector.check(preparer.part(reference), Resampled(PointCloud(reference.points_mm)))
            scores.append(max(finding.score.ratio for finding in examination.findings.values()))
        detector.device.take_spans()
        if min(scores) <= 1:
            logging.getLogger(__name__).warning(f"trt3dad: {name} passes good parts of {other}, which will be invalid")
        return min(scores) < CLEAR_SCORE


def _fit(result: Result) -> float:
    return result.pose.fit if result.pose else 0.0
