"""Judging a list of scan files."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trt3dad.errors import ScanError, confined_to_scan
from trt3dad.io.scans import printable, read_scan
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.each_part import inspect_each_part
from trt3dad.runtime.result import PartResult, Result
from trt3dad.runtime.scan import Scan


def inspect_files(
    detector: Detector,
    files: Sequence[Path],
    camera: AnyCamera | None = None,
    maps_folder: Path | None = None,
    each_part: bool = False,
) -> Iterator[Result]:
    """One result for each file or part, in order. `camera` replaces the bank's. An unreadable file is `invalid`."""
    scene, wants_maps = detector.bank.scene, maps_folder is not None
    if maps_folder is not None:
        from trt3dad.io import maps  # Pillow is not needed for a verdict

        stems = maps.choose_stems(maps_folder, files)
    for index, scan in enumerate(read_ahead(files, camera or detector.bank.camera)):
        source, parts = printable(files[index]), list[PartResult]()
        try:
            if isinstance(scan, ScanError):
                raise scan
            with confined_to_scan():
                if each_part:
                    parts, result = inspect_each_part(detector, scan, source=source, maps=wants_maps)
                else:
                    result = detector.inspect(scan, source=source, maps=wants_maps)
                if maps_folder is not None:
                    maps.write_maps(maps_folder, stems[index], scan, result, scene.unit, scene.sensor_side, parts)
        except ScanError as error:
            parts, result = [], Result(source=source, verdict="invalid", reason=str(error))
            if maps_folder is not None:
                maps.remove_maps(maps_folder, stems[index])
        yield from parts or (result,)


def read_ahead(files: Sequence[Path], camera: AnyCamera | None) -> Iterator[Scan | ScanError]:
    """Each file's scan or fault. The next file is read while the caller works on this one."""

    def read(path: Path) -> Scan | ScanError:
        try:
            with confined_to_scan():
                return read_scan(path, camera)
        except ScanError as error:
            return error

    with ThreadPoolExecutor(1, "read-ahead") as reader:
        pending = [reader.submit(read, path) for path in files[:1]]
        for index in range(len(files)):
            pending += [reader.submit(read, path) for path in files[index + 1 : index + 2]]
            yield pending.pop(0).result()
