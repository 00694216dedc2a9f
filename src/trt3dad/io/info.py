"""What a scan file holds, before anything is done to it."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from trt3dad.io.formats import UnscaledImage
from trt3dad.io.meshes import Mesh
from trt3dad.io.scans import naming, printable, read_stored, to_scan
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.gridded import find_grid
from trt3dad.runtime.resampling import without_codes
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Unit

_SPACING_PROBES = 256


class ScanInfo(BaseModel):
    source: str
    format: str
    kind: Literal["point cloud", "depth frame", "height map", "mesh", "empty"]
    unit: Unit | None = None
    """Of the box and the spacing, where the file or the camera declares one."""
    grid: tuple[int, int] | None = None
    """Width and height, for images and organised clouds."""
    steps: tuple[float, float] | None = None
    """Along x and y, for height maps and for clouds that are grids."""
    faces: int = 0
    points: int
    """Finite points or vertices as stored, or pixels with a depth."""
    dropped_points: int = 0
    """NaN and infinite points, or pixels without a depth."""
    zero_points: int = 0
    """Of `points`, those at (0, 0, 0), which a cloud's inspection takes for no data."""
    coded_points: int = 0
    """Of `dropped_points`, those whose z is a no-data code."""
    duplicate_points: int = 0
    bbox_min: list[float] | None = None
    bbox_max: list[float] | None = None
    spacing: float | None = None
    """The median distance from a point to the nearest other position."""


def describe_file(path: Path, camera: AnyCamera | None = None) -> ScanInfo:
    stored = read_stored(path)
    if isinstance(stored, UnscaledImage):
        with naming(path):
            stored = to_scan(stored, camera)
    info = ScanInfo(source=printable(path), format=path.suffix[1:].upper(), kind="point cloud", points=0)
    if isinstance(stored, Mesh):
        info.kind, info.faces, points = "mesh", len(stored.faces), stored.vertices
    elif isinstance(stored, PointCloud):
        info.unit, points = stored.unit, without_codes(stored).points
        info.coded_points = int(np.isnan(points[..., 2]).sum() - np.isnan(stored.points[..., 2]).sum())
        if grid := find_grid(PointCloud(points), "mm", 1):
            info.steps = grid.height_map.camera.x_step_mm, grid.height_map.camera.y_step_mm
    elif isinstance(stored, HeightMap):
        info.kind, info.unit, points = "height map", "mm", stored.points_mm().reshape(*stored.heights.shape, 3)
        info.steps = stored.camera.x_step_mm, stored.camera.y_step_mm
    else:
        info.kind, info.unit, points = "depth frame", "m", _frame_points_m(stored)
    if points.ndim == 3:
        info.grid, points = (points.shape[1], points.shape[0]), points.reshape(-1, 3)
    finite = points[np.isfinite(points).all(axis=1)].astype(np.float64)
    info.points, info.dropped_points = len(finite), len(points) - len(finite)
    if not len(finite):
        info.kind = "empty"
        return info
    info.bbox_min, info.bbox_max = finite.min(axis=0).tolist(), finite.max(axis=0).tolist()
    info.zero_points = int((~finite.any(axis=1)).sum())
    if info.kind == "height map":  # its steps say as much, without a sort
        return info
    with np.errstate(all="ignore"):
        distinct = _distinct_along_longest_axis(finite)
        info.duplicate_points, info.spacing = len(finite) - len(distinct), _spacing(distinct)
    return info


def _frame_points_m(frame: DepthFrame) -> Array:
    return frame.points_mm().reshape(*frame.depth.shape, 3) / 1000


def _distinct_along_longest_axis(points: Array) -> Array:
    """Each position once, with the longest axis first and ascending."""
    points = points[:, np.argsort(-np.ptp(points, axis=0))]
    points = points[np.lexsort(points.T[::-1])]
    return np.asarray(points[np.r_[True, (points[1:] != points[:-1]).any(axis=1)]])


def _spacing(points: Array) -> float | None:
    if len(points) < 2:
        return None
    along, window = np.ascontiguousarray(points[:, 0]), int(4 * len(points) ** 0.5)

    def nearest(index: int, start: int, stop: int) -> float:
        distances = np.linalg.norm(points[max(start, 0) : stop] - points[index], axis=1)
        return float(distances.min(initial=np.inf, where=distances > 0))

    distances = []
    for index in np.random.default_rng(0).permutation(len(points))[:_SPACING_PROBES]:
        bound = nearest(index, index - window, index + window)
        slab = np.searchsorted(along, along[index] + np.array([-bound, bound]))
        distances.append(min(bound, nearest(index, *slab)))
    return float(np.median(distances))
