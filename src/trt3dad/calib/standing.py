"""How high a part stands above its belt, and whether that is enough to tell the two apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trt3dad.errors import BankError
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.shape.reasons import rounded

_LEAST_SIGMAS = 6.0
_MOST_LOST = 0.1


class _Standing(NamedTuple):
    height_mm: float
    """Of the part's median point."""
    belt_noise_mm: float
    lost: float
    """The share of what stands at least half as high that was taken for the belt."""


def standing_mm(references: Sequence[Reference], scene: Scene) -> float | None:
    """None where the good scans show no belt beneath the part."""
    found = [each.height_mm for reference in references if (each := _measure(reference, scene))]
    return float(np.median(found)) if found else None


def require_standing(reference: Reference, scene: Scene) -> None:
    """Refuses a part whose top is so deep in the belt's noise that it has no outline."""
    found = _measure(reference, scene)
    if found and found.lost > _MOST_LOST and found.height_mm < (least_mm := _LEAST_SIGMAS * found.belt_noise_mm):
        raise BankError(
            f"{reference.name}: the part is too low to be told from its background, so {found.lost:.0%} of it is lost "
            f"and a wrong outline would pass. With a noise of {rounded(found.belt_noise_mm)} mm, it must stand "
            f"{rounded(least_mm)} mm high; raise it on a support that it hides, or scan with less noise"
        )


def _measure(reference: Reference, scene: Scene) -> _Standing | None:
    if scene.floor is None or len(reference.backdrop_mm) < len(reference.points_mm) / 10:
        return None
    part_mm, around_mm = (each[:, :3] @ scene.floor[:3] for each in (reference.points_mm, reference.backdrop_mm))
    # Rails and a nest's walls lie around a part too, so the belt is known by its low side: -2 and -1 deviations.
    lowest_mm, low_mm = np.quantile(around_mm, (0.023, 0.159)).tolist()
    near_mm = around_mm[around_mm <= low_mm + 3 * (low_mm - lowest_mm)]
    belt_mm, top_mm = float(np.median(near_mm)), float(np.median(part_mm))
    if top_mm <= belt_mm:
        return None
    lost = int(np.count_nonzero((around_mm > (belt_mm + top_mm) / 2) & (around_mm < top_mm)))
    return _Standing(top_mm - belt_mm, belt_mm - float(np.quantile(near_mm, 0.159)), lost / (lost + len(part_mm)))
