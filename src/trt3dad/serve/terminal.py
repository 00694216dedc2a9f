"""A station in the terminal: a line for each result on standard output, and a live status line on standard error."""

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from trt3dad.serve.health import Health
from trt3dad.serve.losses import reporting_losses
from trt3dad.serve.memory import share_one_heap
from trt3dad.serve.outputs.lines import LineWriter
from trt3dad.serve.records import Judged, Record
from trt3dad.serve.service import Service, StopSignals, open_service
from trt3dad.serve.settings import StationSettings

GPU_HUNG_S = 60.0
VERDICT_STYLES = {"pass": "green", "reject": "red", "empty": "dim", "invalid": "yellow"}
_ANSI_COLOURS = {"pass": 32, "reject": 31, "empty": 2, "invalid": 33}
_MODES = {"frame": "one verdict a scan", "part": "one verdict a part", "trigger": "one verdict a trigger"}


def serve_in_terminal(settings: StationSettings, as_json: bool) -> None:
    console, to_terminal = Console(stderr=True, highlight=False, soft_wrap=True), sys.stdout.isatty()
    # A line that shares the terminal with the status line erases it first; the next refresh draws it again.
    erase = "\r\x1b[2K" if to_terminal and console.is_terminal else ""
    # The inspection thread takes the interpreter back after every kernel; by default it could wait 5 ms each time.
    sys.setswitchinterval(0.0005)
    share_one_heap()
    with StopSignals() as signals, reporting_losses() as losses, open_service(settings) as service:
        station = service.station
        signals.attach(station)
        lines = LineWriter(sys.stdout.fileno(), station.health, station.stop)
        losses["lines that standard output never took"] = lambda: lines.finish(
            give_up=lambda: signals.received or "inspection" in station.health.faults()
        )
        coloured = to_terminal and not console.no_color

        def show(judged: Judged) -> None:
            if as_json:
                lines.write(erase + judged.json)
            elif not judged.idle:
                lines.write(erase + _result_line(judged.record, coloured, settings.mixed))

        station.listeners.append(show)
        types = f"{len(station.banks.types)} mixed types" if settings.mixed else station.banks.active.name
        what = f"{types} on {station.description}; {_MODES[station.mode]} from {settings.source}"
        console.print(Text(f"{_plain(what)}\nLive page: {service.url}"))
        # A full collection would walk every imported object, and hold up the frame that it falls in.
        gc.collect()
        gc.freeze()
        if station.banks.device == "cuda":
            threading.Thread(target=_end_if_hung, args=[station.health], name="watchdog", daemon=True).start()
        with live_status(service, console):
            station.run()
    console.print(Text.assemble("Stopped: ", _counts(service)))


def _end_if_hung(health: Health) -> None:
    """A wait for a GPU that hangs cannot be broken off, so only the process's end gets the line a new one."""
    while time.monotonic() - health.beat_s < GPU_HUNG_S:
        if health.stopping:
            return
        time.sleep(1)
    print(f"trt3dad: the GPU has not answered for {GPU_HUNG_S:.0f} s; the station stops", file=sys.stderr, flush=True)
    os._exit(2)


@contextmanager
def live_status(service: Service, console: Console) -> Iterator[None]:
    """In a terminal, a line that updates itself. In a log, a line whenever a fault comes or goes."""
    if console.is_terminal:
        with Live(get_renderable=lambda: _status_line(service), console=console, transient=True, redirect_stdout=False):
            yield
        return
    finished = threading.Event()

    def log_faults() -> None:
        logged = ""
        while not finished.wait(0.5):
            if (faults := "; ".join(service.station.health.faults().values())) != logged:
                console.print(Text(f"Fault: {_plain(faults)}" if faults else "Recovered"))
                logged = faults

    threading.Thread(target=log_faults, name="log", daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _status_line(service: Service) -> Text:
    figures, health = service.tally.figures(), service.station.health
    line = Text(no_wrap=True, overflow="ellipsis")
    if faults := health.faults():
        line.append(_plain(next(iter(faults.values()))) + "  ", "bold yellow")
    line.append(_counts(service))
    line.append(f"  {figures.frames_per_s:.1f} frames/s")
    line.append(f"  {figures.median_ms:.0f} ms" if figures.median_ms else "")
    return line


def _counts(service: Service) -> Text:
    counts, dropped = service.tally.figures().counts, service.station.health.dropped["frames"]
    parts = [
        Text(f"{count} {verdict}", VERDICT_STYLES[verdict] if count else "dim") for verdict, count in counts.items()
    ]
    return Text(", ").join(parts + ([Text(f"{dropped} frames dropped")] if dropped else []))


def _result_line(record: Record, coloured: bool, names_type: bool) -> str:
    verdict = f"{record.verdict:<7}"
    verdict = f"\x1b[{_ANSI_COLOURS[record.verdict]}m{verdict}\x1b[0m" if coloured else verdict
    name = f"part {record.part}" if record.origin in ("part", "trigger", "plc") else record.source
    score = "" if record.score is None else f"{record.score:.2f}"
    reason = record.reason.removeprefix(f"{name}: ")
    name += f"  {record.bank or '?'}" * names_type
    return f"{verdict} {score:>6}  {_plain(f'{name}  {reason}')}".rstrip()


def _plain(text: str) -> str:
    """A file's name must not move the cursor or start a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
