"""Measures browsing a large history: each query's time, and what browsing costs a line that runs flat out.

    python scripts/history_scale.py [--verdicts 1000000] [--folder FOLDER]

The history is made up: three parts a second up to now, 5% of them rejects, each with 20 measurements. It is
one stretch of 5,000 parts, repeated. A million take about 4 GB, which --folder keeps for another run. Exits with 1 if
a query takes a second, or browsing costs a tenth.
"""

import argparse
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path

import httpx
import numpy as np

from trt3dad import calibrate
from trt3dad.runtime.result import CheckScore, Defect, Measurement, Pose
from trt3dad.serve.history import schema
from trt3dad.serve.records import Record
from trt3dad.serve.tally import RATE_WINDOW_S
from trt3dad.sim.line import Line

PARTS_PER_S = 3
STRETCH = 5000
DIMENSIONS = [f"hole_{n}.{what}" for n in range(1, 11) for what in ("diameter", "position")]
CLICK_S = 0.5
"""The pause between one answer and the next request. It is far shorter than a person's."""


def made_up(count: int, start: datetime) -> Iterator[Record]:
    rng = np.random.default_rng(0)
    pose = Pose(T_template_scan=np.eye(4).tolist(), template=0, fit=1.0, rms_mm=0.1)
    nominals_mm, spreads_mm = np.resize([6.5, 0.0], len(DIMENSIONS)), rng.uniform(0.02, 0.06, len(DIMENSIONS))
    for number in range(count):
        moment = start + timedelta(seconds=number / PARTS_PER_S)
        values_mm = np.abs(rng.normal(nominals_mm + 0.02 * np.sin(2 * np.pi * number / count), spreads_mm))
        depth_mm, kind = rng.uniform(0.5, 2), rng.choice(["dent", "bump"], p=[0.8, 0.2])
        bad = rng.random() < 0.05
        defect = Defect(kind=kind, center_mm=rng.normal(0, (15, 8, 1)).tolist(), depth_mm=depth_mm, area_mm2=70)
        yield Record(
            id=int(moment.timestamp() * 1000),
            time=moment,
            origin="part",
            part=number + 1,
            bank="bracket",
            bank_id="0" * 16,
            verdict="reject" if bad else "pass",
            reason=f"{kind} of {depth_mm:.1f} mm, 70 mm²" if bad else "",
            score=3.0 if bad else 0.4,
            checks={"shape": CheckScore(score=3.0 if bad else 0.4, limit=1)},
            defects=[defect] if bad else [],
            measurements={
                name: Measurement(value_mm=value, nominal_mm=nominal, tolerance_mm=0.25)
                for name, value, nominal in zip(DIMENSIONS, values_mm.tolist(), nominals_mm.tolist(), strict=True)
            },
            pose=pose,
        )


def fill(database: sqlite3.Connection, count: int) -> None:
    """The station's own code stores the first stretch, and SQL copies it to each later time."""
    stretch = min(count, STRETCH)
    for record in made_up(stretch, datetime.now(timezone.utc) - timedelta(seconds=count / PARTS_PER_S)):
        schema.insert(database, record, record.model_dump_json())
    later = """json_set(record, '$.id', id + :ms, '$.part', row + :rows,
        '$.time', strftime('%Y-%m-%dT%H:%M:%fZ', time_s + :s, 'unixepoch'))"""
    copies = {
        "verdicts": f"id + :ms, time_s + :s, verdict, {later}",
        "facts": "time_s + :s, verdict, bank, part + :rows, cause, reason",
        "defects": "bank_id, template, kind, x_mm, y_mm, z_mm",
    }
    layouts, blobs = zip(*database.execute("SELECT layout, sample FROM measured ORDER BY row"), strict=True)
    samples = np.frombuffer(bytearray().join(blobs), schema.sample_dtype(len(DIMENSIONS)))
    for rows in range(stretch, count, stretch):
        last, shift_s = min(stretch, count - rows), rows / PARTS_PER_S
        shift = {"rows": rows, "s": shift_s, "ms": round(1000 * shift_s), "last": last}
        for table, columns in copies.items():
            database.execute(
                f"INSERT INTO {table} SELECT row + :rows, {columns} FROM {table} WHERE row <= :last", shift
            )
        samples["time_s"] += stretch / PARTS_PER_S
        measured = zip(range(rows + 1, rows + last + 1), layouts, map(np.void.tobytes, samples), strict=False)
        database.executemany("INSERT INTO measured VALUES (?, ?, ?)", measured)


