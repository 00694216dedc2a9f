"""Rotations and 4x4 transforms on the host."""

import numpy as np

from trt3dad.runtime.arrays import Array


def transform(rotation: Array | None = None, shift: Array | None = None) -> Array:
    """Takes one of each, or stacks of them."""
    rotation, shift = np.eye(3) if rotation is None else rotation, np.zeros(3) if shift is None else shift
    T = np.zeros((*np.broadcast(rotation[..., 0, 0], shift[..., 0]).shape, 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = rotation, shift, 1.0
    return T


def apply(T: Array, points: Array) -> Array:
    return np.asarray(points[..., :3] @ T[:3, :3].T.astype(points.dtype) + T[:3, 3].astype(points.dtype))


def scale_of(T: Array) -> float:
    return float(np.linalg.norm(T[:3, 0]))


def principal_frame(points: Array) -> Array:
    """T_points_principal: the centroid, and right-handed axes from the longest to the shortest."""
    columns = np.array(points[:, :3].T, np.float64, order="C")
    centroid = columns.mean(axis=1)
    columns -= centroid[:, None]
    axes = np.linalg.eigh(columns @ columns.T)[1][:, ::-1]
    return transform(axes * [1, 1, np.linalg.det(axes)], centroid)


def frame_along(direction: Array) -> Array:
    """A rotation whose third column is the direction."""
    z = direction / np.linalg.norm(direction)
    sign = 1.0 if z[2] >= 0 else -1.0
    a = -1 / (sign + z[2])
    b = z[0] * z[1] * a
    return np.array(
        [[1 + sign * z[0] ** 2 * a, b, z[0]], [sign * b, sign + z[1] ** 2 * a, z[1]], [-sign * z[0], -z[1], z[2]]]
    )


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
