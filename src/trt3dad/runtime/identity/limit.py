"""The identity check's limit, which lies between what good parts and what wrong objects score."""

import math
from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.identity.views import Appearance

_COHORT_PASSING = 0.2
_MARGIN_WITHOUT_COHORT = 0.6  # on a Euclidean distance


def wrong_distance(model: IdentityModel, cohort: Array | None) -> float | None:
    """What four in five of export's random solids exceed. The paper's tower has no such cohort."""
    if cohort is None:
        return None
    views = np.arange(model.settings.views) % cohort.shape[1]  # any view of a wrong object is as good as another
    distances = [model.distance(Appearance(solid[views], np.ones(len(views)))) for solid in cohort]
    return float(np.quantile(distances, _COHORT_PASSING))


def identity_limit(good: Sequence[float], parts: int, wrong: float | None) -> float:
    """`good` holds held-out distances of so many distinct parts, and `wrong` is the `wrong_distance`.

    One part says nothing of how parts differ, so its limit is `wrong`. With more, the limit sinks towards half way from
    the worst good scan. Where good scans score as wrong objects do, no more than two of them lie above it.
    """
    worst, doubt = max(good, default=0.0), 1 / math.sqrt(parts)
    if wrong is None:
        return max(worst * (1 + _MARGIN_WITHOUT_COHORT * doubt), 1e-3)
    between = min(worst + (wrong - worst) * (1 + doubt) / 2, wrong)
    return max([between, *sorted(good)[:-2]])
