"""Seeded scans of a part on a belt under one of the sensor models, each with its truth.

scanner = Scanner(draw_part("plate", seed=1), SENSORS["fine"])
good, bad = scanner.sample(1), scanner.sample(2, "absent_hole")
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.scan import DepthFrame, HeightMap
from trt3dad.sim.casting import Sight, look
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.defects import Level
from trt3dad.sim.faults import FEATURE_KINDS, SIZE_KINDS, with_fault
from trt3dad.sim.flaws import FLAW_KINDS, Flaw, place_flaw
from trt3dad.sim.machined import Feature, MachinedPart
from trt3dad.sim.poses import moved, shift, turn
from trt3dad.sim.samples import Sample
from trt3dad.sim.sensors import Sensor

SCANNER_KINDS = ("good", *FEATURE_KINDS, *SIZE_KINDS, *FLAW_KINDS)
_SHIFT_MM = 5.0  # the most that a part lies off the middle, along each axis
_TALLEST_MM = 100.0
_STEEPEST_FACING = 0.3  # on steeper faces a flaw would slide along the wall rather than deepen


@dataclass(frozen=True, kw_only=True)
class Shot(Sample):
    part: MachinedPart | CurvedPart
    """As it was made, with its variation and its fault."""
    T_scan_part: Array
    """The true pose, in millimetres."""
    note: str = ""
    """What is wrong with it, in words."""
    feature: Feature | None = None
    """The one that is absent, extra or moved."""


@dataclass(frozen=True)
class Scanner:
    part: MachinedPart | CurvedPart
    sensor: Sensor
    free_pose: bool = True
    """Any yaw, and some shift."""

    def __post_init__(self) -> None:
        optics, part = self.sensor.optics, self.part
        if isinstance(part, MachinedPart):
            radii_mm, heights_mm = np.array([part.body.reach_mm]), np.array([part.thickness_mm])
        else:
            radii_mm, heights_mm = np.hypot(*part.vertices_mm.T[:2]), part.vertices_mm[:, 2]
        ways = ((1, 0), (-1, 0), (0, 1), (0, -1))
        farthest = [np.column_stack([np.outer(radii_mm + _SHIFT_MM, way), heights_mm]) for way in ways]
        pixels = optics.project(moved(optics.T_scan_belt, np.concatenate(farthest)))
        if part.height_mm > _TALLEST_MM or (pixels < 0).any() or (pixels >= optics.shape[::-1]).any():
            size = f"{part.length_mm:.0f} by {part.width_mm:.0f} by {part.height_mm:.0f} mm"
            raise Trt3dadError(f"a part of {size} does not fit in this sensor's view; check its unit, or scale it down")

    def empty_belt(self, seed: int | Sequence[int]) -> DepthFrame | HeightMap:
        return self.sensor.optics.scan(self.sensor.measure_belt(np.random.default_rng(seed)))

    def sample(self, seed: int | Sequence[int], kind: str = "good", level: Level = "easy") -> Shot:
        """The same seed and kind give the same shot, and any others an independent one. These kinds have no levels."""
        if kind not in SCANNER_KINDS:
            raise Trt3dadError(f"a sensor model has no kind {kind!r}; choose from {', '.join(SCANNER_KINDS)}")
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(SCANNER_KINDS.index(kind),)))
        part, T_scan_part = self.part.varied(rng), self._pose(rng)
        if kind == "good":
            return self._shot(part, T_scan_part, look(part, T_scan_part, self.sensor, rng), [], rng)
        if kind in FLAW_KINDS:
            sight = look(part, T_scan_part, self.sensor, rng)
            flaw = place_flaw(kind, sight, self.sensor, rng)
            note = f"{kind} of {flaw.depth_mm:+.2f} mm at {np.asarray(flaw.center_mm, float).round(1).tolist()} mm"
            return replace(self._shot(part, T_scan_part, sight, [flaw], rng), kind=kind, note=note)
        fault = with_fault(part, kind, self.sensor, rng)
        shot = self._shot(fault.part, T_scan_part, look(fault.part, T_scan_part, self.sensor, rng), [], rng)
        if feature := fault.feature:
            assert isinstance(part, MachinedPart)
            place_mm = np.array([[feature.x_mm, feature.y_mm, part.thickness_mm + feature.height_mm]])
            shot = replace(shot, center_mm=moved(T_scan_part, place_mm)[0])
        return replace(shot, kind=kind, mask=None, note=fault.note, feature=feature)

    def scan(
        self,
        part: MachinedPart | CurvedPart,
        seed: int | Sequence[int],
        flaws: Sequence[Flaw] = (),
        place: tuple[float, float, float] | None = None,
    ) -> Shot:
        """Of exactly this part, with no variation. `place` is x and y on the belt in mm, and the yaw in radians."""
        rng = np.random.default_rng(seed)
        T_scan_part = self._pose(rng, place)
        return self._shot(part, T_scan_part, look(part, T_scan_part, self.sensor, rng), flaws, rng)

    def _pose(self, rng: np.random.Generator, place: tuple[float, float, float] | None = None) -> Array:
        x, y, yaw_rad = place or rng.uniform(-1, 1, 3) * (_SHIFT_MM, _SHIFT_MM, math.pi) * self.free_pose
        return np.asarray(self.sensor.optics.T_scan_belt @ shift((x, y, 0)) @ turn(2, yaw_rad))

    def _shot(
        self,
        part: MachinedPart | CurvedPart,
        T_scan_part: Array,
        sight: Sight,
        flaws: Sequence[Flaw],
        rng: np.random.Generator,
    ) -> Shot:
        raised_mm = np.zeros_like(sight.depth_mm)
        for flaw in flaws:
            raised_mm += float(flaw.depth_mm) * flaw.profile(sight.points_mm) * sight.on_part
        true_mm = sight.depth_mm - raised_mm / np.maximum(sight.facing, _STEEPEST_FACING)
        depth_mm = self.sensor.measure_belt(rng)
        depth_mm[sight.window] = self.sensor.measure(true_mm, sight.cosine, sight.on_part, rng)
        mask = np.zeros(depth_mm.shape, bool)
        mask[sight.window] = (raised_mm != 0) & np.isfinite(depth_mm[sight.window])
        T_scan_mesh = T_scan_part.copy()
        T_scan_mesh[:3, 3] /= 1000
        shot = Shot(
            self.sensor.optics.scan(depth_mm),
            mask=mask.ravel(),
            T_scan_mesh=T_scan_mesh @ part.T_part_mesh if isinstance(part, CurvedPart) else T_scan_mesh,
            part=part,
            T_scan_part=T_scan_part,
        )
        if not flaws:
            return shot
        return replace(
            shot, depth_mm=flaws[0].depth_mm, center_mm=moved(T_scan_part, np.array([flaws[0].center_mm]))[0]
        )
