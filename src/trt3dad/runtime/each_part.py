"""Judges each part of a tray or a scatter by itself."""

from functools import partial
from typing import NamedTuple

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.foreground import Piece
from trt3dad.runtime.result import PartResult, Result, Verdict
from trt3dad.runtime.scan import HeightMap, Scan, as_scan

MAX_PARTS = 1000
_WORST_FIRST: tuple[Verdict, ...] = ("reject", "invalid", "empty", "pass")


class Tray(NamedTuple):
    parts: list[PartResult]
    summary: Result
    """The worst verdict and score, all defects and, with `maps=True`, the whole scan's point scores."""


class _Found(NamedTuple):
    piece: Piece
    center_mm: Array
    size_mm: Array


def inspect_each_part(detector: Detector, scan: Scan | Array, *, source: str = "", maps: bool = False) -> Tray:
    """As `Detector.inspect`, for a scan of several parts that do not touch."""
    scene = detector.bank.scene
    try:
        scan = as_scan(scan, detector.bank.camera)
        resampled = scene.resample(scan)
        scene = scene.fitted(resampled.scan)
        foreground = scene.foreground(resampled.scan)
        if len(foreground.blobs) > MAX_PARTS:
            raise ScanError(f"it shows {len(foreground.blobs):,} parts and the limit is {MAX_PARTS:,}; check the scene")
    except ScanError as error:
        return Tray([], Result(source=source, verdict="invalid", reason=str(error)))
    part_points = float(np.median([len(reference.points_mm) for reference in detector.bank.references]))
    found = [_locate(piece, detector) for blob in foreground.blobs for piece in foreground.pieces(blob, part_points)]
    examine = partial(detector.examine, scene=scene.for_pieces)
    parts: list[PartResult] = []
    scores = np.full(len(resampled.scan) if maps else 0, np.nan, np.float32)
    for row, members in enumerate(_reading_order(found, _picture_axes(scan, scene.sensor_side)), 1):
        for column, (piece, center_mm, size_mm) in enumerate(members, 1):
            result = detector.inspect_with(examine, piece.scan, source, maps)
            if result.point_scores is not None:
                scores[piece.rows] = np.fmax(scores[piece.rows], result.point_scores)
            place = {"part": len(parts) + 1, "row": row, "column": column, "center_mm": center_mm, "size_mm": size_mm}
            parts.append(PartResult.model_validate({**dict(result), "point_scores": None, **place}))
    summary = _summarise(parts, source)
    summary.point_scores = resampled.to_input(scores) if maps else None
    return Tray(parts, summary)


def _picture_axes(scan: Scan, sensor_side: int | None) -> Array:
    """Whether x runs to the right in the scan's picture, and y down, as 1 or -1. A cloud is seen from its sensor."""
    if isinstance(scan, HeightMap):
        return np.asarray(np.sign([scan.camera.x_step_mm, scan.camera.y_step_mm]))
    return np.array([1, -1 if sensor_side == 1 else 1])


def _locate(piece: Piece, detector: Detector) -> _Found:
    columns_mm = np.compress(piece.standing, piece.scan.points_mm(detector.bank.settings.unit), axis=0).T.copy()
    low_mm, high_mm = np.fmin.reduce(columns_mm, axis=1), np.fmax.reduce(columns_mm, axis=1)
    return _Found(piece, ((low_mm + high_mm) / 2).round(3), high_mm - low_mm)


def _reading_order(found: list[_Found], axes: Array) -> list[list[_Found]]:
    """A row takes the parts whose middles lie beside its last one, so that it may slope as a turned tray's does."""
    rows: list[list[_Found]] = []
    for part in sorted(found, key=lambda part: axes[0] * part.center_mm[0]):
        offsets_mm = [abs(part.center_mm[1] - row[-1].center_mm[1]) for row in rows]
        nearest = int(np.argmin(offsets_mm)) if rows else None
        if nearest is not None and offsets_mm[nearest] < max(part.size_mm[1], rows[nearest][-1].size_mm[1]) / 2:
            rows[nearest].append(part)
        else:
            rows.append([part])
    return sorted(rows, key=lambda row: axes[1] * np.mean([part.center_mm[1] for part in row]))


def _summarise(parts: list[PartResult], source: str) -> Result:
    if not parts:
        return Result(source=source, verdict="empty", reason="no part in view")
    numbers = {verdict: [str(part.part) for part in parts if part.verdict == verdict] for verdict in _WORST_FIRST}
    counts = [
        f"{len(those)} {verdict}" + ("" if verdict == "pass" else f" ({', '.join(those)})")
        for verdict, those in numbers.items()
        if those
    ]
    return Result(
        source=source,
        verdict=next(verdict for verdict, those in numbers.items() if those),
        reason=", ".join(counts),
        score=max((part.score for part in parts if part.score is not None), default=None),
        defects=[defect for part in parts for defect in part.defects],
        points=sum(part.points for part in parts),
        latency_ms=sum(part.latency_ms for part in parts),
    )
