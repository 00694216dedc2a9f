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
from trt3dad.runtime.geometry.cloud import Cloud
from trt3dad.runtime.geometry.ingest import Ingest, RawPoints
from trt3dad.runtime.part import Part, Sensing
from trt3dad.runtime.scan import DepthFrame, PointCloud, Scan, as_scan
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings

ScanLike: TypeAlias = Scan | Array | str | Path
FEWEST_REFERENCE_POINTS = 300


@dataclass(frozen=True)
class Inputs:
    """Scans that are read when they are needed, so that any number of files fits in memory."""

    scans: Sequence[ScanLike]
    camera: AnyCamera | None

    def __len__(self) -> int:
        return len(self.scans)

    def name(self, index: int) -> str:
        scan = self.scans[index]
        return printable(Path(scan).name) if isinstance(scan, str | Path) else f"scan {index + 1}"

    def read(self, index: int) -> Scan:
        scan = self.scans[index]
        try:
            return read_scan(scan, self.camera) if isinstance(scan, str | Path) else as_scan(scan, self.camera)
        except ScanError as error:
            raise BankError(str(error) if isinstance(scan, str | Path) else f"{self.name(index)}: {error}") from error


def make_reference(device: Device, name: str, scan: Scan, scene: Scene, settings: Settings) -> Reference:
    try:
        raw = Ingest(device, settings.unit, settings.remove_strays)(scene.isolate(scene.resample(scan).scan))
        cloud = None if raw is None else Cloud.clean(device, raw, None)
    except ScanError as error:
        raise BankError(f"{name}: {error}") from error
    if cloud is None or len(cloud) < FEWEST_REFERENCE_POINTS:
        raise BankError(
            f"{name} leaves {len(cloud or ())} distinct points of the part, and a good scan needs "
            f"{FEWEST_REFERENCE_POINTS}; leave it out, or check --unit, --max-depth and the background"
        )
    points_mm = np.ascontiguousarray(device.download(cloud.grid.points)[:, :3])
    return Reference(name, points_mm, cloud.origin_mm, scan.camera if isinstance(scan, DepthFrame) else None)


def halves(reference: Reference) -> list[Reference]:
    """Two sparser scans of the same part, which stand in for each other's held-out scan when there is only one."""
    first = np.random.default_rng(0).random(len(reference.points_mm)) < 0.5
    return [replace(reference, points_mm=reference.points_mm[half]) for half in (first, ~first)]


def raw_points(device: Device, reference: Reference) -> RawPoints:
    raw = Ingest(device, "mm", drop_flying_pixels=False)(PointCloud(reference.points_mm))
    assert raw is not None
    return replace(raw, origin_mm=raw.origin_mm + reference.origin_mm)


@dataclass(frozen=True)
class Studio:
    """Prepares references exactly as the detector prepares scans. Parts are large, so they are not kept."""

    device: Device
    sensing: Sensing
    settings: Settings

    def part(self, reference: Reference) -> Part:
        try:
            return Part.prepare(
                self.device, raw_points(self.device, reference), reference.camera, self.sensing, self.settings
            )
        except ScanError as error:
            raise BankError(f"{reference.name}: {error}") from error
