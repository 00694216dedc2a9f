"""The accuracy figures of the manual, on scans made in memory. Prints Markdown. See docs/evaluation.md."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

from trt3dad.bench.accuracy.cases import Case, Part, Plan, synthetic_part
from trt3dad.bench.accuracy.drawings import Bench, Tally, drawing_table, measuring_time
from trt3dad.bench.accuracy.evaluate import PartResult, evaluate
from trt3dad.bench.accuracy.real_scans import bunny, cartons, castle
from trt3dad.bench.accuracy.report import evaluation_sections, write_report
from trt3dad.bench.accuracy.summary import Summary, figures, figures_table
from trt3dad.bench.accuracy.synth import open_sampler
from trt3dad.bench.accuracy.trial_tables import pose_table, verdicts_table
from trt3dad.bench.accuracy.trials import Trial, run_trial
from trt3dad.bench.names import chosen_names
from trt3dad.bench.progress import progress_bar
from trt3dad.bench.tables import Table, percent
from trt3dad.io.scans import read_mesh
from trt3dad.runtime.settings import Settings
from trt3dad.sim.catalogue import FAMILIES, draw_part
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.defects import DEFECT_KINDS
from trt3dad.sim.faults import FEATURE_KINDS, SIZE_KINDS
from trt3dad.sim.flaws import FLAW_KINDS
from trt3dad.sim.parts import PART_NAMES, build_part
from trt3dad.sim.samples import Conditions, Sample
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS
from trt3dad.sim.variation import BAD_PART_KINDS

DATA = Path(__file__).parents[2] / "shared/data"
MESHES = "bolt,can,gear,tray,nut,drill,bottle,gear_base"
TUNED_ON = MESHES.split(",")
CHIRAL = ("bracket", "other_bracket", "housing", "bolt", "nut")
MACHINED, CHECKS = ",".join(FAMILIES), ",".join(Settings().checks)
DIAGONAL_MM = 115.0  # meshes are scaled to this, so that they fill a sensor model's view alike
BEND = 0.04

Data = Annotated[Path, typer.Option(help="The folder that holds meshes/, castle/, cartons/ and bunny/.")]
Meshes = Annotated[str, typer.Option(help="Names in the data's meshes/, or built-in parts.")]
View = Annotated[Literal["whole", "frame"], typer.Option(help="Whole surfaces, or one-sided 640x480 frames.")]
Good = Annotated[int, typer.Option(help="Good scans of each part.")]
Bad = Annotated[int, typer.Option(help="Bad scans of each part, kind and level.")]
Parts = Annotated[str, typer.Option(help=f"Families ({MACHINED}), built-in parts, or names in the data's meshes/.")]
Sensors = Annotated[str, typer.Option(help=f"Any of {', '.join(SENSORS)}.")]
Banks = Annotated[int, typer.Option(min=1, help="For each part and sensor. Each takes the next seed.")]
Belt = Annotated[bool, typer.Option(help="Teach the empty belt too.")]
Keep = Annotated[Path | None, typer.Option(help="A folder for each wrongly judged scan, its heat map and its bank.")]

tell = partial(print, flush=True)
app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def make_part(name: str, data: Path, conditions: Conditions, plan: Plan) -> Part:
    source = name if name in PART_NAMES else str(data / "meshes" / f"{name}.obj")
    return synthetic_part(name, open_sampler(source, conditions), plan)


def run(parts: list[Part], settings: Settings, pictures: bool = False) -> list[PartResult]:
    with progress_bar("Evaluating") as progress:
        return evaluate(parts, settings, pictures=pictures, progress=progress)


def wide_defects(part: PartResult) -> PartResult:
    outcomes = [each for each in part.outcomes if each.width_pixels is None or each.width_pixels >= 2]
    return PartResult(part.name, outcomes=outcomes)


def show(*tables: Table) -> None:
    print("\n".join(table.markdown() for table in tables), flush=True)


def tried(
    parts: str, sensors: str, banks: int, plan: Plan, checks: str, belt: bool, keep: Path | None, data: Path
) -> dict[str, list[Trial]]:
    """By sensor. Each further bank takes the next seed, for its part as for its scans."""
    settings, trials = Settings().changed(checks=checks.split(",")), defaultdict(list)
    names = chosen_names(sensors, SENSORS, "sensor")
    for sensor, name, seed in product(names, parts.split(","), range(plan.seed, plan.seed + banks)):
        if name in FAMILIES:
            shape = draw_part(name, seed, SENSORS[sensor].pixel_mm)
        else:
            mesh = build_part(name) if name in PART_NAMES else read_mesh(data / "meshes" / f"{name}.obj")
            shape = CurvedPart.of(mesh, DIAGONAL_MM)
        part = synthetic_part(f"{name}:{seed}", Scanner(shape, SENSORS[sensor]), replace(plan, seed=seed))
        part = replace(part, name=f"{part.name} {sensor}", background=part.background if belt else ())
        trials[sensor].append(run_trial(part, settings, tell, keep))
    return trials


def poses(trials: dict[str, list[Trial]]) -> Table:
    return pose_table(trials, {name: SENSORS[name].pixel_mm for name in trials})


def alone(kinds: Sequence[str]) -> dict[str, Sequence[str]]:
    return {kind: [kind] for kind in kinds}


@app.command()
def features(
    parts: Parts = MACHINED,
    sensor: Sensors = "fine,coarse",
    banks: Banks = 2,
    references: int = 8,
    good: Good = 10,
    bad: Bad = 2,
    kinds: str = ",".join(FEATURE_KINDS + SIZE_KINDS),
    seed: int = 11000,
    checks: str = CHECKS,
    belt: Belt = True,
    keep: Keep = None,
    data: Data = DATA,
) -> None:
    """Holes, pins and notches that are absent, extra or moved; small errors of size; and the pose."""
    plan = Plan(seed, references, good, bad, chosen_names(kinds, FEATURE_KINDS + SIZE_KINDS, "kind"))
    trials = tried(parts, sensor, banks, plan, checks, belt, keep, data)
    moved = [kind for kind in FEATURE_KINDS if kind.startswith("moved")]
    totals = {"all absent or extra": [kind for kind in FEATURE_KINDS if kind not in moved], "all moved": moved}
    show(verdicts_table("Features and size", trials, alone(plan.kinds) | totals), poses(trials))


@app.command()
def flaws(
    parts: Parts = "bracket,housing,sprocket,cover",
    sensor: Sensors = "fine,coarse",
    banks: Banks = 1,
    references: int = 6,
    good: Good = 24,
    bad: Bad = 4,
    kinds: str = ",".join(FLAW_KINDS),
    seed: int = 11000,
    checks: str = CHECKS,
    belt: Belt = True,
    keep: Keep = None,
    data: Data = DATA,
) -> None:
    """Pits, dents, dishes and grooves a few times as deep as the noise."""
    plan = Plan(seed, references, good, bad, chosen_names(kinds, FLAW_KINDS, "kind"))
    trials = tried(parts, sensor, banks, plan, checks, belt, keep, data)
    show(verdicts_table("Flaws", trials, alone(plan.kinds) | {"all": plan.kinds}))


@app.command("good")
def good_parts(
    parts: Parts = f"{MACHINED},bracket,housing,can,gear",
    sensor: Sensors = "fine,coarse,rough",
    banks: Banks = 1,
    references: int = 8,
    good: Good = 100,
    seed: int = 11000,
    checks: str = CHECKS,
    belt: Belt = True,
    keep: Keep = None,
    data: Data = DATA,
) -> None:
    """False rejects over many banks, and the pose."""
    trials = tried(parts, sensor, banks, Plan(seed, references, good, kinds=()), checks, belt, keep, data)
    show(verdicts_table("Good parts", trials, {}), poses(trials))


@app.command()
def drawing(
    parts: Parts = MACHINED,
    sensor: Sensors = "fine,coarse",
    banks: Banks = 2,
    trials: Annotated[str, typer.Option(help="Some of these.")] = "measure,spec,screws,cad",
    repeats: Annotated[int, typer.Option(help="Of each kind of deviation.")] = 5,
    good: Good = 30,
    seed: int = 8100,
    checks: str = CHECKS,
) -> None:
    """Named features: found, measured and held to stated tolerances, from good scans and from CAD alone."""
    settings, tallies = Settings().changed(checks=checks.split(",")), defaultdict(Tally)
    chosen, names = (
        chosen_names(trials, ("measure", "spec", "screws", "cad"), "trial"),
        chosen_names(sensor, SENSORS, "sensor"),
    )
    for name, family, number in product(names, chosen_names(parts, FAMILIES, "family"), range(seed, seed + banks)):
        tell(f"{family}:{number} {name}")
        part = draw_part(family, number, SENSORS[name].pixel_mm)
        bench = Bench(part, SENSORS[name], number, settings, tallies[name], tell)
        if "measure" in chosen:
            bench.measure(3 * repeats)
        if "spec" in chosen:
            bench.hold_to_drawing(repeats)
        if "screws" in chosen and family == "assembly":
            bench.screws(3 * good)
        if "cad" in chosen:
            bench.from_cad(good)
    show(drawing_table(tallies))


@app.command()
def drawing_time(features: int = 20, frames: int = 50, seed: int = 5, checks: str = CHECKS) -> None:
    """What measuring adds to the time of a 640x480 frame."""
    sensor, settings = SENSORS["fine"], Settings().changed(checks=checks.split(","))
    show(measuring_time(draw_part("plate", seed, sensor.pixel_mm), sensor, settings, features, frames))


@app.command()
def whole(
    meshes: Meshes = MESHES,
    flexible: Meshes = "cover,bottle,can,tray",
    points: int = 100_000,
    references: int = 5,
    good: Good = 25,
    bad: Bad = 3,
    seed: int = 11000,
    checks: str = CHECKS,
    keep: Keep = None,
    data: Data = DATA,
) -> None:
    """Whole surfaces: MiniShift's defects, parts 1% oversize, and flexible parts with easy defects and roughness."""
    settings, trials = Settings().changed(checks=checks.split(",")), defaultdict(list)
    plan, oversize = Plan(seed, references, good, bad), []
    for name in filter(None, meshes.split(",")):
        part = make_part(name, data, Conditions(points=points), plan)
        larger = [enlarged(case) for case in part.cases[: min(good, bad)]]
        trial = run_trial(replace(part, cases=[*part.cases, *larger]), settings, tell, keep)
        trials["rigid"].append(replace(trial, outcomes=trial.outcomes[: len(part.cases)]))
        oversize += [each.result.verdict for each in trial.outcomes[len(part.cases) :]]
    plan = replace(plan, kinds=[*DEFECT_KINDS, "roughness"], levels=["easy"])
    for name in filter(None, flexible.split(",")):
        part = make_part(name, data, Conditions(points=points, bend=BEND), plan)
        trials["flexible"].append(run_trial(replace(part, name=f"{name} flexible"), settings, tell, keep))
    table = verdicts_table("Whole surfaces", trials, {"MiniShift's": DEFECT_KINDS, **alone(plan.kinds)})
    show(replace(table, note=f"1% oversize: {oversize.count('reject')} of {len(oversize)} rejected."))


