"""A CAD mesh as the template."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trt3dad.calib.tuning import TEMPLATE_POINTS
from trt3dad.errors import BankError, ScanError
from trt3dad.io.scans import printable, read_mesh
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.geometry.grid import bulk_size
from trt3dad.runtime.scan import MM_PER_UNIT, Unit

MESH_SUFFIXES = (".stl", ".obj", ".off")
ASSUMED_NOISE = 1e-3  # of the part's size
_STAND_IN_POINTS = 20_000


def cad_reference(path: Path, unit: Unit) -> Reference:
    try:
        points_mm = read_mesh(path).sample(TEMPLATE_POINTS, np.random.default_rng(0))[0] * MM_PER_UNIT[unit]
    except ScanError as error:
        raise BankError(str(error)) from error
    origin_mm = points_mm.mean(axis=0, dtype=np.float64)
    return Reference(printable(path.name), (points_mm - origin_mm).astype(np.float32), origin_mm, is_cad=True)


def stand_in_scans(cad: Reference) -> list[Reference]:
    """Noisy samples of the mesh, which set the limits until real scans are added."""
    rng, noise_mm = np.random.default_rng(0), ASSUMED_NOISE * bulk_size(cad.points_mm)
    samples = [rng.choice(cad.points_mm, _STAND_IN_POINTS, replace=False) for _ in range(4)]
    return [replace(cad, points_mm=rng.normal(sample, noise_mm).astype(np.float32), is_cad=False) for sample in samples]
