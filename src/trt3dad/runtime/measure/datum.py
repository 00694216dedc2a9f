"""What positions are measured from. The pose will not do: it also follows the feature that is out of place."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.measure.features import SIDE_DIRECTIONS, Body, Feature
from trt3dad.runtime.measure.gauge import Reading, X, Y, agreed_means

_OFF_CENTRE_PIXELS = 20  # nearer the middle, a feature says little of the turn
_FEWEST_IN_PATTERN = 4


class Datum:
    """The middle between the part's ends, turned with its straight edges, or if it is round with its features."""

    def __init__(self, features: Sequence[Feature], body: Body, pixel_mm: float) -> None:
        self._pixel_mm, self._is_round = pixel_mm, body.is_round
        self._drawn = np.array([feature.centre for feature in features])
        self._ends = (body.sides[..., 0] + 1j * body.sides[..., 1]) / SIDE_DIRECTIONS[: len(body.sides), None]
        self._levers_mm = self._ends.imag * ~body.sags_mm.any(axis=1, keepdims=True)

    def __call__(self, reading: Reading) -> Array:
        """The reading's values, with each place as seen from the datum."""
        if not len(self._drawn) or not len(self._ends):
            return reading.values_mm
        places = reading.values_mm[:-1, X] + 1j * reading.values_mm[:-1, Y]
        shift, turn_rad = self._from_ends(reading.side_edges)
        places = places - shift
        places *= np.exp(-1j * (self._from_pattern(places) if self._is_round else turn_rad))
        values_mm = reading.values_mm.copy()
        values_mm[:-1, X], values_mm[:-1, Y] = places.real, places.imag
        return values_mm

    def lacks_an_end(self, reading: Reading) -> bool:
        """Places are then as seen from the pose, which is too little for a stated position."""
        return bool(len(self._ends) and np.isnan(self._outwards_mm(reading.side_edges)[1]).any())

    def _outwards_mm(self, edges: Array) -> tuple[Array, Array]:
        """How far out each edge point lies, and each end."""
        outwards_mm = (edges / SIDE_DIRECTIONS[:, None]).real - self._ends.real
        return outwards_mm, agreed_means(outwards_mm, 1.5 * self._pixel_mm)

    def _from_ends(self, edges: Array) -> tuple[complex, float]:
        """Nothing unless all four were found. Short edges hold a turn poorly, so they change the pose's little."""
        outwards_mm, means_mm = self._outwards_mm(edges)
        if np.isnan(means_mm).any():
            return 0j, 0.0
        used = np.abs(outwards_mm - means_mm[:, None]) < 1.5 * self._pixel_mm
        middles_mm = (self._levers_mm * used).sum(axis=1) / used.sum(axis=1)
        levers_mm = (self._levers_mm - middles_mm[:, None])[used]
        turn_rad = -float(levers_mm @ outwards_mm[used] / (levers_mm @ levers_mm + (100 * self._pixel_mm) ** 2))
        return complex((means_mm + turn_rad * middles_mm) @ SIDE_DIRECTIONS / 2), turn_rad

    def _from_pattern(self, places: Array) -> Array:
        """For each feature, the turn of all the others."""
        telling = np.isfinite(places) & (np.abs(self._drawn) > _OFF_CENTRE_PIXELS * self._pixel_mm)
        if telling.sum() < _FEWEST_IN_PATTERN:
            return np.zeros(len(places))
        turns_rad = np.where(telling, np.angle(places * self._drawn.conjugate()), np.nan)
        others_rad = np.where(np.eye(len(places), dtype=bool), np.nan, turns_rad)
        return agreed_means(others_rad, self._pixel_mm / np.abs(self._drawn).max(), fewest=1)
