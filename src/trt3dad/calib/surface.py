"""Chooses the surface check's prototypes, and scores each good scan against prototypes chosen without it."""

import math
from collections.abc import Sequence

import numpy as np

from trt3dad.calib.holdout import held_out
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.settings import SurfaceSettings
from trt3dad.runtime.surface.check import ranked_distance
from trt3dad.runtime.surface.prototypes import Prototypes

_SHORTLIST = 256


def greedy_coreset(device: Device, features: Array, count: int) -> Array:
    """Rows, each the farthest from all chosen before it.

    Distances only shrink, so while the pick among the farthest few beats all the others' old distances, it is exact;
    only then does every row need updating.
    """
    on_device, chosen, batch = device.upload(features), [0], [0]
    distances = np.full(len(features), np.inf, np.float32)
    while len(chosen) < min(count, len(features)):
        distances = np.minimum(distances, Prototypes(device, features[batch]).distances(on_device))
        order = np.argpartition(-distances, min(_SHORTLIST, len(features) - 1))
        shortlist, rest = order[:_SHORTLIST], distances[order[_SHORTLIST]] if len(order) > _SHORTLIST else 0.0
        candidates, gaps, batch = features[shortlist], distances[shortlist], []
        while len(chosen) + len(batch) < count and gaps[best := gaps.argmax()] >= rest and gaps[best] > 0:
            batch.append(int(shortlist[best]))
            offsets = candidates - candidates[best]
            gaps = np.minimum(gaps, np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))
        if not batch:
            break
        chosen += batch
    return np.array(chosen)


def choose_prototypes(device: Device, scans: Sequence[Array], settings: SurfaceSettings) -> Array:
    features = np.concatenate(scans)
    return np.asarray(features[greedy_coreset(device, features, math.ceil(settings.coreset * len(features)))])


def held_out_surface_scores(device: Device, scans: Sequence[Array], settings: SurfaceSettings) -> list[float]:
    return held_out(
        scans,
        fit=lambda others: Prototypes(device, choose_prototypes(device, others, settings)),
        measure=lambda prototypes, scan: ranked_distance(prototypes.distances(device.upload(scan)), settings),
    )
