"""Chooses the image in which a part's view is drawn, and fills it with what the sensor measured around the part."""

from typing import TYPE_CHECKING

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.devices import Buffer, kernel_struct
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.geometry.ingest import Ingest
from trt3dad.runtime.projection import Projection
from trt3dad.runtime.scan import SATURATED_COUNT, DepthFrame, HeightMap
from trt3dad.runtime.sensor import Viewpoint
from trt3dad.runtime.view import RangeImage, draw_heights

if TYPE_CHECKING:
    from trt3dad.runtime.part import Part

MARGIN_PIXELS = 16
_PIXELS_PER_POINT = 16  # at most, so that a few far points cannot blow the image up
_STEP_PIXELS, _STEP_SIGMAS = 1.5, 6.0  # of a step in depth that is neither a slope nor noise
_LEAST_STEP_SIGMAS = 5.0  # any fewer, and noise draws edges all over a face


def draw_view(part: "Part", viewpoint: Viewpoint) -> RangeImage:
    camera, origin_mm = part.camera, part.cloud.origin_mm
    own_pixels = camera is not None and has_straight_rays(camera) and (not viewpoint.eye[3] or origin_mm[2] > 0)
    if camera is not None and own_pixels:
        projection = Projection.of_camera(camera, origin_mm)
    else:
        projection = Projection.from_eye(viewpoint.eye + np.array([0, 0, 1e-9, 0]), max(part.spacing_mm, 1e-9))
    low, high = _bounds(part, projection)
    if own_pixels and part.picture:
        low[:2], high[:2] = low[:2].clip(0), np.minimum(high[:2], part.picture[::-1])
    elif (zoom := np.sqrt(np.prod(high[:2] - low[:2]) / (_PIXELS_PER_POINT * len(part.cloud) + 1e5))) > 1:
        projection, own_pixels = Projection.from_eye(projection.eye, projection.pixel_mm * zoom), False
        low, high = _bounds(part, projection)
    corner, (columns, rows) = low[:2].astype(int), (high - low)[:2].astype(int).tolist()
    floor_mm = float(low[2]) - part.size_mm
    projection = projection.cropped(corner, (rows, columns), floor_mm)
    step_mm = max(_STEP_PIXELS * projection.pixel_mm, _STEP_SIGMAS * part.sensor.noise_mm)
    step_mm = part.sensor.within_edge(step_mm, _LEAST_STEP_SIGMAS)
    picture = part.surroundings if own_pixels and isinstance(part.surroundings, DepthFrame | HeightMap) else None
    backdrop = (
        _window(part, picture, projection, corner, floor_mm) if picture else _drawn_surroundings(part, projection)
    )
    view = RangeImage.draw(part.device, projection, part.cloud.grid.points, backdrop, step_mm, pictured=bool(picture))
    return view.with_backdrop() if part.sensor.floor else view


def has_straight_rays(camera: object) -> bool:
    return not isinstance(camera, Camera) or (camera.lens == "brown" and not camera.distortion)


def _bounds(part: "Part", projection: Projection) -> tuple[Array, Array]:
    """The least and greatest (column, row, height). The working cloud falls short of the outline by its spacing."""
    seen = projection.project(part.sample_mm).T
    margin = MARGIN_PIXELS + part.working_radius_mm / projection.pixel_mm
    return np.floor(seen.min(axis=1) - (margin, margin, 0)), np.ceil(seen.max(axis=1) + np.array([margin, margin, 0]))


def _window(
    part: "Part", scan: DepthFrame | HeightMap, projection: Projection, corner: Array, floor_mm: float
) -> Buffer:
    """An image needs no drawing: its pixels are the view's."""
    device, (left, top), (rows, columns) = part.device, corner.tolist(), projection.shape
    window = np.s_[max(top, 0) : top + rows, max(left, 0) : left + columns]
    if isinstance(scan, HeightMap):
        values, mm_per_count, above, no_data = scan.cropped(*window).z_mm(), 1.0, -np.inf, np.nan
    else:
        values, mm_per_count, above, no_data = scan.depth[window], scan.mm_per_count, 0.0, SATURATED_COUNT
    sign, heights = projection.matrix[2, 2], device.empty(projection.pixels)
    picture = kernel_struct(
        "Picture", counts=device.upload(values), left=max(-left, 0), top=max(-top, 0), width=values.shape[1],
        height=len(values), above=above, no_data=no_data, mm_per_count=sign * mm_per_count,
        zero_mm=sign * part.cloud.origin_mm[2] + floor_mm,
    )  # fmt: skip
    device.launch("picture_to_heights", len(heights), picture=picture, width=columns, heights=heights)
    return heights


def _drawn_surroundings(part: "Part", projection: Projection) -> Buffer:
    raw = part.surroundings and Ingest(part.device, part.settings.unit, drop_flying_pixels=False)(part.surroundings)
    if not raw:
        return draw_heights(part.device, projection, None)
    return draw_heights(
        part.device, projection.moved(transform(shift=part.cloud.origin_mm - raw.origin_mm)), raw.points
    )
