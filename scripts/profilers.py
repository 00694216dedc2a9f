"""The figures of docs/profilers.md: real discs, large height maps and a tray. Prints Markdown."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from trt3dad import Detector, HeightMap, Settings, calibrate, inspect_each_part, read_camera, read_scan
from trt3dad.bench.tables import Table
from trt3dad.io.maps import write_maps
from trt3dad.sim.catalogue import draw_part
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS

DATA = Path(__file__).parents[2] / "shared/data"
DISC_BOX_MM = 15, 10, 109, 146, 142, 150
PINS_MM = {"disc_a": [(70.8, 37.3), (80.6, 37.3)], "disc_b": [(89.3, 117.7), (98.8, 115.6)]}
DENTS_MM = {
    "disc_a": [(50, 50), (80, 65), (72, 105), (108, 53), (92, 80), (37, 92)],
    "disc_b": [(110, 95), (80, 85), (85, 50), (58, 108), (125, 85), (52, 78)],
}
"""On the floor, on the round boss, and last on a ramp."""

Checks = Annotated[str, typer.Option(help="With commas between them.")]
ALL_CHECKS = ",".join(Settings().checks)
app = typer.Typer(help=__doc__, add_completion=False)


def distances_mm(scan: HeightMap, at_mm: tuple[float, float]) -> np.ndarray:
    x_mm, y_mm = scan.camera.axes_mm(scan.heights.shape)
    return np.asarray(np.hypot(x_mm - at_mm[0], y_mm[:, None] - at_mm[1]))


def erased(scan: HeightMap, at_mm: tuple[float, float]) -> HeightMap:
    """With a pin and its shadow levelled to the surface around them."""
    z_mm, away_mm = scan.z_mm(), distances_mm(scan, (at_mm[0], at_mm[1] - 0.8))
    z_mm[away_mm < 4.5] = np.random.default_rng(0).normal(0, 0.03, (away_mm < 4.5).sum()) + np.nanmedian(
        z_mm[abs(away_mm - 5.5) < 1]
    )
    return HeightMap.from_mm(z_mm, scan.camera)


def dented(scan: HeightMap, at_mm: tuple[float, float]) -> HeightMap:
    """With a raised cosine 1 mm deep and 5 mm wide pressed in."""
    dent_mm = np.cos(np.pi * np.minimum(distances_mm(scan, at_mm) / 5, 0.5)) ** 2
    return HeightMap.from_mm(scan.z_mm() - dent_mm, scan.camera)


@app.command()
def discs(data: Path = DATA, checks: Checks = ALL_CHECKS, maps: Path | None = None) -> None:
    """Teaches on one real scan of a disc, and judges the other as it is and with faults made in it."""
    camera, rows = read_camera(data / "profiler/disc.camera.json"), []
    settings = Settings.preset(checks=checks.split(","), scene={"box_mm": DISC_BOX_MM})
    for taught, judged in ("disc_a", "disc_b"), ("disc_b", "disc_a"):
        scan = read_scan(data / f"profiler/{judged}.png", camera)
        assert isinstance(scan, HeightMap)
        faults = [(erased, at_mm) for at_mm in PINS_MM[judged]] + [(dented, at_mm) for at_mm in DENTS_MM[judged]]
        cases = [("as scanned", scan, None), *((fault.__name__, fault(scan, at_mm), at_mm) for fault, at_mm in faults)]
        with Detector(calibrate([data / f"profiler/{taught}.png"], settings=settings, camera=camera)) as detector:
            for number, (name, case, at_mm) in enumerate(cases):
                result = detector.inspect(case, maps=True)
                off = (
                    f"{np.hypot(*np.subtract(result.defects[0].center_mm[:2], at_mm)):.1f}"
                    if at_mm and result.defects
                    else "–"
                )
                rows.append([judged, name, result.verdict, f"{result.score or np.nan:.2f}", off, result.reason])
                if maps:
                    write_maps(maps, f"{judged}_{number}", case, result, "mm")
    print(Table("Real discs", ["Judged", "Fault", "Verdict", "Score", "Off by, mm", "Reason"], rows).markdown())


def least_ms(work: Callable[[], object], repeats: int = 3) -> float:
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start_s)
    return 1000 * min(times_s)


@app.command()
def growth(checks: Checks = ALL_CHECKS, largest: int = 4000) -> None:
    """Judges one plate in ever finer height maps, of up to 2,000 by 4,000."""
    rows, profiler = [], SENSORS["profiler"]
    for length in (largest // 4, largest // 2, largest):
        optics = replace(profiler.optics, steps_mm=(320 / length,) * 2, shape=(length, length // 2))  # type: ignore[call-arg]
        scanner = Scanner(draw_part("plate", 0, 0.5), replace(profiler, optics=optics))
        bank = calibrate(
            [scanner.sample(seed).scan for seed in range(5)], settings=Settings.preset(checks=checks.split(","))
        )
        scan = scanner.sample(99).scan
        tracemalloc.start()
        with Detector(bank) as detector:
            verdict, peak_bytes = detector.inspect(scan).verdict, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            ms = least_ms(partial(detector.inspect, scan))
        cells = f"{ms:.0f}", f"{ms * 1e6 / len(scan):.0f}", f"{peak_bytes / 1e6:.0f}", f"{peak_bytes / len(scan):.0f}"
        rows.append([f"{length // 2:,} by {length:,}", verdict, *cells])
    print(
        Table(
            "Large height maps", ["Pixels", "Verdict", "ms", "ns a pixel", "Peak MB", "Bytes a pixel"], rows
        ).markdown()
    )


@app.command()
def tray(checks: Checks = ALL_CHECKS) -> None:
    """Judges 24 plates in one height map, beside one plate in a map of that size and in a map of its own."""
    scanner = Scanner(draw_part("plate", 0, 0.5), SENSORS["profiler"])
    bank = calibrate(
        [scanner.sample(seed).scan for seed in range(8)], settings=Settings.preset(checks=checks.split(","))
    )
    bad = {7: "absent_hole", 18: "absent_pin"}
    singles = [scanner.sample(100 + number, bad.get(number, "good")).scan for number in range(1, 25)]

    def tiled(scans: list) -> HeightMap:  # type: ignore[type-arg]
        return HeightMap(
            np.block([[scan.heights for scan in scans[at : at + 6]] for at in range(0, 24, 6)]), scans[0].camera
        )

    full, lone = tiled(singles), tiled([singles[0], *[scanner.empty_belt(0)] * 23])
    with Detector(bank) as detector:
        summary = inspect_each_part(detector, full).summary
        rows = [
            ["24 parts, with --each-part", f"{least_ms(partial(inspect_each_part, detector, full)):.0f}"],
            ["One part on the same tray", f"{least_ms(partial(detector.inspect, lone)):.0f}"],
            ["The 24, each in its own scan", f"{least_ms(lambda: list(map(detector.inspect, singles))):.0f}"],
        ]
    print(Table("A tray", ["Scan", "ms"], rows, f"Parts 7 and 18 are bad. Found: {summary.reason}.").markdown())


if __name__ == "__main__":
    app()
