"""LAS and LAZ, through laspy."""

import struct
from importlib import import_module
from typing import IO

import numpy as np

from trt3dad.errors import ScanError, needs_extra
from trt3dad.io.formats import Stored
from trt3dad.io.formats.apart import decode_apart
from trt3dad.io.formats.reading import MAX_FILE_BYTES, bytes_left, check_count, cut_short
from trt3dad.runtime.scan import PointCloud

with needs_extra("formats"):
    import laspy

    import_module("lazrs")

_RECORD_HEADER_BYTES = 54
_SPARE_BYTES = 512 << 20
_UNPACK = """
import io, lazrs
source, decoded = io.BytesIO(data), bytearray({size_bytes})
source.seek({start})
lazrs.LasZipDecompressor(source, {record!r}).decompress_many(decoded)
"""


def read(file: IO[bytes]) -> Stored:
    size_bytes = bytes_left(file)
    points_start, records = struct.unpack_from("<II", file.read(104), 96)
    if max(points_start, records * _RECORD_HEADER_BYTES) > size_bytes:  # laspy would take both on trust
        raise ScanError("it is damaged or cut short: its header is longer than the file; copy or export it again")
    file.seek(0)
    reader = laspy.LasReader(file, closefd=False, read_evlrs=False)
    header = reader.header
    count, point_bytes = header.point_count, header.point_format.size
    check_count(count)
    check_count(count * point_bytes, "bytes once unpacked", MAX_FILE_BYTES)
    if header.are_points_compressed:
        file.seek(0)
        record = bytes(header.vlrs.get("LasZipVlr")[0].record_data)
        unpack = _UNPACK.format(size_bytes=count * point_bytes, start=points_start, record=record)
        raw = decode_apart(unpack, file.read(), 2 * size_bytes + count * point_bytes + _SPARE_BYTES)
        points = laspy.PackedPointRecord.from_buffer(raw, header.point_format, count)
    elif count * point_bytes > size_bytes - points_start:
        raise cut_short(count, (size_bytes - points_start) // point_bytes)
    else:
        points = reader.read_points(count)
    return PointCloud(np.column_stack([points[axis] for axis in "XYZ"]) * header.scales + header.offsets)
