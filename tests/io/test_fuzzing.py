"""Damaged copies of good files must be read or refused, and nothing else. TRT3DAD_FUZZ_ROUNDS lengthens the run."""

import json
import os
import random
import re
import warnings

import numpy as np
import pytest

from tests.io import writers
from tests.io.test_cad_files import step_tetrahedron, two_boxes
from tests.io.test_depth import CAMERA, DEPTH_FILES, OPEN3D, OURS, ROS, SCALE
from tests.io.test_images import COUNTS, HEIGHT_FILES, POINT_FILES, PROFILER, STEPS
from tests.io.test_matrices import MATRIX_FILES
from tests.io.writers import CLOUD_WRITERS, MESH_FILES
from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io import scans
from trt3dad.io.cameras import read_camera
from trt3dad.runtime.camera import PointMapCamera

ROUNDS = int(os.environ.get("TRT3DAD_FUZZ_ROUNDS", "60"))
POINTS = np.random.default_rng(0).normal(size=(12, 3)).round(3)
FILES = {f"cloud {name}": write(POINTS) for name, write in CLOUD_WRITERS.items()} | MESH_FILES | DEPTH_FILES
LIBRARY_FILES = {f"height {name}": write for name, write in HEIGHT_FILES.items()} | POINT_FILES
LIBRARY_FILES |= {
    "counts.tif": lambda: writers.tiff(np.dstack([COUNTS] * 3).astype(np.uint16), photometric="rgb"),
    "a.glb": lambda: two_boxes().export(file_type="glb"),
    "a.3mf": lambda: pytest.importorskip("lxml") and two_boxes().export(file_type="3mf"),
    "a.step": lambda: pytest.importorskip("cascadio") and step_tetrahedron("mm"),
}
TOKENS = [b"", b"0", b"-1", b"4294967295", b"9" * 30, b"1e999", b"nan", b"list", b"\n", b'"', b",", b"[", b"\xff" * 4]


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([200, 10**6])) + 1)
        word = rng.choice(list(re.finditer(rb"[\w.]+|$", data))[:80])
        data = rng.choice(
            [
                data[:at],
                data[:at] + rng.randbytes(1) + data[at + 1 :],
                data[:at] + data[at + rng.randint(1, 30) :],
                data[:at] + data[max(at - 30, 0) :],
                data[: word.start()] + rng.choice(TOKENS) + data[word.end() :],
            ]
        )
    return data


@pytest.mark.parametrize("name", [*FILES, *MATRIX_FILES, *LIBRARY_FILES])
def test_damaged_scans(name, monkeypatch):
    monkeypatch.setattr(scans, "MESH_SAMPLES", 50)
    rng, refused = random.Random(name), 0
    data, camera = (
        FILES.get(name) or MATRIX_FILES.get(name) or LIBRARY_FILES[name](),
        CAMERA
        if name in FILES
        else PointMapCamera(projection="point_map", **STEPS)
        if name == "counts.tif"
        else PROFILER,
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        for _ in range(ROUNDS // 6 if name in ("a.laz", "a.step") else ROUNDS):  # each starts a process
            try:
                assert len(scans.decode_scan(damaged(data, rng), name, camera)) > 0
            except ScanError as error:
                assert str(error).startswith(f"{name}: ")
                assert not isinstance(error.__cause__.__cause__, MemoryError)
                refused += 1
    assert refused
    assert not [warning for warning in caught if warning.category is RuntimeWarning]


CAMERAS = OURS, OPEN3D | {"depth_scale": 1}, STEPS | {"sensor_side": -1}, STEPS | {"projection": "point_map"}


@pytest.mark.parametrize("content", [*map(json.dumps, CAMERAS), ROS + SCALE], ids=len)
def test_damaged_camera_files(content, tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(ROUNDS):
        (tmp_path / "camera").write_bytes(damaged(content.encode(), rng))
        try:
            camera = read_camera(tmp_path / "camera")
            assert camera.fx > 0 if hasattr(camera, "fx") else 0 < abs(camera.z_step_mm) < np.inf
        except Trt3dadError:
            refused += 1
    assert refused
