"""Turns good scans, already laid over each other, into the surface that most of them agree on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trt3dad.calib.layers import Layer
from trt3dad.calib.orientation import outward_signs
from trt3dad.calib.tuning import CLEAR_SIGMAS, MINORITY, SHADOW_SLOPE, SURFELS_PER_POINT
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant
from trt3dad.runtime.geometry.cloud import fit_planes
from trt3dad.runtime.geometry.grid import Grid, nearest_rows, with_w
from trt3dad.runtime.geometry.visibility import SQUARELY
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.free_space import FreeSpace, Sight
from trt3dad.runtime.registration.template import Surface, SurfaceIndex
from trt3dad.runtime.registration.tuning import SIGMAS
from trt3dad.runtime.sensor import SensorModel

_NEIGHBOURS = (24, 48, 96)
_FLAT = 0.2  # a plane's rms height over its rms width, below which its normal can be trusted
_MOST_DEPTH_MAPS = 8


class Variation(NamedTuple):
    """How much good scans of one part may differ."""

    noise_mm: float
    flex_mm: float = 0.0


class Built(NamedTuple):
    surface: Surface
    weights: Array
    """How many of the scans' points each surfel stands for."""
    layers: list[Layer]
    """With their normals."""


class _Smoothed(NamedTuple):
    points_mm: Array
    normals: Array
    turns: Array
    """The rms sine by which the neighbours' normals differ."""
    misfits_mm: Array
    widths_mm: Array
    """The neighbours' rms distance from their middle."""
    spacings_mm: Array
    offsets: Array
    """Of the neighbours' middle, over their width. It is large where a surface ends."""
    support: Array
    """The share of the layers that have a point nearby."""


