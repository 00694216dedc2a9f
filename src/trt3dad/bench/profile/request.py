"""From what was asked for on the command line to the runs that answer it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from rich.console import Console

from trt3dad.bench.names import chosen_names
from trt3dad.bench.profile import subjects
from trt3dad.bench.profile.display import PLOT_FILE, plot_sweep
from trt3dad.bench.profile.measure import Plan, measure
from trt3dad.bench.profile.report import Profile
from trt3dad.bench.profile.trace import TRACE_FILE, write_trace
from trt3dad.errors import Trt3dadError, needs_extra
from trt3dad.io.cameras import read_camera
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.files import check_output
from trt3dad.runtime.result import CheckName
from trt3dad.runtime.scan import MAX_POINTS
from trt3dad.runtime.settings import PresetName, Settings

_FEWEST_POINTS = 1000


@dataclass(frozen=True)
class Request:
    bank: Path | None = None
    scans: Sequence[Path] = ()
    source: str | None = None
    topic: str | None = None
    camera: Path | None = None
    preset: PresetName = "default"
    checks: str | None = None
    sweep: str | None = None
    trace: Path | None = None
    plot: Path | None = None

    def __post_init__(self) -> None:
        if self.bank and (self.sweep or self.checks or self.preset != "default"):
            raise Trt3dadError("--sweep, --checks and --preset teach a bank of their own; leave out BANK")
        if self.source and (self.scans or not self.bank):
            raise Trt3dadError("--source needs a bank and no scan files: trt3dad profile BANK --source SOURCE")
        if self.plot and (not self.sweep or self.plot.suffix.lower() not in (".png", ".svg", ".pdf")):
            raise Trt3dadError("--plot draws a sweep as PNG, SVG or PDF: --sweep 4k,30k,500k --plot sweep.png")

    def sizes(self) -> list[int]:
        sizes = set()
        for word in [] if self.sweep is None else re.split(r"[,\s]+", self.sweep.strip().lower()):
            number = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([km]?)", word)
            size = round(float(number[1]) * {"": 1, "k": 1e3, "m": 1e6}[number[2]]) if number else 0
            if not _FEWEST_POINTS <= size <= MAX_POINTS:
                raise Trt3dadError(f"--sweep takes sizes from 1k to {MAX_POINTS // 10**6}m, as in 4k,30k; not {word!r}")
            sizes.add(size)
        return sorted(sizes)


def run_profiles(request: Request, plan: Plan, budget_ms: float | None) -> list[Profile]:
    """Also writes the trace and the plot."""
    if request.trace:
        check_output(request.trace, TRACE_FILE)
    if request.plot:
        check_output(request.plot, PLOT_FILE)
        with needs_extra("bench"):  # better said before the run than after it
            import matplotlib  # noqa: F401
    # Plain lines, since a spinner's thread would take time from the run.
    console, profiles, runs = Console(stderr=True, markup=False, highlight=False, style="dim"), [], {}
    console.quiet = not console.is_terminal
    console.print("Preparing the bank and the scans")
    for subject in _subjects(request, plan):
        console.print(f"Timing {subject.name}")
        profile, inspections = measure(subject, plan)
        profiles.append(profile)
        runs[subject.name] = inspections
    try:
        if request.trace:
            write_trace(request.trace, runs)
        if request.plot:
            plot_sweep(request.plot, profiles, budget_ms)
    except OSError as error:
        raise Trt3dadError(f"the trace or the plot cannot be written ({error}); choose another path") from error
    return profiles


def _subjects(request: Request, plan: Plan) -> Iterator[subjects.Subject]:
    if request.bank:
        bank, camera = Bank.load(request.bank), read_camera(request.camera) if request.camera else None
        if request.source:
            yield subjects.from_source(bank, request.source, camera, request.topic)
        else:
            yield subjects.from_files(bank, request.scans, camera) if request.scans else subjects.own_references(bank)
        return
    settings = Settings.preset(request.preset)
    if request.checks is not None:
        settings = settings.changed(checks=chosen_names(request.checks, get_args(CheckName), "check"))
    if request.sweep is None:
        yield subjects.simulated_line(settings, plan.engines, plan.device)
    for points in request.sizes():
        yield subjects.simulated_clouds(points, settings, plan.engines, plan.device)
