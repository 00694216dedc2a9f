"""Looks for good scans that should not count as such: bad parts, and repeats of one part."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trt3dad.calib.limits import set_limits
from trt3dad.calib.study import Study, by_name
from trt3dad.calib.tuning import PLAINLY_BAD
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.devices import Device
from trt3dad.runtime.finding import OF_THE_SCAN, SIGNED
from trt3dad.runtime.geometry.grid import nearest_rows
from trt3dad.runtime.sensor import SensorModel
from trt3dad.runtime.settings import Settings

_PROBES = 500


def odd_references(study: Study, sensor: SensorModel, settings: Settings) -> dict[int, float]:
    """The rows of the scans that a consensus of the others would reject, each with its score against their limits.

    For each measure, the worst few are held against the rest, for every number up to a third of the scans.
    """
    count, odd = len(study.references), defaultdict[int, float](float)
    settings, checks = settings.changed(sensitivity=1.0), dict.fromkeys(by_name(study.measures), (0.0,))
    # A loosely joined part's corner may lie this far either way, and so show in one good scan alone.
    loose_mm = max((shape.template.least_depth_mm for shape in study.shapes), default=0.0)
    corner_px = dict.fromkeys(("material_px", "blind_px"), (2 * loose_mm / sensor.spacing_mm) ** 2)
    for measures in filter(None, (study.measures, study.bare_measures)):
        for name, values in by_name(measures).items():
            if name in (*OF_THE_SCAN, "misfit") or len(values) < count:
                continue
            # Sizes scatter evenly, without the long tail that a good scan's worst place has.
            plain = PLAINLY_BAD if name in (*SIGNED, "bow_mm") else 1
            found = np.subtract(values, np.median(values) if name in SIGNED else 0)
            order = np.argsort(np.abs(found), kind="stable")
            for kept in range(count - count // 3, count):
                most = set_limits(
                    checks | {name: found[order[:kept]].tolist()}, kept, sensor, settings, study.identity
                )[name]
                most = max(most, corner_px.get(name, 0))
                for row in order[kept:] if abs(found[order[kept]]) > most else ():
                    odd[row] = max(odd[row], abs(found[order[kept]]) / most * plain)
    return {int(row): score for row, score in sorted(odd.items()) if score > 1}


def without_copies(references: Sequence[Reference]) -> list[Reference]:
    """A copy that is held out lies exactly on the template, which would leave edges no tolerance."""
    originals: dict[int, Reference] = {}
    for reference in references:
        originals.setdefault(hash(np.sort(reference.points_mm, axis=None).tobytes()), reference)
    return list(originals.values())


def repeated_references(device: Device, references: Sequence[Reference], sensor: SensorModel) -> list[tuple[str, str]]:
    """Pairs of a scan and the one before it, where the part has not moved: likely frames of one part."""
    repeats = []
    for earlier, later in pairwise(references):
        shift_mm = later.origin_mm - earlier.origin_mm
        if np.linalg.norm(shift_mm) < 0.2 * sensor.size_mm:
            probes_mm = later.points_mm[:: len(later.points_mm) // _PROBES + 1] + shift_mm
            nearest_mm = earlier.points_mm[nearest_rows(device, earlier.points_mm, probes_mm, 1)[:, 0]]
            # Two samplings of one surface are about half a spacing apart; the same pixels are only noise apart.
            gap_mm = np.quantile(np.linalg.norm(probes_mm - nearest_mm, axis=1), 0.95)
            if gap_mm < max(min(4 * sensor.noise_mm, 0.7 * sensor.spacing_mm), 0.3 * sensor.spacing_mm):
                repeats.append((earlier.name, later.name))
    return repeats
