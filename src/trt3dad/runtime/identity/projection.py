"""Depth maps of a cloud from several directions, left on the device for the encoder."""

from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, Rows, kernel_struct
from trt3dad.runtime.identity.settings import TowerName

_GPU_RUN_LENGTH = 512


class Raster(NamedTuple):
    grid: int
    layers: int
    reach: int
    """Cells that a point covers to each side."""


RASTERS: dict[TowerName, Raster] = {
    "paper": Raster(grid=112, layers=6, reach=3),  # of the paper's eight layers, depths only ever fill these
    "small": Raster(grid=98, layers=1, reach=3),
}


class DepthMaps(NamedTuple):
    images: Buffer
    """(views, size, size): 0 is nearest, and the background is 1."""
    dark_pixels: Buffer


def project(
    device: Device, points: Buffer | Array, R_view_scan: Array, raster: Raster, size: int, gamma: float = 0
) -> DepthMaps:
    """`points` is (N, 4) float32."""
    rotations = R_view_scan.astype(np.float32)
    return device.replay(_project, points=Rows(points), rotations=rotations, raster=raster, size=size, gamma=gamma)


def _project(device: Device, points: Buffer, rotations: Buffer, raster: Raster, size: int, gamma: float) -> DepthMaps:
    views, side = len(rotations), raster.grid - 2
    # A CPU core keeps a whole view, so that cores do not fight over cache lines. A GPU needs many more groups.
    run_length = len(points) if device.kind == "cpu" else _GPU_RUN_LENGTH
    runs = views * -(-len(points) // run_length)
    projection = kernel_struct(
        "Projection",
        points=points,
        rotations=rotations,
        point_count=points.count,
        views=views,
        run_length=run_length,
        **raster._asdict(),
    )
    layer_rows = views * raster.layers * raster.grid
    zeroed = device.zeros(8 * views + layer_rows * raster.grid, np.int32)  # one clear for all that atomics fill
    extents, peaks = zeroed[: 6 * views], zeroed[6 * views : 7 * views]
    dark_pixels, cells = zeroed[7 * views : 8 * views], zeroed[8 * views :]
    dilated, maps = device.empty((layer_rows, raster.grid)), device.empty((views, side, side))
    images = device.empty((views, size, size))

    device.launch("bound_views", runs, projection=projection, extents=extents)
    device.launch("splat_views", runs, projection=projection, extents=extents, cells=cells)
    device.launch("dilate_layers", layer_rows, projection=projection, cells=cells, dilated=dilated)
    device.launch("smooth_layers", views * side, projection=projection, dilated=dilated, maps=maps, peaks=peaks)
    device.launch(
        "shade_views",
        views * size,
        projection=projection,
        maps=maps,
        peaks=peaks,
        size=size,
        gamma=gamma,
        images=images,
        dark_pixels=dark_pixels,
    )
    return DepthMaps(images, dark_pixels)
