"""Finds a part's pose: many initial ones are refined at once, and fewer survive each round against more points."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import frame_along, transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.icp import distinct, refine, without_repeats
from trt3dad.runtime.registration.template import InitialPoses, Surface, SurfaceIndex
from trt3dad.runtime.registration.tuning import APART, COARSE, EDGE_EVERY, FINE, MEDIUM, RIVALS
from trt3dad.runtime.sensor import Viewpoint

_HOPELESS_TIMES, _HOPELESS_PLUS = 3.0, 0.2  # a cost so far above the best one's is no rival's, unless parts bend
_LEAST_FRONT = 0.15  # of the template, which a ring of views shows from all sides


def starting_poses(initial: InitialPoses, part: Part, viewpoint: Viewpoint | None) -> Array:
    if part.settings.shape.fixtured:
        return np.asarray(initial.T_template_fixture @ transform(shift=part.cloud.origin_mm))[None]
    if viewpoint is None:
        return np.asarray(initial.whole @ np.linalg.inv(part.T_part_principal))
    centre_mm = part.T_part_principal[:3, 3]
    T_part_view = transform(frame_along(viewpoint.place_mm(part.size_mm) - centre_mm + 1e-9), centre_mm)
    return np.asarray(initial.sided @ np.linalg.inv(T_part_view))


def with_edges(points_mm: Array, edges_mm: Array) -> Array:
    """Two samples in random order as one, any number of whose first points has its share of edges. Their `w` is -1."""
    count = min(len(edges_mm), len(points_mm) // (EDGE_EVERY - 1))
    faces = count * (EDGE_EVERY - 1)
    mixed = np.concatenate(
        [with_w(edges_mm[:count], -1)[:, None], points_mm[:faces].reshape(count, EDGE_EVERY - 1, 4)], axis=1
    )
    return np.concatenate([mixed.reshape(-1, 4), points_mm[faces:]])


def edges_mm(surface: Surface, part: Part, viewpoint: Viewpoint | None) -> Array:
    """The scan's occluding edges in random order, if the template has any to match them with."""
    if viewpoint is None or not len(surface.edges_mm):
        return np.empty((0, 4), np.float32)
    return part.view(viewpoint).edges.points_mm


def face_up(surface: Surface, poses: Array, part: Part, viewpoint: Viewpoint | None) -> Array:
    """A flat scan also fits face down. Keeps the poses in which the sensor sees the template's front, if any."""
    if viewpoint is None:
        return poses
    points_mm, normals = surface.landmarks(256)
    eyes_mm = poses[:, :3, :3] @ viewpoint.place_mm(part.size_mm) + poses[:, :3, 3]
    fronts = eyes_mm.astype(np.float32) @ normals.T > np.einsum("ij,ij->i", points_mm, normals)
    kept = fronts.sum(axis=1, dtype=np.int16) > _LEAST_FRONT * len(normals)
    return poses[kept] if kept.any() else poses


def search(index: SurfaceIndex, part: Part, starts: Array, viewpoint: Viewpoint | None) -> tuple[Array, float]:
    """The likeliest poses, best first, and the best one's cost."""
    surface = index.surface
    # Steep walls come and go with the view, and would favour whichever pose lays them on the taught ones.
    faces_mm = part.sample_mm if viewpoint is None else part.telling_sample_mm(viewpoint)
    sample_mm = with_edges(faces_mm[: FINE.points], edges_mm(surface, part, viewpoint))
    poses, costs = refine(index, sample_mm[: COARSE.points], starts, COARSE.tolerances, coarse=True)
    poses = face_up(surface, poses[np.argsort(costs, kind="stable")], part, viewpoint)[: len(poses) // 10 + 32]
    poses = without_repeats(poses, surface.size_mm)
    poses, costs = refine(index, sample_mm[: MEDIUM.points], poses, MEDIUM.tolerances, coarse=True)
    apart = max(APART, 6 * surface.flex_mm / surface.size_mm)  # a bow makes up for smaller differences
    if not surface.flex_mm:
        hopeful = ~(costs > _HOPELESS_TIMES * costs.min() + _HOPELESS_PLUS)
        poses, costs = poses[hopeful], costs[hopeful]
    poses, costs = refine(
        index, sample_mm[: FINE.points], distinct(poses, costs, surface.size_mm, RIVALS, apart), FINE.tolerances
    )
    return distinct(poses, costs, surface.size_mm, RIVALS, apart), float(costs.min())
