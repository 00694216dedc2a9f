"""Iterative closest points, for many poses at once. On a device, a pose is the three rows of [R | t]."""

import math
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.registration.template import Matches, SurfaceIndex
from trt3dad.runtime.registration.tuning import APART, SIGMAS, TWINS_APART, Round

_CHUNK = 128
_LEVER = 0.35  # of the part's size: about how far a turn of one radian moves its points


class Selected(NamedTuple):
    poses: Buffer
    """Cheapest first."""
    costs: Buffer
    kept: Buffer
    """Their number."""


def rows_of(poses: Array) -> Array:
    return poses[:, :3].astype(np.float32)


def poses_of(rows: Array) -> Array:
    return transform(rows[..., :3], rows[..., 3])


def step_poses(index: SurfaceIndex, sample: Buffer, poses: Buffer, plan: Round, eye: Buffer | None = None) -> Buffer:
    """Moves the poses through a round, on the sample's first points. Gives their costs, in [0, 1] unless face down."""
    device, surface, points = index.device, index.surface, sample[: plan.points].using(sample.used)
    first_mm, least_mm = plan.first * surface.size_mm, max(SIGMAS * surface.noise_mm, surface.flex_mm / 2)
    narrowing, costs = (plan.last / plan.first) ** (1 / max(plan.steps - 1, 1)), device.empty(len(poses))
    fitting = kernel_struct(
        "Fitting", points=points, point_count=points.count, eye=eye, front=index.front, size_mm=surface.size_mm,
        damping=1e-5 if plan.exact else 1e-3,
    )  # fmt: skip
    if not plan.exact:
        device.launch(
            "refine_coarsely", poses.count, fitting=fitting, surfels=index.struct, steps=plan.steps, first_mm=first_mm,
            narrowing=narrowing, least_mm=least_mm, poses=poses, costs=costs,
        )  # fmt: skip
        return costs
    chunks, matches = groups_of(len(points), _CHUNK), Matches(index, len(poses) * len(points))
    sums = device.empty((len(poses) * chunks, kernel_constant("SUMS")))
    for step in range(plan.steps):
        tolerance_mm = max(first_mm * narrowing**step, least_mm)
        device.launch(
            "sum_alignment", len(sums), chunk_size=_CHUNK, fitting=fitting, poses=poses, pose_count=poses.count,
            matches=matches(points, tolerance_mm, poses), surfels=index.struct, tolerance_mm=tolerance_mm, sums=sums,
        )  # fmt: skip
        device.launch("step_poses", poses.count, sums=sums, chunks=chunks, fitting=fitting, poses=poses, costs=costs)
    return costs


def select(
    index: SurfaceIndex,
    poses: Buffer,
    costs: Buffer,
    most: int,
    apart: float,
    hopeless: tuple[float, float] = (0, math.inf),
) -> Selected:
    """The cheapest poses, no two of which put the part within `apart` of its size of each other."""
    device, size_mm, most = index.device, index.surface.size_mm, min(most, len(poses))
    kept = device.empty(1, np.int32)
    found = Selected(device.zeros((most, 3, 4)).using(kept), device.zeros(most), kept)
    selection = kernel_struct(
        "Selection", most=most, apart_mm=apart * size_mm, lever_mm=_LEVER * size_mm, times=hopeless[0], plus=hopeless[1]
    )
    device.launch(
        "select_poses", 1, poses=poses, costs=costs, pose_count=poses.count, selection=selection, kept=found.poses,
        kept_costs=found.costs, kept_count=kept,
    )  # fmt: skip
    return found


def refine(index: SurfaceIndex, sample: Buffer, poses: Array, plan: Round) -> tuple[Array, Array]:
    """`step_poses`, for 4x4 transforms on the host."""
    rows = index.device.upload(rows_of(poses))
    moved, costs = index.device.download_all(rows, step_poses(index, sample, rows, plan))
    return poses_of(moved), costs


def distinct(index: SurfaceIndex, poses: Array, costs: Array, most: int, apart: float = APART) -> Array:
    """`select`, likewise."""
    device = index.device
    rows, _, (kept,) = device.download_all(
        *select(index, device.upload(rows_of(poses)), device.upload(costs), most, apart)
    )
    return poses_of(rows[:kept])


def same_turn(poses: Array, pose: Array, size_mm: float) -> bool:
    """Whether the pose is one of the others, or has only slid from it."""
    gaps = np.square((poses - pose) * [_LEVER, _LEVER, _LEVER, 1 / size_mm]).sum(axis=(-1, -2))
    return bool((gaps < TWINS_APART**2).any())
