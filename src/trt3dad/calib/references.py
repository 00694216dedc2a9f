"""The good scans that a bank is built from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from trt3dad.errors import BankError, ScanError
from trt3dad.io.scans import printable, read_scan
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.devices import Device
from trt3dad.runtime.framing import MARGIN_PIXELS
from trt3dad.runtime.geometry.cloud import Cloud
from trt3dad.runtime.geometry.ingest import Ingest, RawPoints
from trt3dad.runtime.part import Part
from trt3dad.runtime.scan import PointCloud, Scan, as_scan, picture_of
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.sensor import SensorModel
from trt3dad.runtime.settings import Settings

ScanLike: TypeAlias = Scan | Array | str | Path
FEWEST_REFERENCE_POINTS = 300


@dataclass(frozen=True)
class Inputs:
    """Scans that are read when they are needed, so that any number of files fits in memory."""

    scans: Sequence[ScanLike]
    camera: AnyCamera | None
    names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.scans)

    def name(self, index: int) -> str:
        if self.names:
            return self.names[index]
        scan = self.scans[index]
        return printable(str(scan)) if isinstance(scan, str | Path) else f"scan {index + 1}"

    def read(self, index: int) -> Scan:
        scan = self.scans[index]
        try:
            return read_scan(scan, self.camera) if isinstance(scan, str | Path) else as_scan(scan, self.camera)
        except ScanError as error:
            raise BankError(str(error) if isinstance(scan, str | Path) else f"{self.name(index)}: {error}") from error


def make_reference(device: Device, name: str, scan: Scan, scene: Scene, settings: Settings) -> Reference:
    try:
        scan = scene.resample(scan).scan
        raw = Ingest(device, settings.unit, settings.remove_strays)(scene.isolate(scan))
        cloud = None if raw is None else Cloud.clean(device, raw, None)
    except ScanError as error:
        raise BankError(f"{name}: {error}") from error
    if cloud is None or len(cloud) < FEWEST_REFERENCE_POINTS:
        raise BankError(
            f"{name} leaves {len(cloud or ())} distinct points of the part, and a good scan needs "
            f"{FEWEST_REFERENCE_POINTS}; leave it out, or check --unit, --max-depth and the background"
        )
    points_mm = np.ascontiguousarray(device.download(cloud.grid.points)[:, :3])
    camera = None if isinstance(scan, PointCloud) else scan.camera
    backdrop_mm = _backdrop_mm(scan, cloud, points_mm, settings)
    return Reference(
        name, points_mm, cloud.origin_mm, camera, picture=picture_of(scan), backdrop_mm=backdrop_mm.astype(np.float32)
    )


def _backdrop_mm(scan: Scan, cloud: Cloud, points_mm: Array, settings: Settings) -> Array:
    """What was measured near the part and is not the part, as far out as a view of it reaches."""
    others = np.isnan(cloud.in_input_order(cloud.grid.device.zeros(len(cloud))))
    if isinstance(scan, PointCloud):
        near_mm = scan.points_mm(settings.unit)[others] - cloud.origin_mm
        return np.asarray(near_mm[np.linalg.norm(near_mm, axis=1) < 1.5 * np.linalg.norm(points_mm, axis=1).max()])
    own, near = ~others.reshape(scan.valid().shape), np.zeros(scan.valid().shape, bool)
    margin = 3 * MARGIN_PIXELS + len(cloud) ** 0.5 / 50
    spans = (np.flatnonzero(own.any(axis=axis)) for axis in (1, 0))
    near[tuple(slice(max(int(span[0] - margin), 0), int(span[-1] + margin)) for span in spans)] = True
    return np.asarray(scan.points_mm()[(near & scan.valid() & ~own).ravel()] - cloud.origin_mm)


def halves(reference: Reference) -> list[Reference]:
    """Two sparser scans of the same part, which stand in for each other's held-out scan when there is only one."""
    first = np.random.default_rng(0).random(len(reference.points_mm)) < 0.5
    return [replace(reference, points_mm=reference.points_mm[half]) for half in (first, ~first)]


def raw_points(device: Device, reference: Reference) -> RawPoints:
    raw = Ingest(device, "mm", drop_flying_pixels=False)(PointCloud(reference.points_mm))
    assert raw is not None
    return replace(raw, origin_mm=raw.origin_mm + reference.origin_mm)


@dataclass(frozen=True)
class Preparer:
    """Prepares references exactly as the detector prepares scans. Parts are large, so they are not kept."""

    device: Device
    sensor: SensorModel
    settings: Settings

    def part(self, reference: Reference) -> Part:
        try:
            backdrop = PointCloud(reference.backdrop_mm + reference.origin_mm, "mm")
            return Part.prepare(
                self.device,
                raw_points(self.device, reference),
                reference.camera,
                self.sensor,
                self.settings,
                backdrop,
                reference.picture,
            )
        except ScanError as error:
            raise BankError(f"{reference.name}: {error}") from error
