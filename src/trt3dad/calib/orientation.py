"""Works out which way a template's normals point out of the part."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trt3dad.calib.layers import Layer
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Device
from trt3dad.runtime.geometry.frames import spread_directions
from trt3dad.runtime.geometry.grid import nearest_rows
from trt3dad.runtime.geometry.visibility import facing, unoccluded


def outward_signs(
    device: Device, points_mm: Array, normals: Array, layers: Sequence[Layer], spacing_mm: float, size_mm: float
) -> Array:
    """Outward is towards whoever can see a point. Points that nobody sees clearly follow their neighbours."""
    owners = np.cumsum([0, *(len(layer.points_mm) for layer in layers)])
    spans = [slice(first, last) for first, last in pairwise(owners)]
    if all(layer.outward is not None for layer in layers):
        votes = np.einsum(
            "ij,ij->i", normals, np.concatenate([layer.outward for layer in layers if layer.outward is not None])
        )
        return np.where(votes < 0, -1, 1).astype(np.float32)
    votes = np.zeros(len(points_mm), np.float32)
    if all(layer.viewpoint is not None for layer in layers):
        for span, layer in zip(spans, layers, strict=True):
            assert layer.viewpoint is not None
            votes[span] = facing(points_mm[span], normals[span], layer.viewpoint.place_mm(size_mm))
    else:
        for direction in spread_directions(16):
            viewpoint_mm = direction * 50 * size_mm
            cosines = normals @ direction.astype(np.float32)
            votes += cosines * (np.abs(cosines) > 0.5) * unoccluded(points_mm, cosines, viewpoint_mm, 2.5 * spacing_mm)
    unsure = np.flatnonzero(np.abs(votes) < 0.3)
    signs = np.sign(votes) * np.where(np.abs(votes) < 0.3, 0.01, 1).astype(np.float32)
    if len(unsure):
        neighbours = nearest_rows(device, points_mm, points_mm[unsure], min(10, len(points_mm)))
        agreement = np.einsum("ikj,ij->ik", normals[neighbours], normals[unsure])
        for _ in range(200):
            pull = np.einsum("ik,ik->i", agreement, signs[neighbours])
            settled = np.abs(pull) > 0.8
            if not settled.any():
                break
            signs[unsure[settled]] = np.sign(pull[settled])
            unsure, neighbours, agreement = unsure[~settled], neighbours[~settled], agreement[~settled]
    return np.where(signs < 0, -1, 1).astype(np.float32)
