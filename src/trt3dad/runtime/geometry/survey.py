"""What the host needs to know of a cleaned cloud: an even sample, planes through it, and the points' spacing."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.geometry.cloud import (
    SPACING_NEIGHBOURS,
    Cloud,
    fit_planes,
    point_spacing_mm,
    rising_order,
    sample_about,
    spacing_from,
    thin,
)
from trt3dad.runtime.geometry.grid import Grid

_PROBES = 256
_FEWEST_SAMPLED, _MOST_UNTHINNED = 128, 1 << 16


@dataclass(frozen=True)
class SurveyPlan:
    """A cloud's sequel: measured with the cleaning, it costs no wait of its own."""

    radius_mm: float
    expected: int
    """Points in the sample."""
    planes: tuple[int, ...]
    """The neighbours that each plane is fitted to."""

    def __call__(self, grid: Grid) -> tuple[Buffer, ...]:
        probes = sample_about(grid.device, grid.points, _PROBES, room=2 * _PROBES)
        _, spreads = fit_planes(grid, grid.neighbours(probes, [SPACING_NEIGHBOURS]), SPACING_NEIGHBOURS)
        sample = thin(grid, self.radius_mm, room=min(2 * self.expected + _FEWEST_SAMPLED, len(grid)))
        neighbours = grid.neighbours(sample, self.planes) if self.planes else sample
        assert probes.used and sample.used
        planes = chain.from_iterable(fit_planes(grid, neighbours, k) for k in self.planes)
        return probes.used, spreads, sample.used, sample, *planes


class Survey:
    """Takes what the plan found. What it did not, or had no room for, is measured when it is asked for."""

    def __init__(self, cloud: Cloud, plan: SurveyPlan) -> None:
        self._grid, self._plan, self._found = cloud.grid, plan, cloud.sequel
        self._planes: dict[int, list[Array]] = {}

    @cached_property
    def spacing_mm(self) -> float:
        if self._found and _PROBES // 2 <= (count := int(self._found[0][0])) <= len(self._found[1]):
            return spacing_from(self._found[1][:count], SPACING_NEIGHBOURS)
        return point_spacing_mm(self._grid, sample_about(self._grid.device, self._grid.points, _PROBES))

    @cached_property
    def sample_mm(self) -> Array:
        """In the order of the lots, which is random."""
        if self._found and _FEWEST_SAMPLED <= (count := int(self._found[2][0])) <= len(self._found[3]):
            order = rising_order(self._found[3][:count, 3])
            sample_mm, *planes = (rows.take(order, axis=0) for rows in self._found[3:])
            self._planes = {k: planes[2 * n : 2 * n + 2] for n, k in enumerate(self._plan.planes)}
            return sample_mm
        thinned = thin(self._grid, self._plan.radius_mm)
        enough = len(thinned) >= _FEWEST_SAMPLED
        sample_mm = self._grid.device.download(thinned if enough else self._grid.points[:_MOST_UNTHINNED])
        return sample_mm.take(rising_order(sample_mm[:, 3]), axis=0)

    def planes(self, k: int) -> list[Array]:
        """`fit_planes` for the k points of the cloud around each of the sample's."""
        grid, device, sample_mm = self._grid, self._grid.device, self.sample_mm
        if k not in self._planes:
            self._planes[k] = device.download_all(*fit_planes(grid, grid.neighbours(device.upload(sample_mm), [k]), k))
        return self._planes[k]
