"""ROS sensor messages as scans. The messages may come from rclpy or from a recording, in ROS 1 or ROS 2 spelling."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from trt3dad.errors import ScanError
from trt3dad.io.formats import png
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera, Camera, OrthographicCamera
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan

POINT_CLOUD, IMAGE, COMPRESSED_IMAGE, CAMERA_INFO = (
    f"sensor_msgs/msg/{name}" for name in ("PointCloud2", "Image", "CompressedImage", "CameraInfo")
)
SCAN_TYPES = POINT_CLOUD, IMAGE, COMPRESSED_IMAGE
ROI_FIELDS = "x_offset", "y_offset", "width", "height"
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], start=1))
_PIXEL_TYPES = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_LENSES = {"plumb_bob": "brown", "rational_polynomial": "brown", "Brown Conrady": "brown", "equidistant": "fisheye"}
_RECTIFIED = re.compile(r"[/_]rect(ified)?([/_]|$)")
_METRES_PER_COUNT = {"16UC1": 0.001, "32FC1": 1.0}  # REP 118; it gives mono16 no unit


def camera_info_topics(image_topic: str) -> list[str]:
    """ROS publishes it beside the image. librealsense's ROS 1 recordings keep it under `info`."""
    folder = image_topic.removesuffix("/compressedDepth").rpartition("/")[0]
    return [f"{folder}/camera_info", folder.removesuffix("/image") + "/info/camera_info"]


def scan_from_message(
    topic: str, kind: str, message: Any, info: Any, camera: AnyCamera | None, depth_scale: float | None = None
) -> Scan:
    """`kind` is one of `SCAN_TYPES`."""
    if kind == POINT_CLOUD:
        return cloud_from_message(message)
    return frame_from_message(topic, message, info, camera, depth_scale)


def cloud_from_message(message: Any) -> PointCloud:
    fields = {field.name.lower(): field for field in message.fields}
    if not all(axis in fields and fields[axis].datatype in _FIELD_TYPES for axis in "xyz"):
        raise ScanError(f"the PointCloud2 needs numeric fields x, y and z, and has {', '.join(fields) or 'none'}")
    axes = [_grid(message, _FIELD_TYPES[fields[a].datatype], fields[a].offset, message.point_step) for a in "xyz"]
    points = np.stack(axes, axis=-1).astype(np.result_type(*axes, np.float32).newbyteorder("="), copy=False)
    return PointCloud(points if message.height > 1 else points.reshape(-1, 3), "m")


def frame_from_message(
    topic: str, image: Any, info: Any, camera: AnyCamera | None, depth_scale: float | None = None
) -> DepthFrame | HeightMap:
    """A `camera` that the user gave overrides the CameraInfo and the unit."""
    encoding, depth = _pixels(image) if hasattr(image, "encoding") else _compressed_pixels(image)
    if isinstance(camera, OrthographicCamera):
        return HeightMap(depth, camera)
    if isinstance(camera, Camera):
        return DepthFrame(depth, camera)
    camera = _camera(info, bool(_RECTIFIED.search(topic)), depth_scale or _METRES_PER_COUNT.get(encoding))
    if depth.shape != (camera.height, camera.width):  # some drivers have already applied these to the sizes
        window = [getattr(info.roi, name) for name in ROI_FIELDS]
        camera = binned_window(camera, window, info.binning_x, info.binning_y)
    return DepthFrame(depth, camera)


def binned_window(camera: Camera, roi: Sequence[int], binning_x: int, binning_y: int) -> Camera:
    """REP 104: a CameraInfo describes the whole sensor, of which the image is a binned window. Zeros mean neither."""
    left, top, width, height = roi if any(roi[2:]) else (0, 0, camera.width, camera.height)
    across, down = max(binning_x, 1), max(binning_y, 1)
    return camera.cropped(
        slice(top, top + height // down * down, down), slice(left, left + width // across * across, across)
    )


def _pixels(image: Any) -> tuple[str, Array]:
    if image.encoding not in _PIXEL_TYPES:
        raise ScanError(f"a depth image is 16UC1, mono16 or 32FC1, not {image.encoding}; choose the depth --topic")
    pixel_type = np.dtype(_PIXEL_TYPES[image.encoding])
    return image.encoding, _grid(image, pixel_type.str[1:], 0, pixel_type.itemsize).astype(pixel_type)


def _compressed_pixels(image: Any) -> tuple[str, Array]:
    """image_transport's compressedDepth: a header of 12 bytes, then a PNG of counts or of quantised inverse depths."""
    encoding, data = image.format.partition(";")[0], bytes(image.data)
    if encoding not in _PIXEL_TYPES or not data.startswith(b"\x89PNG", 12):
        raise ScanError(
            f"a compressed depth image is compressedDepth in PNG, not {image.format}; choose another --topic"
        )
    try:
        counts = png.read(io.BytesIO(data[12:])).counts
    except (OSError, SyntaxError, ValueError) as error:
        raise ScanError(f"the compressed depth image is damaged ({error}); record it again") from error
    if encoding != "32FC1":
        return encoding, counts
    scale, offset = np.frombuffer(data, "<f4", 2, 4)
    return encoding, np.divide(
        scale, counts - offset, out=np.zeros(counts.shape, np.float32), where=counts > max(offset, 0)
    )


def _camera(info: Any, rectified: bool, depth_scale: float | None) -> Camera:
    if info is None:
        raise ScanError("the depth image has no CameraInfo beside it; give the intrinsics with --camera")
    if depth_scale is None:
        raise ScanError("a mono16 image does not say what a count is; give depth_scale in a --camera file")
    d, k, p = (info.d, info.k, info.p) if hasattr(info, "k") else (info.D, info.K, info.P)
    # P describes the rectified image, and K with D the raw one. librealsense leaves P zero.
    values = (p[0], p[5], p[2], p[6]) if rectified and p[0] else (k[0], k[4], k[2], k[5])
    lens: dict[str, Any] = dict(zip(("fx", "fy", "cx", "cy"), map(float, values), strict=True))
    if not rectified and info.distortion_model in _LENSES:
        lens |= {"lens": _LENSES[info.distortion_model], "distortion": list(d)}
    try:
        return Camera(width=info.width, height=info.height, depth_scale=depth_scale, **lens)
    except ValidationError as error:
        raise ScanError("the CameraInfo is that of an uncalibrated camera; give --camera") from error


def _grid(message: Any, type_code: str, offset: int, item_step: int) -> Any:
    """One number for each point or pixel, as a view of the message's bytes."""
    data = np.frombuffer(message.data, np.uint8)
    height, width = message.height, message.width
    row_step = message.row_step if hasattr(message, "row_step") else message.step
    if row_step < width * item_step or height * row_step > len(data):  # drivers publish 0, or the whole buffer's size
        row_step = width * item_step
    dtype = np.dtype((">" if message.is_bigendian else "<") + type_code)
    if height * row_step > len(data) or offset + dtype.itemsize > item_step:
        raise ScanError(f"the message declares {width}x{height} items of {item_step} bytes and holds {len(data)} bytes")
    if not height * width:
        return np.empty((height, width), dtype)
    return np.ndarray((height, width), dtype, data, offset, (row_step, item_step))
