"""Works out where the pose search should start, and which poses of a part are easily confused."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import frame_along, principal_frame, spins, spread_directions, transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.geometry.visibility import facing, unoccluded
from trt3dad.runtime.registration.icp import distinct, refine
from trt3dad.runtime.registration.search import with_edges
from trt3dad.runtime.registration.template import InitialPoses, SurfaceIndex
from trt3dad.runtime.registration.tuning import COARSE, FINE, MEDIUM

_LANDMARKS = 3000
_CLEAR_AXIS = 1.25  # the ratio of two variances from which their axes cannot be mistaken
_MOST_SYMMETRIES, _FACTORS, _CLOSING_ROUNDS = 96, 8, 4
_NEARLY = 0.25  # poses that cost more than this are told apart by any sample
_NEAR_A_TAUGHT_SIDE = np.radians(40)
SIDES_APART = np.radians(18)


def initial_poses(
    index: SurfaceIndex, viewpoints_mm: Sequence[Array], T_template_fixture: Array, up: Array | None = None
) -> InitialPoses:
    """Without viewpoints the template is a whole surface, which can be seen from any side.

    `up` is the belt's normal, if the part always rests on it in one way.
    """
    surface = index.surface
    points_mm, normals = surface.landmarks(_LANDMARKS)
    T_template_principal = principal_frame(points_mm)
    variances = np.square((points_mm - T_template_principal[:3, 3]) @ T_template_principal[:3, :3]).mean(axis=0)
    clear = variances[:2] > _CLEAR_AXIS * variances[1:]
    turns = _turns_about_axes(12 if clear.all() else 24)
    if not clear.any():
        turns = np.concatenate([turns, _all_turns(42, 12)])
    return InitialPoses(
        whole=T_template_principal @ transform(turns),
        sided=_sided_starts(index, points_mm, normals, viewpoints_mm, up),
        symmetries=_symmetries(index, points_mm, T_template_principal),
        T_template_fixture=T_template_fixture,
    )


def _turns_about_axes(steps: int) -> Array:
    """Rotations that keep one axis on its line: a scan's axis may point either way, and equal ones may mix."""
    about_z = np.concatenate([spins(steps), spins(steps) @ np.diag([1.0, -1.0, -1.0])])
    return np.concatenate([np.roll(about_z, axis, axis=(1, 2)) for axis in range(3)])


def _all_turns(directions: int, steps: int) -> Array:
    return np.concatenate([frame_along(direction) @ spins(steps) for direction in spread_directions(directions)])


def _sided_starts(
    index: SurfaceIndex, points_mm: Array, normals: Array, viewpoints_mm: Sequence[Array], up: Array | None
) -> Array:
    """For each side, the centroid of what is seen from there is where a scan's centroid belongs."""
    surface, centre = index.surface, points_mm.mean(axis=0)
    sides, distance_mm = spread_directions(56), 4 * surface.size_mm
    if viewpoints_mm:
        sights = np.array(viewpoints_mm) - centre
        taught = sights / np.linalg.norm(sights, axis=1, keepdims=True)
        near = (sides @ taught.T).max(axis=1) > np.cos(_NEAR_A_TAUGHT_SIDE)
        if up is not None:  # it can only turn and slide, so it is never seen much more steeply than it was
            near &= sides @ up > np.cos(np.arccos((taught @ up).min().clip(-1, 1)) + SIDES_APART)
        candidates, sides = np.vstack([taught, sides[near]]), taught[:1]
        for side in candidates:
            sides = np.vstack([sides, side]) if (sides @ side).max() < np.cos(SIDES_APART) else sides
        distance_mm = min(float(np.median(np.linalg.norm(sights, axis=1))), 50 * surface.size_mm)
    starts, gap_mm = [], surface.spacing_mm * (len(surface.surfels_mm) / len(points_mm)) ** 0.5
    for side in sides:
        viewpoint_mm = centre + side * distance_mm
        cosines = facing(points_mm, normals, viewpoint_mm)
        seen = (cosines > 0.15) & unoccluded(points_mm, cosines, viewpoint_mm, 2 * gap_mm)
        middle = points_mm[seen].mean(axis=0) if seen.any() else centre
        starts.append(transform(frame_along(viewpoint_mm - middle + 1e-9) @ spins(max(16, 48 // len(sides))), middle))
    return np.concatenate(starts)


def _symmetries(index: SurfaceIndex, points_mm: Array, T_template_principal: Array) -> Array:
    """The template is registered to itself from many starts; the poses that nearly fit are its symmetries."""
    device, edges_mm = index.device, index.surface.edges_mm
    edges = device.upload(with_w(edges_mm, 0)) if len(edges_mm) else None
    sample = with_edges(device, device.upload(with_w(points_mm[: FINE.points], 0)), edges)
    turns = transform(np.concatenate([_turns_about_axes(96), _all_turns(60, 16)]))
    starts = T_template_principal @ turns @ np.linalg.inv(T_template_principal)

    def face_up(poses: Array) -> Array:
        """One side has no back."""
        return np.asarray((poses[:, :3, :3] @ index.front @ index.front > 0) | (np.linalg.norm(index.front) < 0.5))

    plan = COARSE._replace(points=128, first=0.12, last=MEDIUM.last)
    poses, costs = refine(index, sample, starts[face_up(starts)], plan)

    def settled(starts: Array, costs: Array) -> Array:
        starts = distinct(index, starts, costs, 2 * _MOST_SYMMETRIES)
        poses, costs = refine(index, sample, starts, FINE._replace(points=FINE.points * 4 // 3, last=1.5 * FINE.last))
        # The identity goes first, so that whatever has slid back to it is dropped with it.
        kept = (costs < _NEARLY) & face_up(poses)
        poses, costs = np.concatenate([np.eye(4)[None], poses[kept]]), np.append(-1, costs[kept])
        return distinct(index, poses, costs, _MOST_SYMMETRIES + 1)

    # Two symmetries in turn are a third, which finds the teeth of a gear that no start came near.
    found = settled(poses, costs)
    for _ in range(_CLOSING_ROUNDS):
        products = (found[:_FACTORS, None] @ found).reshape(-1, 4, 4)
        known, found = len(found), settled(products, np.arange(len(products)))
        if not known < len(found) < _MOST_SYMMETRIES:
            break
    return found[1:]
