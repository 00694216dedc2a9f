"""Iterative closest points, for many poses at once."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.registration.tuning import APART, FINE, RIVALS, SIGMAS

_CHUNK = 256


def refine(
    index: SurfaceIndex, points: Buffer, poses: Array, tolerances: Sequence[float], *, coarse: bool = False
) -> tuple[Array, Array]:
    """One ICP step for each tolerance, a share of the part's size. Returns the poses and their costs in [0, 1].

    `coarse` matches points through the field, which is some ten times faster.
    """
    device, surface = index.device, index.surface
    tolerances_mm = np.multiply(tolerances, surface.size_mm).clip(max(SIGMAS * surface.noise_mm, surface.flex_mm / 2))
    rows = poses[:, :3].astype(np.float32)
    if coarse:
        found = device.run_once(
            _step_coarsely, index=index, points=points, poses=rows, tolerances_mm=tolerances_mm.astype(np.float32)
        )
    else:
        run = device.replay if len(points) == FINE.points and len(poses) <= RIVALS else device.run_once
        found = run(_step_exactly, index=index, points=points, poses=rows, tolerances_mm=tuple(tolerances_mm.tolist()))
    rows, costs = device.download_all(*found)
    return transform(rows[..., :3], rows[..., 3]), costs


def _step_coarsely(
    device: Device, index: SurfaceIndex, points: Buffer, poses: Buffer, tolerances_mm: Buffer
) -> tuple[Buffer, Buffer]:
    costs = device.empty(len(poses))
    device.launch(
        "refine_coarsely", len(poses), fitting=_fitting(index, points, damping=1e-3), surfels=index.struct,
        tolerances_mm=tolerances_mm, steps=len(tolerances_mm), poses=poses, costs=costs,
    )  # fmt: skip
    return poses, costs


def _step_exactly(
    device: Device, index: SurfaceIndex, points: Buffer, poses: Buffer, tolerances_mm: Sequence[float]
) -> tuple[Buffer, Buffer]:
    fitting, chunks = _fitting(index, points, damping=1e-5), groups_of(len(points), _CHUNK)
    sums, costs = device.empty((len(poses) * chunks, kernel_constant("SUMS"))), device.empty(len(poses))
    for tolerance_mm in tolerances_mm:
        device.launch(
            "sum_alignment", len(sums), chunk_size=_CHUNK, fitting=fitting, poses=poses,
            matches=index.match(points, poses), surfels=index.struct, tolerance_mm=tolerance_mm, sums=sums,
        )  # fmt: skip
        device.launch("step_poses", len(poses), sums=sums, chunks=chunks, fitting=fitting, poses=poses, costs=costs)
    return poses, costs


def _fitting(index: SurfaceIndex, points: Buffer, damping: float) -> object:
    size_mm = index.surface.size_mm
    return kernel_struct("Fitting", points=points, point_count=len(points), size_mm=size_mm, damping=damping)


def distinct(poses: Array, costs: Array, size_mm: float, most: int, apart: float = APART) -> Array:
    """The cheapest poses, no two of which put the part within `apart` of its size of each other."""
    order = np.argsort(costs, kind="stable")
    coordinates = (poses[order, :3] * [0.35, 0.35, 0.35, 1 / size_mm]).reshape(-1, 12)
    chosen: list[int] = []
    while len(order) and len(chosen) < most:
        chosen.append(order[0])
        offsets = coordinates - coordinates[0]
        remaining = np.einsum("ij,ij->i", offsets, offsets) > apart**2
        order, coordinates = order[remaining], coordinates[remaining]
    return poses[chosen]
