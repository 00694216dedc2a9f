"""Settles which side of a gridded cloud the sensor saw. Profilers write z up or z down, with the origin anywhere."""

from typing import Literal, TypeAlias

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.gridded import find_grid
from trt3dad.runtime.relief import STANDS_SIGMAS, rise_over_outline
from trt3dad.runtime.resampling import without_codes
from trt3dad.runtime.scan import MM_PER_UNIT, HeightMap, PointCloud, Scan, Unit

Viewpoint: TypeAlias = Literal["auto", "all"] | tuple[float, float, float]
_FILLED = 0.9  # of the grid's border, where a belt runs out of the view


def settle_side(scan: Scan, unit: Unit, viewpoint: Viewpoint) -> dict[str, Array]:
    """What `Scene.learned` holds of a sensor with parallel rays. Nothing for any other."""
    if isinstance(scan, HeightMap):
        return _learned(scan.camera.sensor_side, proven=True)
    grid = find_grid(without_codes(scan), unit, 1) if isinstance(scan, PointCloud) and viewpoint != "all" else None
    if grid is None:
        return {}
    z_mm = grid.height_map.z_mm()
    on_belt = bool(np.isfinite(np.r_[z_mm[0], z_mm[-1], z_mm[:, 0], z_mm[:, -1]]).mean() > _FILLED)
    cut_out = {} if on_belt else {"cut_out": np.ones(1, np.uint8)}
    if isinstance(viewpoint, tuple):
        return cut_out | _learned(1 if viewpoint[2] * MM_PER_UNIT[unit] > np.nanmedian(z_mm) else -1, proven=True)
    # A part stands on its outline, or on the belt around it, and so rises from there towards the sensor.
    # Only the belt proves it: a cup that is cut out of its scan hangs from its outline.
    rise_mm, sigma_mm = rise_over_outline(z_mm)
    up, down = (float(np.sum(side * rise_mm, where=side * rise_mm > STANDS_SIGMAS * sigma_mm)) for side in (1, -1))
    clear = max(up, down) > 3 * min(up, down) + 100 * STANDS_SIGMAS * sigma_mm
    return cut_out | _learned(-1 if clear and down > up else 1, proven=clear and on_belt)


def _learned(side: int, proven: bool) -> dict[str, Array]:
    return {"sensor_side": np.array([side], np.int8)} | ({} if proven else {"side_assumed": np.ones(1, np.uint8)})
