"""Simple3D's features: FPFH at several scales for each point, averaged around sampled centres."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.cloud import fit_planes, lowest_lots, sample_about
from trt3dad.runtime.geometry.grid import Grid
from trt3dad.runtime.settings import SurfaceSettings

_WORDS_PER_SCALE = kernel_constant("WORDS_PER_SCALE")


@dataclass(frozen=True)
class Patches:
    centres_mm: Array
    features: Buffer


class Detail(NamedTuple):
    """The scan at its full resolution, which shows roughness that the working cloud is too sparse for."""

    grid: Grid
    neighbours: int
    noise_mm: float


def describe_patches(grid: Grid, settings: SurfaceSettings, detail: Detail | None = None) -> Patches:
    device = grid.device
    needed = max(settings.scales[-1], settings.normal_neighbours, settings.pool)
    if len(grid) < needed:
        raise ScanError(f"only {len(grid)} points are left to describe the surface, which takes at least {needed}")
    with device.stage("neighbours"):
        neighbours = grid.neighbours(grid.points, [*settings.scales, settings.normal_neighbours])
        spare = settings.centres + settings.centres // 8 + 32
        centres_mm = lowest_lots(device.download(sample_about(device, grid.points, spare)), settings.centres)
        pools = grid.neighbours(device.upload(centres_mm), [settings.pool])
    with device.stage("features"):
        normals, _ = fit_planes(grid, neighbours, settings.normal_neighbours)
        pooled = device.empty((len(pools), feature_width(settings)))
        features = point_features(grid, normals, neighbours, settings, pools)
        if detail:
            planes, _ = fit_planes(
                detail.grid, detail.grid.neighbours(grid.points, [detail.neighbours]), detail.neighbours
            )
            width = feature_width(settings)  # the last column is a twelfth bin, which no angle falls in
            device.launch(
                "note_roughness",
                len(grid),
                planes=planes,
                noise_mm=detail.noise_mm,
                weight=settings.roughness,
                column=width - 1,
                width=width,
                features=features,
            )
        device.launch(
            "pool_features",
            len(pools),
            members=pools,
            pool=settings.pool,
            features=features,
            words=pooled.shape[1] // 4,
            pooled=pooled,
        )
    return Patches(centres_mm, pooled)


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
        count,
        points=grid.points,
        normals=normals,
        neighbours=neighbours,
        scales=scales,
        folded=settings.descriptor == "folded",
        counts=counts,
    )
    wanted = None
    if pools is not None and (pooled := len(pools) * pools.shape[1]) < 3 * count:
        wanted = device.zeros(count, np.int32)
        device.launch("flag_listed", pooled, indices=pools, flags=wanted)
    features = device.empty((count, feature_width(settings)))
    device.launch(
        "weigh_histograms",
        count,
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
