"""NPY, and what an array of each shape means."""

import math
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from trt3dad.errors import ScanError
from trt3dad.io.formats import MAX_CHANNELS, Stored, UnscaledImage
from trt3dad.io.formats.reading import (
    MAX_FILE_BYTES,
    bytes_left,
    check_count,
    cut_short,
    native_floats,
    record_points,
)
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.scan import PointCloud


def read(file: IO[bytes]) -> Stored:
    return interpret(read_array(file, bytes_left(file)))


def read_array(file: IO[bytes], size_bytes: int) -> Array:
    major, _ = npy_format.read_magic(file)
    shape, _, dtype = (npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ScanError("it holds pickled objects, which are never loaded; save a plain array of numbers")
    check_array(shape, dtype.itemsize)
    if math.prod(shape) * dtype.itemsize > (left := size_bytes - file.tell()):
        raise cut_short(math.prod(shape), left // dtype.itemsize, "values")
    file.seek(0)
    return np.asarray(npy_format.read_array(file, allow_pickle=False))


def check_array(shape: tuple[int, ...], itemsize: int) -> None:
    channel_axis = _channel_axis(shape)
    check_count(math.prod(shape) // (1 if channel_axis is None else shape[channel_axis]))
    check_count(math.prod(shape) * itemsize, "bytes once unpacked", MAX_FILE_BYTES)


def interpret(array: Array) -> Stored:
    if array.dtype.names:
        return PointCloud(record_points(array))
    if array.ndim > 2:
        array = array.squeeze() if array.size > 3 else array.reshape(-1, 3)
    if array.ndim in (2, 3) and (channel_axis := _channel_axis(array.shape)) is not None:
        points = np.moveaxis(array, channel_axis, -1)[..., :3]
        is_point_map = points.ndim == 3 and points.dtype.kind in "iu" and points.dtype.itemsize == 2
        return depth_image(points) if is_point_map else PointCloud(native_floats(points))
    if array.ndim == 2 and min(array.shape) > MAX_CHANNELS:
        return depth_image(array)
    if not array.size:
        return PointCloud(np.empty((0, 3)))
    raise ScanError(f"its shape is {array.shape}; save points as (N, 3) or (H, W, 3), or depths or heights as (H, W)")


def depth_image(depth: Array) -> UnscaledImage:
    counts = depth.dtype.kind in "iu" and depth.dtype.itemsize in (2, 4)
    return UnscaledImage(np.ascontiguousarray(depth, depth.dtype.newbyteorder("=")) if counts else native_floats(depth))


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    return next((axis for axis in (-1, 0) if len(shape) > 1 and 3 <= shape[axis] <= MAX_CHANNELS), None)
