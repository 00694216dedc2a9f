"""OpenEXR: depths or heights in one channel, or x, y and z in three."""

import math
import struct
from typing import IO

import numpy as np

from trt3dad.errors import ScanError, needs_extra
from trt3dad.io.formats import Stored
from trt3dad.io.formats.npy import depth_image
from trt3dad.io.formats.reading import MAX_FILE_BYTES, check_count, native_floats
from trt3dad.runtime.scan import PointCloud

with needs_extra("formats"):
    import OpenEXR


def read(file: IO[bytes]) -> Stored:
    header = OpenEXR.File(file, header_only=True).header()
    first, last = np.array(header["dataWindow"], np.int64)
    pixels = math.prod((last - first + 1).tolist())
    check_count(pixels, "pixels")
    check_count(pixels * len(header["channels"]) * 4, "bytes once unpacked", MAX_FILE_BYTES)
    if not _is_whole(file, is_tiled="tiles" in header):
        raise ScanError("it is cut short: its pixels end past the end of the file; copy or export it again")
    file.seek(0)
    channels = {
        name.upper(): held.pixels for name, held in OpenEXR.File(file, separate_channels=True).channels().items()
    }
    if len(channels) == 1:
        return depth_image(*channels.values())
    if channels.keys() >= set("XYZ"):
        return PointCloud(native_floats(np.dstack([channels[name] for name in "XYZ"])))
    if "Z" in channels:
        return depth_image(channels["Z"])
    if not channels.keys() >= set("RGB"):
        raise ScanError(f"its channels are {' '.join(channels)[:200]}; save one, or three as X Y Z or R G B")
    red, green, blue = (channels[name] for name in "RGB")
    if np.array_equal(red, blue, equal_nan=True):  # a grey picture, as renderers write depth
        return depth_image(red)
    return PointCloud(native_floats(np.dstack([red, green, blue])))


def _is_whole(file: IO[bytes], is_tiled: bool) -> bool:
    """Whether the last chunk ends within the file. The library would say so on stdout, among the results."""
    file.seek(0)
    data, at = file.read(), 8
    while data[at]:  # each attribute is a name, a type, a size and a value
        at = data.index(0, data.index(0, at) + 1) + 1
        at += 4 + struct.unpack_from("<I", data, at)[0]
    last_chunk, end = 0, len(data)
    while (at := at + 8) < end:  # then comes a table of the chunks' offsets, which ends where the first one begins
        offset = int.from_bytes(data[at - 7 : at + 1], "little")
        last_chunk, end = max(last_chunk, offset), min(end, offset)
    size_at = last_chunk + (16 if is_tiled else 4)
    return end > 0 and size_at + 4 + int.from_bytes(data[size_at : size_at + 4], "little") <= len(data)
