"""What rises from the plane of a height map's outermost points, and what sinks into it."""

from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import TILE_PIXELS, find_blobs
from trt3dad.runtime.scan import HeightMap

STANDS_SIGMAS = 5.0
TURN_OVER = 'if the heights have the wrong sign, negate them, or "z_step_mm" in the camera file'
_FEWEST_TILES = 16


class Relief(NamedTuple):
    """Areas in tiles, of patches that lie wholly in view."""

    raised: int
    sunken: int

    @property
    def is_upside_down(self) -> bool:
        return self.sunken > 3 * self.raised


def measure_relief(scan: HeightMap, sensor_side: int) -> Relief:
    every = slice(None, None, TILE_PIXELS)
    z_mm = scan.cropped(every, every).z_mm() * sensor_side
    if np.isfinite(z_mm).sum() < _FEWEST_TILES:
        return Relief(0, 0)
    rise_mm, sigma_mm = rise_over_outline(z_mm)
    clear_mm = max(STANDS_SIGMAS * sigma_mm, scan.camera.cell_mm)
    patches = (find_blobs(side * rise_mm > clear_mm, 1, _FEWEST_TILES) for side in (1, -1))
    return Relief(*(sum(blob.points for blob in blobs if blob.is_inside(z_mm.shape)) for blobs in patches))


def rise_over_outline(z_mm: Array) -> tuple[Array, float]:
    """Each pixel's z over the plane of the outermost points, and how far those scatter about it."""
    valid = np.isfinite(z_mm)
    outline = np.zeros_like(valid)
    for lines, marks in (valid, outline), (valid.T, outline.T):
        filled = np.flatnonzero(lines.any(axis=1))
        marks[filled, lines[filled].argmax(axis=1)] = marks[filled, -1 - lines[filled, ::-1].argmax(axis=1)] = True
    rows, columns = np.nonzero(outline)
    design, edge_mm = np.column_stack([rows, columns, np.ones(len(rows))]), z_mm[outline]
    near = np.ones(len(rows), bool)
    for _ in range(4):
        plane = np.linalg.lstsq(design[near], edge_mm[near], rcond=None)[0]
        off_mm = np.abs(edge_mm - design @ plane)
        sigma_mm = 1.4826 * float(np.median(off_mm))
        near = off_mm <= 3 * sigma_mm
    rows, columns = np.ogrid[: len(z_mm), : z_mm.shape[1]]
    return z_mm - (plane[0] * rows + plane[1] * columns + plane[2]), sigma_mm