def enlarged(good: Case) -> Case:
    def load() -> Sample:
        scan = good.load().scan
        return Sample(replace(scan, points=scan.points * 1.01))

    return Case(good.name.replace("good", "oversize"), "oversize", None, load)


@app.command()
def defects(
    view: View = "whole",
    meshes: Meshes = MESHES,
    points: int = 100_000,
    references: int = 5,
    good: Good = 25,
    bad: Bad = 3,
    seed: int = 5000,
    paper_share: Annotated[float, typer.Option(min=0, max=1, help="Of the scans, for the slower paper preset.")] = 0.33,
    checks: str = CHECKS,
    report: Annotated[Path | None, typer.Option(help="Write the default preset's HTML report.")] = None,
    data: Data = DATA,
) -> None:
    """MiniShift's four kinds at three levels, in any pose."""
    conditions, plan = Conditions(view=view, points=points), Plan(seed, references, good, bad)
    parts = [make_part(name, data, conditions, plan) for name in meshes.split(",")]
    results = run(parts, Settings().changed(checks=checks.split(",")), pictures=report is not None)
    summary = Summary.of(results)
    show(*summary.tables())
    scans = f"whole surfaces of {points:,} points" if view == "whole" else "one-sided frames"
    setting = f"{scans.capitalize()}, {references} references, seed {seed}."
    if report:
        write_report(report, "Synthetic defects", setting, evaluation_sections(results, summary))
    rows = {"default": summary.overall}
    if held_out := [part for part in results if part.name not in TUNED_ON]:
        rows["default, meshes not tuned on"] = figures(held_out)
    if view == "frame":
        rows["default, defects at least two pixels wide"] = figures([wide_defects(part) for part in results])
    if paper_share:
        fewer = replace(plan, good=math.ceil(paper_share * good), bad=math.ceil(paper_share * bad))
        parts = [make_part(name, data, conditions, fewer) for name in meshes.split(",")]
        rows["paper preset"] = figures(run(parts, Settings.preset("paper")))
        setting += f" The paper preset saw the first {paper_share:.0%} of each kind of scan."
    show(figures_table("Presets", rows, setting))


