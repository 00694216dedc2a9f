"""The kit of known bad parts, which every change to a bank must still stop."""

from collections.abc import Sequence

import numpy as np

from trt3dad.errors import KitError
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.kit import KitPart

MOST_KIT_PARTS = 200


def with_kit(bank: Bank, hardware: Hardware, kept: Sequence[KitPart], new: Sequence[KitPart] = ()) -> Bank:
    """The bank with these parts as its kit. Refused if it would pass one."""
    kit = list(kept)
    for part in new:
        if not any(np.array_equal(part.values, other.values, equal_nan=True) for other in kit):
            taken = any(part.name == other.name for other in kit)
            kit.append(KitPart.of(f"{part.name} ({len(kit) + 1})", part.scan()) if taken else part)
    if not kit:
        return bank
    with Detector(bank, device=hardware) as detector:
        results = [detector.inspect(part.scan(), source=part.name) for part in kit]
    if passed := [each.source for each in results[: len(kept)] if each.verdict == "pass"]:
        raise KitError(
            f"this change would let the known bad {_listed(passed)} pass, so the bank stays as it was; look for a bad "
            "part among the new scans, or for a limit that is too wide. A new bank under another name has no kit"
        )
    if passed := [each.source for each in results if each.verdict == "pass"]:
        raise KitError(
            f"the bank passes the bad {_listed(passed)}, so the kit stays as it was; state a tighter tolerance with "
            "--spec or raise --sensitivity, and look at what the sensor shows with: trt3dad inspect --maps"
        )
    doubts = [
        f"{each.source} of the kit is {each.verdict} rather than rejected ({each.reason}); scan it again"
        for each in results
        if each.verdict != "reject"
    ]
    warnings = list(dict.fromkeys(bank.report.warnings + doubts))
    return bank.changed(kit=kit, report=bank.report.model_copy(update={"warnings": warnings}))


def _listed(names: Sequence[str]) -> str:
    return f"part{'s' * (len(names) > 1)} {', '.join(names[:8])}{' and others' * (len(names) > 8)}"
