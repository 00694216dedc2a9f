"""What a cloud looks like to the image tower."""

from collections.abc import Callable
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


def begin_views(
    device: Device, encoder: Encoder, points: Buffer | Array, settings: IdentitySettings, R_canonical_scan: Array | None
) -> Callable[[], Appearance]:
    """In the manner of `Device.aside`. `points` is (N, 4), in any unit, and is seen as it lies unless turned."""
    R_view_scan = VIEW_ROTATIONS[settings.views]
    if R_canonical_scan is not None:
        R_view_scan = R_view_scan @ R_canonical_scan
    maps = project(device, points, R_view_scan, RASTERS[settings.tower], encoder.image_size, settings.gamma or 0)
    if settings.gamma is None:
        features = encoder.begin(maps.images)
        return lambda: Appearance(features(), np.ones(settings.views))
    dark_pixels, features = device.download_later(maps.dark_pixels), encoder.begin(maps.images)
    # Weights of zero would pass everything.
    return lambda: Appearance(features(), dark_pixels().clip(min=1) / encoder.image_size**2)
