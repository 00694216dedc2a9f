"""Iterative closest points, for many poses at once."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.registration.tuning import APART, SIGMAS

_CHUNK = 256


def refine(
    index: SurfaceIndex, points: Buffer, poses: Array, tolerances: Sequence[float], *, coarse: bool = False
) -> tuple[Array, Array]:
    """One ICP step for each tolerance, a share of the part's size. Returns the poses and their costs in [0, 1].

    `coarse` matches points through the field, which is some ten times faster.
    """
    device, surface = index.device, index.surface
    tolerances_mm = np.multiply(tolerances, surface.size_mm).clip(max(SIGMAS * surface.noise_mm, surface.flex_mm / 2))
    moving, costs = device.upload(poses[:, :3]), device.empty(len(poses))
    fitting = kernel_struct(
        "Fitting", points=points, point_count=len(points), size_mm=surface.size_mm, damping=1e-3 if coarse else 1e-5
    )
    if coarse:
        device.launch(
            "refine_coarsely", len(poses), fitting=fitting, surfels=index.struct,
            tolerances_mm=device.upload(tolerances_mm), steps=len(tolerances), poses=moving, costs=costs,
        )  # fmt: skip
    else:
        chunks = groups_of(len(points), _CHUNK)
        sums = device.empty((len(poses) * chunks, kernel_constant("SUMS")))
        for tolerance_mm in tolerances_mm.tolist():
            device.launch(
                "sum_alignment", len(sums), chunk_size=_CHUNK, fitting=fitting, poses=moving,
                matches=index.match(points, moving), surfels=index.struct, tolerance_mm=tolerance_mm, sums=sums,
            )  # fmt: skip
            device.launch(
                "step_poses", len(poses), sums=sums, chunks=chunks, fitting=fitting, poses=moving, costs=costs
            )
    rows, found_costs = device.download_all(moving, costs)
    return transform(rows[..., :3], rows[..., 3]), found_costs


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
