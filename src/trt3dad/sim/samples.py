"""Seeded scans of one part, good or flawed, each with its truth.

sampler = Sampler(build_part("bracket"), Conditions(points=30_000))
good, dented = sampler.sample(1), sampler.sample(2, "areal", "easy")
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from trt3dad.errors import Trt3dadError
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import MAX_POINTS, DepthFrame, PointCloud, Scan
from trt3dad.sim.defects import LEVELS, PROTOCOL, Level, draw_defect
from trt3dad.sim.poses import moved, random_turn, shift
from trt3dad.sim.render import Rig
from trt3dad.sim.specimen import Drawing, Specimen, as_mesh
from trt3dad.sim.variation import BAD_PART_KINDS, Warp, spoiled

KINDS = ("good", *PROTOCOL, *BAD_PART_KINDS)
_PATH_POINTS = 100_000  # of the surface that a frame's defect is laid out on
_PLACEMENTS = 20


class Conditions(BaseModel):
    """How parts vary and are scanned. Lengths are shares of the diagonal of the part's bounding box."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    view: Literal["whole", "frame"] = "whole"
    """A fresh area-uniform sample of the whole surface, or a 640x480 depth frame of the part lying on a belt."""
    points: int = Field(default=100_000, ge=100, le=MAX_POINTS)
    """In a whole surface."""
    noise: float = Field(default=2e-4, ge=0, le=0.05)
    warp: float = Field(default=5e-4, ge=0, le=0.05)
    bend: float = Field(default=0.0, ge=0, le=0.2)
    """For flexible parts: every part, good ones too, is bowed by up to this."""
    free_pose: bool = True
    """Any rotation of a whole surface, or any yaw on the belt, and some shift."""
    background: bool = False
    """Frames show the belt too."""


@dataclass(frozen=True)
class Sample:
    scan: Scan
    kind: str = "good"
    level: Level | None = None
    mask: Array | None = None
    """For each point or pixel, flattened: is it on the defect? None for a part that is bad as a whole."""
    depth_mm: float | None = None
    """The defect's largest departure from the surface among the scan's points, before noise. Negative for a dent."""
    center_mm: Array | None = None
    """Where that is, in the scan's frame."""
    T_scan_mesh: Array | None = None
    """The true pose, in metres."""
    width_pixels: float | None = None
    """How wide the defect is in a frame, and at most as many pixels as it touches."""


