"""Checks this checkout on a real GPU, and writes the tables for docs/gpu.md, which says how to prepare a bare host.

Needs the driver, nvcc and numpy; no network, TensorRT or weights. Exits with 1 if anything disagrees.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trt3dad.bench.tables import Table

_WARM_UP = 3  # inspections, after which every graph has been captured
CHECKOUT = Path(__file__).resolve().parents[1]
SANITIZERS = ("memcheck", "racecheck", "synccheck")
SANITIZER_LIMIT_S = 50


def unpack(wheels: Path | None, site: Path) -> None:
    """Makes the checkout and the carried wheels importable here and in child processes, without pip."""
    for wheel in wheels.glob("*.whl") if wheels else ():
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    sys.path[:0] = [str(CHECKOUT / "src"), str(site)]
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)


def compare(engines: Path, points: int) -> tuple[list["Table"], list[str]]:
    from trt3dad.bench.selftest import compare_with_cpu, score_gap
    from trt3dad.bench.tables import Table

    found = compare_with_cpu(engines, points)
    kernels = [(kernel, f"{share:.2%}") for kernel, share in found.kernels.items()]
    inspections = [
        (cpu.source, cpu.verdict, gpu.verdict, f"{score_gap(cpu, gpu):.4f}") for cpu, gpu in found.inspections
    ]
    return [
        Table("Kernels against the CPU", ("Kernel", "Outputs that match"), kernels),
        Table(f"Inspections of {points:,} points", ("Scan", "CPU", "GPU", "Worst gap, in limits"), inspections),
    ], found.faults


def sanitize(engines: Path, out: Path) -> tuple[list["Table"], list[str]]:
    from trt3dad.bench.tables import Table
    from trt3dad.runtime.devices.cubins import find_tool

    sanitizer = find_tool("compute-sanitizer")
    if sanitizer is None:
        return [Table("compute-sanitizer", ("Tool", "Outcome"), [("all", "NOT RUN: it is not installed")])], []

    def outcome(tool: str) -> str:
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", sys.executable, __file__]
        with (out / f"{tool}.log").open("w") as log:
            try:
                done = subprocess.run(
                    [*command, "--exercise", engines], stdout=log, stderr=log, timeout=SANITIZER_LIMIT_S
                )
            except subprocess.TimeoutExpired:
                return f"stopped unfinished after {SANITIZER_LIMIT_S} s: see {log.name}"
        return f"failed: see {log.name}" if done.returncode else "clean"

    rows = [(tool, outcome(tool)) for tool in SANITIZERS]
    faults = [f"{tool} {text}" for tool, text in rows if text != "clean"]
    return [Table("compute-sanitizer", ("Tool", "Outcome"), rows)], faults


def time_stages(engines: Path, preset: str, sizes: list[int], repeats: int) -> tuple[list["Table"], list[str]]:
    from trt3dad.bench.selftest import differences, project_part, trials
    from trt3dad.bench.tables import Table
    from trt3dad.runtime.detector import Detector
    from trt3dad.runtime.devices import CpuDevice, CudaDevice

    columns, faults = [], []
    with CpuDevice() as cpu, CudaDevice(engines) as gpu:
        for points in sizes:
            trial = next(trial for trial in trials(points) if trial.name.startswith(preset))
            bank, source = trial.bank(engines, cpu), f"{trial.name}, {points:,} points"
            with Detector(bank, engines, cpu) as reference, Detector(bank, engines, gpu) as detector:
                gpu.exact_stages = False
                results = [detector.inspect(trial.good) for _ in range(_WARM_UP + repeats)][_WARM_UP:]
                gpu.exact_stages = True
                staged = [detector.inspect(trial.good) for _ in range(_WARM_UP + repeats)][_WARM_UP:]
                faults += differences([(reference.inspect(trial.good, source=source), results[-1])])
            if len({result.score for result in results}) > 1:
                faults.append(f"{source}: the same scan gave different scores")
            runs = [
                {**timed.stage_ms, "whole inspection": result.latency_ms}
                for timed, result in zip(staged, results, strict=True)
            ]
            for run in runs:
                project_part(gpu, points, trial.settings.identity.tower)
                run["projection, apart"] = gpu.take_spans()[-1].duration_ms
            columns.append({stage: statistics.median(run[stage] for run in runs) for stage in runs[0]})
    rows = [(stage, *(f"{column[stage]:.2f}" for column in columns)) for stage in columns[0]]
    header = ("Stage", *(f"{points:,} points" for points in sizes))
    note = f"Median of {repeats}. Transfers are included, and the image encoder is not."
    return [Table(f"Milliseconds on {gpu.description}, {preset} preset", header, rows, note)], faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, help="a folder of carried wheels")
    parser.add_argument("--out", type=Path, default=CHECKOUT / "build/gpu-check", help="gets the report and the logs")
    parser.add_argument("--points", type=int, default=20_000, help="in each scan that is compared")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4_000, 30_000, 500_000], help="scans that are timed")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--prebuilt", action="store_true", help="keep the checkout's CPU kernels as they are built")
    parser.add_argument("--exercise", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.exercise:  # what compute-sanitizer watches
        return 1 if compare(options.exercise, 2000)[1] else 0

    start_s, engines = time.monotonic(), options.out / "engines"
    engines.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site, (options.out / "report.md").open("w", encoding="utf-8") as report:
        unpack(options.wheels, Path(site))
        from trt3dad.errors import Trt3dadError

        def publish(tables: list["Table"], faults: list[str]) -> list[str]:
            for stream in (sys.stdout, report):
                print(*(table.markdown() for table in tables), *faults, sep="\n", end="\n\n", file=stream, flush=True)
            return faults

        if not options.prebuilt:
            subprocess.run([sys.executable, CHECKOUT / "hatch_build.py"], check=True)
        try:
            faults = publish(*compare(engines, options.points))
            for preset in ("default", "paper"):
                faults += publish(*time_stages(engines, preset, options.sizes, options.repeats))
            faults += publish(*sanitize(engines, options.out))
        except Trt3dadError as error:
            faults = publish([], [str(error)])
        publish([], [f"{'FAILED' if faults else 'Passed'} in {time.monotonic() - start_s:.0f} s."])
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