def build_surface(
    device: Device, layers: Sequence[Layer], sensor: SensorModel, variation: Variation, orient: bool = True
) -> Built:
    """Every surfel is in patch 0."""
    owners = np.repeat(np.arange(len(layers)), [len(layer.points_mm) for layer in layers])
    faces = _smooth_faces(device, np.concatenate([layer.points_mm for layer in layers]), owners, variation.noise_mm)
    usual_mm = max(float(np.median(faces.spacings_mm[:: len(owners) // 5000 + 1])), 1e-6)
    normals = faces.normals
    if orient:
        normals = normals * outward_signs(device, faces.points_mm, normals, layers, usual_mm, sensor.size_mm)[:, None]
    # Each step of a bin is a factor: 1.6 in the turn and in the misfit, and about 1.2 in the others.
    steps = (
        (faces.turns / 0.02, 1.6),
        (faces.misfits_mm / variation.noise_mm / 0.2, 1.6),
        (faces.spacings_mm / usual_mm / 0.6, 1.2),
        (faces.offsets / 0.25, 1.15),
    )
    bins = np.sum(
        [
            (np.log(np.maximum(values, 1)) / math.log(factor)).astype(np.int32).clip(0, 7) << 3 * place
            for place, (values, factor) in enumerate(steps)
        ],
        axis=0,
    )

    rng, spacing_mm = np.random.default_rng(0), max(usual_mm, sensor.spacing_mm / math.sqrt(SURFELS_PER_POINT))
    chances = np.minimum(np.square(faces.spacings_mm / spacing_mm), 1)
    rows = rng.permutation(np.flatnonzero(rng.random(len(owners)) < np.maximum(chances, 0.01)))
    maps = [layer.depth_map for layer in layers[:: math.ceil(len(layers) / _MOST_DEPTH_MAPS)] if layer.depth_map]
    sight = Sight(1, max(CLEAR_SIGMAS * variation.noise_mm, sensor.spacing_mm), SHADOW_SLOPE)
    edges_mm, outwards = _common_edges(device, layers, sensor.spacing_mm)

    if len(edges_mm):
        surfels_mm = faces.points_mm[rows]
        gaps = np.linalg.norm(edges_mm[nearest_rows(device, edges_mm, surfels_mm, 1)[:, 0]] - surfels_mm, axis=1)
        bins[rows] = beside_edges(bins[rows], gaps / sensor.spacing_mm)
        behind = rows[nearest_rows(device, surfels_mm, edges_mm - 1.5 * sensor.spacing_mm * outwards[:, :3], 4)]
        outwards[:, 3] = np.einsum("enk,ek->en", normals[behind], outwards[:, :3]).min(axis=1) > SQUARELY

    def surface_of(rows: Array) -> Surface:
        surfels_mm, directions = with_w(faces.points_mm[rows], 0), with_w(normals[rows], bins[rows])
        return Surface(
            surfels_mm, directions, edges_mm, outwards, maps, sight, 1.1 * spacing_mm, sensor.size_mm, *variation
        )

    rare = faces.support[rows] < MINORITY
    if 0 < rare.sum() < len(rows) / 2:
        rows = np.delete(
            rows, np.flatnonzero(rare)[_contradicted(device, surface_of(rows[~rare]), surface_of(rows[rare]))]
        )
    if len(maps) > 2:
        in_air = FreeSpace(device, maps, sight).clearances(device.upload(with_w(faces.points_mm[rows], 0)))
        rows = rows[device.download(in_air) == 0]
    pieces = np.split(normals, np.cumsum(np.bincount(owners))[:-1])
    oriented = [replace(layer, outward=piece) for layer, piece in zip(layers, pieces, strict=True)]
    return Built(surface_of(rows), 1 / np.maximum(chances[rows], 0.01), oriented)


def beside_edges(bins: Array, gaps_px: Array) -> Array:
    """A surfel's last bin, `BORDER`, rises by one for each pixel that it lies nearer an edge."""
    bins, shift = bins.astype(np.int32), 3 * (kernel_constant("BORDER") - kernel_constant("CURVATURE"))
    least = kernel_constant("BINS") - 1 - gaps_px.astype(np.int32)
    return np.asarray(bins + ((least - (bins >> shift)).clip(0) << shift))


def _contradicted(device: Device, common: Surface, rare: Surface) -> Array:
    """Which of the rare surfels lie clearly above or below a common one that runs the same way: a few scans' flaw."""
    index = SurfaceIndex(device, replace(common, depth_maps=[]))
    found = Placement.rigid(index).residuals(device.upload(rare.surfels_mm))
    matches, distances_mm, sideways, normals = device.download_all(
        found.matches, found.distances_mm, found.sideways, index.normals
    )
    parallel = np.einsum("ij,ij->i", normals[matches, :3], rare.normals[:, :3]) > 0.5
    return np.asarray(parallel & (sideways < 1) & (np.abs(distances_mm) > SIGMAS / 2 * common.noise_mm))


def _smooth_faces(device: Device, points_mm: Array, owners: Array, noise_mm: float) -> _Smoothed:
    grid = Grid.of(device, points_mm[:, :3], _NEIGHBOURS[0])
    probes = device.upload(points_mm[:: len(points_mm) // 2000 + 1])
    for size in _NEIGHBOURS:  # the noisier the scans, the wider a plane must be
        k = min(size, len(grid))
        heights, widths = (
            device.download(found)[:, 3] for found in fit_planes(grid, grid.neighbours(probes, [k // 2]), k // 2)
        )
        if (flatness := float(np.quantile(heights / (widths + 1e-12), 0.4))) < _FLAT:
            break
    neighbours = grid.neighbours(grid.points, [k // 2, k])
    planes, centroids = fit_planes(grid, neighbours, k // 2)
    surfels, normals = device.empty((len(grid), 4)), device.empty((len(grid), 4))
    device.launch(
        "settle_surfels", len(grid), points=grid.points, neighbours=neighbours, k=k, normals=planes,
        centroids=centroids, noise_mm=noise_mm, settled=surfels, settled_normals=normals,
    )  # fmt: skip
    return _smooth(grid, surfels, normals, neighbours, owners, noise_mm, flatness)


def _smooth(
    grid: Grid, surfels: Buffer, normals: Buffer, neighbours: Buffer, owners: Array, noise_mm: float, flatness: float
) -> _Smoothed:
    """Takes them in the grid's order, and gives them back in the layers'."""
    device, (count, k) = grid.device, neighbours.shape
    rows = device.download(grid.points)[:, 3].astype(np.intp)
    layers, support = device.upload(owners[rows], np.int32), device.empty(count, np.int32)
    crease = 3 * flatness  # the rougher the normals still are, the more they may differ within one face
    for _ in range(3):
        before, surfels, normals = (surfels, normals), device.empty((count, 4)), device.empty((count, 4))
        device.launch(
            "smooth_surfels", count, surfels=before[0], normals=before[1], layers=layers, neighbours=neighbours, k=k,
            noise_mm=noise_mm, crease=max(crease, _FLAT), smoothed=surfels, smoothed_normals=normals, support=support,
        )  # fmt: skip
        crease = float(np.median(device.download(normals)[:: count // 2000 + 1, 3]))
    order = np.empty(count, np.intp)
    order[rows] = np.arange(count)
    found = device.download_all(surfels, normals, support, fit_planes(grid, neighbours, k)[1])
    points, directions, counts, middles = (np.take(values, order, axis=0) for values in found)
    spacings_mm, offsets_mm = middles[:, 3] * math.sqrt(2 * math.pi / (k - 1)), (middles - points)[:, :3]
    offsets = np.sqrt(np.einsum("ij,ij->i", offsets_mm, offsets_mm)) / (middles[:, 3] + 1e-12)
    return _Smoothed(
        points[:, :3],
        directions[:, :3],
        directions[:, 3],
        points[:, 3],
        middles[:, 3],
        spacings_mm,
        offsets,
        counts / min(owners.max() + 1, k // 2),
    )


def _common_edges(device: Device, layers: Sequence[Layer], pixel_mm: float) -> tuple[Array, Array]:
    """The edges that several views share, smoothed and in random order. A glint's border is in one only, and noise
    leaves edge points far apart.
    """
    edges_mm, outwards = (
        np.vstack([layer.edges_mm for layer in layers]),
        np.vstack([layer.outwards for layer in layers]),
    )
    if len(edges_mm) < _NEIGHBOURS[0]:
        return edges_mm[:0], with_w(outwards[:0], 0)
    owners = np.repeat(np.arange(len(layers)), [len(layer.edges_mm) for layer in layers])
    grid = Grid.of(device, edges_mm, _NEIGHBOURS[0], pixel_mm)
    directions = device.upload(with_w(outwards[device.download(grid.points)[:, 3].astype(np.intp)], 0))
    neighbours = grid.neighbours(grid.points, [min(4 * len(layers) + 2, _NEIGHBOURS[0])])
    edges = _smooth(grid, grid.points, directions, neighbours, owners, pixel_mm / 2, _FLAT)
    rows = np.random.default_rng(0).permutation(
        np.flatnonzero((edges.support >= MINORITY) & (edges.widths_mm < _NEIGHBOURS[0] / 10 * pixel_mm))
    )
    return edges.points_mm[rows], with_w(edges.normals[rows], 0)
