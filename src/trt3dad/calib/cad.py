"""A CAD file in a bank. Its surface is stored as a reference, followed by any scans that stand in for real ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trt3dad.calib.references import make_reference
from trt3dad.calib.solid import outer_points
from trt3dad.calib.stand_ins import stand_in_frames
from trt3dad.errors import BankError, ScanError
from trt3dad.io.scans import printable, read_mesh
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.devices import Device
from trt3dad.runtime.geometry.grid import bulk_size
from trt3dad.runtime.scan import MM_PER_UNIT, PointCloud, Scan, Unit
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings

MESH_SUFFIXES = (".stl", ".obj", ".off", ".step", ".stp", ".glb", ".3mf")
ASSUMED_NOISE = 1e-3  # of the part's size
_SURFACE_POINTS, _STAND_IN_POINTS = 300_000, 20_000
_WRONG_UNIT = 4.0  # a view of a part is never so many times larger or smaller than all of it


class CadFile:
    def __init__(self, path: Path, unit: Unit) -> None:
        """`unit` is for a file that states none."""
        try:
            mesh = read_mesh(path)
            self._unit = None if mesh.unit else unit
            self._mesh_mm = mesh.in_mm(MM_PER_UNIT[mesh.unit or unit])
            points_mm = outer_points(self._mesh_mm, _SURFACE_POINTS, np.random.default_rng(0))
        except ScanError as error:
            raise BankError(str(error)) from error
        origin_mm = points_mm.mean(axis=0)
        self.surface = Reference(
            printable(path.name), (points_mm - origin_mm).astype(np.float32), origin_mm, is_cad=True
        )

    def check_unit(self, scan: Reference) -> None:
        ratio = bulk_size(self.surface.points_mm) / bulk_size(scan.points_mm)
        if self._unit is None or abs(math.log(ratio)) < math.log(_WRONG_UNIT):
            return
        ratios = {unit: ratio * mm / MM_PER_UNIT[self._unit] for unit, mm in MM_PER_UNIT.items()}
        likely = min(ratios, key=lambda unit: abs(math.log(ratios[unit])))
        if abs(math.log(ratios[likely])) < math.log(_WRONG_UNIT):
            raise BankError(
                f"read in {self._unit}, {self.surface.name} is {ratio:.3g} times the size of the good scans, so its "
                f"unit is probably {likely}; give --cad-unit {likely}"
            )

    def on_belt(self, device: Device, empty: Sequence[Scan], scene: Scene, settings: Settings) -> list[Reference]:
        """Stand-in frames, if the empty belt came as images."""
        images = [each for scan in empty if not isinstance(each := scene.resample(scan).scan, PointCloud)]
        frames = stand_in_frames(self._mesh_mm, images, scene, settings.shape.resting_poses) if images else ()
        return [
            replace(make_reference(device, f"{self.surface.name} on the belt", frame, scene, settings), is_cad=True)
            for frame in frames
        ]


def stand_in_scans(cad: Sequence[Reference]) -> list[Reference]:
    """The frames on the belt, or else noisy samples of the whole surface."""
    surface, *frames = cad
    rng, noise_mm = np.random.default_rng(0), ASSUMED_NOISE * bulk_size(surface.points_mm)
    samples = (rng.choice(surface.points_mm, _STAND_IN_POINTS, replace=False) for _ in range(4))
    return frames or [replace(surface, points_mm=rng.normal(each, noise_mm).astype(np.float32)) for each in samples]


def stand_in_warnings(cad: Sequence[Reference], settings: Settings, has_camera: bool, poses: int) -> list[str]:
    assumed = "the sensor's errors at edges are" if len(cad) > 1 else "the sensor's noise is"
    warnings = [
        f"with only a CAD mesh, only shape is checked and {assumed} assumed; "
        "add good scans with --add-to, or set --defect-depth"
    ]
    if len(cad) == 1 and (has_camera or settings.scene.remove_plane) and not settings.scene.max_depth_mm:
        warnings.append("a CAD mesh shows no background to remove; if scans will have one, add --background")
    if poses > 1:
        warnings.append(
            f"the mesh can rest in {poses} ways, and each passes though it hides the other sides; "
            "to take only the one in the picture, add --resting-poses 1"
        )
    return warnings
