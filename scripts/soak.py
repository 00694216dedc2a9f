"""Measures `trt3dad serve` on simulated 640x480 frames, with background removal, a page open and history on.

    python scripts/soak.py overload --minutes 20   memory and latency at twice the rate that it can handle
    python scripts/soak.py overhead                a camera, HTTP and a folder against the bare detector

The station is a process of its own. The page is a client that asks for what the live view asks for, as often; a
browser's own drawing is left out, since it runs on another machine. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from trt3dad import DepthFrame, Detector, calibrate, read_scan
from trt3dad.serve.sources.base import Delivery, paced
from trt3dad.sim.line import CAMERA, Line

PARTS = 20
PAGE_POLL_S = 0.2
FLAT_MB = 10


def frames() -> Iterator[Delivery]:
    """The camera, for `--source python:` in the station's process."""
    scans = [read_scan(path, CAMERA) for path in sorted(Path(os.environ["SOAK_FRAMES"]).iterdir())]
    period_s = float(os.environ["SOAK_PERIOD_S"])
    return paced((number * period_s, _afresh(scan, number)) for number, scan in enumerate(cycle(scans)))


def _afresh(frame: DepthFrame, number: int) -> DepthFrame:
    """A station refuses a frame that it has seen, so each gets its number as a count of noise in 32 of its pixels."""
    depth = frame.depth.copy()
    row = depth[len(depth) // 2]
    row[np.flatnonzero(row)[:32]] += (number >> np.arange(32) & 1).astype(depth.dtype)
    return DepthFrame(depth, frame.camera)


class Served(NamedTuple):
    pid: int
    address: str
    results: Iterator[dict[str, Any]]


class Rig:
    """A bank and frames on disk: seven good parts in ten, two dented and one wrong."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.bank, line = folder, folder / "bracket.bank", Line(seed=1)
        calibrate(line.references(), background=line.empty_frames()).save(self.bank)
        self.frames: list[DepthFrame] = [shot.frame for shot in line.single_parts(PARTS, stock=PARTS)]
        (folder / "frames").mkdir()
        self.files = [folder / f"frames/{number:02}.png" for number in range(PARTS)]
        for frame, path in zip(self.frames, self.files, strict=True):
            Image.fromarray(frame.depth).save(path)

    def bare_s(self, count: int, reading: bool = False) -> float:
        with Detector.load(self.bank) as detector:
            if reading:
                return _mean_s(lambda n: detector.inspect(read_scan(self.files[n % PARTS], CAMERA)), count)
            return _mean_s(lambda n: detector.inspect(self.frames[n % PARTS]), count)

    @contextmanager
    def serving(self, source: str, period_s: float = 0.0) -> Iterator[Served]:
        command = [sys.executable, "-m", "trt3dad", "serve", str(self.bank), "--source", source, "--mode", "frame"]
        command += ["--json", "--port", "0", "--history", str(self.folder / "history")]
        environment = {**os.environ, "SOAK_FRAMES": str(self.folder / "frames"), "SOAK_PERIOD_S": str(period_s)}
        environment.pop("TRT3DAD_TOKEN", None)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
            assert process.stdout
            assert process.stderr
            try:
                address = next(line for line in process.stderr if "Live page" in line).split("//")[1].strip()
                yield Served(process.pid, address, map(json.loads, process.stdout))
            finally:
                process.terminate()
                process.communicate()

    @contextmanager
    def overloaded(self, bare_s: float) -> Iterator[Served]:
        with self.serving(f"python:{__file__}", bare_s / 2) as served:
            threading.Thread(target=_watch_page, args=[served.address], daemon=True).start()
            yield served

    def camera_s(self, count: int, bare_s: float) -> float:
        with self.overloaded(bare_s) as served:
            return _interval_s(served.results, count)

    def folder_s(self, count: int) -> float:
        with tempfile.TemporaryDirectory(dir=self.folder) as backlog:
            for number in range(PARTS + count + 1):
                (Path(backlog) / f"{number:05}.png").hardlink_to(self.files[number % PARTS])
            with self.serving(backlog) as served:
                return _interval_s(served.results, count)

    def http_s(self, count: int) -> float:
        """One upload at a time, so that nothing overlaps."""
        head = b'--b0undary\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
        bodies = [head + path.read_bytes() + b"\r\n--b0undary--\r\n" for path in self.files]
        with self.serving("http") as served:
            connection = HTTPConnection(served.address)

            def upload(number: int) -> None:
                kind = {"Content-Type": "multipart/form-data; boundary=b0undary"}
                connection.request("POST", "/v1/inspect", bodies[number % PARTS], kind)
                if json.load(connection.getresponse())["id"] != next(served.results)["id"]:
                    raise SystemExit("an upload's answer is not the result that was printed")

            return _mean_s(upload, count)


def overload(rig: Rig, minutes: float) -> bool:
    import psutil

    bare_s = rig.bare_s(5 * PARTS)
    samples = []
    with rig.overloaded(bare_s) as served:
        process, results = psutil.Process(served.pid), islice(served.results, PARTS, None)
        print("minute  verdicts/s  dropped  median ms  p99 ms  memory MB")
        last = next(results)
        for tenth in range(1, 11):
            started_s, latencies_ms, memory_mb, first = time.monotonic(), [], [], last
            while (elapsed_s := time.monotonic() - started_s) < 6 * minutes:
                last = next(results)
                if last["score"] is None:
                    raise SystemExit(f"a frame was not judged: {last}")
                latencies_ms.append(last["latency_ms"])
                if len(memory_mb) < elapsed_s + 1:
                    memory_mb.append(process.memory_info().rss / 1e6)
            median_ms, p99_ms = np.percentile(latencies_ms, [50, 99])
            rate, dropped = len(latencies_ms) / elapsed_s, 1 - len(latencies_ms) / (last["part"] - first["part"])
            samples.append((latencies_ms, np.median(memory_mb), max(memory_mb)))
            print(
                f"{tenth * minutes / 10:6.1f}{rate:12.1f}{dropped:9.0%}{median_ms:11.1f}{p99_ms:8.1f}"
                f"{samples[-1][1]:11.1f}",
                flush=True,
            )
    p99_ms = np.percentile(np.concatenate([latencies_ms for latencies_ms, _, _ in samples]), 99)
    growth_mb, peak_mb = samples[-1][1] - samples[1][1], max(peak_mb for _, _, peak_mb in samples)
    print(
        f"p99 {p99_ms:.1f} ms is {p99_ms / bare_s / 1000:.2f} times the bare {1000 * bare_s:.1f} ms (target: under 3)"
    )
    served_ms = 60_000 * minutes / sum(len(latencies_ms) for latencies_ms, _, _ in samples)
    print(f"and {p99_ms / served_ms:.2f} times the {served_ms:.1f} ms between the station's own verdicts")
    print(
        f"memory grew {growth_mb:+.1f} MB after the first fifth (target: under {FLAT_MB}); "
        f"peak {peak_mb:.0f} MB (under 600)"
    )
    return bool(p99_ms < 3000 * bare_s and growth_mb < FLAT_MB and peak_mb < 600)


def overhead(rig: Rig, count: int, rounds: int) -> bool:
    ratios = []
    print("ms a frame:  bare  camera    bare with reading  HTTP  folder")
    for _ in range(rounds):
        bare_s = rig.bare_s(count)
        camera_s, reading_s = rig.camera_s(count, bare_s), rig.bare_s(count, reading=True)
        http_s, folder_s = rig.http_s(count), rig.folder_s(count)
        print(
            "{:17.1f}{:8.1f}{:21.1f}{:6.1f}{:8.1f}".format(
                *1000 * np.array([bare_s, camera_s, reading_s, http_s, folder_s])
            )
        )
        ratios.append((bare_s / camera_s, http_s / reading_s - 1, folder_s / reading_s - 1))
    kept, http, folder = np.median(ratios, axis=0)
    print(f"serve keeps {kept:.0%} of the bare detector's rate (target: 85%)")
    print(f"beyond reading the files, HTTP adds {http:+.0%} and a folder {folder:+.0%} (target: under 15%)")
    return bool(kept >= 0.85 and max(http, folder) < 0.15)


def _mean_s(step: Callable[[int], object], count: int) -> float:
    for number in range(PARTS):
        step(number)
    started_s = time.perf_counter()
    for number in range(count):
        step(number)
    return (time.perf_counter() - started_s) / count


def _interval_s(results: Iterator[dict[str, Any]], count: int) -> float:
    first, *_, last = (result["time"].removesuffix("Z") for result in islice(results, PARTS, PARTS + count + 1))
    return (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds() / count


def _watch_page(address: str) -> None:
    connection, pictured, after = HTTPConnection(address), None, 0

    def get(path: str) -> bytes:
        connection.request("GET", path)
        return connection.getresponse().read()

    with suppress(OSError):  # the station has stopped
        while True:
            live = json.loads(get(f"/page/state?after={after}"))["live"]
            after = max([after, *(failure["id"] for failure in live["failures"])])
            if live["picture"] != pictured:
                pictured = live["picture"]
                get(f"/v1/results/{pictured}/heatmap.jpg?live=true")
            time.sleep(PAGE_POLL_S)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=["overload", "overhead"])
    parser.add_argument("--minutes", type=float, default=20, help="of overload")
    parser.add_argument("--frames", type=int, default=200, help="in each timing of overhead")
    parser.add_argument("--rounds", type=int, default=3, help="of overhead; the median ratios are reported")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(Path(scratch))
        is_overload = arguments.measurement == "overload"
        met = overload(rig, arguments.minutes) if is_overload else overhead(rig, arguments.frames, arguments.rounds)
    sys.exit(0 if met else 1)
