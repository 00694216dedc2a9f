"""What a sensor can meet of a CAD mesh: its outer surface, and the ways in which it comes to rest."""

import math
from collections.abc import Iterator

import numpy as np

from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import frame_along, spread_directions

_TOUCHING = 3e-4  # of the part's size: faces closer than this are in contact, whatever their facets
_SLANT = np.array([0.36, 0.48, 0.8])  # a ray in this direction runs along no face of a machined part
_PROBES = 20_000  # if none of so many points is hidden, the rest need no test
_DIRECTIONS = 1500
_LIKELY = 0.06  # the share of random drops that must end in a pose


def outer_points(mesh: Mesh, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` random points of the surface, without those where bodies touch or overlap."""
    points, normals = mesh.sample(count, rng)
    step = normals * _TOUCHING * np.linalg.norm(np.ptp(points, axis=0))

    def is_hidden(rows: slice) -> Array:
        hidden = is_inside(mesh, points[rows] + step[rows])
        if hidden.any():
            hidden[hidden] = is_inside(mesh, (points[rows] - step[rows])[hidden])
        return hidden

    return np.asarray(points[~is_hidden(slice(None))] if is_hidden(slice(_PROBES)).any() else points)


def is_inside(mesh: Mesh, points: Array) -> Array:
    """By the winding number along a ray, so bodies may overlap or be inside out. An open surface has no inside."""
    R = frame_along(_SLANT).T
    triangles, points = (mesh.vertices @ R.T)[mesh.faces], points @ R.T
    ahead, behind = np.zeros((2, len(points)))
    for faces, rows in _overlapping(triangles, points):
        corners = triangles[faces] - points[rows, None]
        x, y, z = corners.transpose(2, 1, 0)
        weights = np.roll(x, -1, 0) * np.roll(y, -2, 0) - np.roll(y, -1, 0) * np.roll(x, -2, 0)
        crossing = (weights > 0).all(axis=0).astype(float) - (weights < 0).all(axis=0)
        is_ahead = (weights * z).sum(axis=0) * crossing > 0
        ahead += np.bincount(rows, crossing * is_ahead, len(points))
        behind += np.bincount(rows, crossing * ~is_ahead, len(points))
    return np.asarray((ahead != 0) & (ahead == -behind))


def _overlapping(triangles: Array, points: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs of a triangle and a point that may lie under it, in one band of y at a time."""
    low, high = triangles.min(axis=1), triangles.max(axis=1)
    for rows in np.array_split(np.argsort(points[:, 1]), math.isqrt(len(points)) // 2 + 1):
        faces = np.flatnonzero((low[:, 1] <= points[rows[-1], 1]) & (high[:, 1] >= points[rows[0], 1]))
        rows = rows[np.argsort(points[rows, 0])]
        first, last = np.searchsorted(points[rows, 0], [low[faces, 0], high[faces, 0]])
        counts = last - first
        yield np.repeat(faces, counts), rows[np.arange(counts.sum()) + np.repeat(last - np.cumsum(counts), counts)]


def resting_poses(mesh: Mesh) -> list[Array]:
    """Each likely way to lie on a belt, as the mesh's direction that then points up. The likeliest comes first.

    A part rests where the height of its centre is at a local minimum. It is dropped in many directions, and each
    rolls downhill until it stops.
    """
    centre = mesh.sample(20_000, np.random.default_rng(0))[0].mean(axis=0)
    offsets = centre - np.unique(mesh.vertices[np.unique(mesh.faces)], axis=0)
    ups = spread_directions(_DIRECTIONS)
    heights = np.array([(offsets @ up).max() for up in ups])
    neighbours = np.argpartition(-ups @ ups.T, 9, axis=1)[:, :9]
    ends = neighbours[np.arange(_DIRECTIONS), heights[neighbours].argmin(axis=1)]
    while (ends[ends] != ends).any():
        ends = ends[ends]
    poses: list[Array] = []
    shares: list[float] = []
    for end, count in zip(*np.unique(ends, return_counts=True), strict=True):
        up = _rolled_to_rest(offsets, ups[end])
        same = next((row for row, other in enumerate(poses) if up @ other > 0.999), len(poses))
        if same == len(poses):
            poses.append(up)
            shares.append(0.0)
        shares[same] += count / _DIRECTIONS
    order = np.argsort(shares)[::-1]
    return [poses[row] for row in order if shares[row] >= min(_LIKELY, max(shares))]


def _rolled_to_rest(offsets: Array, up: Array) -> Array:
    rng, step = np.random.default_rng(0), 0.05
    while step > 1e-6:
        trials = np.vstack([up, up + step * rng.standard_normal((48, 3))])
        trials /= np.linalg.norm(trials, axis=1, keepdims=True)
        best = (offsets @ trials.T).max(axis=0).argmin()
        up, step = trials[best], step if best else step / 2
    return up
