"""Writes a synthetic test set in the plain layout that `eval` reads."""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from trt3dad.bench.accuracy.cases import Part, Plan, synthetic_part
from trt3dad.bench.progress import Advance
from trt3dad.errors import Trt3dadError
from trt3dad.io.cameras import write_camera
from trt3dad.io.meshes import Mesh
from trt3dad.io.scans import read_stored, to_scan
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import MM_PER_UNIT, DepthFrame, HeightMap, Scan, Unit
from trt3dad.sim.parts import PART_NAMES, build_part
from trt3dad.sim.rescan import Rescanner
from trt3dad.sim.samples import Conditions, Sampler


def open_sampler(
    source: str, conditions: Conditions, unit: Unit = "m", camera: Camera | None = None
) -> Sampler | Rescanner:
    """Of a built-in part, a mesh file or a scan file."""
    path = Path(source)
    if not path.exists():
        if source not in PART_NAMES:
            raise Trt3dadError(f"{source} is no file, nor one of the built-in parts: {', '.join(PART_NAMES)}")
        return Sampler(build_part(source), conditions)
    stored = read_stored(path)
    if isinstance(stored, Mesh) and len(stored.faces):
        return Sampler(Mesh(stored.vertices * (MM_PER_UNIT[unit] / 1000), stored.faces), conditions)
    if conditions.view == "frame":
        raise Trt3dadError(f"{source} has no faces to render; give a mesh, or leave out --view frame")
    if "free_pose" not in conditions.model_fields_set:  # a scan may be one-sided, and turning it loses its viewpoint
        conditions = conditions.model_copy(update={"free_pose": False})
    return Rescanner(to_scan(stored, camera), unit, conditions)


def write_set(sampler: Sampler | Rescanner, plan: Plan, out: Path, unit: Unit, progress: Advance) -> Part:
    """Clouds become PLY in `unit`, frames 16-bit PNG with a camera.json, and each scan's truth an .npz under truth/."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise Trt3dadError(f"{out} is not an empty folder, and two sets must not mix; give a new one")
    part = synthetic_part("", sampler, plan)
    try:
        _write_part(part, sampler, plan, out, unit, progress)
    except OSError as error:
        raise Trt3dadError(f"{out} cannot be written ({error.strerror}); give --out another place") from error
    return part


def _write_part(part: Part, sampler: Sampler | Rescanner, plan: Plan, out: Path, unit: Unit, progress: Advance) -> None:
    for index, reference in enumerate(part.references):
        assert not isinstance(reference, Path)
        _write_scan(out / f"references/{index:03}", reference, unit)
    if isinstance(sampler, Sampler) and sampler.conditions.view == "frame":
        write_camera(out / "camera.json", sampler.rig.camera)
        for index in range(plan.references if sampler.conditions.background else 0):
            _write_scan(out / f"background/{index:03}", sampler.empty_belt((plan.seed, index)), unit)
    for done, case in enumerate(part.cases, 1):
        sample = case.load()
        _write_scan(out / case.name, sample.scan, unit)
        truth = {name: getattr(sample, name) for name in ("mask", "depth_mm", "center_mm", "T_scan_mesh")}
        truth_file = out / "truth" / f"{case.name}.npz"
        truth_file.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(truth_file, **{name: value for name, value in truth.items() if value is not None})
        progress(done, len(part.cases))


def _write_scan(stem: Path, scan: Scan, unit: Unit) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(scan, DepthFrame):
        Image.fromarray(scan.depth).save(stem.with_suffix(".png"))
    elif isinstance(scan, HeightMap):
        Image.fromarray(scan.heights).save(stem.with_suffix(".png"))
    else:
        cloud = trimesh.Trimesh(scan.points * (1000 / MM_PER_UNIT[unit]), process=False)
        cloud.export(stem.with_suffix(".ply"))
