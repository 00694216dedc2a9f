"""What calibration tells the engineer."""

from collections import Counter

from trt3dad.calib.limits import false_reject_bound
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.finding import SIGNED
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.measure.spec import PART
from trt3dad.runtime.shape.check import limits_in_force
from trt3dad.runtime.shape.reasons import rounded

_HOW = {"hole": " across, absent or extra", "pin": " across and high", "shift": ", of a hole"}


def describe_bank(bank: Bank) -> dict[str, str]:
    sensor, report = bank.sensor, bank.report
    noise_mm = max([sensor.noise_mm, *(template.surface.noise_mm for template in bank.templates)])
    poses = f", in {len(bank.templates)} resting poses" if len(bank.templates) > 1 else ""
    scans = sum(not reference.is_cad for reference in bank.references)
    cad = " and a CAD mesh" if scans < len(bank.references) else ""
    lines = {
        "good scans": f"{scans}{cad}{poses}",
        "seen": str(sensor.seen),
        "background": "removed" if bank.scene.floor else "none taught",
        "part size": f"{rounded(sensor.size_mm)} mm",
        "point spacing": f"{rounded(sensor.spacing_mm)} mm",
        "sensor noise": f"{rounded(noise_mm)} mm",
        "checks": ", ".join(bank.checks),
    }
    if report.dent_width_mm is not None:
        width = f"{rounded(report.dent_width_mm)} mm wide"
        lines["smallest dent"] = (
            f"no dent {width} was caught reliably; scan more densely or with less noise"
            if report.smallest_dent_mm is None
            else f"{rounded(report.smallest_dent_mm)} mm deep at {width} (9 in 10 caught in a held-out scan)"
        )
    for name, size_mm in report.smallest_mm.items():
        lines[f"smallest {name}"] = (
            "none was caught reliably" if size_mm is None else f"{rounded(size_mm)} mm" + _HOW[name]
        )
    if bank.templates:
        limits = limits_in_force(bank.templates[0], bank.limits, bank.settings.shape)
        sizes = (f"{name[:-3]} {rounded(limits[name])}" for name in (*SIGNED, "bow_mm") if name in limits)
        lines["shape limits"] = ", ".join(sizes) + " mm"
    if bank.drawing:
        lines["features"] = _features(bank.drawing)
    if bank.kit:
        lines["kit"] = f"{_counted(len(bank.kit), 'bad part')}, none of which passes"
    return lines | {"false rejects": _false_rejects(bank)}


def _features(drawing: Drawing) -> str:
    kinds = Counter(drawing.feature(name).kind for name in drawing.callouts if name != PART)
    found = [_counted(count, kind) for kind, count in kinds.items()] or ["no holes, slots or pins"]
    stated = [limit.stated for callout in drawing.callouts.values() for limit in callout.limits.values()]
    tolerances = f"{sum(stated)} of {_counted(len(stated), 'tolerance')} stated"
    return f"{', '.join(found)}; {tolerances}" + f"; {_counted(len(drawing.zones), 'zone')}" * bool(drawing.zones)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _false_rejects(bank: Bank) -> str:
    report = bank.report
    if report.trial_scans:
        bound = false_reject_bound(report.trial_rejects, report.trial_scans)
        return (
            f"{report.trial_rejects} of {report.trial_scans} in the trial, before the limits were re-set: "
            f"under {bound:.1%} with 95% confidence, if they were all different parts"
        )
    return (
        f"unknown. {_counted(report.distinct_parts, 'part')} cannot promise fewer than 1 in "
        f"{report.distinct_parts + 1} on average; showing under 1% takes a --trial of 299 good parts"
    )
