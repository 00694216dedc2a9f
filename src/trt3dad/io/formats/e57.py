"""E57, through pye57. The standard has coordinates in metres."""

import shutil
import tempfile
from typing import IO

import numpy as np

from trt3dad.errors import needs_extra
from trt3dad.io.formats import Stored
from trt3dad.io.formats.reading import check_count
from trt3dad.runtime.scan import PointCloud

with needs_extra("formats"):
    import pye57


def read(file: IO[bytes]) -> Stored:
    """All of its scans, each in its stated pose, without the points that it marks invalid."""
    with tempfile.NamedTemporaryFile() as copy:  # the library opens only paths
        shutil.copyfileobj(file, copy)
        copy.flush()
        e57 = pye57.E57(copy.name)
    with e57:
        indices = range(e57.scan_count)
        check_count(sum(e57.get_header(index).point_count for index in indices))
        scans = [e57.read_scan(index, ignore_missing_fields=True) for index in indices]
    clouds = [np.column_stack([scan[f"cartesian{axis}"] for axis in "XYZ"]) for scan in scans]
    return PointCloud(np.concatenate(clouds or [np.empty((0, 3))]), "m")
