"""What a cloud looks like to the image tower."""

from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device
from trt3dad.runtime.encoders import Encoder
from trt3dad.runtime.identity.projection import RASTERS, project
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.viewpoints import VIEW_ROTATIONS


class Appearance(NamedTuple):
    features: Array
    """(views, width), each of length 1."""
    dark_shares: Array
    """Each view's share of pixels below gamma, or 1 without a gamma."""


def describe_views(
    device: Device,
    encoder: Encoder,
    points: Buffer | Array,
    settings: IdentitySettings,
    R_canonical_scan: Array | None = None,
) -> Appearance:
    """`points` is (N, 4), in any unit. Without a rotation they are seen as they lie."""
    R_view_scan = VIEW_ROTATIONS[settings.views]
    if R_canonical_scan is not None:
        R_view_scan = R_view_scan @ R_canonical_scan
    maps = project(device, points, R_view_scan, RASTERS[settings.tower], encoder.image_size, settings.gamma or 0)
    features = encoder.encode(maps.images)
    if settings.gamma is None:
        return Appearance(features, np.ones(settings.views))
    dark_pixels = device.download(maps.dark_pixels).clip(min=1)  # weights of zero would pass everything
    return Appearance(features, dark_pixels / encoder.image_size**2)