@app.command()
def bad_parts(
    view: View = "whole",
    meshes: Meshes = f"bracket,housing,{MESHES}",
    points: int = 100_000,
    good: Good = 10,
    bad: Bad = 5,
    seed: int = 5000,
    data: Data = DATA,
) -> None:
    """Oversize parts, mirror images of chiral ones, missing corners, and two parts in one scan."""
    parts = []
    for name in meshes.split(","):
        kinds = [kind for kind in BAD_PART_KINDS if kind != "mirrored" or name in CHIRAL]
        parts.append(make_part(name, data, Conditions(view=view, points=points), Plan(seed, 5, good, bad, kinds)))
    rows = []
    for part in run(parts, Settings()):
        made = Counter(each.kind for each in part.outcomes)
        passed = Counter(each.kind for each in part.outcomes if each.result.verdict == "pass")
        rows.append([part.name, *(f"{passed[k]}/{made[k]}" if made[k] else "–" for k in ("good", *BAD_PART_KINDS))])
    show(Table("Scans that pass", ["Part", "good", *BAD_PART_KINDS], rows, "Only chiral parts are mirrored."))


@app.command()
def surface(
    view: View = "whole",
    meshes: Meshes = "cover,bottle,can,tray",
    points: int = 100_000,
    bend: Annotated[float, typer.Option(help="How far a flexible part bows, in diagonals.")] = BEND,
    good: Good = 10,
    bad: Bad = 4,
    seed: int = 5000,
    data: Data = DATA,
) -> None:
    """The surface check and the shape check, each alone, on roughness and on flexible parts."""
    rigid, plan = Conditions(view=view, points=points), Plan(seed, 5, good, bad)
    flexible = rigid.model_copy(update={"bend": bend})
    trials = {
        "roughness on rigid parts": (rigid, replace(plan, kinds=["roughness"])),
        "roughness on flexible parts": (flexible, replace(plan, kinds=["roughness"])),
        "easy defects on flexible parts": (flexible, replace(plan, levels=["easy"])),
    }
    rows = []
    for title, (conditions, trial) in trials.items():
        parts = [make_part(name, data, conditions, trial) for name in meshes.split(",")]
        results = {check: run(parts, Settings(checks=(check,))) for check in ("surface", "shape")}
        caught = {
            check: np.array([each.sort == "caught" for part in found for each in part.outcomes])
            for check, found in results.items()
        }
        for check, other in permutations(results):
            found, alone = figures(results[check]), (caught[check] & ~caught[other]).sum()
            rows.append(
                [title, check, percent(found.object_auroc), str(found.caught), str(alone), str(found.false_rejects)]
            )
    show(Table("Each check alone", ["Flaws", "Check", "Object AUROC", "Caught", "By it only", "False rejects"], rows))


@app.command()
def real(
    scans: str = "castle,cartons,bunny",
    cones: int = 10,
    cone_depth_mm: float = 2.5,
    seed: int = 5000,
    data: Data = DATA,
) -> None:
    """Real scans: the castle's depth frames with cones pressed in, the cartons and the bunny."""
    names = chosen_names(scans, ("castle", "cartons", "bunny"), "set of scans")
    if "castle" in names:
        show(castle(data, cones, cone_depth_mm, np.random.default_rng(seed)))
    if "cartons" in names:
        show(cartons(data))
    if "bunny" in names:
        show(bunny(data))


if __name__ == "__main__":
    app()
