"""The command line. Each command parses, calls one function and prints; heavy imports wait until it runs."""

import sys
import traceback

import typer

from trt3dad.cli import (
    benchmark,
    calib,
    demo,
    doctor,
    eval,
    export,
    history,
    info,
    inspect,
    profile,
    serve,
    spec,
    synth,
)
from trt3dad.errors import Trt3dadError

app = typer.Typer(
    help="Few-shot 3D inspection: the right object, a sound surface, and where it is off, in mm.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _module in (demo, export, calib, spec, inspect, serve, info, doctor, profile, benchmark, eval, synth):
    app.command(_module.__name__.rpartition(".")[2])(_module.command)
app.add_typer(history.command, name="history")


def main() -> None:
    """Whatever goes wrong exits with 2, since 1 means a reject."""
    try:
        app()
    except Trt3dadError as error:
        print(f"trt3dad: {error}", file=sys.stderr)
    except MemoryError:
        print("trt3dad: out of memory; close other programs, or crop the scans", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    except SystemExit as stop:
        if not isinstance(stop.__context__, OSError | typer.Abort):  # Typer gives 1 for a closed pipe and an abort
            raise
    sys.exit(2)
