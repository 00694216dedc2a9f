import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from trt3dad.cli.options import CameraFile, UnitName

_SHARE = "as a share of the part's diagonal"


def command(
    source: Annotated[str, typer.Argument(help="A mesh file, a scan file, or a built-in part such as 'bracket'.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
    view: Annotated[Literal["whole", "frame"], typer.Option(help="Whole surfaces, or 640x480 depth frames.")] = "whole",
    points: Annotated[int, typer.Option(min=100, max=20_000_000, help="In each whole surface of a mesh.")] = 100_000,
    references: Annotated[int, typer.Option(min=1, help="Good scans to calibrate on.")] = 5,
    good: Annotated[int, typer.Option(min=0, help="Good scans to test.")] = 10,
    bad: Annotated[int, typer.Option(min=0, help="Bad scans of each kind at each level.")] = 2,
    kinds: Annotated[
        str, typer.Option(help="Also: roughness, oversize, mirrored, missing_corner, two_parts.")
    ] = "areal, striate, scratch, sphere",
    levels: Annotated[str, typer.Option(help="MiniShift's levels of difficulty.")] = "easy, medium, hard",
    noise: Annotated[float, typer.Option(min=0, max=0.05, help=f"Sensor noise, {_SHARE}.")] = 2e-4,
    warp: Annotated[float, typer.Option(min=0, max=0.05, help=f"Part-to-part warp, {_SHARE}.")] = 5e-4,
    bend: Annotated[float, typer.Option(min=0, max=0.2, help=f"Bow of a flexible part, {_SHARE}.")] = 0.0,
    pose: Annotated[
        Literal["free", "fixed"] | None, typer.Option(help="Default: free for a mesh, fixed for a scan.")
    ] = None,
    background: Annotated[bool, typer.Option("--background", help="Frames show the belt too.")] = False,
    unit: Annotated[UnitName, typer.Option(help="Of the source, and of the clouds written.")] = "m",
    camera: CameraFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same set.")] = 0,
) -> None:
    """Make good and defective scans of a part, with masks, for `eval`."""
    from trt3dad.bench.accuracy.cases import Plan
    from trt3dad.bench.accuracy.synth import open_sampler, write_set
    from trt3dad.bench.names import chosen_names
    from trt3dad.bench.progress import progress_bar
    from trt3dad.io.cameras import read_camera
    from trt3dad.sim.defects import LEVELS
    from trt3dad.sim.samples import KINDS, Conditions

    if any(map(math.isnan, (noise, warp, bend))):
        raise typer.BadParameter("--noise, --warp and --bend take numbers")
    if background and view != "frame":
        raise typer.BadParameter("--background needs --view frame")
    plan = Plan(
        seed, references, good, bad, chosen_names(kinds, KINDS[1:], "kind"), chosen_names(levels, LEVELS, "level")
    )
    conditions = Conditions(view=view, points=points, noise=noise, warp=warp, bend=bend, background=background)
    if pose:
        conditions = conditions.model_copy(update={"free_pose": pose == "free"})
    sampler = open_sampler(source, conditions, unit, read_camera(camera) if camera else None)
    with progress_bar("Making scans") as progress:
        part = write_set(sampler, plan, out, unit, progress)
    print(f"Wrote {references} references, {good} good and {len(part.cases) - good} bad scans to {out}")
