"""How far the background's plane has moved since it was taught: a belt wears, a sensor warms up, a mount sags.

Each scan is measured by itself, on a few hundred points, so a stored scan gets the same verdict on any day.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from trt3dad.errors import BackgroundError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.foreground import Foreground
from trt3dad.runtime.scan import DepthFrame, Scan, Unit, points_at

Drift: TypeAlias = tuple[int, int, int]
"""The plane's rise towards the sensor, in steps: at the middle of the view, and further at the ends of its two axes."""

# In clearances, each of which is about five deviations of the background's noise.
_STEP, _ON_PLANE, _FARTHEST = 0.1, 0.6, 10.0
_SPAN = 0.75
"""Of the view, each way. A plane that reaches less far may be a part's."""
_FEWEST_ON_PLANE, _LEAST_DATA = 30, 0.01
_TEACH_AGAIN = "clear the view, or calibrate anew with --background"
_DAMPING = 1e-9 * np.eye(3)
_SAMPLES = np.random.default_rng(0).random(600)
_TRIPLES = np.random.default_rng(1).random((64, 3)) ** 2
"""Ranks by height, as shares. Low points are the likelier to be background."""


class DriftGauge:
    def __init__(self, learned: dict[str, Array], unit: Unit, box_mm: Sequence[float] | None) -> None:
        self._learned, self._unit, self._T_grid_scan = learned, unit, learned["T_grid_scan"]
        floor_mm = learned["floor_mm"]
        flat = (floor_mm > 0) & (floor_mm < 3 * np.quantile(floor_mm[floor_mm > 0], 0.15))
        self._clearance_mm, self._flat = float(np.median(floor_mm[flat])), flat
        self._watched = flat & (learned["rim"] == 0)
        rows, columns = np.indices(flat.shape)
        if box_mm:
            x_mm, y_mm = np.tensordot(np.linalg.inv(self._T_grid_scan)[:2], [rows, columns, 0 * rows, 1 + 0 * rows], 1)
            self._watched &= (box_mm[0] <= x_mm) & (x_mm <= box_mm[3]) & (box_mm[1] <= y_mm) & (y_mm <= box_mm[4])
        cells = np.argwhere(self._watched if self._watched.any() else flat)
        low, high = cells.min(axis=0), cells.max(axis=0) + 1
        self._places = np.eye(3)
        """From (1, row, column) to (1, u, v), where u and v run from -1 to 1 across what is watched."""
        self._places[1:] = np.c_[-(high + low), 2 * np.eye(2)] / (high - low)[:, None]

    def measure(self, scan: Scan) -> Drift:
        """No drift where the scan shows too little of the plane to tell."""
        lens = self._learned.get("intrinsics")
        if isinstance(scan, DepthFrame) and lens is not None and abs(scan.camera.fx - lens[0]) > 0.5:
            return 0, 0, 0  # the scene refuses another camera, and says so
        on_grid = _sample_mm(scan, self._unit) @ self._T_grid_scan[:3, :3].T + self._T_grid_scan[:3, 3]
        (rows, columns, _), (height, width) = on_grid.T, self._watched.shape
        on_grid = on_grid.compress((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width), axis=0)
        rows, columns = on_grid.T[:2].astype(np.intp)
        on_grid = on_grid.compress(self._watched.take(rows * width + columns), axis=0)
        if len(on_grid) < _FEWEST_ON_PLANE:
            return 0, 0, 0
        places = on_grid[:, :2] @ self._places[:, 1:].T + self._places[:, 0]
        heights = on_grid[:, 2] / self._clearance_mm
        on_plane = np.abs(heights) < _ON_PLANE
        mostly = np.count_nonzero(on_plane) > len(on_plane) / 2
        if mostly and np.abs(_fit(places, heights, on_plane)).max() < _STEP / 2:
            return 0, 0, 0
        rise = _lowest_plane(places, heights)
        for _ in range(2):
            on_plane = np.abs(heights - places @ rise) < _ON_PLANE
            rise = _fit(places, heights, on_plane)
        if not _fill_the_view(places[on_plane]):
            return 0, 0, 0
        # Along parallel rays, a bare plane looks the same from any height, and profilers' software moves its zero.
        any_height = self._learned.keys() >= {"plane", "sensor_side"}
        if (farthest := float(np.abs(rise[any_height:]).sum())) > _FARTHEST:
            if _fill_the_view(places[(np.abs(heights) < _ON_PLANE) & (heights < places @ rise - 1)]):
                return 0, 0, 0  # the background shows in its place, between the tops of a full tray
            raise BackgroundError(
                f"the background no longer fits: it lies up to {farthest * self._clearance_mm:.1f} mm "
                f"{'closer' if rise[0] > 0 else 'farther'} than it was taught, and "
                f"{_FARTHEST * self._clearance_mm:.1f} mm are followed; {_TEACH_AGAIN}"
            )
        middle, along_u, along_v = np.rint(rise / _STEP).astype(int).tolist()
        return middle, along_u, along_v

    def moved(self, drift: Drift) -> dict[str, Array]:
        """What was learned, moved by the drift. Limits come one step nearer, so that rounding lets no belt through."""
        if not any(drift):
            return self._learned
        learned, T_grid_scan = dict(self._learned), self._T_grid_scan
        step_mm = _STEP * self._clearance_mm
        rise_grid_mm = np.multiply(drift, step_mm) @ self._places
        rise_mm = rise_grid_mm @ np.vstack([(0, 0, 0, 1), T_grid_scan[:2]])
        learned["T_grid_scan"] = T_grid_scan - np.outer((0, 0, 1, 0), rise_mm)
        # Rails and fixtures come closer with a sagging camera, but do not sink with a worn belt.
        rows, columns = np.indices(self._flat.shape)
        sunk_mm = np.maximum(-(rise_grid_mm[0] + rise_grid_mm[1] * rows + rise_grid_mm[2] * columns), 0)
        learned["floor_mm"] = (learned["floor_mm"] + step_mm + sunk_mm * ~self._flat).astype(np.float32)
        rise_mm[3] += step_mm
        if "plane" in learned:
            learned["plane"] = learned["plane"] - rise_mm
        if "far_mm" in learned:
            learned["far_mm"] = self._moved_depths_mm(rise_mm)
        return learned

    def _moved_depths_mm(self, rise_mm: Array) -> Array:
        far_mm, (fx, fy, cx, cy) = self._learned["far_mm"], self._learned["intrinsics"].astype(np.float32)
        rows, columns = np.ogrid[: len(far_mm), : far_mm.shape[1]]
        x, y = (columns.astype(np.float32) - cx) / fx, (rows.astype(np.float32) - cy) / fy
        z_mm = np.nan_to_num(far_mm, posinf=0)
        (nx, ny, nz, d), (ax, ay, az, b) = self._T_grid_scan[2].tolist(), rise_mm.tolist()
        slope, risen_mm = nx * x + ny * y + nz, (ax * x + ay * y + az) * z_mm + b
        flat = np.abs(slope * z_mm + d - self._clearance_mm) < 2 * self._clearance_mm
        return np.asarray(far_mm + np.where(flat, risen_mm, risen_mm.clip(0)) / np.minimum(slope, -0.05), np.float32)


