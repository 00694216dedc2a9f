"""What tells part types apart before any pose is known: a part's spreads in millimetres, and its embedding."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.identity.canonical import principal_rotation
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.views import begin_views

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


def signature_of(hardware: Hardware, points_mm: Array) -> Signature:
    """The signs of a part's axes are a toss-up, so a good scan is embedded with each, and a new scan only once."""
    ways = [begin_signature(hardware, points_mm, turn)[1]() for turn in _HALF_TURNS]
    return Signature(ways[0].spreads_mm, np.concatenate([way.embeddings for way in ways]))


def begin_signature(
    hardware: Hardware, points_mm: Array, turn: Array = _HALF_TURNS[0]
) -> tuple[Array, Callable[[], Signature]]:
    """The spreads at once, and what waits for the encoder, in the manner of `Device.aside`."""
    points = np.zeros((len(points_mm), 4), np.float32)
    points[:, :3] = points_mm - points_mm.mean(axis=0)
    rotation, encoder = principal_rotation(points[:, :3]), hardware.encoder(_SETTINGS.tower)
    views = begin_views(hardware.device, encoder, points, _SETTINGS, turn @ rotation)
    spreads_mm = (rotation @ points[:, :3].T).std(axis=1)
    return spreads_mm, lambda: Signature(spreads_mm, views().features.reshape(1, -1) / _SETTINGS.views**0.5)


class TypeModel:
    """One part type's good scans, and how far they lie from each other."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        self._spreads_mm = np.array([signature.spreads_mm for signature in signatures])
        self._embeddings = np.array([signature.embeddings for signature in signatures])
        self._unit_mm = _SPREAD_UNIT * float(self._spreads_mm[:, 0].mean())

    def distance(self, signature: Signature) -> float:
        """Under about 1 for a good part of this type."""
        unlikeness = 1 - float((self._embeddings @ signature.embeddings[0]).max())
        return self.size_distance(signature.spreads_mm) + unlikeness / _COSINE_UNIT

    def size_distance(self, spreads_mm: Array) -> float:
        return float(np.linalg.norm(self._spreads_mm - spreads_mm, axis=1).min() / self._unit_mm)
