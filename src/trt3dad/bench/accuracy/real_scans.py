"""Experiments on real scans: a castle's depth frames with cones pressed in, cartons, and views of a bunny."""

from collections import Counter
from pathlib import Path

import numpy as np

from trt3dad.bench.tables import Table, percent
from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import BankError
from trt3dad.io.cameras import read_camera
from trt3dad.io.scans import read_scan
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import DepthFrame
from trt3dad.runtime.settings import Settings

CONE_RADIUS_MM = 8.0


def castle(data: Path, cones: int, depth_mm: float, rng: np.random.Generator) -> Table:
    camera, paths = read_camera(data / "castle.camera.json"), sorted((data / "castle").glob("*.png"))
    bank = calibrate(paths[::4], settings=Settings().changed(scene={"max_depth_mm": 330}), camera=camera)
    frames = [read_scan(path, camera) for path in paths if path not in paths[::4]]
    rows, coned = [], []
    with Detector(bank) as detector:
        untouched = [detector.inspect(frame) for frame in frames]
        for index in rng.integers(len(frames), size=cones):
            frame = bank.scene.isolate(frames[index])
            assert isinstance(frame, DepthFrame)
            pressed, apex_mm = _press_cone(frame, depth_mm, rng)
            coned.append(result := detector.inspect(pressed))
            gaps_mm = {float(np.linalg.norm(apex_mm - each.center_mm)): each.depth_mm for each in result.defects}
            nearest = [f"{min(gaps_mm):.1f}", f"{gaps_mm[min(gaps_mm)]:.1f}"] if gaps_mm else ["–", "–"]
            rows.append([", ".join(f"{value:.0f}" for value in apex_mm), result.verdict, _score(result), *nearest])
    note = (
        f"Taught on every fourth frame. {_counts(untouched)}, as they are. Each cone is {depth_mm:g} mm deep "
        f"and {CONE_RADIUS_MM:g} mm in radius, pressed at a random place of a random frame. {_counts(coned)}."
    )
    return Table("Castle", ["Cone at, mm", "Verdict", "Score", "Nearest defect, mm off", "Its depth, mm"], rows, note)


def cartons(data: Path) -> Table:
    references = [data / f"cartons/small_box_{number}_raw.ply" for number in (1, 2, 4, 5, 6)]
    results = _judged(sorted(set((data / "cartons").glob("*.ply")) - set(references)), references)
    for held_out in references:
        results += _judged([held_out], [path for path in references if path != held_out])
    return _verdicts("Cartons", results, "Taught on the last five, each of which is judged by the other four.")


def bunny(data: Path) -> Table:
    scans = sorted((data / "bunny").glob("*.xyz"))
    return _verdicts("Bunny", _judged(sorted(set(scans) - set(scans[::3])), scans[::3]), "Taught on every third.")


def _judged(scans: list[Path], references: list[Path]) -> list[Result]:
    try:
        bank = calibrate(references)
    except BankError as error:
        return [Result(source=path.stem, verdict="invalid", reason=f"no bank: {error}") for path in scans]
    with Detector(bank) as detector:
        return [detector.inspect(read_scan(path), source=path.stem) for path in scans]


def _verdicts(title: str, results: list[Result], note: str) -> Table:
    rows = [
        [each.source, each.verdict, _score(each), percent(each.pose.fit if each.pose else None), each.reason]
        for each in results
    ]
    return Table(title, ["Scan", "Verdict", "Score", "Fit, %", "Reason"], rows, f"{note} {_counts(results)}.")


def _counts(results: list[Result]) -> str:
    tally = Counter(each.verdict for each in results)
    return f"Of {len(results)}: " + ", ".join(f"{count} {verdict}" for verdict, count in tally.most_common())


def _press_cone(frame: DepthFrame, depth_mm: float, rng: np.random.Generator) -> tuple[DepthFrame, Array]:
    """Away from the camera, at a place where most of the cone's footprint was measured."""
    points_mm = frame.points_mm()
    for pixel in rng.permutation(np.flatnonzero(frame.valid())):
        share = np.nan_to_num(1 - np.linalg.norm(points_mm - points_mm[pixel], axis=1) / CONE_RADIUS_MM).clip(0)
        footprint = np.pi * (CONE_RADIUS_MM * frame.camera.fx / points_mm[pixel, 2]) ** 2
        if np.count_nonzero(share) > 0.7 * footprint:
            break
    deeper = np.rint(share * depth_mm / frame.mm_per_count).astype(frame.depth.dtype)
    pressed = DepthFrame(frame.depth + deeper.reshape(frame.depth.shape), frame.camera)
    return pressed, pressed.points_mm()[pixel]


def _score(result: Result) -> str:
    return "–" if result.score is None else f"{result.score:.2f}"
