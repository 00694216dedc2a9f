"""Tells nearly equal poses apart, such as a gear's turns that differ only by its keyway."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.icp import distinct, refine
from trt3dad.runtime.registration.tuning import FINE, TELLTALES

_TRIED = 3


def better_motion(placement: Placement, points: Buffer, motions: Array, clear_mm: float, free: bool) -> Array | None:
    """The motion of the template onto itself that leaves far fewer points off it, if one does. `free` ones are refined.

    In a wrong pose, the points that fit worst are the ones that tell the poses apart, so all are tried on those.
    """
    index, device = placement.index, placement.index.device

    def misfits(placement: Placement, points: Buffer) -> tuple[Array, Buffer]:
        found = placement.residuals(points)
        return (np.abs(device.download(found.distances_mm)) / clear_mm - 1).clip(0, 2), found.placed

    excess, placed = misfits(placement, points)
    if not len(motions) or np.count_nonzero(excess) < 3:
        return None
    worst = np.flatnonzero(excess)
    worst = worst[np.argsort(-excess[worst], kind="stable")[:TELLTALES]]
    anchors = np.arange(min(TELLTALES if free else 0, len(points)))
    telltales = device.upload(device.download(placed)[np.r_[worst, anchors]])
    motions = np.concatenate([np.eye(4)[None], motions])
    refined, costs = refine(index, telltales, motions, FINE.tolerances[1 if free else -1 :])
    cheaper = costs < costs[0]
    rivals = distinct(
        (refined if free else motions)[cheaper], costs[cheaper], index.surface.size_mm, _TRIED, apart=0.008
    )
    if free and len(rivals):
        rivals = refine(index, placed[: 2 * FINE.points], rivals, FINE.tolerances[1:])[0]
    # Any motion flatters the points that were worst before it, so each is tried on all the points.
    totals = [misfits(Placement.rigid(index, rival), placed)[0].sum() for rival in rivals]
    if not totals or min(totals) > 0.9 * excess.sum() - 2:
        return None
    return np.asarray(rivals[np.argmin(totals)])
