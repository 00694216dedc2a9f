"""Re-sets a bank's limits from a trial run of good parts, without touching its models."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from trt3dad.calib.limits import set_limits
from trt3dad.calib.references import Inputs, make_reference
from trt3dad.calib.spec import specify
from trt3dad.errors import BankError, ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector, Examination, judge
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.scan import Scan


def run_trial(bank: Bank, hardware: Hardware, inputs: Inputs, rows: Iterable[int]) -> Bank:
    """A part that does not pass counts as a false reject and moves no limit, since it may be a bad one."""
    taught = {_digest(each.points_mm) for each in bank.references}
    seen, repeats, readings_mm = set(bank.trial_digests), 0, []
    with Detector(bank, device=hardware) as detector:
        bank = detector.bank
        good, report = (
            {name: list(values) for name, values in bank.good_measures.items()},
            bank.report.model_copy(deep=True),
        )
        for row in rows:
            scan, examination = inputs.read(row), None
            if (digest := _digest(scan.points_mm("mm"))) in seen or _is_taught(bank, hardware, scan, taught):
                repeats += 1
                continue
            seen.add(digest)
            try:
                examination = detector.examine(scan)
                fault = _fault(examination)
            except ScanError as error:
                fault = str(error)
            finally:
                hardware.device.take_spans()
            report.trial_scans += 1
            if fault or examination is None:
                report.trial_rejects += 1
                remedy = "if the part is good, teach it with --add-to"
                report.warnings.append(f"{inputs.name(row)} did not pass and moves no limit ({fault}); {remedy}")
                continue
            report.distinct_parts += 1
            for finding in examination.findings.values():
                readings_mm += [] if finding.reading_mm is None else [finding.reading_mm]
                for name, value in finding.measures.items():
                    if abs(value) <= bank.limits[name]:  # a flaw that a limit in mm let through is still no noise
                        good[name].append(value)
    if repeats:
        report.warnings.append(f"{repeats} scans of the trial repeat others, and were counted once")
    simulated = all(reference.is_cad for reference in bank.references)
    limits = set_limits(good, report.distinct_parts, bank.sensor, bank.settings, bank.identity, simulated)
    if report.smallest_dent_mm is not None and bank.settings.shape.defect_depth_mm is None:
        report.smallest_dent_mm *= limits["deviation"] / bank.limits["deviation"]
    if drawing := bank.drawing:
        survey = replace(drawing.survey, good_mm=np.array([*drawing.survey.good_mm, *readings_mm]))
        drawing = specify(survey, drawing.stated, bank.settings, drawing)
    return bank.changed(good_measures=good, limits=limits, drawing=drawing, report=report, trial_digests=sorted(seen))


def _digest(points_mm: Array) -> str:
    return hashlib.sha256(np.sort(points_mm[:, 2]).data).hexdigest()[:16]


def _is_taught(bank: Bank, hardware: Hardware, scan: Scan, taught: set[str]) -> bool:
    with suppress(BankError):  # a scan that could be no reference is the detector's to explain
        return _digest(make_reference(hardware.device, "", scan, bank.scene, bank.settings).points_mm) in taught
    return False


def _fault(examination: Examination | None) -> str:
    """Empty for a pass."""
    return "it shows no part" if examination is None else judge(examination).reason
