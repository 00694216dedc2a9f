import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from trt3dad.cli.options import CameraFile, UnitName

_SHARE = "as a share of the part's diagonal"
_KINDS = (
    "Default: areal, striate, scratch, sphere. Also: roughness, oversize, mirrored, missing_corner, two_parts. "
    "With a sensor model, all of: pit, dent, dish, groove, long, thick, bowed, and for machined parts absent_hole, "
    "extra_hole and moved_hole, and the same for pin and notch."
)


def command(
    source: Annotated[str, typer.Argument(help="A mesh, a scan, or a built-in part such as 'bracket' or 'plate:1'.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
    view: Annotated[Literal["whole", "frame"], typer.Option(help="Whole surfaces, or 640x480 depth frames.")] = "whole",
    sensor: Annotated[
        Literal["ideal", "fine", "coarse", "rough", "profiler"] | None,
        typer.Option(help="Scan the part on a belt with this sensor model. Default for machined parts: fine."),
    ] = None,
    points: Annotated[int, typer.Option(min=100, max=20_000_000, help="In each whole surface of a mesh.")] = 100_000,
    references: Annotated[int, typer.Option(min=1, help="Good scans to calibrate on.")] = 5,
    good: Annotated[int, typer.Option(min=0, help="Good scans to test.")] = 10,
    bad: Annotated[int, typer.Option(min=0, help="Bad scans of each kind at each level.")] = 2,
    kinds: Annotated[str | None, typer.Option(help=_KINDS)] = None,
    levels: Annotated[str, typer.Option(help="MiniShift's levels of difficulty.")] = "easy, medium, hard",
    noise: Annotated[float, typer.Option(min=0, max=0.05, help=f"Sensor noise, {_SHARE}.")] = 2e-4,
    warp: Annotated[float, typer.Option(min=0, max=0.05, help=f"Part-to-part warp, {_SHARE}.")] = 5e-4,
    bend: Annotated[float, typer.Option(min=0, max=0.2, help=f"Bow of a flexible part, {_SHARE}.")] = 0.0,
    pose: Annotated[
        Literal["free", "fixed"] | None, typer.Option(help="Default: free for a mesh, fixed for a scan.")
    ] = None,
    background: Annotated[bool, typer.Option("--background", help="Frames show the belt too.")] = False,
    cad: Annotated[bool, typer.Option("--cad", help="Write a machined part's mesh too, as part.stl.")] = False,
    unit: Annotated[UnitName, typer.Option(help="Of the source, and of the clouds written.")] = "m",
    camera: CameraFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same set.")] = 0,
) -> None:
    """Make good and defective scans of a part, with masks, for `eval`."""
    from trt3dad.bench.accuracy.cases import Plan, Source
    from trt3dad.bench.accuracy.synth import MACHINED_NAME, open_sampler, open_scanner, write_cad, write_set
    from trt3dad.bench.names import chosen_names
    from trt3dad.bench.progress import progress_bar
    from trt3dad.io.cameras import read_camera
    from trt3dad.sim.defects import DEFECT_KINDS, LEVELS
    from trt3dad.sim.faults import FEATURE_KINDS
    from trt3dad.sim.machined import MachinedPart
    from trt3dad.sim.samples import KINDS, Conditions
    from trt3dad.sim.scanner import SCANNER_KINDS
    from trt3dad.sim.sensors import SENSORS

    if any(map(math.isnan, (noise, warp, bend))):
        raise typer.BadParameter("--noise, --warp and --bend take numbers")
    machined = MACHINED_NAME.fullmatch(source)
    if cad and not machined:
        raise typer.BadParameter("--cad needs a machined part, such as plate:1")
    conditions = Conditions(view=view, points=points, noise=noise, warp=warp, bend=bend, background=background)
    sampler: Source
    mesh = None
    if sensor or machined:
        if conditions != Conditions(view=view, background=background):
            raise typer.BadParameter(
                "a sensor model has its own pixels and noise; drop --points, --noise, --warp, --bend"
            )
        sampler = open_scanner(source, SENSORS[sensor or "fine"], unit, free_pose=pose != "fixed")
        known = usual = tuple(kind for kind in SCANNER_KINDS[1:] if machined or kind not in FEATURE_KINDS)
        if cad and isinstance(sampler.part, MachinedPart):
            mesh = sampler.part.mesh()
    else:
        if background and view != "frame":
            raise typer.BadParameter("--background needs --view frame")
        if needy := [kind for kind in SCANNER_KINDS[1:] if kind in (kinds or "").replace(",", " ").split()]:
            raise typer.BadParameter(f"{needy[0]} is sized by a sensor's pixels and noise; add --sensor fine")
        if pose:
            conditions = conditions.model_copy(update={"free_pose": pose == "free"})
        sampler = open_sampler(source, conditions, unit, read_camera(camera) if camera else None)
        known, usual = KINDS[1:], DEFECT_KINDS
    chosen = usual if kinds is None else chosen_names(kinds, known, "kind")
    plan = Plan(seed, references, good, bad, chosen, chosen_names(levels, LEVELS, "level"))
    with progress_bar("Making scans") as progress:
        part = write_set(sampler, plan, out, unit, progress)
    if mesh:
        write_cad(mesh, out / "part.stl", unit)
    print(f"Wrote {references} references, {good} good and {len(part.cases) - good} bad scans to {out}")
