from pathlib import Path
from typing import Annotated

import typer

from trt3dad.cli.options import CameraFile, Device, Engines, Json, Preset, UnitName


def command(
    data: Annotated[
        Path, typer.Argument(help="A folder with good/ and bad/, a published data set, or shapes by class.")
    ],
    bank: Annotated[Path | None, typer.Option(help="Judge with this bank instead of calibrating on the set.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a one-file HTML report.")] = None,
    preset: Preset = "default",
    checks: Annotated[str | None, typer.Option(help="Some of identity,surface,shape.")] = None,
    unit: Annotated[UnitName | None, typer.Option(help="Of the clouds. Default: m.")] = None,
    camera: CameraFile = None,
    references: Annotated[int | None, typer.Option(min=1, help="Use at most this many. Shapes: 1, 3 and 5.")] = None,
    parts: Annotated[str, typer.Option(help="Only these parts of a data set, with commas between.")] = "",
    turned: Annotated[bool, typer.Option("--turned", help="Shapes by class: turn each one at random.")] = False,
    seeds: Annotated[int, typer.Option(min=1, help="Shapes by class: draws of references.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Shapes by class: the first draw's seed.")] = 0,
    engines: Engines = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure AUROC, false rejects and escapes on labelled scans."""
    from trt3dad.bench.accuracy import fewshot
    from trt3dad.bench.accuracy.evaluate import evaluate
    from trt3dad.bench.accuracy.layouts import Reading, find_parts
    from trt3dad.bench.accuracy.report import REPORT_FILE, evaluation_sections, write_report
    from trt3dad.bench.accuracy.summary import Summary
    from trt3dad.bench.names import chosen_names
    from trt3dad.bench.progress import progress_bar
    from trt3dad.io.cameras import read_camera
    from trt3dad.runtime.bank import Bank
    from trt3dad.runtime.files import check_output
    from trt3dad.runtime.settings import Settings

    if bank and (checks or unit or references or preset != "default"):
        raise typer.BadParameter("a bank fixes its preset, checks, unit and references; leave those options out")
    if report:
        check_output(report, REPORT_FILE)
    settings = Settings.preset(preset, unit=unit or "m")
    if checks:
        settings = settings.changed(checks=chosen_names(checks, Settings().checks, "check"))
    taught = Bank.load(bank) if bank else settings

    summary: Summary | fewshot.FewShot
    with progress_bar("Evaluating") as progress:
        if fewshot.holds_shapes(data):
            if bank or checks or parts:
                raise typer.BadParameter("shapes by class take no --bank, --checks or --parts")
            shapes, shots = fewshot.read_shapes(data), [references] if references else fewshot.SHOTS
            draws = range(seed, seed + seeds)
            summary = fewshot.few_shot(shapes, settings, draws, shots, turned, engines, device, progress)
            tables = [summary.table()]
            sections = [tables[0].html()]
        else:
            if turned:
                raise typer.BadParameter("--turned is for shapes by class")
            lens = read_camera(camera) if camera else taught.camera if isinstance(taught, Bank) else None
            found = find_parts(data, Reading(lens, 0 if bank else references), parts.replace(",", " ").split())
            results = evaluate(found, taught, engines, device, report is not None, progress)
            summary = Summary.of(results)
            tables, sections = summary.tables(), evaluation_sections(results, summary)
    print(summary.model_dump_json() if as_json else "\n".join(table.markdown() for table in tables))
    if report:
        judge = f"the bank {bank.name}" if bank else f"the {preset} preset, checking {', '.join(settings.checks)}"
        write_report(report, f"Evaluation of {data.resolve().name}", f"Judged by trt3dad with {judge}.", sections)
