"""3MF, through trimesh. The file declares its unit."""

import zipfile
from importlib import import_module
from typing import IO

import trimesh

from trt3dad.errors import needs_extra
from trt3dad.io.formats import Stored
from trt3dad.io.formats.glb import assembled
from trt3dad.io.formats.reading import MAX_FILE_BYTES, check_count

with needs_extra("cad"):  # trimesh would only miss them halfway through a file
    import_module("lxml")
    import_module("networkx")

_MM_PER_UNIT = {"micron": 1e-3, "millimeter": 1.0, "centimeter": 10.0, "inch": 25.4, "foot": 304.8, "meter": 1e3}


def read(file: IO[bytes]) -> Stored:
    check_count(sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()), "unpacked bytes", MAX_FILE_BYTES)
    file.seek(0)
    scene = trimesh.load_scene(file, "3mf", process=False)
    return assembled(scene).in_mm(_MM_PER_UNIT[(scene.units or "millimeter").removesuffix("s")])
