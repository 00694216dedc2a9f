"""The whole product on the simulated line: export, calibrate, serve, and compare the verdicts with the truth."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import Trt3dadError
from trt3dad.export import export_engines
from trt3dad.io.heatmap import render_heatmap
from trt3dad.runtime.devices import DeviceName
from trt3dad.runtime.scan import DepthFrame
from trt3dad.serve.records import Judged
from trt3dad.serve.service import open_service
from trt3dad.serve.settings import StationSettings, station_settings
from trt3dad.serve.sources.base import Source, paced
from trt3dad.serve.sources.simulated import FRAMES_PER_S
from trt3dad.serve.terminal import VERDICT_STYLES, live_status
from trt3dad.sim.line import Line, PartKind

GOOD_SCANS = 8
TIMED_PARTS, TIMED_FRAMES = 10, 60
_KINDS: dict[PartKind, str] = {"good": "good", "dented": "dented", "undrilled": "undrilled", "wrong": "wrong part"}
_MIX: tuple[PartKind, ...] = ("good",) * 7 + ("dented", "undrilled", "wrong")


def run_demo(out: Path, parts: int, engines: Path | None, device: DeviceName) -> bool:
    """Whether every bad part was rejected."""
    console, line = Console(highlight=False), Line(mix=_MIX)
    bank_path, picture_path = out / "bracket.bank", out / "heatmap.png"
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Trt3dadError(f"cannot make {out} ({error.strerror}); choose another folder with --out") from error

    console.print("[bold]1. Export[/] the image encoder, unless it is there")
    export_engines(engines, report=lambda step: console.print(Text(f"   {step}", "dim")))
    console.print(f"[bold]2. Calibrate[/] on the empty belt and {GOOD_SCANS} good brackets")
    bank = calibrate(line.references(GOOD_SCANS), background=line.empty_frames(), engines=engines, device=device)
    bank.save(bank_path)

    console.print(f"[bold]3. Serve[/] {parts} parts on a moving belt, seen by a simulated 640x480 depth camera")
    settings = station_settings(
        banks=[bank_path], engines=engines, device=device, once=True, http={"port": 0}, history={"folder": out}
    )
    truths, results = _run_belt(settings, line, parts, console)
    console.print(f"[bold]4. Time[/] {TIMED_FRAMES} frames, each with a part, as fast as they can be judged")
    frames_per_s, description = _time_frames(settings, line)

    console.print()
    console.print(_table(truths, results))
    console.print(Text.assemble((f"{frames_per_s:.1f} frames a second", "bold"), f" on {description}"), soft_wrap=True)
    rejects = [(kind, judged) for kind, judged in zip(truths, results, strict=False) if judged.scan is not None]
    if rejects:
        _, pictured = min(rejects, key=lambda pair: (pair[0] != "dented", pair[1].record.verdict != "reject"))
        assert pictured.scan is not None
        render_heatmap(pictured.scan, pictured.record, bank.settings.unit).save(picture_path)
        console.print(Text(f"Heat map of part {pictured.record.part}: {picture_path}"), soft_wrap=True)
    command = ["trt3dad", "serve", str(bank_path), "--source", "sim", *(["--engines", str(engines)] if engines else [])]
    console.print(Text(f"To watch the line in a browser, run:\n   {shlex.join(command)}"), soft_wrap=True)
    verdicts = [judged.record.verdict for judged in results]
    return len(verdicts) == parts and all(
        v == "reject" for kind, v in zip(truths, verdicts, strict=True) if kind != "good"
    )


def _run_belt(
    settings: StationSettings, line: Line, parts: int, console: Console
) -> tuple[list[PartKind], list[Judged]]:
    truths: dict[int, PartKind] = {}
    results: list[Judged] = []

    def timed_frames() -> Iterator[tuple[float, DepthFrame]]:
        for number, shot in enumerate(line.belt(parts, stock=_stock(parts))):
            truths.update((part.number, part.kind) for part in shot.parts)
            yield number / FRAMES_PER_S, shot.frame

    def keep(judged: Judged) -> None:
        """One scan and map are enough for the picture."""
        if judged.record.origin == "part":
            pictured = any(
                kept.scan is not None and truths.get(index) == "dented" for index, kept in enumerate(results)
            )
            bare = judged._replace(scan=None, record=judged.record.model_copy(update={"point_scores": None}))
            results.append(bare if pictured else judged)

    with open_service(settings, Source("sim", lambda: paced(timed_frames()), live=False, reopens=False)) as service:
        console.print(f"   live at {service.url}", style="dim")
        service.station.wants_maps = lambda: True
        service.station.listeners.append(keep)
        with live_status(service, console):
            service.station.run()
    return list(truths.values()), results


def _stock(parts: int) -> int:
    """Few specimens, since rendering one takes far longer than inspecting it. Each ten hold every kind."""
    return 20 if parts > 10 else 10


def _time_frames(settings: StationSettings, line: Line) -> tuple[float, str]:
    frames = [shot.frame for shot in line.single_parts(TIMED_PARTS, stock=TIMED_PARTS)]
    source = Source("sim", lambda: islice(cycle(frames), TIMED_PARTS + TIMED_FRAMES), live=False, parts_move=False)
    times_s: list[float] = []
    with open_service(settings, source) as service:
        service.station.listeners.append(lambda _: times_s.append(time.perf_counter()))
        service.station.run()
    return TIMED_FRAMES / (times_s[-1] - times_s[-1 - TIMED_FRAMES]), service.station.description


def _table(truths: list[PartKind], results: list[Judged]) -> Table:
    table = Table("Truth", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("Parts", "pass", "reject", "other", "Score"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("For example")
    for kind, name in _KINDS.items():
        records = [judged.record for truth, judged in zip(truths, results, strict=False) if truth == kind]
        counts, scores = Counter(r.verdict for r in records), [r.score for r in records if r.score is not None]
        table.add_row(
            name,
            str(truths.count(kind)),
            *(Text(str(counts[v]), VERDICT_STYLES[v] if counts[v] else "dim") for v in ("pass", "reject")),
            str(truths.count(kind) - counts["pass"] - counts["reject"]),
            f"{min(scores):.1f}–{max(scores):.1f}" if scores else "",
            Text(next((record.reason.split(";")[0] for record in records if record.reason), "")),
        )
    table.caption, table.caption_justify = (
        f"A score over 1 is a reject. The belt repeats {_stock(len(truths))} specimens, with fresh noise.\n",
        "left",
    )
    return table
