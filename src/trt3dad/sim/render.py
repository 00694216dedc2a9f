"""A depth camera over a flat belt: what it sees of some triangles, and what it then measures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera
from trt3dad.sim.poses import shift, turn

_ALWAYS_LOST_COSINE, _NEVER_LOST_COSINE = 0.1, 0.35  # surfaces seen at 84° and at 70°
_JUMP_PIXELS = 6  # a step in depth of this many pixel widths is an edge


@dataclass(frozen=True)
class View:
    """The pixels that a part covers, before any sensor fault."""

    pixels: Array
    """Indices into the flattened image."""
    faces: Array
    depth: Array
    cosine: Array
    """Of the angle between the ray and the surface's normal."""
    jump: Array
    """At an edge, how much further away the neighbouring surface is. Elsewhere 0."""


@dataclass(frozen=True)
class Rig:
    """The belt is the plane z = 0 and runs along x. The camera looks at (0, 0, `aim_height`). Lengths are metres."""

    camera: Camera
    distance: float
    tilt_deg: float
    noise: float
    """Standard deviation of depth on a surface that faces the camera. It grows with the slant."""
    aim_height: float = 0.0
    dropout_share: float = 0.001
    flying_share: float = 0.05
    """Of the pixels at an edge, those that land somewhere between the near surface and the far one."""

    @cached_property
    def T_camera_belt(self) -> Array:
        looking_down = turn(0, np.pi - np.radians(self.tilt_deg))
        return np.asarray(shift((0, 0, self.distance)) @ looking_down @ shift((0, 0, -self.aim_height)))

    @cached_property
    def _belt_depth(self) -> Array:
        up, origin = self.T_camera_belt[:3, 2], self.T_camera_belt[:3, 3]
        return np.asarray(up @ origin / (self.camera.rays() @ up[:2] + up[2]), np.float32).ravel()

    def rays(self, pixels: Array) -> Array:
        """With z = 1."""
        return np.column_stack([self.camera.rays().reshape(-1, 2)[pixels], np.ones(len(pixels))])

    def view(self, triangles: Array) -> View:
        """Of (F, 3, 3) triangles in the camera's frame, all in front of it."""
        image_points = self.camera.project(triangles.reshape(-1, 3))
        pixels, faces = covered(image_points, self.camera.width, self.camera.height)
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        rays = self.rays(pixels)
        facing = np.einsum("ij,ij->i", normals[faces], rays)
        with np.errstate(divide="ignore", invalid="ignore"):
            depth = (np.einsum("ij,ij->i", normals, triangles[:, 0])[faces] / facing).astype(np.float32)
        depth[~(depth > 0)] = np.inf
        nearest = np.full_like(self._belt_depth, np.inf)
        np.minimum.at(nearest, pixels, depth)
        winners = np.flatnonzero((depth == nearest[pixels]) & np.isfinite(depth))
        winners = winners[np.unique(pixels[winners], return_index=True)[1]]
        pixels, faces, depth = pixels[winners], faces[winners], depth[winners]

        cosine = (
            np.abs(facing[winners]) / np.linalg.norm(normals[faces], axis=1) / np.linalg.norm(rays[winners], axis=1)
        )
        scene = np.where(np.isfinite(nearest), nearest, self._belt_depth)
        steps = (-1, 1, -self.camera.width, self.camera.width)
        jump = np.max([scene.take(pixels + step, mode="clip") for step in steps], axis=0) - depth
        jump[jump < _JUMP_PIXELS * depth / self.camera.fx] = 0
        return View(pixels.astype(np.int32), faces.astype(np.int32), depth, cosine.astype(np.float32), jump)

    def measure(self, view: View, rng: np.random.Generator) -> Array:
        """Counts for the view's pixels, with noise, flying pixels, and 0 for dropouts."""
        spread = self.noise / np.sqrt(np.maximum(view.cosine, _ALWAYS_LOST_COSINE))
        depth = view.depth + spread * rng.standard_normal(len(spread), np.float32)
        edges = np.flatnonzero(view.jump)
        flying = edges[rng.random(len(edges)) < self.flying_share]
        depth[flying] += view.jump[flying] * rng.random(len(flying), np.float32)
        grazing = (_NEVER_LOST_COSINE - view.cosine) / (_NEVER_LOST_COSINE - _ALWAYS_LOST_COSINE)
        return self._counts(depth, np.maximum(grazing, self.dropout_share), rng)

    def measure_belt(self, rng: np.random.Generator) -> Array:
        """Counts for every pixel of the empty belt, flattened."""
        depth = self._belt_depth + self.noise * rng.standard_normal(len(self._belt_depth), np.float32)
        return self._counts(depth, self.dropout_share, rng)

    def _counts(self, depth: Array, lost_share: Array | float, rng: np.random.Generator) -> Array:
        kept = rng.random(len(depth), np.float32) >= lost_share
        return np.asarray(np.rint(depth / self.camera.depth_scale) * kept).astype(np.uint16)


def covered(image_points: Array, width: int, height: int) -> tuple[Array, Array]:
    """Every (pixel, face) pair in which the face covers the pixel's centre, from its corners' (column, row)."""
    x, y = (values.reshape(-1, 3).T for values in image_points.reshape(-1, 2).T)
    faces, rows = _whole_numbers(np.minimum.reduce(list(y)), np.maximum.reduce(list(y)), height)
    x, y = x[:, faces], y[:, faces]
    left, right = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
    for a, b in ((0, 1), (1, 2), (2, 0)):
        with np.errstate(divide="ignore", invalid="ignore"):
            crossing = x[a] + (rows - y[a]) / (y[b] - y[a]) * (x[b] - x[a])
        crossing[(y[a] <= rows) == (y[b] <= rows)] = np.nan
        left, right = np.fmin(left, crossing), np.fmax(right, crossing)
    spans, columns = _whole_numbers(left, right, width)
    return rows[spans] * width + columns, faces[spans]


def _whole_numbers(low: Array, high: Array, size: int) -> tuple[Array, Array]:
    """The whole numbers of [0, size) in each interval: which interval each one is from, and the number."""
    first = np.clip(np.ceil(low - 1e-6), 0, size).astype(int)
    counts = np.maximum(np.clip(np.floor(high + 1e-6), -1, size - 1).astype(int) - first + 1, 0)
    owners = np.repeat(np.arange(len(first)), counts)
    return owners, np.arange(len(owners)) + (first - np.cumsum(counts) + counts)[owners]
