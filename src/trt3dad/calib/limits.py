"""Sets each measure's limit from what good scans scored while held out, by one rule."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trt3dad.calib.tuning import RESOLUTIONS, SIGMAS
from trt3dad.runtime.finding import OF_THE_SCAN, SIGNED, MeasureName, Measures
from trt3dad.runtime.identity.check import IdentityReference
from trt3dad.runtime.identity.limit import identity_limit
from trt3dad.runtime.sensor import SensorModel
from trt3dad.runtime.settings import Settings

_MOST_SHARE = {"misfit": 0.5, "out_of_view": 0.5, "unjudged": 0.8}


def limit(values: Sequence[float], resolution: float, parts: int, sensitivity: float = 1.0) -> float:
    """The good parts' mean, plus a multiple of their spread that grows as they get fewer, as Student's t does.

    The resolution is the spread that the measurement has by itself, which a few values can fail to show.
    """
    spread = math.hypot(float(np.std(values, ddof=len(values) > 1)), resolution)
    return abs(float(np.mean(values))) + SIGMAS * (1 + 1 / parts) * (1 + 2 / parts) * spread / sensitivity


def set_limits(
    good: Mapping[MeasureName, Sequence[float]],
    parts: int,
    sensor: SensorModel,
    settings: Settings,
    identity: IdentityReference | None = None,
    simulated: bool = False,
) -> Measures:
    """Stand-ins for a CAD file count as one part, but each is made to a size of its own."""
    limits: Measures = {}
    for name, values in good.items():
        if name == "identity":
            limits[name] = identity_limit(values, parts, identity.wrong_distance if identity else None)
            continue
        # Beside the shape check, which is the more sensitive, a tight surface limit would add only false rejects.
        own = RESOLUTIONS["surface beside shape" if name == "surface" and "misfit" in good else name]
        resolution = math.hypot(
            own.absolute,
            own.of_mean * np.mean(values),
            own.of_noise * sensor.noise_mm,
            own.of_size * sensor.size_mm,
            own.of_edge_bias * sensor.edge_bias_px * sensor.spacing_mm,
            own.of_pixel * sensor.single_view * sensor.spacing_mm,
        )
        sensitivity = 1.0 if name in (*OF_THE_SCAN, "misfit") else settings.sensitivity
        count = len(values) if simulated and name in (*SIGNED, "bow_mm") else parts
        limits[name] = min(limit(values, resolution, count, sensitivity), _MOST_SHARE.get(name, math.inf))
    return limits


def false_reject_bound(rejects: int, scans: int) -> float:
    """The rate that so few rejects rule out with 95% confidence (Clopper and Pearson)."""
    counts = np.arange(rejects + 1)
    log_ways = np.array([math.log(math.comb(scans, int(count))) for count in counts])
    low, high = 0.0, 1.0
    for _ in range(30):
        rate = (low + high) / 2
        likely = np.exp(log_ways + counts * math.log(rate) + (scans - counts) * math.log1p(-rate)).sum() > 0.05
        low, high = (rate, high) if likely else (low, rate)
    return high
