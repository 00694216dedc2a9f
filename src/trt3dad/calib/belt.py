"""Tells a belt with a part on it from a part that is itself a plane, where no scan of the empty scene was given."""

from enum import Enum, auto

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import count_tiles, find_blobs
from trt3dad.runtime.foreground import SOLID_PIXELS

_FLAT_SIGMAS, _STANDING_SIGMAS = 3.0, 10.0
_FEWEST_PIXELS = 300
_PLANE_SHARE = 0.3  # of the view, and of two of its edges
_SMALL_SHARE = 0.15  # of the view; a camera is usually set so that its part fills more
_LOW = 0.1  # height over length
_WALL = 2.0  # a slope: what lies on a belt ends in a wall, and what is pressed into a sheet has draft


class Plane(Enum):
    NONE = auto()
    """No plane runs out of the view, or nothing stands on it."""
    BELT = auto()
    DOUBTFUL = auto()
    """One small thing stands on it: a part, or a panel's only boss."""
    PANEL = auto()
    """What stands on it is small, and either scattered or low and sloping."""


def judge_plane(points_mm: Array, heights_mm: Array, sigma_mm: float) -> Plane:
    """From an image of points, their heights over its dominant plane, and that plane's noise."""
    flat, standing = np.abs(heights_mm) < _FLAT_SIGMAS * sigma_mm, heights_mm > _STANDING_SIGMAS * sigma_mm
    edges = sum(edge.mean() > _PLANE_SHARE for edge in (flat[:8], flat[-8:], flat[:, :8], flat[:, -8:]))
    if standing.sum() <= _FEWEST_PIXELS or flat.mean() <= _PLANE_SHARE or edges < 2:
        return Plane.NONE
    sunken = heights_mm < -_STANDING_SIGMAS * sigma_mm
    if all(edge.mean() > 0.5 for edge in (sunken[0], sunken[-1], sunken[:, 0], sunken[:, -1])):
        return Plane.NONE  # it ends within the view: the top of a part, in a scan that is cropped closely
    counts = count_tiles(standing)
    blobs = sorted(find_blobs(counts, SOLID_PIXELS, _FEWEST_PIXELS // 3), key=lambda blob: -blob.points)
    whole = [blob for blob in blobs if blob.is_inside(counts.shape)]
    if standing.mean() > _SMALL_SHARE or not blobs:
        return Plane.BELT
    if len(whole) > 1 and 4 * whole[1].points > whole[0].points:
        return Plane.PANEL
    window, covered = (whole or blobs)[0].pixels(standing.shape)
    return (
        Plane.PANEL if _is_relief(points_mm[window], heights_mm[window], covered & standing[window]) else Plane.DOUBTFUL
    )


def _is_relief(points_mm: Array, heights_mm: Array, standing: Array) -> bool:
    """Whether it is low, and most of its foot slopes down to the plane without a wall or a shadow."""
    if heights_mm[standing].max() > _LOW * np.ptp(points_mm[standing][:, :2], axis=0).max():
        return False
    slopes = []
    for axis in (0, 1):
        foot = np.diff(standing, axis=axis)
        rise_mm, apart_mm = np.diff(heights_mm, axis=axis)[foot], np.diff(points_mm[..., :2], axis=axis)[foot]
        slopes.append(np.abs(rise_mm) / np.linalg.norm(apart_mm, axis=1))
    return bool((np.concatenate(slopes) < _WALL).mean() > 0.8)
