"""trt3dad inspect"""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from trt3dad.cli.options import CameraFile, Device, Engines, Json, scan_files

_COLOURS = {"pass": "green", "reject": "red", "empty": "yellow", "invalid": "yellow"}


def command(
    bank: Annotated[Path, typer.Argument(metavar="BANK", help="A bank made by calib.")],
    scans: Annotated[list[Path], typer.Argument(metavar="SCAN_OR_FOLDER...", help="Each file is one part.")],
    each_part: Annotated[bool, typer.Option("--each-part", help="Each file is a tray or a scatter of parts.")] = False,
    json: Json = False,
    maps: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each scan's point scores as NPY, PLY and PNG.")
    ] = None,
    camera: CameraFile = None,
    engines: Engines = None,
    device: Device = "auto",
) -> None:
    """Judge scans. Exits with 0 if all pass, 1 on any reject, and otherwise 3 if one could not be judged."""
    from trt3dad import Detector, read_camera
    from trt3dad.io.judging import inspect_files
    from trt3dad.runtime.result import PartResult

    files, intrinsics, verdicts = scan_files(scans), read_camera(camera) if camera else None, Counter[str]()
    with Detector.load(bank, engines, device) as detector:
        print(f"on {detector.description}", file=sys.stderr)
        for result in inspect_files(detector, files, intrinsics, maps, each_part):
            verdicts[result.verdict] += 1
            if json:
                print(result.model_dump_json(), flush=True)
                continue
            score = "-" if result.score is None else f"{result.score:.2f}"
            reason = result.reason.removeprefix(f"{result.source}: ")
            verdict = typer.style(f"{result.verdict:<7}", _COLOURS[result.verdict], bold=True)
            name = result.source
            if isinstance(result, PartResult):
                x_mm, y_mm, _ = result.center_mm
                name += f" #{result.part} (row {result.row}, column {result.column}, at {x_mm:.0f}, {y_mm:.0f} mm)"
            typer.echo(f"{verdict} {score:>6}  {name}{f': {reason}' if reason else ''}")
    if verdicts.total() > 1 and not json:
        print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    raise typer.Exit(1 if verdicts["reject"] else 0 if verdicts["pass"] == verdicts.total() else 3)
