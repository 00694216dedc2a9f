"""Which points of a surface a sensor can see."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.projection import Projection

SQUARELY = 0.6
"""The cosine of the angle up to which any sensor measures a face reliably."""
ONE_LAYER = 0.2
"""The share of a one-sided scan that may seem hidden. Of a whole surface, up to half is."""
_HALF_IMAGE = 1024


def facing(points_mm: Array, normals: Array, viewpoint_mm: Array) -> Array:
    """The cosine between each normal and its line of sight."""
    x, y, z = (np.float32(viewpoint_mm[axis]) - points_mm[:, axis] for axis in range(3))
    rises = x * normals[:, 0] + y * normals[:, 1] + z * normals[:, 2]
    return np.asarray(rises / np.sqrt(x * x + y * y + z * z + 1e-20))


def hidden_share(points_mm: Array, normals: Array, viewpoint_mm: Array, area_mm2: float, noise_mm: float) -> float:
    """Of an even sample of a surface, whose normals may point either way."""
    cosines = np.abs(facing(points_mm, normals, viewpoint_mm))
    pixel_mm = max(1.3 * (area_mm2 / len(points_mm)) ** 0.5, 3 * noise_mm)
    return 1 - float((unoccluded(points_mm, cosines, viewpoint_mm, pixel_mm) & (cosines > 0.05)).mean())


def unoccluded(points_mm: Array, cosines: Array, viewpoint_mm: Array, pixel_mm: float) -> Array:
    """Whether none of the other points lies in front of each. A pixel should hold a few points."""
    middle_mm = points_mm[:: len(points_mm) // 256 + 1, :3].mean(axis=0)
    projection = Projection.from_eye(np.append(viewpoint_mm - middle_mm + 1e-9, 1), pixel_mm)
    *places, heights_mm = projection.project(points_mm[:, :3] - middle_mm).T
    columns, rows = (np.floor(place.clip(-_HALF_IMAGE, _HALF_IMAGE)).astype(np.int32) for place in places)
    pixels = (rows - rows.min()) * (np.ptp(columns) + 1) + columns - columns.min()
    nearest_mm = np.full(pixels.max() + 1, -np.inf)
    np.maximum.at(nearest_mm, pixels, heights_mm)
    # A sloping surface rises across its own pixel.
    slope = np.sqrt(1 / np.clip(cosines * cosines, 0.04, 1) - 1)
    return np.asarray(nearest_mm[pixels] - heights_mm <= pixel_mm * (0.5 + 1.5 * slope))
