"""Times each kind of inspection through Python, the CLI and HTTP, small and large. Prints Markdown.

python scripts/interfaces.py [KIND...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trt3dad import Bank, Detector, HeightMap, MixedDetector, calibrate, inspect_each_part, read_scan
from trt3dad.bench.tables import Table
from trt3dad.io.scans import encode_scan
from trt3dad.runtime.scan import Scan
from trt3dad.sim.catalogue import draw_part, scattered
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS

REFERENCES, SCANS, WARM_UP = 4, 8, 2
FINE, PROFILER = SENSORS["fine"], SENSORS["profiler"]
NOTE = (
    "Medians, in ms a scan of good parts. The CLI and HTTP take NPZ files, and Python is timed with and without "
    "reading them. The CLI is `inspect`, or `serve --once` on a folder for mixed types. HTTP is one upload at a time, "
    "with the history on, and takes no trays. The gap is the slower of the two over Python with reading."
)


class Case(NamedTuple):
    banks: list[Bank]
    scans: list[Scan]
    parts: int = 1
    """In each scan."""


def taught(*scanners: Scanner) -> list[Bank]:
    return [
        calibrate([each.sample(n).scan for n in range(REFERENCES)], background=[each.empty_belt(n) for n in range(2)])
        for each in scanners
    ]


def of_belt(*scanners: Scanner) -> Case:
    return Case(taught(*scanners), [scanners[n % len(scanners)].sample(100 + n).scan for n in range(SCANS)])


def frame(width: int, seed: int) -> Case:
    optics = replace(FINE.optics, steps_mm=(FINE.pixel_mm * 640 / width,) * 2, shape=(width * 3 // 4, width))
    return of_belt(Scanner(draw_part("plate", seed, FINE.pixel_mm), replace(FINE, optics=optics)))


def drawing(features: int, seed: int) -> Case:
    part, rng = draw_part("plate", seed, FINE.pixel_mm), np.random.default_rng(seed)
    while len(part.features) < features:
        part = scattered(part, "hole" if len(part.features) % 2 else "pin", 10 * FINE.pixel_mm, rng)
    return of_belt(Scanner(part, FINE))


def height_map(rows: int, seed: int) -> Case:
    optics = replace(PROFILER.optics, steps_mm=(320 / rows,) * 2, shape=(rows, rows // 2))
    return of_belt(Scanner(draw_part("plate", seed, 0.5), replace(PROFILER, optics=optics)))


def tray(parts: int, seed: int) -> Case:
    banks, singles, _ = of_belt(Scanner(draw_part("plate", seed, 0.5), PROFILER))
    places = np.arange(parts).reshape(2, -1)
    grids = [[[singles[(n + at) % SCANS].heights for at in row] for row in places] for n in range(WARM_UP + 2)]
    return Case(banks, [HeightMap(np.block(grid), singles[0].camera) for grid in grids], parts)


def mixed(types: int, seed: int) -> Case:
    parts = [draw_part(("plate", "flange", "assembly")[n % 3], seed + n, FINE.pixel_mm) for n in range(types)]
    case = of_belt(*(Scanner(part, FINE) for part in parts[:WARM_UP]))  # the other types are never on the belt
    return case._replace(banks=case.banks + taught(*(Scanner(part, FINE) for part in parts[WARM_UP:])))


KINDS = {
    "frame": (frame, "Frame {:,} pixels wide", (640, 1280)),
    "drawing": (drawing, "Drawing of {} features", (12, 30)),
    "height_map": (height_map, "Height map of {:,} rows", (500, 2000)),
    "tray": (tray, "Tray of {} parts", (4, 24)),
    "mixed": (mixed, "Belt of {} types", (3, 10)),
}


def paced(verdicts: Iterator[str]) -> tuple[float, list[str]]:
    """The median time from one verdict to the next, in ms."""
    times_s, found = zip(*((time.perf_counter(), verdict) for verdict in verdicts), strict=True)
    return 1000 * float(np.median(np.diff(times_s[WARM_UP - 1 :]))), list(found)


def through_python(case: Case, readers: Sequence[Callable[[], Scan]]) -> Iterator[str]:
    banks = {str(number): bank for number, bank in enumerate(case.banks)}
    with MixedDetector(banks) if len(banks) > 1 else Detector(case.banks[0]) as detector:
        for read in readers:
            yield (inspect_each_part(detector, read()).summary if case.parts > 1 else detector.inspect(read())).verdict


@contextmanager
def started(*arguments: object) -> Iterator[Any]:
    command, pipe = [sys.executable, "-m", "trt3dad", *map(str, arguments), "--json"], subprocess.PIPE
    environment = {name: value for name, value in os.environ.items() if name != "TRT3DAD_TOKEN"}
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def serving(banks: list[Path], source: object) -> list[object]:
    options = ["--source", source, "--mode", "frame", "--port", 0, "--history", banks[0].with_name("history")]
    return ["serve", *banks, *options, *["--mixed"] * (len(banks) > 1)]


def through_cli(case: Case, banks: list[Path], folder: Path) -> Iterator[str]:
    inspecting = ["inspect", banks[0], folder, *["--each-part"] * (case.parts > 1)]
    with started(*([*serving(banks, folder), "--once"] if len(banks) > 1 else inspecting)) as process:
        for _ in case.scans:
            verdicts = {json.loads(process.stdout.readline())["verdict"] for _ in range(case.parts)}
            yield min(verdicts - {"pass"}, default="pass")


def through_http(banks: list[Path], files: list[Path]) -> Iterator[str]:
    head = b'--b0undary\r\nContent-Disposition: form-data; name="file"; filename="a.npz"\r\n\r\n'
    bodies = [head + path.read_bytes() + b"\r\n--b0undary--\r\n" for path in files]
    with started(*serving(banks, "http")) as process:
        connection = HTTPConnection(next(line for line in process.stderr if "Live page" in line).split("//")[1].strip())
        for body in bodies:
            connection.request("POST", "/v1/inspect", body, {"Content-Type": "multipart/form-data; boundary=b0undary"})
            yield json.load(connection.getresponse())["verdict"]
            process.stdout.readline()


def measure(case: Case, folder: Path) -> list[str]:
    banks = [folder / f"{number}.bank" for number in range(len(case.banks))]
    files = [folder / f"scans/{number}.npz" for number in range(len(case.scans))]
    files[0].parent.mkdir()
    for bank, path in zip(case.banks, banks, strict=True):
        bank.save(path)
    for scan, path in zip(case.scans, files, strict=True):
        path.write_bytes(encode_scan(scan))
    ways = [
        through_python(case, [lambda scan=scan: scan for scan in case.scans]),
        through_python(case, [partial(read_scan, path) for path in files]),
        through_cli(case, banks, files[0].parent),
        *[through_http(banks, files)] * (case.parts == 1),
    ]
    times_ms, verdicts = zip(*map(paced, ways), strict=True)
    if any(each != verdicts[0] for each in verdicts):
        raise SystemExit(f"the interfaces disagree: {verdicts}")
    cells = [f"{time_ms:.1f}" for time_ms in times_ms] + ["–"] * (case.parts > 1)
    return [*cells, f"{max(times_ms[2:]) / times_ms[1]:.2f}×", f"{verdicts[0].count('pass')}/{len(case.scans)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--seed", type=int, default=9000)
    options, rows = parser.parse_args(), []
    for make, title, sizes in (KINDS[kind] for kind in options.kinds):
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                rows.append([title.format(size), *measure(make(size, options.seed), Path(scratch))])
            print(*rows[-1], file=sys.stderr)
    header = ["Scan", "Python", "With reading", "CLI", "HTTP", "Gap", "Passing"]
    print(Table("Through each interface", header, rows, NOTE).markdown())


if __name__ == "__main__":
    main()
