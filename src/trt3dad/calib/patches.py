"""Tiles a surface with patches."""

import math
from dataclasses import replace

import numpy as np

from trt3dad.calib.surfels import Built
from trt3dad.calib.tuning import POINTS_PER_PATCH
from trt3dad.runtime.devices import Device, kernel_constant
from trt3dad.runtime.geometry.cloud import thin
from trt3dad.runtime.geometry.grid import Grid, nearest_rows, with_w
from trt3dad.runtime.registration.template import Surface
from trt3dad.runtime.shape.template import Patches

_MOST_PATCHES = 60_000


def make_patches(device: Device, built: Built, scan_spacing_mm: float) -> Patches:
    surface, count = built.surface, len(built.surface.surfels_mm)
    step_mm = max(math.sqrt(POINTS_PER_PATCH) * scan_spacing_mm, surface.spacing_mm * math.sqrt(count / _MOST_PATCHES))
    grid = Grid.of(device, with_w(surface.surfels_mm, np.arange(count)), 32, surface.spacing_mm)
    rows = device.download(thin(grid, step_mm / math.sqrt(math.pi)))[:, 3].astype(np.intp)
    centres_mm, normals = surface.surfels_mm[rows, :3], surface.normals[rows, :3]

    across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True) + 1e-20
    turns = np.linspace(0, 2 * np.pi, kernel_constant("PATCH_NEIGHBOURS"), endpoint=False)[:, None, None]
    spokes_mm = step_mm * (np.cos(turns) * across + np.sin(turns) * np.cross(normals, across))
    targets_mm = centres_mm + 2.0 ** np.arange(kernel_constant("LEVELS") - 1)[:, None, None, None] * spokes_mm
    rings = nearest_rows(device, centres_mm, targets_mm.reshape(-1, 3), 1).reshape(targets_mm.shape[:-1])
    # The other face of a thin wall is near, and moves the other way.
    rings = np.where(np.einsum("lnpk,pk->lnp", normals[rings], normals) > -0.3, rings, np.arange(len(rows)))
    shares = (
        np.bincount(nearest_rows(device, centres_mm, surface.surfels_mm, 1)[:, 0], built.weights, len(rows))
        / built.weights.sum()
    )
    return Patches(centres_mm, rings.astype(np.int32), shares.astype(np.float32))


def tiled(device: Device, surface: Surface, patches: Patches) -> Surface:
    return replace(
        surface,
        surfels_mm=with_w(surface.surfels_mm, nearest_rows(device, patches.centres_mm, surface.surfels_mm, 1)[:, 0]),
    )
