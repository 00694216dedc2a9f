"""Measures a mixed belt: how often the type is right, whether a part passes under a wrong one, and what it costs.

    python scripts/mixed.py --types 20

The types are simulated plates, flanges and assemblies. Every third plate is the one before less a hole, so that
neither size nor outline tells the two apart. Unknown objects are further parts of the same families. Exits with 1
if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from trt3dad import Bank, MixedDetector, calibrate
from trt3dad.sim.catalogue import draw_part
from trt3dad.sim.machined import MachinedPart
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS, Sensor

FAMILIES = ("plate", "flange", "assembly")
REFERENCES = 8


def draw_types(count: int, seed: int, sensor: Sensor) -> dict[str, MachinedPart]:
    types: dict[str, MachinedPart] = {}
    for number in range(count):
        family = FAMILIES[number % len(FAMILIES)]
        if number % 9 == 3:
            name, twin = list(types.items())[number - 3]
            types[f"{name}_less_a_hole"] = twin.without("hole_1")
        else:
            types[f"{family}_{seed + number}"] = draw_part(family, seed + number, sensor.pixel_mm)
    return types


def teach(scanner: Scanner, path: Path) -> Bank:
    if not path.exists():
        good = [scanner.sample(number).scan for number in range(REFERENCES)]
        calibrate(good, background=[scanner.empty_belt(number) for number in range(4)]).save(path)
    return Bank.load(path)


def measure(types: int, good: int, seed: int, sensor: Sensor, folder: Path) -> bool:
    scanners = {name: Scanner(part, sensor) for name, part in draw_types(types, seed, sensor).items()}
    strangers = [Scanner(draw_part(FAMILIES[n % 3], seed + 500 + n, sensor.pixel_mm), sensor) for n in range(types)]
    shots = [(name, "good", scanner, number) for number in range(good) for name, scanner in scanners.items()]
    shots += [(name, kind, scanner, 0) for kind in ("dent", "moved_hole") for name, scanner in scanners.items()]
    shots += [("", "unknown", scanner, 0) for scanner in strangers]
    banks = {name: teach(scanner, folder / f"{name}.bank") for name, scanner in scanners.items()}
    counts, seconds = Counter[tuple[str, str]](), Counter[str]()
    started_s = time.perf_counter()
    with MixedDetector(banks) as mixed:
        print(f"{types} types opened in {time.perf_counter() - started_s:.1f} s on {mixed.description}")
        for index, (name, kind, scanner, number) in enumerate(shots):
            scan = scanner.sample(1000 + number, "good" if kind == "unknown" else kind).scan
            # Each goes first in turn, since the second finds the scan in the cache.
            results = {}
            for way in ("mixed", "alone")[:: 1 if index % 2 else -1] if name else ("mixed",):
                started_s = time.process_time()
                results[way] = (mixed if way == "mixed" else mixed.detectors[name]).inspect(scan)
                seconds[way] += (time.process_time() - started_s) * (kind == "good" and number > 0)
            result = results["mixed"]
            outcomes = {
                "parts": True,
                "named right": result.bank == name,
                "passed": result.verdict == "pass",
                "passed by its own bank": name and results["alone"].verdict == "pass",
                "passed as another": result.verdict == "pass" and result.bank != name,
            }
            counts.update((kind, what) for what, happened in outcomes.items() if happened)
            if result.bank != name:
                print(f"  {kind} {name or 'object'} was {result.verdict} as {result.bank or 'none'}: {result.reason}")
    print(f"{'':12}" + "".join(f"{what:>24}" for what in outcomes))
    for kind in ("good", "dent", "moved_hole", "unknown"):
        print(f"{kind:12}" + "".join(f"{counts[kind, what]:24}" for what in outcomes))
    right, cost = counts["good", "named right"] / counts["good", "parts"], seconds["mixed"] / seconds["alone"]
    wrong = sum(count for (_, what), count in counts.items() if what == "passed as another")
    print(f"{right:.1%} of good parts named right (target: 99%); {wrong} passed under a wrong type (target: 0)")
    print(f"a good part takes {cost:.2f} times its own bank's processor time (target: 1.3)")
    return right >= 0.99 and not wrong and cost <= 1.3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--types", type=int, default=20)
    parser.add_argument("--good", type=int, default=15, help="parts of each type, two or more; the first is not timed")
    parser.add_argument("--seed", type=int, default=7000, help="draws the types; the limits were tuned on 7000")
    parser.add_argument("--sensor", choices=SENSORS, default="fine")
    parser.add_argument("--banks", type=Path, help="a folder that keeps the banks between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.banks or Path(scratch)) / f"{options.sensor}-{options.seed}"
        sys.exit(not measure(options.types, options.good, options.seed, SENSORS[options.sensor], folder))
