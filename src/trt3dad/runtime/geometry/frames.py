"""Rotations and 4x4 transforms on the host."""

import math

import numpy as np

from trt3dad.runtime.arrays import Array

_NO_TURN, _NO_SHIFT = np.eye(3), np.zeros(3)


def transform(rotation: Array | None = None, shift: Array | None = None) -> Array:
    """Takes one of each, or stacks of them."""
    rotation, shift = _NO_TURN if rotation is None else rotation, _NO_SHIFT if shift is None else shift
    T = np.zeros((*max(rotation.shape[:-2], shift.shape[:-1], key=len), 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = rotation, shift, 1.0
    return T


def apply(T: Array, points: Array) -> Array:
    return np.asarray(points[..., :3] @ T[:3, :3].T.astype(points.dtype) + T[:3, 3].astype(points.dtype))


def principal_frame(points: Array) -> Array:
    """T_points_principal: the centroid, and right-handed axes from the longest to the shortest."""
    columns = np.array(points[:, :3].T, np.float64, order="C")
    centroid = columns.sum(axis=1) / len(points)
    columns -= centroid[:, None]
    axes = np.linalg.eigh(columns @ columns.T)[1][:, ::-1]
    return transform(axes * [1, 1, np.linalg.det(axes)], centroid)


def frame_along(direction: Array) -> Array:
    """A rotation whose third column is the direction."""
    x, y, z = (direction / math.hypot(*direction)).tolist()
    sign = 1.0 if z >= 0 else -1.0
    a = -1 / (sign + z)
    b = x * y * a
    return np.array([[1 + sign * x * x * a, b, x], [sign * b, sign + y * y * a, y], [-sign * x, -y, z]])


def spins(count: int) -> Array:
    """Evenly spaced rotations about z."""
    angles = np.arange(count) * 2 * np.pi / count
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(count)
    return np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], axis=1).reshape(-1, 3, 3)


def spread_directions(count: int) -> Array:
    """Unit vectors spread evenly over the sphere, along a Fibonacci spiral."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angles, radii = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - z * z)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles), z], axis=1)