def require_view(scan: Scan, unit: Unit, foreground: Foreground) -> None:
    """Refuses a scan in which no part could show."""
    if not foreground.blobs and np.isfinite(_sample_mm(scan, unit)[:, 2]).mean() < _LEAST_DATA:
        raise BackgroundError("the scan has no data, not even the background; check the sensor's window and light")
    if any(map(foreground.spans_view, foreground.blobs)):
        raise BackgroundError(f"the background no longer fits, or something lies across the whole view; {_TEACH_AGAIN}")


def _sample_mm(scan: Scan, unit: Unit) -> Array:
    """NaN where there is no data."""
    return points_at(scan, (_SAMPLES * len(scan)).astype(np.intp)[: len(scan)], unit)


def _fill_the_view(places: Array) -> bool:
    return len(places) >= _FEWEST_ON_PLANE and bool(np.ptp(places[:, 1:], axis=0).min() >= 2 * _SPAN)


def _fit(places: Array, heights: Array, used: Array) -> Array:
    weighted = places.T * used
    return np.asarray(np.linalg.solve(weighted @ places + _DAMPING, weighted @ heights))


def _lowest_plane(places: Array, heights: Array) -> Array:
    """Of planes through three points, that with most points on it and fewest beneath: parts lie on the background."""
    triples = np.argsort(heights)[(_TRIPLES * len(heights)).astype(np.intp)]
    planes = np.linalg.solve(places[triples] + _DAMPING, heights[triples, None])[..., 0]
    above = heights - planes @ places.T
    return np.asarray(planes[((np.abs(above) < _ON_PLANE).sum(axis=1) - 3 * (above < -1).sum(axis=1)).argmax()])
