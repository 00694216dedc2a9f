"""A simulated line: a depth camera over a belt that carries good, dented and wrong parts.

Rendering a part costs far more than inspecting it, so the line makes a limited stock of specimens and reuses their
geometry. The sensor's noise, dropouts and flying pixels on them are fresh in every frame.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import DepthFrame
from trt3dad.sim.defects import Defect
from trt3dad.sim.parts import build_part
from trt3dad.sim.poses import moved
from trt3dad.sim.render import Rig, View
from trt3dad.sim.specimen import Drawing, Specimen, as_mesh
from trt3dad.sim.variation import Warp

PartKind: TypeAlias = Literal["good", "dented", "undrilled", "wrong"]
CAMERA = Camera(width=640, height=480, fx=950, fy=950, cx=319.5, cy=239.5, depth_scale=1e-4)
_MIX: tuple[PartKind, ...] = ("good",) * 7 + ("dented",) * 2 + ("wrong",)
_DENT_DEPTH_M, _DENT_RADIUS_M = (1.5e-3, 3e-3), (5e-3, 8e-3)
_WARP = 3e-4
_PITCH_M, _HALF_TRAVEL_M = 0.135, 0.225
_SPECIMEN, _REFERENCE, _ORDER, _NOISE, _BELT = range(5)  # independent random streams


@dataclass(frozen=True)
class PartTruth:
    number: int
    """Counts parts from 0, in the order that they arrive."""
    kind: PartKind
    whole: bool
    """All of it is inside the frame."""
    center_mm: tuple[float, ...]
    """In the camera's frame, as is the dent's."""
    dent_center_mm: tuple[float, ...] | None
    dent_depth_mm: float | None


@dataclass(frozen=True)
class LineFrame:
    frame: DepthFrame
    parts: tuple[PartTruth, ...]


@dataclass(frozen=True)
class _Stocked:
    kind: PartKind
    drawing: Drawing
    specimen: Specimen
    place: tuple[float, float, float]
    dent: Defect | None


class Line:
    """The same seed gives the same frames. By default, seven parts in ten are good, two dented and one wrong."""

    camera = CAMERA

    def __init__(
        self,
        part: str = "bracket",
        wrong_part: str = "other_bracket",
        seed: int = 0,
        background: bool = True,
        mix: Sequence[PartKind] = _MIX,
    ) -> None:
        """Without `background`, frames hold the parts alone, as if the belt had been removed already."""
        self.rig = Rig(CAMERA, distance=0.45, tilt_deg=8.0, noise=1e-4)
        self._drawing, self._wrong_drawing = Drawing(build_part(part)), Drawing(build_part(wrong_part))
        self._seed, self._part, self._mix = seed, part, mix
        belt_rng = self._rng(_BELT)
        self._belts = [self.rig.measure_belt(belt_rng) * background for _ in range(8)]

    def empty_frames(self, count: int = 5) -> list[DepthFrame]:
        return [self._frame(self.rig.measure_belt(self._rng(_BELT, index + 1))) for index in range(count)]

    def references(self, count: int = 8) -> list[DepthFrame]:
        """Good parts that the line never carries, spread over all yaws and along the belt."""
        frames = []
        for index in range(count):
            rng = self._rng(_REFERENCE, index)
            stocked = self._make("good", rng, yaw_rad=2 * np.pi * index / count)
            frames.append(self._compose([self._view(stocked, 0.07 * (index % 3 - 1))], rng))
        return frames

    def single_parts(self, count: int | None = None, stock: int = 40) -> Iterator[LineFrame]:
        """One part a frame, near the middle, at any yaw. Endless without a count."""
        return self._run(([(number, 0.0)] for number in _numbers(count)), stock)

    def belt(self, count: int | None = None, step_mm: float = 15.0, stock: int = 10) -> Iterator[LineFrame]:
        """Parts 135 mm apart, moving left to right by about `step_mm` a frame. The belt starts and ends empty."""
        frames_apart = max(round(_PITCH_M * 1000 / step_mm), 1)
        step_m = _PITCH_M / frames_apart
        crossing = round(2 * _HALF_TRAVEL_M / step_m)

        def placements() -> Iterator[list[tuple[int, float]]]:
            for tick in _numbers(None if count is None else (count - 1) * frames_apart + crossing + 1):
                arrived = tick // frames_apart + 1
                numbers = range(max(-((crossing - tick) // frames_apart), 0), min(arrived, count or arrived))
                yield [(number, (tick - number * frames_apart) * step_m - _HALF_TRAVEL_M) for number in numbers]

        return self._run(placements(), stock)

    def _run(self, placements: Iterator[list[tuple[int, float]]], stock: int) -> Iterator[LineFrame]:
        """Each placement lists the parts of one frame: their numbers, and how far along the belt they are."""
        make = cache(lambda index: self._make(self._mix[index % len(self._mix)], self._rng(_SPECIMEN, index)))
        look = cache(lambda index, x_m: self._view(make(index), x_m))
        rng = self._rng(_NOISE)
        for placement in placements:
            views, truths = [], []
            for number, x_m in placement:
                index = int(self._rng(_ORDER, number // stock).permutation(stock)[number % stock])
                if len((view := look(index, x_m)).pixels):
                    views.append(view)
                    truths.append(self._truth(number, make(index), x_m, view))
            yield LineFrame(self._compose(views, rng), tuple(truths))

    def _make(self, kind: PartKind, rng: np.random.Generator, yaw_rad: float | None = None) -> _Stocked:
        drawing = self._wrong_drawing if kind == "wrong" else self._drawing
        if kind == "undrilled":
            drawing = Drawing(build_part(f"undrilled_{self._part}"))
        yaw_rad = rng.uniform(0, 2 * np.pi) if yaw_rad is None else yaw_rad
        place = (rng.uniform(-0.004, 0.004), rng.uniform(-0.025, 0.025), yaw_rad)
        dent = _dent_on_top(drawing, rng) if kind == "dented" else None
        warp = Warp.draw(drawing.diagonal, _WARP, 0.0, rng)
        return _Stocked(kind, drawing, Specimen.make(drawing.triangles, warp, dent), place, dent)

    def _T_camera_part(self, stocked: _Stocked, x_m: float) -> Array:
        x, y, yaw_rad = stocked.place
        return np.asarray(self.rig.T_camera_belt @ stocked.drawing.T_belt_part(x + x_m, y, yaw_rad))

    def _view(self, stocked: _Stocked, x_m: float) -> View:
        return stocked.specimen.view(self.rig, self._T_camera_part(stocked, x_m))

    def _truth(self, number: int, stocked: _Stocked, x_m: float, view: View) -> PartTruth:
        T_camera_part, dent = self._T_camera_part(stocked, x_m), stocked.dent
        columns = view.pixels % CAMERA.width
        return PartTruth(
            number,
            stocked.kind,
            whole=bool(columns.min() > 0 and columns.max() < CAMERA.width - 1),
            center_mm=tuple((1000 * T_camera_part[:3, 3]).tolist()),
            dent_center_mm=tuple((1000 * moved(T_camera_part, dent.path[0])).tolist()) if dent else None,
            dent_depth_mm=1000 * float(dent.push[2]) if dent else None,
        )

    def _compose(self, views: Sequence[View], rng: np.random.Generator) -> DepthFrame:
        counts = self._belts[rng.integers(len(self._belts))].copy()
        for view in views:
            counts[view.pixels] = self.rig.measure(view, rng)
        return self._frame(counts)

    def _rng(self, stream: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream, index])

    @staticmethod
    def _frame(counts: Array) -> DepthFrame:
        return DepthFrame(counts.reshape(CAMERA.height, CAMERA.width), CAMERA)


def _numbers(count: int | None) -> Iterator[int]:
    return itertools.islice(itertools.count(), count)


def _dent_on_top(drawing: Drawing, rng: np.random.Generator) -> Defect:
    """On the most level of a few upward faces, where the camera sees it from anywhere along the belt."""
    points, normals = as_mesh(drawing.triangles).sample(8000, rng)
    radius = rng.uniform(*_DENT_RADIUS_M)
    spots = points[normals[:, 2] > 0.95][:40]
    above = [points[np.linalg.norm(points[:, :2] - spot[:2], axis=1) < radius] - spot for spot in spots]
    clear = [np.sum(np.abs(near[:, 2]) < 1e-3) - 5 * np.sum(near[:, 2] > 1e-3) for near in above]
    spot = spots[rng.choice(np.argsort(clear)[-8:])]
    return Defect(spot[None], radius, np.array([0, 0, -rng.uniform(*_DENT_DEPTH_M)]))