class Sampler:
    """Scans of a mesh that is in metres."""

    def __init__(self, mesh: Mesh, conditions: Conditions | None = None) -> None:
        self.conditions = conditions or Conditions()
        self.drawing = Drawing(mesh)
        size = self.drawing.diagonal
        camera = Camera(width=640, height=480, fx=950, fy=950, cx=319.5, cy=239.5, depth_scale=1e-4 * size)
        self.rig = Rig(camera, 2.5 * size, 15.0, self.conditions.noise * size, aim_height=self.drawing.height / 2)
        self._mesh = as_mesh(self.drawing.triangles)

    def sample(self, seed: int | Sequence[int], kind: str = "good", level: Level = "easy") -> Sample:
        """The same arguments give the same sample, and any others an independent one. `kind` is one of KINDS."""
        make = self._whole if self.conditions.view == "whole" else self._frame
        return make(kind, level, sample_rng(seed, kind, level))

    def empty_belt(self, seed: int | Sequence[int]) -> DepthFrame:
        return self._as_frame(self.rig.measure_belt(np.random.default_rng(seed)))

    def _whole(self, kind: str, level: Level, rng: np.random.Generator) -> Sample:
        mesh = as_mesh(spoiled(self.drawing.fine_triangles, kind, rng)) if kind in BAD_PART_KINDS else self._mesh
        points, normals = mesh.sample(self.conditions.points, rng)
        anchor = int(rng.integers(len(points)))
        return scanned(self.drawing, points, normals, anchor, kind, level, self.conditions, rng)

    def _frame(self, kind: str, level: Level, rng: np.random.Generator) -> Sample:
        size, rig, triangles = self.drawing.diagonal, self.rig, self.drawing.fine_triangles
        warp = Warp.draw(size, self.conditions.warp, self.conditions.bend, rng)
        place = (*rng.uniform(-0.05 * size, 0.05 * size, 2), rng.uniform(0, 2 * np.pi))
        T_camera_part = rig.T_camera_belt @ self.drawing.T_belt_part(*np.multiply(place, self.conditions.free_pose))
        specimen = Specimen.make(spoiled(triangles, kind, rng) if kind in BAD_PART_KINDS else triangles, warp)
        view = specimen.view(rig, T_camera_part)
        counts = rig.measure_belt(rng) if self.conditions.background else np.zeros(640 * 480, np.uint16)
        if kind not in PROTOCOL:
            counts[view.pixels] = rig.measure(view, rng)
            return _posed(self._as_frame(counts), kind, T_camera_part @ self.drawing.T_part_mesh)

        seen = specimen.drawn_surface(rig, T_camera_part, view)
        points, normals = self._mesh.sample(_PATH_POINTS, rng)
        for anchor in rng.permutation(np.flatnonzero(rig.measure(view, rng)))[:_PLACEMENTS]:
            points[0], normals[0] = seen[0][anchor], seen[1][anchor]
            defect = draw_defect(points, normals, kind, level, size, 0, rng)
            specimen = Specimen.make(triangles, warp, defect)
            view = specimen.view(rig, T_camera_part)
            measured = rig.measure(view, rng)
            drawn, drawn_normals = specimen.drawn_surface(rig, T_camera_part, view)
            profile = defect.profile(drawn) * (measured > 0)
            if len(hit := np.flatnonzero(profile)):
                counts[view.pixels] = measured
                sample = _posed(self._as_frame(counts), kind, T_camera_part @ self.drawing.T_part_mesh)
                departure_mm = 1000 * profile[hit] * (drawn_normals[hit] @ defect.push)
                width_pixels = min(2 * defect.radius * rig.camera.fx / float(view.depth[hit].mean()), len(hit))
                return _with_defect(replace(sample, width_pixels=width_pixels), level, view.pixels[hit], departure_mm)
        raise Trt3dadError(f"no {kind} defect came into the camera's view; use whole surfaces for this mesh")

    def _as_frame(self, counts: Array) -> DepthFrame:
        return DepthFrame(counts.reshape(self.rig.camera.height, -1), self.rig.camera)


def sample_rng(seed: int | Sequence[int], kind: str, level: Level) -> np.random.Generator:
    if kind not in KINDS:
        raise Trt3dadError(f"there is no kind {kind!r}; choose from {', '.join(KINDS)}")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(KINDS.index(kind), LEVELS.index(level))))


def scanned(
    drawing: Drawing,
    points: Array,
    normals: Array,
    anchor: int,
    kind: str,
    level: Level,
    conditions: Conditions,
    rng: np.random.Generator,
) -> Sample:
    """Takes points of the drawing through a defect that starts at `anchor`, then warp, pose and noise."""
    size = drawing.diagonal
    profile, push = np.zeros(len(points)), np.zeros(3)
    if kind in PROTOCOL:
        defect = draw_defect(points, normals, kind, level, size, anchor, rng)
        profile, push = defect.profile(points), defect.push
    made = Warp.draw(size, conditions.warp, conditions.bend, rng).displaced(points + profile[:, None] * push)
    T_scan_part = np.linalg.inv(drawing.T_part_mesh)
    if conditions.free_pose:
        T_scan_part = shift(rng.uniform(-size, size, 3)) @ random_turn(rng)
    noise = conditions.noise * size * rng.standard_normal(made.shape, np.float32)
    scan = PointCloud((moved(T_scan_part, made) + noise).astype(np.float32), "m")
    sample, hit = _posed(scan, kind, T_scan_part @ drawing.T_part_mesh), np.flatnonzero(profile)
    return _with_defect(sample, level, hit, 1000 * profile[hit] * (normals[hit] @ push)) if len(hit) else sample


def _posed(scan: Scan, kind: str, T_scan_mesh: Array) -> Sample:
    return Sample(scan, kind, mask=np.zeros(len(scan), bool) if kind == "good" else None, T_scan_mesh=T_scan_mesh)


def _with_defect(sample: Sample, level: Level, indices: Array, departure_mm: Array) -> Sample:
    """Adds the truth of a defect that moved these points of the scan so far off the surface."""
    mask = np.zeros(len(sample.scan), bool)
    mask[indices] = True
    peak = np.abs(departure_mm).argmax()
    center_mm = sample.scan.points_mm("m")[indices[peak]]
    return replace(sample, level=level, mask=mask, depth_mm=float(departure_mm[peak]), center_mm=center_mm)
