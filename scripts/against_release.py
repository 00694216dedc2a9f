"""Times whole default inspections beside an earlier release's, on the same scans, taking turns. Prints Markdown.

python scripts/against_release.py OLD/src OLD_ENGINES    # a built checkout of the release, and its engines folder
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SORTS = ("good", "wrong")


def make_cases(seed, scans):
    from trt3dad.bench.speed.workload import REFERENCES, Workload
    from trt3dad.sim.catalogue import draw_part
    from trt3dad.sim.scanner import Scanner
    from trt3dad.sim.sensors import SENSORS

    cases = {}
    for points in (6000, 35_000):
        clouds = Workload("housing", (points,), scans, seed).clouds
        counts = {"references": REFERENCES, "good": scans, "wrong": 3}
        cases[f"Cloud of {points:,} points"] = {sort: clouds(sort, points, count) for sort, count in counts.items()}
    sensor = SENSORS["fine"]
    plate, flange = (Scanner(draw_part(family, seed, sensor.pixel_mm), sensor) for family in ("plate", "flange"))
    frames = [plate.sample((seed, number)).scan.depth for number in range(REFERENCES + scans)]
    cases["640x480 frame of a plate"] = {
        "references": frames[:REFERENCES],
        "good": frames[REFERENCES:],
        "wrong": [flange.sample((seed, number)).scan.depth for number in range(3)],
        "background": [plate.empty_belt((seed, number)).depth for number in range(3)],
        "camera": sensor.optics.camera.model_dump(exclude_defaults=True),
    }
    return cases


def serve(path, kernels, clock):
    """In a process of either release: answers each line, which names a case and a sort, with its scans' times."""
    from trt3dad import Detector, calibrate
    from trt3dad.runtime.camera import Camera
    from trt3dad.runtime.devices import cpu

    device = cpu.CpuDevice(library=cpu.KERNELS / f"cpu_{kernels}.so" if kernels else None)
    cases, detectors, now = pickle.loads(Path(path).read_bytes()), {}, getattr(time, clock)
    for name, sort in map(json.loads, sys.stdin):
        case, found = cases[name], []
        if name not in detectors:
            camera = Camera(**case["camera"]) if "camera" in case else None
            bank = calibrate(case["references"], camera=camera, background=case.get("background", ()), device=device)
            detectors[name] = Detector(bank, device=device)
        for scan in case[sort]:
            start_s, verdict = now(), detectors[name].inspect(scan).verdict
            found.append((1000 * (now() - start_s), verdict == "pass"))
        print(json.dumps(found), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("engines")
    parser.add_argument("--kernels", default="", help="Such as avx2. onnxruntime still takes the widest instructions.")
    parser.add_argument("--clock", choices=("perf_counter", "process_time"), default="perf_counter")
    parser.add_argument("--seed", type=int, default=8000)
    parser.add_argument("--scans", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cases = make_cases(options.seed, options.scans)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(cases))
        command = [sys.executable, __file__, "serve", file.name, options.kernels, options.clock]
        releases = [
            subprocess.Popen(
                command, env=os.environ | changes, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            for changes in ({"PYTHONPATH": options.source, "TRT3DAD_ENGINES": options.engines}, {})
        ]

        def ask(release, *request):
            print(json.dumps(request), file=release.stdin, flush=True)
            return json.loads(release.stdout.readline())

        print("| Scans | Earlier, ms | Now, ms | Speed-up | Passing, earlier and now |\n|---|--:|--:|--:|---|")
        for name, sort in ((name, sort) for name in cases for sort in SORTS):
            found = np.array([[ask(release, name, sort) for release in releases] for _ in range(options.rounds)])
            earlier_ms, now_ms = np.median(found[..., 0].min(axis=0), axis=1)  # each scan's best round
            passing = " and ".join(f"{int(each.sum())}/{len(each)}" for each in found[-1, ..., 1])
            print(f"| {name}, {sort} | {earlier_ms:.1f} | {now_ms:.1f} | {earlier_ms / now_ms:.2f}× | {passing} |")
        for release in releases:
            release.communicate()


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["serve"] else main()
