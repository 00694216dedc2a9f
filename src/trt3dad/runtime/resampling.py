"""Turns a scan into what the checks see: no no-data codes, and a profiler's points in about square cells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.gridded import find_grid
from trt3dad.runtime.no_data import codes_in
from trt3dad.runtime.scan import HeightMap, PointCloud, Scan, Unit

_MOST_UNEQUAL = 1.5
_STRIP_PIXELS = 1 << 18  # so that a strip stays in the cache


class Resampled(NamedTuple):
    scan: Scan
    """In the input's own frame."""
    to_input: Callable[[Array], Array] = np.asarray
    """From one float for each of its points to one for each of the input's, NaN where there is none."""


def resample(scan: Scan, unit: Unit, sensor_side: int | None) -> Resampled:
    """A cloud that is an x-y grid becomes a height map, if the side that it was seen from is known."""
    if isinstance(scan, HeightMap):
        return square_cells(scan)
    if not isinstance(scan, PointCloud):
        return Resampled(scan)
    scan = without_codes(scan)
    grid = None if sensor_side is None else find_grid(scan, unit, sensor_side)
    if grid is None:
        return Resampled(scan)
    squared = square_cells(grid.height_map)
    return Resampled(squared.scan, lambda values: np.append(squared.to_input(values), np.float32("nan"))[grid.pixels])


def without_codes(cloud: PointCloud) -> PointCloud:
    """With NaN for the points whose z is a no-data code."""
    z = np.ascontiguousarray(cloud.points[..., 2])
    codes = codes_in(z, np.isfinite(z))
    return cloud.only(~np.isin(z.ravel(), codes)) if codes else cloud


def square_cells(scan: HeightMap) -> Resampled:
    """Bins the denser axis, if the steps are unequal."""
    camera = scan.camera
    axis, name = (1, "x") if abs(camera.x_step_mm) < abs(camera.y_step_mm) else (0, "y")
    step_mm, offset_mm = getattr(camera, f"{name}_step_mm"), getattr(camera, f"{name}_offset_mm")
    ratio = camera.cell_mm / abs(step_mm)
    factor = round(ratio)
    if ratio <= _MOST_UNEQUAL or factor > scan.heights.shape[axis]:
        return Resampled(scan)
    strips = np.array_split(scan.z_mm().swapaxes(0, axis), len(scan) // _STRIP_PIXELS + 1, axis=1)
    strips = [_bin_rows(strip, factor, camera.cell_mm).swapaxes(0, axis) for strip in strips]
    z_mm = np.ascontiguousarray(np.concatenate(strips, 1 - axis))
    binned = {f"{name}_step_mm": step_mm * factor, f"{name}_offset_mm": offset_mm + factor // 2 * step_mm}

    def to_input(values: Array) -> Array:
        cells = np.minimum(np.arange(scan.heights.shape[axis]) // factor, z_mm.shape[axis] - 1)
        return np.where(scan.valid(), values.reshape(z_mm.shape).take(cells, axis), np.float32("nan")).ravel()

    return Resampled(HeightMap.from_mm(z_mm, camera.model_copy(update=binned)), to_input)


def _bin_rows(z_mm: Array, factor: int, step_mm: float) -> Array:
    """Each cell is its middle sample, averaged with the pairs of samples that lie evenly about it.

    Pairs keep slopes true. One is left out if either sample has no data, or lies across a step of over `step_mm`.
    A crack that begins and ends within the cell is no step, so it is averaged in rather than lost.
    """
    reach = factor // 2
    padded = np.pad(z_mm, ((factor, factor), (0, 0)), constant_values=np.nan)

    def shifted(by: int) -> Array:
        return padded[factor + reach + by : factor + len(z_mm) + by : factor]

    middle = shifted(0)
    unbroken = np.abs(shifted(-factor) + shifted(factor) - 2 * middle) <= step_mm
    total, weights = np.zeros_like(middle), np.ones_like(middle)
    for by in range(1, reach + 1):
        bend = shifted(-by) + shifted(by) - 2 * middle
        used = (np.abs(bend) <= step_mm) | (unbroken & np.isfinite(bend))
        share = np.float32(0.5 if 2 * by == factor else 1)  # a sample on the border belongs to two cells
        total += np.where(used, share * bend, 0)
        weights += 2 * share * used
    return np.asarray(middle + total / weights)
