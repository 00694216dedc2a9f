"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from trt3dad.errors import Trt3dadError

Engines = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Engines folder. Default: TRT3DAD_ENGINES, then the user's cache folder."),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="A device asked for by name is used or refused.")]
UnitName = Literal["m", "mm", "inch"]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")]
Preset = Annotated[Literal["default", "paper"], typer.Option(help="'paper' is each method as published.")]
CameraFile = Annotated[
    Path | None, typer.Option("--camera", metavar="FILE", help="A depth camera's intrinsics, or a height map's steps.")
]


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise Trt3dadError(f"{option} takes numbers with commas between them, not {text!r}") from None


def scan_files(paths: list[Path]) -> list[Path]:
    """The scans among these files and folders. Says what else a folder holds."""
    from trt3dad.io.scans import list_scans, printable

    files, skipped = list_scans(paths)
    if skipped:
        names = ", ".join(printable(path.name) for path in skipped[:5]) + ", ..." * (len(skipped) > 5)
        print(f"skipped {len(skipped)} that are not scans: {names}", file=sys.stderr)
    return files
