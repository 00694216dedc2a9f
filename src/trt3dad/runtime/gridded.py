"""Recognises a cloud that is really a height map: one z at each node of an even x-y grid, in any order."""

from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import OrthographicCamera
from trt3dad.runtime.scan import MAX_POINTS, HeightMap, PointCloud, Unit

_PROBES = 20_000
_FEWEST_LINES = 8
_OFF_NODE = 0.2  # in steps; text files round their coordinates
_EMPTIEST = 0.02  # coordinates that are merely rounded also lie on a grid, but fill far less of it


class Gridded(NamedTuple):
    height_map: HeightMap
    pixels: Array
    """Each point's flat pixel, or -1 for no data."""


class _Axis(NamedTuple):
    nodes: Array
    step: float
    offset: float


def find_grid(cloud: PointCloud, unit: Unit, sensor_side: int) -> Gridded | None:
    """The height map is in the cloud's own frame."""
    x, y, z = cloud.points.reshape(-1, 3).T
    measured = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0)))
    across = _even_axis(x[measured].astype(np.float64))
    along = across and _even_axis(y[measured].astype(np.float64))
    if across is None or along is None:
        return None
    height, width = int(along.nodes.max()) + 1, int(across.nodes.max()) + 1
    if height * width > min(MAX_POINTS, len(measured) / _EMPTIEST):
        return None
    mm_per_unit, pixels = cloud.mm_per_unit(unit), np.full(len(cloud), -1)
    pixels[measured] = taken = along.nodes * width + across.nodes
    z_mm = np.full(height * width, np.nan, np.float32)
    with np.errstate(over="ignore"):
        z_mm[taken] = heights_mm = (z[measured] * mm_per_unit).astype(np.float32)
    steps_mm = across.step * mm_per_unit, along.step * mm_per_unit
    if (z_mm[taken] != heights_mm).any() or not all(1e-9 <= step_mm <= 1e6 for step_mm in steps_mm):
        return None  # two heights at one node: a whole surface, or voxels
    camera = OrthographicCamera(
        x_step_mm=steps_mm[0],
        y_step_mm=steps_mm[1],
        z_step_mm=1,
        x_offset_mm=across.offset * mm_per_unit,
        y_offset_mm=along.offset * mm_per_unit,
        sensor_side=1 if sensor_side > 0 else -1,
    )
    return Gridded(HeightMap(z_mm.reshape(height, width), camera), pixels)


def _even_axis(values: Array) -> _Axis | None:
    """Each value's node, if all lie on evenly spaced lines. Lines may be missing."""
    probes = values if len(values) <= _PROBES else values[np.random.default_rng(0).integers(len(values), size=_PROBES)]
    lines = np.unique(probes)
    if not _FEWEST_LINES <= len(lines) <= len(probes) // 2 or np.abs(lines).max() > 1e15:
        return None
    gaps = np.diff(lines)
    single = gaps[gaps < 1.5 * np.quantile(gaps, 0.25)].mean()
    step, offset = np.polyfit(np.r_[0, np.rint(gaps / single).cumsum()], lines - lines[0], 1).tolist()
    exact = (values - (lines[0] + offset)) / step
    nodes = np.rint(exact)
    if np.abs(exact - nodes).max() > _OFF_NODE or np.ptp(nodes) > MAX_POINTS:
        return None
    first = float(nodes.min())
    return _Axis((nodes - first).astype(np.int64), step, float(lines[0]) + offset + first * step)
