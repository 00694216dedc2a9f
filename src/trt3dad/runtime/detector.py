"""Judges scans against a bank."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.devices import Device, DeviceName, Span
from trt3dad.runtime.finding import Finding
from trt3dad.runtime.geometry.ingest import Ingest
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.identity.check import IdentityCheck, is_outdated
from trt3dad.runtime.measure.specified import SpecifiedShape
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment, align
from trt3dad.runtime.resampling import Resampled
from trt3dad.runtime.result import CheckName, Pose, Result
from trt3dad.runtime.scan import PointCloud, Scan, as_scan, picture_of
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.surface.check import SurfaceCheck


@dataclass(frozen=True)
class Examination:
    part: Part
    findings: dict[CheckName, Finding]
    pose: Pose | None
    resampled: Resampled


class Detector:
    """One thread opens a detector, uses it and closes it."""

    def __init__(
        self, bank: Bank, engines: Path | str | None = None, device: DeviceName | Device | Hardware = "auto"
    ) -> None:
        self._owns_hardware = not isinstance(device, Hardware)
        self._hardware = device if isinstance(device, Hardware) else Hardware(device, engines)
        self.bank, self.device = bank, self._hardware.device
        self.spans: list[Span] = []
        """The stages of the last inspection."""
        try:
            self._open_checks()
        except BaseException:
            self.close()
            raise

    @classmethod
    def load(
        cls, bank: Path | str, engines: Path | str | None = None, device: DeviceName | Device = "auto"
    ) -> "Detector":
        return cls(Bank.load(bank), engines, device)

    def with_bank(self, bank: Bank) -> "Detector":
        """A detector for another part type, on this one's device and encoders. Close this one last."""
        return Detector(bank, device=self._hardware)

    def inspect(self, scan: Scan | Array, *, source: str = "", maps: bool = False) -> Result:
        """Judges an (N, 3) array in the bank's unit, a depth image from the bank's camera, or a scan."""
        return self.inspect_with(self.examine, scan, source, maps)

    def inspect_with(
        self, examine: Callable[[Scan], Examination | None], scan: Scan | Array, source: str, maps: bool
    ) -> Result:
        """As `inspect`, for callers that examine a scan their own way."""
        start_s, examination = time.perf_counter(), None
        try:
            scan = as_scan(scan, self.bank.camera)
            examination = examine(scan)
            result = Result(verdict="empty", reason="no part in view") if examination is None else judge(examination)
        except ScanError as error:
            result = Result(verdict="invalid", reason=str(error))
        if maps and isinstance(scan, Scan):
            with self.device.stage("maps"):
                scores = _point_scores(examination) if examination and result.score is not None else None
                result.point_scores = np.full(len(scan), np.nan, np.float32) if scores is None else scores
        self.spans = self.device.take_spans()
        for span in self.spans:
            result.stage_ms[span.name] = result.stage_ms.get(span.name, 0.0) + span.duration_ms
        result.source, result.latency_ms = source, (time.perf_counter() - start_s) * 1000
        return result

    def examine(self, scan: Scan, scene: Scene | None = None) -> Examination | None:
        """Runs the checks. None if there is no part. A piece of a scan needs the `scene` that fits the whole."""
        prepared = self.prepare(scan, scene)
        return prepared and self.check(*prepared)

    def prepare(self, scan: Scan, scene: Scene | None = None) -> tuple[Part, Resampled] | None:
        bank, device = self.bank, self.device
        with device.stage("scene"):
            resampled = bank.scene.resample(scan)
            scene = scene or bank.scene.fitted(resampled.scan)
            scan = scene.isolate(resampled.scan)
        with device.stage("clean"):
            raw = self._ingest(scan)
            if raw is None:
                return None
            camera = None if isinstance(scan, PointCloud) else scan.camera
            surroundings = resampled.scan if camera or scan is not resampled.scan else None
            sensor = bank.sensor.model_copy(update={"floor": scene.floor}) if any(scene.drift or ()) else bank.sensor
            part = Part.prepare(device, raw, camera, sensor, bank.settings, surroundings, picture_of(scan))
            part.require_density()
        return part, resampled

    def check(self, part: Part, resampled: Resampled) -> Examination:
        try:
            findings, pose = self._check(part)
        finally:
            self.device.rejoin()
        return Examination(part, findings, pose, resampled)

    def _check(self, part: Part) -> tuple[dict[CheckName, Finding], Pose | None]:
        """The surface check runs beside the search for the pose, and the identity check beside the shape check."""
        findings: dict[CheckName, Finding] = {}
        surface = self._surface.begin(part) if self._surface else None
        pose, zones = None, []
        if self._shape:
            with self.device.stage("pose"):
                found = align(part, self._shape.targets)
            identity = None if found.partial else self._begin_identity(part, found)
            findings["shape"], alignment = self._shape(part, found)
            pose, zones = alignment.pose(part, self._shape.targets.index(found.target)), self._shape.zones_in(alignment)
            if alignment.partial:  # the other checks know only what whole scans look like
                return findings, pose
            if alignment is not found:
                identity = self._begin_identity(part, alignment)
        else:
            identity = self._begin_identity(part, None)
        if surface:
            findings["surface"] = surface(zones)
        if identity:
            findings["identity"] = identity()
        return findings, pose

    def _begin_identity(self, part: Part, alignment: Alignment | None) -> Callable[[], Finding] | None:
        R_template_part = alignment.T_template_part[:3, :3] if alignment else None
        return self._identity.begin(part, R_template_part) if self._identity else None

    def _open_checks(self) -> None:
        settings, device = self.bank.settings, self.device
        encoder = self._hardware.encoder(settings.identity.tower) if "identity" in self.bank.checks else None
        if encoder and is_outdated(self.bank.identity, encoder):
            from trt3dad.calib.migration import with_encoder

            self.bank = with_encoder(self.bank, device, encoder)
        bank = self.bank
        self._ingest = Ingest(device, settings.unit, settings.remove_strays)
        self._shape = SpecifiedShape(device, bank) if bank.templates else None
        self._surface = (
            None if bank.prototypes is None else SurfaceCheck(device, bank.prototypes, bank.limits["surface"])
        )
        self._identity, self.description = None, device.description
        if encoder and bank.identity:
            self._identity = IdentityCheck(encoder, bank.identity, settings.identity, bank.limits["identity"])
            self.description += f", {encoder.description}"

    def close(self) -> None:
        self._shape = self._surface = self._identity = None
        if self._owns_hardware:
            self._hardware.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def judge(examination: Examination) -> Result:
    findings = examination.findings
    ratios = [finding.score.ratio for finding in findings.values()]
    if not ratios or not all(map(math.isfinite, ratios)):
        raise ScanError("the checks gave no score: the detector is closed, or the scan is no surface")
    failed = {name: finding for name, finding in findings.items() if finding.score.ratio > 1}
    result = Result(
        verdict="reject" if failed else "pass",
        score=max(ratios),
        checks={name: findings[name].score for name in reversed(findings)},
        defects=[defect for finding in failed.values() for defect in finding.defects],
        measurements=findings["shape"].measurements if "shape" in findings else {},
        coverage=findings["shape"].coverage if "shape" in findings else None,
        pose=examination.pose,
        points=len(examination.part.cloud),
    )
    if failed:
        # An odd patch is named only if nothing more telling is.
        reasons = [failed[name].reason for name in ("identity", "shape") if name in failed and failed[name].conclusive]
        result.reason = "; ".join(reasons) or failed.get("surface", next(iter(failed.values()))).reason
        if not any(finding.conclusive for finding in failed.values()):
            result.verdict, result.score = "invalid", None
    return result


def _point_scores(examination: Examination) -> Array | None:
    """The first check's map. A later, coarser one adds only the places that it rejects."""
    scores = None
    if "shape" in examination.findings and not examination.findings["shape"].point_scores:
        return None  # with no pose, no place can be called sound
    for finding in examination.findings.values():
        if finding.point_scores and (scores is None or finding.score.ratio > 1):
            found = examination.part.cloud.in_input_order(finding.point_scores())
            scores = found if scores is None else np.where(found > 1, np.fmax(scores, found), scores)
    return None if scores is None else examination.resampled.to_input(scores)