def prepare(folder: Path, count: int) -> None:
    line, path = Line(seed=1), folder / schema.FILE_NAME
    calibrate(line.references(), background=line.empty_frames()).save(folder / "bracket.bank")
    (folder / "station.toml").write_text('banks = ["bracket.bank"]\n[history]\nfolder = "."\ncap_mb = 20000\n')
    if not path.exists():
        with closing(sqlite3.connect(path)) as database:
            schema.upgrade(database, path)
            with database:
                fill(database, count)
    with closing(sqlite3.connect(path)) as database:
        (held,) = database.execute("SELECT count(*) FROM facts").fetchone()
    print(f"the history holds {held:,} verdicts in {path.stat().st_size / 1e9:.1f} GB", flush=True)


@contextmanager
def serving(folder: Path, *options: str) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "trt3dad", "serve", str(folder / "station.toml"), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            url = next(line for line in process.stderr if "Live page" in line).split()[-1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield http
        finally:
            process.terminate()
            process.communicate()


def queries() -> dict[str, str]:
    yesterday = f"{datetime.now() - timedelta(days=1):%Y-%m-%dT%H:%M}"
    return {
        "the newest 50": "/v1/results?limit=50",
        "rejects until a day ago": f"/v1/results?limit=50&verdict=reject&bank=bracket&until={yesterday}",
        "a reason that none has": "/v1/results?limit=50&reason=scratch",
        "the first part's number": "/v1/results?limit=50&part=1",
        "a shift's trends": "/v1/trends",
    }


def browse(http: httpx.Client, stopped: threading.Event) -> None:
    """Every query in turn, and after each the picture of a stored reject."""
    while True:
        for path in queries().values():
            http.get(path).raise_for_status()
            reject = http.get("/v1/results?limit=20&verdict=reject").json()[-1]
            http.get(f"/v1/results/{reject['id']}/heatmap.jpg")
            if stopped.wait(CLICK_S):
                return


def rate(http: httpx.Client, duration_s: float) -> float:
    def judged() -> int:
        return sum(json.loads(http.get("/page/state?watching=false").content)["live"]["counts"].values())

    first, started_s = judged(), time.monotonic()
    time.sleep(duration_s)
    return (judged() - first) / (time.monotonic() - started_s)


def browsing_cost(http: httpx.Client, duration_s: float) -> float:
    """Rounds with and without browsing take turns, so that a change in the machine's speed falls on both."""
    rate(http, RATE_WINDOW_S)  # until the station knows that it is busy
    alone, browsed = [], []
    for _ in range(3):
        alone.append(rate(http, duration_s))
        browser = threading.Thread(target=browse, args=(http, stopped := threading.Event()))
        browser.start()
        browsed.append(rate(http, duration_s))
        stopped.set()
        browser.join()
    print(f"verdicts a second: {np.round(alone, 1)} alone, {np.round(browsed, 1)} while browsing")
    return 1 - sum(browsed) / sum(alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verdicts", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seconds", type=float, default=15, help="of each of the six rounds on the running line")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        prepare(folder, arguments.verdicts)
        slowest_s = 0.0
        with serving(folder) as http:
            for name, path in queries().items():
                times_s = [http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(5)]
                print(
                    f"{name:<26}first {1000 * times_s[0]:4.0f} ms, median {1000 * statistics.median(times_s):4.0f} ms"
                )
                slowest_s = max(slowest_s, *times_s)
        with serving(folder, "--source", "sim:frames", "--flat-out", "--mode", "frame") as http:
            cost = browsing_cost(http, arguments.seconds)
        print(f"browsing costs the line {cost:.1%} of its rate")
    sys.exit(slowest_s >= 1 or cost >= 0.1)


if __name__ == "__main__":
    main()
