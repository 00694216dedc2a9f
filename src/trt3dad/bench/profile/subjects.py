"""What can be profiled: a bank, and scans held in memory to put through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import list_scans, read_scan
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.devices import DeviceName
from trt3dad.runtime.scan import PointCloud, Scan
from trt3dad.runtime.settings import Settings
from trt3dad.sim.line import Line
from trt3dad.sim.parts import build_part
from trt3dad.sim.samples import Conditions, Sampler

MOST_SCANS = 40
_MOST_POINTS = 30_000_000  # in all the scans together
_REFERENCES = 5


@dataclass(frozen=True)
class Subject:
    name: str
    bank: Bank
    scans: Sequence[Scan]


def simulated_line(settings: Settings, engines: Path | None, device: DeviceName) -> Subject:
    line = Line()
    bank = calibrate(
        line.references(),
        settings=settings,
        camera=line.camera,
        background=line.empty_frames(),
        engines=engines,
        device=device,
    )
    frames = [shot.frame for shot in line.single_parts(MOST_SCANS, stock=MOST_SCANS)]
    return Subject(f"the simulated line, {line.camera.width}x{line.camera.height}", bank, frames)


def simulated_clouds(points: int, settings: Settings, engines: Path | None, device: DeviceName) -> Subject:
    """Good parts, each a different copy in a different pose."""
    sampler = Sampler(build_part("bracket"), Conditions(points=points))
    references = [sampler.sample((0, number)).scan for number in range(_REFERENCES)]
    bank = calibrate(references, settings=settings, engines=engines, device=device)
    scans = [sampler.sample((1, number)).scan for number in range(min(10, _MOST_POINTS // points))]
    return Subject(f"simulated clouds of {points:,} points", bank, scans)


def from_files(bank: Bank, paths: Sequence[Path], camera: AnyCamera | None) -> Subject:
    scans: list[Scan] = []
    for file in list_scans(paths).files[:MOST_SCANS]:
        if sum(map(len, scans)) < _MOST_POINTS:
            scans.append(read_scan(file, camera or bank.camera))
    return Subject(f"{len(scans)} scan file{'s' * (len(scans) > 1)}", bank, scans)


def from_source(bank: Bank, source: str, camera: AnyCamera | None, topic: str | None) -> Subject:
    from trt3dad.serve.sources.collect import first_scans

    scans = first_scans(source, MOST_SCANS, camera, topic)
    return Subject(f"{len(scans)} scans from {source}", bank, scans)


def own_references(bank: Bank) -> Subject:
    scans = [PointCloud(reference.points_mm + reference.origin_mm, "mm") for reference in bank.references]
    if not scans:
        raise Trt3dadError("the bank keeps no scans; give some: trt3dad profile BANK SCAN_OR_FOLDER")
    return Subject("the bank's own good scans, without their surroundings", bank, scans[:MOST_SCANS])
