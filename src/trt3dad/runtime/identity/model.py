"""The good parts' appearances, and how far another is from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.views import Appearance


def _soft_minimum(distances: Array) -> float:
    """At most a third over the minimum, however many references there are and however far the others lie."""
    nearest = np.sort(distances)[:3].astype(np.float64)
    return 0.0 if nearest[0] == 0 else float(np.mean(nearest**-4) ** -0.25)


_AGGREGATES: dict[str, Callable[[Array], float]] = {"mean": np.mean, "min": np.min, "softmin": _soft_minimum}


@dataclass(frozen=True)
class IdentityModel:
    features: Array
    """(references, views, width)."""
    dark_shares: Array
    """(references, views)."""
    settings: IdentitySettings

    @classmethod
    def from_appearances(cls, references: Sequence[Appearance], settings: IdentitySettings) -> "IdentityModel":
        features, dark_shares = zip(*references, strict=True)
        return cls(np.array(features, np.float32), np.array(dark_shares, np.float32), settings)

    def distance(self, appearance: Appearance) -> float:
        """`sum` is the paper's score. The others average over views, so that they mean the same for any part."""
        weights = self.dark_shares.mean(axis=0)
        distances = (self._view_distances(appearance.features) * weights).sum(axis=1)
        if self.settings.aggregate == "sum":
            return float(distances.sum())
        return float(_AGGREGATES[self.settings.aggregate](distances) / weights.sum())

    def held_out_distances(self) -> list[float]:
        """Of each reference from the others."""
        count, distances = len(self.features), []
        for row in range(count if count > 1 else 0):
            others = IdentityModel(np.delete(self.features, row, 0), np.delete(self.dark_shares, row, 0), self.settings)
            distance = others.distance(Appearance(self.features[row], self.dark_shares[row]))
            distances.append(distance * (count / (count - 1) if self.settings.aggregate == "sum" else 1))
        return distances

    def _view_distances(self, features: Array) -> Array:
        gaps = self.features - features
        if self.settings.metric == "manhattan":
            return np.asarray(np.abs(gaps).sum(axis=2))
        squares: Array = np.einsum("rvw,rvw->rv", gaps, gaps)
        return squares / 2 if self.settings.metric == "cosine" else np.sqrt(squares)  # 1 - cos, for unit vectors
