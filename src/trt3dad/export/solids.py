"""Seeded assemblies of boxes, cylinders, spheres, cones and tubes: all the data that export needs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import CpuDevice
from trt3dad.runtime.identity.canonical import principal_rotation
from trt3dad.runtime.identity.projection import RASTERS, project
from trt3dad.runtime.identity.settings import TowerName
from trt3dad.runtime.identity.viewpoints import VIEW_ROTATIONS

_CANDIDATES = 4096  # points on each piece, of which a solid keeps an even sample
_FEWEST_POINTS, _MOST_POINTS = 2048, 8192
_THINNEST = 0.04  # of a piece's sides, against its length
_MOST_LIMBS = 4


class _Surface(NamedTuple):
    points: Array
    areas: Array
    """That each point stands for."""


def solid_views(count: int, seed: int, tower: TowerName, size: int) -> Array:
    """The depth maps that a tower would be shown of `count` solids, four of each."""
    return np.concatenate([_views_of((seed, number), tower, size) for number in range(count)])


@lru_cache(maxsize=600)  # pruning, centring and INT8 all start with the same solids
def _views_of(seed: tuple[int, int], tower: TowerName, size: int) -> Array:
    device, points = CpuDevice(), _random_solid(np.random.default_rng(seed))
    R_view_solid = VIEW_ROTATIONS[4] @ principal_rotation(points)
    maps = project(device, device.upload(np.pad(points, ((0, 0), (0, 1)))), R_view_solid, RASTERS[tower], size)
    return device.download(maps.images)


def _random_solid(rng: np.random.Generator) -> Array:
    """A body with limbs. As in made things, most limbs are square to it, and many come in mirrored pairs."""
    mirrors = np.flatnonzero(rng.random(3) < (0.25, 0.6, 0.25))
    pieces: list[_Surface] = []
    joints = [np.zeros(3)]
    for number in range(rng.integers(1, _MOST_LIMBS + 2)):
        length = rng.uniform(0.2, 0.9) if number else 1.0
        half_sides = length * np.array([1, *_THINNEST ** rng.random(2)])
        turn = np.eye(3)[rng.permutation(3)] if rng.random() < 0.6 or not number else _random_rotation(rng)
        points, areas = _piece(rng, half_sides)
        joint = joints[rng.integers(len(joints))]
        middle = joint + turn[0] * half_sides[0] * rng.choice([-1, 0, 1]) * bool(number)
        joints += list(middle + (np.clip(rng.normal(size=(2, 3)), -0.9, 0.9) * half_sides) @ turn)
        copies = [_Surface(points @ turn + middle, areas)]
        for axis in mirrors if number else ():
            copies += [_Surface(copy.points * (1 - 2 * np.eye(3)[axis]), areas) for copy in copies]
        pieces += copies
    points, areas = map(np.concatenate, zip(*pieces, strict=True))
    count = int(_FEWEST_POINTS * (_MOST_POINTS / _FEWEST_POINTS) ** rng.random() ** 2)
    return np.asarray(points[rng.choice(len(points), count, p=areas / areas.sum())])


def _piece(rng: np.random.Generator, half_sides: Array) -> _Surface:
    """Sends random directions out to the surface of one kind of piece, then stretches, opens and bends it."""
    rays = rng.normal(size=(_CANDIDATES, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    kind, axis = rng.integers(5), rng.integers(3)

    def gauge(points: Array) -> Array:
        """1 on the surface."""
        height, radius = points[:, axis], np.hypot(points[:, axis - 1], points[:, axis - 2])
        if kind == 0:
            return np.asarray(np.abs(points).max(axis=1))
        ends = (np.hypot(radius, height), np.maximum(1.5 * radius + height / 2, np.abs(height)))
        return np.asarray(ends[kind - 1] if kind < 3 else np.maximum(radius, np.abs(height)))

    points = rays / gauge(rays)[:, None]
    slopes = np.stack([gauge(points + 1e-4 * step) - 1 for step in np.eye(3)], axis=1) / 1e-4
    areas = np.linalg.norm(points, axis=1) ** 3 * np.linalg.norm(slopes / half_sides, axis=1) * half_sides.prod()
    bore, closed = rng.uniform(0.3, 1.0), rng.random() < 0.4
    if kind == 4:  # a tube, a washer or a cup
        areas[(np.hypot(points[:, axis - 1], points[:, axis - 2]) < bore) & ((points[:, axis] > 0) | (not closed))] = 0
    points *= half_sides
    points[:, 1] += rng.normal(0, 0.6) * (rng.random() < 0.3) * points[:, 0] ** 2 / half_sides[0]
    return _Surface(points, areas)


def _random_rotation(rng: np.random.Generator) -> Array:
    # Gram-Schmidt by hand: the signs that a QR routine picks differ between libraries.
    x, other = rng.normal(size=(2, 3))
    y = np.cross(x, other)
    axes: Array = np.array([x, y, np.cross(x, y)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return axes
