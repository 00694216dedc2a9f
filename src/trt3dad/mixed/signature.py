"""What tells part types apart before any pose is known: a part's spreads in millimetres, and its embedding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.identity.canonical import principal_rotation
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.views import describe_views

POINTS = 4096
_SETTINGS = IdentitySettings()
_HALF_TURNS = [np.diag(signs) for signs in ((1, 1, 1), (-1, -1, 1), (1, -1, -1), (-1, 1, -1))]
_SPREAD_UNIT, _COSINE_UNIT = 0.01, 0.1
"""What a turn under the sensor changes at most: the spreads, as a share of the widest, and the embedding's cosine."""


class Signature(NamedTuple):
    spreads_mm: Array
    """Standard deviations along the principal axes. The embedding is blind to size."""
    embeddings: Array
    """One row of length 1 for each way that those axes were pointed."""


def evenly(count: int) -> Array:
    """`POINTS` of this many rows, with no period that an image's width could match."""
    return (
        ((np.arange(POINTS) * 0.6180339887498949 % 1) * count).astype(np.intp) if count > POINTS else np.arange(count)
    )


def signature_of(hardware: Hardware, points_mm: Array, every_way: bool = False) -> Signature:
    """The signs of a part's axes are a toss-up, so a good scan is embedded with each, and a new scan only once."""
    points = np.zeros((len(points_mm), 4), np.float32)
    points[:, :3] = points_mm - points_mm.mean(axis=0)
    rotation, encoder = principal_rotation(points[:, :3]), hardware.encoder(_SETTINGS.tower)
    turns = _HALF_TURNS if every_way else _HALF_TURNS[:1]
    views = [describe_views(hardware.device, encoder, points, _SETTINGS, turn @ rotation).features for turn in turns]
    return Signature(
        (points[:, :3] @ rotation.T).std(axis=0), np.reshape(views, (len(turns), -1)) / len(views[0]) ** 0.5
    )


class TypeModel:
    """One part type's good scans, and how far they lie from each other."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        self._spreads_mm = np.array([signature.spreads_mm for signature in signatures])
        self._embeddings = np.array([signature.embeddings for signature in signatures])
        self._unit_mm = _SPREAD_UNIT * float(self._spreads_mm[:, 0].mean())

    def distance(self, signature: Signature) -> float:
        """Under about 1 for a good part of this type."""
        size = np.linalg.norm(self._spreads_mm - signature.spreads_mm, axis=1).min() / self._unit_mm
        return float(size + (1 - (self._embeddings @ signature.embeddings[0]).max()) / _COSINE_UNIT)
