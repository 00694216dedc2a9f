"""Learns the noise model from held-out scans. A few scans say little about one place, and much about the sensor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt3dad.calib.tuning import CAUTIONS, FACE_LEVEL, FEW_POINTS, OUTLYING, RARE_RESPONSE, UNSEEN
from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant
from trt3dad.runtime.shape.components import label_pixels
from trt3dad.runtime.shape.deviation import Deviations, Noise, pixels_to_step
from trt3dad.runtime.shape.template import NoiseModel, Patches
from trt3dad.runtime.shape.tuning import CLIP

_FALLING = ("INCIDENCE", "EDGE_ACROSS", "EDGE_DOWN", "FOOT")  # the features whose higher bins are the calmer ones


class Sample:
    """The judged points of all the held-out scans, by their bins and patches."""

    def __init__(self, bins: Sequence[Array], patches: Sequence[Array], ring: Array) -> None:
        kinds, self._kinds = np.unique(np.concatenate(bins), return_inverse=True)
        self._digits = kinds >> 3 * np.arange(kernel_constant("FEATURES"))[:, None] & kernel_constant("BINS") - 1
        self._counts, self._ring, self._scans = np.bincount(self._kinds), ring, len(bins)
        self.places = np.concatenate([rows + scan * ring.shape[1] for scan, rows in enumerate(patches)])
        """Each point's scan times the number of patches, plus its patch."""
        self._points_around = self._around(None)

    def fit_factors(self, values: Array, power: int) -> Array:
        """(features, bins): factors whose product is the power mean of the values with those bins.

        This is iterative proportional fitting, of the logarithm as a sum of small tables. A high power heeds the tails.
        """
        width, powers = kernel_constant("BINS"), np.abs(values).astype(np.float64) ** power
        due = np.array([np.bincount(digits, self._counts, width) for digits in self._digits])
        factors = np.ones_like(due)
        factors[0] = np.minimum(powers, np.quantile(powers[:: len(powers) // 20_000 + 1], 0.999)).mean() + 1e-30

        def expected() -> Array:
            return np.asarray(np.take_along_axis(factors, self._digits, axis=1).prod(axis=0))

        for _ in range(3):
            sums = np.bincount(self._kinds, np.minimum(powers, (OUTLYING**power * expected())[self._kinds]))
            for feature in [*range(len(factors))] * 3:
                row = factors[feature]
                row *= (np.bincount(self._digits[feature], sums / expected(), width) + FEW_POINTS) / (
                    due[feature] + FEW_POINTS
                )
                # Otherwise low factors would offset high ones, and leave a rare mix of bins far too calm.
                np.maximum(row, row[due[feature].argmax()], out=row)
        for feature, row in enumerate(
            factors
        ):  # a bin that was hardly seen is no calmer than the calmer ones before it
            order = np.s_[:: -1 if feature in map(kernel_constant, _FALLING) else 1]
            row[order] = np.where(due[feature, order] < FEW_POINTS, np.maximum.accumulate(row[order]), row[order])
        return np.asarray(factors ** (1 / power))

    def spreads(self, factors: Array) -> Array:
        return np.asarray(np.take_along_axis(factors, self._digits, axis=1).prod(axis=0)[self._kinds])

    def fit_places(self, normalised: Array, presumed: Array) -> Array:
        """(scans + 1, patches): how much more good parts vary at each patch, without each scan and then with all.

        Only what chance does not explain counts, and that the more the fewer scans there are, as in Student's t.
        A patch that few scans saw may vary in ways that they do not show. What is `presumed` counts in any case.
        """
        means = self._around(np.square(normalised)) / np.maximum(self._points_around, 1)
        seen = np.minimum(self._points_around / FEW_POINTS, 1)
        scans, total = (each.sum(axis=0) - np.vstack([each, np.zeros(each.shape[1])]) for each in (seen, seen * means))
        unknown = UNSEEN * (np.exp(-scans) - np.exp(-scans.max(axis=1, keepdims=True)))
        unknown += self._around(np.square(presumed)).sum(axis=0) / np.maximum(self._points_around.sum(axis=0), 1)
        scans = np.maximum(scans, 1)
        excess = np.maximum(total / scans - 1 - 2 * np.sqrt(2 / scans), 0)
        return np.asarray(np.sqrt(1 + unknown + (1 + 12 / scans) * excess))

    def _around(self, values: Array | None) -> Array:
        sums = np.bincount(self.places, values, self._scans * self._ring.shape[1]).reshape(self._scans, -1)
        return np.asarray(sums + sums[:, self._ring].sum(axis=1))


def learn_noise(
    device: Device, scans: Sequence[Deviations], patches: Patches, rings: Buffer, white_mm: float
) -> list[NoiseModel]:
    """A model whose places have not seen each scan, and last the one whose places have seen them all.

    `white_mm` is the noise between neighbouring points of one scan.
    """
    blank, by_patches = NoiseModel.blank(len(patches)), scans[0].image is None
    factors, places = blank.factors, np.stack([blank.places] * (len(scans) + 1))
    found = [device.download_all(scan.cells, scan.bins, scan.patches, scan.residuals.distances_mm) for scan in scans]
    cells, bins, rows, distances_mm = zip(*([values[each[0] >= 0] for values in each] for each in found), strict=True)
    if not all(map(len, cells)):
        raise ScanError("one of them has no point that the others can judge")
    sample = Sample(bins, rows, patches.rings[0])

    def learn(column: int, values: Array, power: int, to_levels: Array | float = 0.0) -> Array:
        values = np.where(values == 0, np.float32(1e-6), values)  # exact scans would leave no spread to divide by
        factors[..., column] = sample.fit_factors(values, power)
        spreads = sample.spreads(factors[..., column])
        places[..., column] = sample.fit_places(values / spreads, to_levels / spreads)
        return np.asarray(values / spreads / places[..., column].ravel()[sample.places])

    def respond(scan: Deviations, row: int) -> Array:
        noise = Noise(device, NoiseModel(factors, places[row], usual_mm, clip), rings)
        return device.download(scan.respond(noise).filtered)[1:, cells[row]] * scan.sparseness

    learn(0, np.concatenate([each / scan.gain for each, scan in zip(distances_mm, scans, strict=True)]), power=2)
    usual_mm = float(np.median(sample.spreads(factors[..., 0])[::97]))
    # As high as leaves one false point under the limit: a patch averages several, and smooth noise widens the filters.
    clip = CLIP * (1.5 if by_patches else min(max(usual_mm / white_mm, 1), 3))
    responses = np.hstack([respond(scan, row) for row, scan in enumerate(scans)])
    to_levels = np.hstack([respond(_with_levels(scan, FACE_LEVEL * usual_mm), row) for row, scan in enumerate(scans)])
    firsts = np.cumsum([0, *map(len, cells[:-1])])
    for column, caution in enumerate(CAUTIONS[by_patches], start=1):
        # Filters' tails differ, so each is scaled to its usual largest response in a good scan.
        largest = np.maximum.reduceat(learn(column, responses[column - 1], 4, to_levels[column - 1]), firsts)
        factors[0, :, column] *= (usual := caution * max(np.median(largest), 1))
        # One rare response widens its own filter, and not the limit that all of them share.
        places[..., column] *= max(RARE_RESPONSE * largest.max() / usual, 1)
    return [NoiseModel(factors, each, usual_mm, clip) for each in places]


def _with_levels(scan: Deviations, level_mm: float) -> Deviations:
    """As if its only deviation were that each face but the largest had been made that much too high."""
    cells, bins = scan.device.download_all(scan.cells, scan.bins)
    distances_mm = np.zeros(len(cells), np.float32)
    inside = (cells >= 0) & (pixels_to_step(bins) > 0)
    if scan.image and inside.any():
        faces = label_pixels(cells[inside], scan.image.shape[1])
        distances_mm[inside] = level_mm * (faces != np.bincount(faces).argmax())
    return replace(scan, residuals=scan.residuals._replace(distances_mm=scan.device.upload(distances_mm)))
