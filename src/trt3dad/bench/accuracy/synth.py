"""Writes a synthetic test set in the plain layout that `eval` reads."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from trt3dad.bench.accuracy.cases import Part, Plan, Source, synthetic_part
from trt3dad.bench.progress import Advance
from trt3dad.errors import Trt3dadError
from trt3dad.io.cameras import write_camera
from trt3dad.io.formats import Stored
from trt3dad.io.meshes import Mesh
from trt3dad.io.scans import read_stored, to_scan
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import MM_PER_UNIT, DepthFrame, HeightMap, Scan, Unit
from trt3dad.sim.catalogue import FAMILIES, draw_part
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.machined import MachinedPart
from trt3dad.sim.parts import PART_NAMES, build_part
from trt3dad.sim.rescan import Rescanner
from trt3dad.sim.samples import Conditions, Sampler
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import Sensor

MACHINED_NAME = re.compile(rf"({'|'.join(FAMILIES)}):([0-9]{{1,18}})")


def open_sampler(
    source: str, conditions: Conditions, unit: Unit = "m", camera: AnyCamera | None = None
) -> Sampler | Rescanner:
    """Of a built-in part, a mesh file or a scan file."""
    stored = _read(source, unit)
    if isinstance(stored, Mesh) and len(stored.faces):
        return Sampler(stored, conditions)
    if conditions.view == "frame":
        raise Trt3dadError(f"{source} has no faces to render; give a mesh, or leave out --view frame")
    if "free_pose" not in conditions.model_fields_set:  # a scan may be one-sided, and turning it loses its viewpoint
        conditions = conditions.model_copy(update={"free_pose": False})
    return Rescanner(to_scan(stored, camera), unit, conditions)


def open_scanner(source: str, sensor: Sensor, unit: Unit = "m", free_pose: bool = True) -> Scanner:
    """Of a machined part such as `plate:3`, a built-in part or a mesh file."""
    if named := MACHINED_NAME.fullmatch(source):
        return Scanner(draw_part(named[1], int(named[2]), sensor.pixel_mm), sensor, free_pose)
    stored = _read(source, unit)
    if not (isinstance(stored, Mesh) and len(stored.faces)):
        raise Trt3dadError(f"{source} has no faces to render; give a mesh, or leave out --sensor")
    return Scanner(CurvedPart.of(stored), sensor, free_pose)


def _read(source: str, unit: Unit) -> Stored:
    """A mesh with faces comes in metres."""
    if not Path(source).exists():
        if source not in PART_NAMES:
            raise Trt3dadError(
                f"{source} is no file, nor one of the built-in parts: {', '.join(PART_NAMES)}, "
                f"or with any seed, {', '.join(f'{family}:1' for family in FAMILIES)}"
            )
        return build_part(source)
    stored = read_stored(Path(source))
    if isinstance(stored, Mesh) and len(stored.faces):
        return Mesh(stored.vertices * (MM_PER_UNIT[unit] / 1000), stored.faces)
    return stored


def write_set(sampler: Source, plan: Plan, out: Path, unit: Unit, progress: Advance) -> Part:
    """Clouds become PLY in `unit`, images 16-bit PNG with a camera.json, and each scan's truth an .npz in truth/."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise Trt3dadError(f"{out} is not an empty folder, and two sets must not mix; give a new one")
    part = synthetic_part("", sampler, plan)
    try:
        _write_part(part, sampler, plan, out, unit, progress)
    except OSError as error:
        raise Trt3dadError(f"{out} cannot be written ({error.strerror}); give --out another place") from error
    return part


def _write_part(part: Part, sampler: Source, plan: Plan, out: Path, unit: Unit, progress: Advance) -> None:
    for folder, scans in {"references": part.references, "background": part.background}.items():
        for index, scan in enumerate(scans):
            assert not isinstance(scan, Path)
            write_scan(out / f"{folder}/{index:03}", scan, unit)
    if isinstance(first := part.references[0], DepthFrame | HeightMap):
        write_camera(out / "camera.json", first.camera)
    if isinstance(sampler, Scanner) and isinstance(sampler.part, MachinedPart):
        (out / "part.json").write_text(json.dumps(asdict(sampler.part), indent=2) + "\n", encoding="utf-8")
    for done, case in enumerate(part.cases, 1):
        sample = case.load()
        write_scan(out / case.name, sample.scan, unit)
        truth = {name: getattr(sample, name, None) for name in ("mask", "depth_mm", "center_mm", "T_scan_mesh", "note")}
        truth_file = out / "truth" / f"{case.name}.npz"
        truth_file.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(truth_file, **{name: value for name, value in truth.items() if value is not None})
        progress(done, len(part.cases))


def write_scan(stem: Path, scan: Scan, unit: Unit) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(scan, DepthFrame):
        Image.fromarray(scan.depth).save(stem.with_suffix(".png"))
    elif isinstance(scan, HeightMap):
        Image.fromarray(scan.heights).save(stem.with_suffix(".png"))
    else:
        cloud = trimesh.Trimesh(scan.points * (1000 / MM_PER_UNIT[unit]), process=False)
        cloud.export(stem.with_suffix(".ply"))


def write_cad(mesh: Mesh, path: Path, unit: Unit) -> None:
    trimesh.Trimesh(mesh.vertices * (1000 / MM_PER_UNIT[unit]), mesh.faces, process=False).export(path)
