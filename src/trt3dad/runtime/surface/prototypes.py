"""Good parts' features, and how far others lie from the nearest of them."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.grid import Grid, with_w

_PANEL = kernel_constant("PROTOTYPES_PER_PANEL")
_FEATURES_PER_GROUP = kernel_constant("FEATURES_PER_GROUP")
_SPREAD_CENTRES = 3


class Prototypes:
    def __init__(self, device: Device, features: Array) -> None:
        self._device = device
        rows = np.arange(groups_of(len(features), _PANEL) * _PANEL) % len(features)  # repeats fill the last panel
        columns = np.column_stack([features, np.square(features, dtype=float).sum(axis=1) / 2])
        self._panels = device.upload(columns[rows].reshape(-1, _PANEL, columns.shape[1]).transpose(0, 2, 1))

    def distances(self, features: Buffer) -> Array:
        """From each feature to its nearest prototype."""
        return self._device.download(self.search(features))

    def search(self, features: Buffer) -> Buffer:
        device, (count, width) = self._device, features.shape
        distances, groups = device.empty(count), groups_of(count, _FEATURES_PER_GROUP)
        device.launch(
            "nearest_prototype",
            groups,
            features=features,
            feature_count=features.count,
            width=width,
            panels=self._panels,
            prototypes=len(self._panels) * _PANEL,
            distances=distances,
        )
        return distances


def spread_scores(device: Device, centres_mm: Array, scores: Array, points: Buffer) -> Buffer:
    """A score for every point, interpolated between the nearest centres'."""
    centres = Grid.of(device, with_w(centres_mm, scores), 2 * _SPREAD_CENTRES)
    k = min(_SPREAD_CENTRES, len(centres))
    spread = device.empty(len(points))
    device.launch(
        "spread_scores",
        len(points),
        points=points,
        neighbours=centres.neighbours(points, [k]),
        k=k,
        centres=centres.points,
        scores=spread,
    )
    return spread
