"""STEP, which OpenCASCADE turns into triangles. The file declares its unit."""

import io
from importlib import import_module
from typing import IO

import trimesh

from trt3dad.errors import ScanError, needs_extra
from trt3dad.io.formats import Stored
from trt3dad.io.formats.apart import decode_apart
from trt3dad.io.formats.glb import assembled

with needs_extra("cad"):
    import_module("cascadio")

_CHORD_ERROR_MM = 0.005
_CHORD_ANGLE = 0.15  # radians; a hole's facets then lie within 0.1% of its diameter
_MOST_BYTES = 8 << 30
_TESSELLATE = f"""
import cascadio
decoded = cascadio.load(data, "step", tol_linear={_CHORD_ERROR_MM}, tol_angular={_CHORD_ANGLE})
"""


def read(file: IO[bytes]) -> Stored:
    text = file.read()
    if b"END-ISO-10303-21" not in text:
        raise ScanError("it is cut short or not a STEP file: it has no closing 'END-ISO-10303-21'; export it again")
    if not (glb := decode_apart(_TESSELLATE, text, _MOST_BYTES)):
        raise ScanError("it holds no solid or surface that can be read; export the part's bodies as AP203 or AP214")
    return assembled(trimesh.load_scene(io.BytesIO(glb), "glb", process=False, skip_materials=True)).in_mm(1000.0)
