"""NPZ: other programs' archives, and ours, which also hold the camera or the unit."""

import io
import zipfile
from typing import IO

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.io.formats import Stored
from trt3dad.io.formats.npy import interpret, read_array
from trt3dad.io.formats.reading import native_floats
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera, OrthographicCamera
from trt3dad.runtime.scan import MM_PER_UNIT, DepthFrame, HeightMap, PointCloud, Scan

FORMAT_VERSION = 1
_SCAN_NAMES = ("points", "xyz", "point_cloud", "pointcloud", "cloud", "vertices", "depth", "heights")


def write(scan: Scan) -> bytes:
    arrays: dict[str, Array] = {"trt3dad_scan": np.array(FORMAT_VERSION)}
    if isinstance(scan, DepthFrame):
        arrays |= {"depth": scan.depth, "camera": np.array(scan.camera.model_dump_json())}
    elif isinstance(scan, HeightMap):
        arrays |= {"heights": scan.heights, "camera": np.array(scan.camera.model_dump_json())}
    else:
        arrays |= {"points": scan.points, "unit": np.array(scan.unit or "")}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:  # for speed
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return file.getvalue()


def read(file: IO[bytes]) -> Stored:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}

        def load(name: str) -> Array:
            with archive.open(members[name]) as member:
                return read_array(member, members[name].file_size)

        if "trt3dad_scan" in members and load("trt3dad_scan") > FORMAT_VERSION:
            raise ScanError("it was saved by a newer trt3dad; upgrade this one")
        if members.keys() >= {"trt3dad_scan", "heights"}:
            return HeightMap(load("heights"), OrthographicCamera.model_validate_json(str(load("camera"))))
        if "trt3dad_scan" in members and "camera" in members:
            return DepthFrame(load("depth"), Camera.model_validate_json(str(load("camera"))))
        if members.keys() >= {"vertices", "faces"}:
            return Mesh(native_floats(load("vertices")).reshape(-1, 3), load("faces").astype(np.int64).reshape(-1, 3))
        if members.keys() >= set("xyz"):
            return PointCloud(native_floats(np.stack([load(axis) for axis in "xyz"], axis=-1)))
        names = [name for name in _SCAN_NAMES if name in members] or list(members)
        if not names or (len(names) > 1 and names[0] not in _SCAN_NAMES):
            raise ScanError(f"it holds the arrays {names[:8]}; name the scan's array 'points' or 'depth'")
        array = load(names[0])
        if "trt3dad_scan" in members:
            return PointCloud(array, next((unit for unit in MM_PER_UNIT if unit == str(load("unit"))), None))
        return interpret(array)
