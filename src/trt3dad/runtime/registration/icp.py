"""Iterative closest points, for many poses at once."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, Rows, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.registration.tuning import APART, SIGMAS, TWINS_APART

_CHUNK = 256
_SAME = APART / 4


def refine(
    index: SurfaceIndex, points: Buffer | Array, poses: Array, tolerances: Sequence[float], *, coarse: bool = False
) -> tuple[Array, Array]:
    """One ICP step for each tolerance, a share of the part's size. Returns the poses and their costs in [0, 1].

    `coarse` matches points through the field, which is some ten times faster.
    """
    device, surface = index.device, index.surface
    least_mm = max(SIGMAS * surface.noise_mm, surface.flex_mm / 2)
    tolerances_mm = tuple(max(tolerance * surface.size_mm, least_mm) for tolerance in tolerances)
    rows = poses[:, :3].astype(np.float32)
    work = _step_coarsely if coarse else _step_exactly
    found = device.replay(
        work, index=index, points=Rows(points), poses=Rows(rows) if coarse else rows, tolerances_mm=tolerances_mm
    )
    rows, costs = (each[: len(poses)] for each in device.download_all(*found))
    return transform(rows[..., :3], rows[..., 3]), costs


def _step_coarsely(
    device: Device, index: SurfaceIndex, points: Buffer, poses: Buffer, tolerances_mm: Sequence[float]
) -> tuple[Buffer, Buffer]:
    fitting, costs = _fitting(index, points, damping=1e-3), device.empty(len(poses))
    for tolerance_mm in tolerances_mm:
        device.launch(
            "refine_coarsely", poses.count, fitting=fitting, surfels=index.struct, tolerance_mm=tolerance_mm,
            poses=poses, costs=costs,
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
    return kernel_struct("Fitting", points=points, point_count=points.count, size_mm=size_mm, damping=damping)


def distinct(poses: Array, costs: Array, size_mm: float, most: int, apart: float = APART) -> Array:
    """The cheapest poses, no two of which put the part within `apart` of its size of each other."""
    order = np.argsort(costs, kind="stable")
    coordinates = _coordinates(poses[order], size_mm)
    chosen: list[int] = []
    while len(order) and len(chosen) < most:
        chosen.append(order[0])
        offsets = coordinates - coordinates[0]
        remaining = np.einsum("ij,ij->i", offsets, offsets) > apart**2
        order, coordinates = order[remaining], coordinates[remaining]
    return poses[chosen]


def without_repeats(poses: Array, size_mm: float) -> Array:
    """Many starts lead to one pose. Only the first of them is kept."""
    coordinates = _coordinates(poses, size_mm)
    products = coordinates @ coordinates.T
    same = products.diagonal() + products.diagonal()[:, None] - 2 * products < _SAME**2
    return poses.compress(same.argmax(axis=0) == np.arange(len(poses)), axis=0)


def _coordinates(poses: Array, size_mm: float) -> Array:
    """Between these, a distance is about how far the part's points move, as a share of its size."""
    return np.asarray(poses[:, :3] * [0.35, 0.35, 0.35, 1 / size_mm]).reshape(-1, 12)


def same_turn(first: Array, second: Array, size_mm: float) -> bool:
    return len(distinct(np.stack([first, second]), np.zeros(2), size_mm, 2, TWINS_APART)) == 1
