"""Simple3D's features: FPFH at several scales for each point, averaged around sampled centres."""

from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.cloud import fit_planes
from trt3dad.runtime.geometry.grid import Grid
from trt3dad.runtime.settings import SurfaceSettings

_WORDS_PER_SCALE = kernel_constant("WORDS_PER_SCALE")


class Roughness(NamedTuple):
    planes: Buffer
    """For each point, with `w` the scan's rms distance from flat there."""
    noise_mm: float


def describe_patches(
    grid: Grid, centres: Buffer, settings: SurfaceSettings, roughness: Roughness | None = None
) -> Buffer:
    """One feature for each centre."""
    device, width = grid.device, feature_width(settings)
    neighbours = grid.neighbours(grid.points, [*settings.scales, settings.normal_neighbours])
    pools = grid.neighbours(centres, [settings.pool])
    normals, _ = fit_planes(grid, neighbours, settings.normal_neighbours)
    features = point_features(grid, normals, neighbours, settings, pools)
    if roughness:
        device.launch(
            "note_roughness",
            grid.points.count,
            **roughness._asdict(),
            weight=settings.roughness,
            column=width - 1,  # a twelfth bin, which no angle falls in
            width=width,
            features=features,
        )
    pooled = device.empty((len(pools), width)).using(pools.used)
    device.launch(
        "pool_features",
        pools.count,
        members=pools,
        pool=settings.pool,
        features=features,
        words=width // 4,
        pooled=pooled,
    )
    return pooled


def point_features(
    grid: Grid, normals: Buffer, neighbours: Buffer, settings: SurfaceSettings, pools: Buffer | None = None
) -> Buffer:
    """Each point's FPFH at every scale. Where `pools` cover only some points, the other rows are not computed."""
    device, count, sizes = grid.device, len(grid), settings.scales
    padded = [*sizes, sizes[-1], sizes[-1]][:3]
    scales = kernel_struct("Scales", sizes=padded, count=len(sizes), stride=neighbours.shape[1])
    counts = device.empty((count, len(sizes) * _WORDS_PER_SCALE), np.int32)
    device.launch(
        "count_angles",
        grid.points.count,
        points=grid.points,
        normals=normals,
        neighbours=neighbours,
        scales=scales,
        folded=settings.descriptor == "folded",
        counts=counts,
    )
    wanted = None
    if pools is not None and len(pools) * settings.pool < 3 * count:
        wanted = device.zeros(count, np.int32)
        device.launch("flag_listed", pools.count, indices=pools, length=settings.pool, flags=wanted)
    features = device.empty((count, feature_width(settings)))
    device.launch(
        "weigh_histograms",
        grid.points.count,
        points=grid.points,
        neighbours=neighbours,
        scales=scales,
        counts=counts,
        wanted=wanted,
        features=features,
    )
    return features


def feature_width(settings: SurfaceSettings) -> int:
    return 4 * _WORDS_PER_SCALE * len(settings.scales)


def histogram_columns(settings: SurfaceSettings) -> Array:
    """Where a feature row keeps the usual 33 values of each scale."""
    angle, histogram_bin = np.divmod(np.arange(33 * len(settings.scales)), 11)
    return np.asarray(histogram_bin % 4 * (feature_width(settings) // 4) + 3 * angle + histogram_bin // 4)
