import json as json_module
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trt3dad.cli.options import Device, Engines, Json
from trt3dad.errors import Trt3dadError

if TYPE_CHECKING:
    from trt3dad.runtime.files import FileKind

command = typer.Typer(help="Export, report on and replay what `serve` has recorded.", no_args_is_help=True)

Folder = Annotated[Path | None, typer.Option("--history", metavar="FOLDER", help="Default: in the user's data folder.")]
Since = Annotated[datetime | None, typer.Option(help="Only from this local time on.")]
Until = Annotated[datetime | None, typer.Option(help="Only before this local time.")]


@command.command()
def export(
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: standard output.")] = None,
    history: Folder = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write the verdicts as CSV."""
    from trt3dad.serve.archive import CSV_FILE, measurement_names, read_records, write_csv

    _check_span(since, until)
    folder = _folder(history)
    names, records = measurement_names(folder), read_records(folder, since, until)
    if out is None:
        write_csv(records, sys.stdout, names)
        return
    # Excel reads a CSV file as UTF-8 only if it begins with the byte order mark.
    with _writing(out, CSV_FILE, folder) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        count = write_csv(records, file, names)
    print(f"{out}: {count} verdicts")


@command.command()
def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    only: Annotated[str | None, typer.Option("--only", metavar="NAME", help="Only this bank's parts.")] = None,
    history: Folder = None,
    since: Annotated[datetime | None, typer.Option(help="Default: eight hours before --until.")] = None,
    until: Annotated[datetime | None, typer.Option(help="Default: now.")] = None,
) -> None:
    """Write a shift's yield, reasons, defect places and control charts as one HTML file."""
    from trt3dad.serve.trends.report import REPORT_FILE, render_report
    from trt3dad.serve.trends.summary import summarise

    _check_span(since, until)
    folder = _folder_with(history, only)
    with _writing(out, REPORT_FILE, folder) as scratch:
        trends = summarise(folder, since, until, only)
        scratch.write_text(render_report(trends), encoding="utf-8")
    print(f"{out}: {sum(trends.counts)} parts from {trends.since:%Y-%m-%d %H:%M} to {trends.until:%Y-%m-%d %H:%M}")


@command.command()
def scan(record_id: Annotated[int, typer.Argument(metavar="ID", min=0, max=2**62)], history: Folder = None) -> None:
    """Save a result's scan as ID.npz, which `inspect` and `calib` read."""
    from trt3dad.serve.archive import save_scan

    save_scan(_folder(history), record_id, Path(f"{record_id}.npz"))
    print(f"{record_id}.npz")


@command.command()
def replay(
    bank: Path,
    only: Annotated[str | None, typer.Option("--only", metavar="NAME", help="Only this bank's rejects.")] = None,
    history: Folder = None,
    since: Since = None,
    engines: Engines = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Judge the stored rejects again with another bank."""
    from trt3dad.runtime.detector import Detector
    from trt3dad.serve import archive

    _check_span(since, None)
    folder, count, changed = _folder_with(history, only), 0, 0
    with Detector.load(bank, engines=engines, device=device) as detector:
        for record, result in archive.replay(folder, detector, since, only):
            count, changed = count + 1, changed + (result.verdict != record.verdict)
            if json:
                print(json_module.dumps({**result.model_dump(mode="json"), "recorded": record.model_dump(mode="json")}))
            else:
                now = result.verdict if result.score is None else f"{result.verdict} {result.score:.2f}"
                print(f"{record.id}  was {record.verdict} {record.score or 0:.2f}, now {now}  {result.reason}".rstrip())
    print(f"{changed} of {count} stored rejects get another verdict", file=sys.stderr)


def _check_span(since: datetime | None, until: datetime | None) -> None:
    from trt3dad.serve.archive import check_time

    for option, time in (("--since", since), ("--until", until)):
        try:
            check_time(time)
        except ValueError as error:
            raise Trt3dadError(f"{option}: {error}") from error
    if since and until and until <= since:
        raise Trt3dadError("--until is not after --since; for a night shift, give --until the next day's date")


def _folder(chosen: Path | None) -> Path:
    from trt3dad.serve.history.folders import default_folders

    if chosen:
        return chosen
    first, *others = default_folders()
    if others:
        print(f"Reading {first}; --history reads another station's: {', '.join(map(str, others))}", file=sys.stderr)
    return first


def _folder_with(chosen: Path | None, bank: str | None) -> Path:
    from trt3dad.serve.archive import check_bank_name

    folder = _folder(chosen)
    if bank is not None:
        check_bank_name(folder, bank)
    return folder


@contextmanager
def _writing(out: Path, kind: "FileKind", folder: Path) -> Iterator[Path]:
    from trt3dad.runtime.files import check_output, replacing

    # SQLite's side files can be empty, and would then pass for free names.
    check_output(out, kind, (folder.parent if folder.is_file() else folder).glob("history.sqlite*"))
    try:
        with replacing(out) as scratch:
            yield scratch
    except OSError as error:
        raise Trt3dadError(f"cannot write {out} ({error.strerror}); choose another --out") from error
