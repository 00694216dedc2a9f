"""LAS, through laspy. Not LAZ, whose decoder ends the process at a damaged file."""

import struct
from typing import IO

import numpy as np

from trt3dad.errors import ScanError, needs_extra
from trt3dad.io.formats import Stored
from trt3dad.io.formats.reading import bytes_left, check_count, cut_short
from trt3dad.runtime.scan import PointCloud

with needs_extra("formats"):
    import laspy

_RECORD_HEADER_BYTES = 54


def read(file: IO[bytes]) -> Stored:
    size_bytes = bytes_left(file)
    points_start, records = struct.unpack_from("<II", file.read(104), 96)
    if max(points_start, records * _RECORD_HEADER_BYTES) > size_bytes:  # laspy would take both on trust
        raise ScanError("it is damaged or cut short: its header is longer than the file; copy or export it again")
    file.seek(0)
    reader = laspy.LasReader(file, closefd=False, read_evlrs=False)
    count, point_bytes = reader.header.point_count, reader.header.point_format.size
    check_count(count)
    if reader.header.are_points_compressed:
        raise ScanError("it is compressed (LAZ); unpack it with laszip")
    if count * point_bytes > size_bytes - points_start:
        raise cut_short(count, (size_bytes - points_start) // point_bytes)
    points = reader.read_points(count)
    return PointCloud(np.column_stack([points.x, points.y, points.z]))
