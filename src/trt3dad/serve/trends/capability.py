"""A measurement's control chart and capability."""

import math
from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array

MAX_POINTS = 80
D2 = 1.128
"""The mean range of two normal samples, in standard deviations."""


@dataclass(frozen=True)
class ControlChart:
    name: str
    nominal_mm: float
    tolerance_mm: float
    count: int
    unmeasured: int
    outside: int
    """Of the tolerance."""
    mean_mm: float
    sigma_within_mm: float
    """From the mean moving range, which a slow drift does not widen."""
    sigma_mm: float
    subgroup: int
    """How many consecutive parts each point stands for."""
    times_s: Array
    means_mm: Array
    lows_mm: Array
    highs_mm: Array

    @property
    def limits_mm(self) -> list[float]:
        """A nominal of 0, as of a position or a flatness, has only an upper limit."""
        upper_mm = self.nominal_mm + self.tolerance_mm
        return [self.nominal_mm - self.tolerance_mm, upper_mm] if self.nominal_mm else [upper_mm]

    @property
    def control_mm(self) -> float:
        """How far a point of a stable process strays from the mean."""
        return 3 * self.sigma_within_mm / math.sqrt(self.subgroup)

    @property
    def cpk(self) -> float | None:
        return self._index(self.sigma_within_mm)

    @property
    def ppk(self) -> float | None:
        return self._index(self.sigma_mm)

    def _index(self, sigma_mm: float) -> float | None:
        return (self.tolerance_mm - abs(self.mean_mm - self.nominal_mm)) / (3 * sigma_mm) if sigma_mm else None


def control_chart(
    name: str, nominal_mm: float, tolerance_mm: float, times_s: Array, values_mm: Array
) -> ControlChart | None:
    """Values come in the order of their times, NaN where unmeasured. None if there is no other."""
    measured = ~np.isnan(values_mm)
    times_s, values_mm = times_s[measured], values_mm[measured].astype(np.float64)
    if not (count := len(values_mm)):
        return None
    subgroup = math.ceil(count / MAX_POINTS)
    starts = np.arange(count // subgroup) * subgroup  # the last subgroup takes the remainder too
    return ControlChart(
        name=name,
        nominal_mm=nominal_mm,
        tolerance_mm=tolerance_mm,
        count=count,
        unmeasured=len(measured) - count,
        outside=int(np.count_nonzero(np.abs(values_mm - nominal_mm).round(4) > tolerance_mm)),
        mean_mm=float(values_mm.mean()),
        sigma_within_mm=float(np.abs(np.diff(values_mm)).mean() / D2) if count > 1 else 0.0,
        sigma_mm=float(values_mm.std(ddof=1)) if count > 1 else 0.0,
        subgroup=subgroup,
        times_s=times_s[starts],
        means_mm=np.add.reduceat(values_mm, starts) / np.diff(starts, append=count),
        lows_mm=np.minimum.reduceat(values_mm, starts),
        highs_mm=np.maximum.reduceat(values_mm, starts),
    )
