"""Closes a ring of views. Each joined the one before it a little askew, so the last does not meet the first."""

from collections.abc import Sequence

import numpy as np

from trt3dad.calib.layers import Layer
from trt3dad.calib.references import Preparer
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import apply, transform
from trt3dad.runtime.geometry.grid import nearest_rows
from trt3dad.runtime.geometry.visibility import SQUARELY, facing
from trt3dad.runtime.part import ROUGHNESS_POINTS

_PROBES, _STEPS = 600, 10
_WIDEST_GAP = 0.03  # of the part's size
_DAMPING = 1e-4  # of the stiffest motion; it holds still what the surfaces leave free


def closed_poses(preparer: Preparer, layers: Sequence[Layer]) -> Array:
    """The rigid poses in which all pairs of views agree best: point-to-plane ICP on all at once. The first stays."""
    sensor, count = preparer.sensor, len(layers)
    poses, faces = np.array([layer.T_template_part for layer in layers]), [_faces(preparer, each) for each in layers]
    owners = np.repeat(np.arange(count), [len(points_mm[:_PROBES]) for points_mm, _ in faces])
    for tolerance_mm in np.geomspace(_WIDEST_GAP * sensor.size_mm, 2 * sensor.noise_mm, _STEPS):
        placed = [
            (apply(T, points_mm), normals @ T[:3, :3].T) for T, (points_mm, normals) in zip(poses, faces, strict=True)
        ]
        probes_mm, outwards = (np.vstack([each[:_PROBES] for each in column]) for column in zip(*placed, strict=True))
        products = np.zeros((6 * count + 1, 6 * count + 1))
        for view, (points_mm, normals) in enumerate(placed):
            nearest = nearest_rows(preparer.device, points_mm, probes_mm, 1)[:, 0]
            gaps_mm, normals = probes_mm - points_mm[nearest], normals[nearest]
            heights_mm = (gaps_mm * normals).sum(axis=1)
            over = np.linalg.norm(gaps_mm - heights_mm[:, None] * normals, axis=1) < 2 * sensor.spacing_mm
            kept = np.flatnonzero(over & (owners != view) & ((outwards * normals).sum(axis=1) > SQUARELY))
            motions = np.hstack([np.cross(probes_mm[kept] / sensor.size_mm, normals[kept]), normals[kept]])
            rows = np.zeros((len(kept), count, 6))
            rows[np.arange(len(kept)), owners[kept]], rows[:, view] = motions, -motions
            rows = np.column_stack([rows.reshape(-1, 6 * count), -heights_mm[kept]])
            rows /= 1 + np.square(heights_mm[kept, None] / tolerance_mm)  # Geman-McClure
            products += rows.T @ rows
        matrix = products[6:-1, 6:-1]
        steps = np.linalg.solve(matrix + _DAMPING * (matrix.max() + 1) * np.eye(len(matrix)), products[6:-1, -1])
        turns, shifts_mm = steps.reshape(-1, 2, 3).swapaxes(0, 1)
        left, _, right = np.linalg.svd(np.eye(3) + np.cross(np.eye(3), turns[:, None] / sensor.size_mm))
        poses[1:] = transform(left @ right, shifts_mm) @ poses[1:]
    return poses


def _faces(preparer: Preparer, layer: Layer) -> tuple[Array, Array]:
    """The view's points in random order, and their normals, which point to the sensor."""
    assert layer.own_viewpoint is not None
    part = preparer.part(layer.reference)
    points_mm, normals = part.sample_mm[:, :3], part.survey.planes(ROUGHNESS_POINTS)[0][:, :3]
    return points_mm, normals * np.sign(facing(points_mm, normals, layer.own_viewpoint.place_mm(part.size_mm)))[:, None]
