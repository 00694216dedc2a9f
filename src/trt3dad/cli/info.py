"""trt3dad info"""

from pathlib import Path
from typing import Annotated

import typer

from trt3dad.cli.options import CameraFile, Json


def command(
    file: Annotated[Path, typer.Argument(help="A point cloud, mesh, depth image or height map.")],
    camera: CameraFile = None,
    json: Json = False,
) -> None:
    """Show what a scan file holds: format, points, dropped points, bounding box and spacing."""
    from trt3dad import read_camera
    from trt3dad.io.info import describe_file

    info = describe_file(file, read_camera(camera) if camera else None)
    if json:
        print(info.model_dump_json())
        return
    unit = f" {info.unit}" if info.unit else ""
    rows = {"file": info.source, "format": f"{info.format}, {info.kind}", "points": f"{info.points:,}"}
    if info.grid:
        rows["format"] += f", {info.grid[0]}x{info.grid[1]}"
    if info.faces:
        rows["faces"] = f"{info.faces:,} triangles"
    rows["dropped"] = f"{info.dropped_points:,} without data"
    rows["dropped"] += f", {info.coded_points:,} of them with a code for that" * bool(info.coded_points)
    if info.kind == "point cloud":
        rows["dropped"] += f"; inspection also drops {info.zero_points:,} at (0, 0, 0)"
        rows["dropped"] += f" and {info.duplicate_points:,} duplicates"
    for axis, low, high in zip("xyz", info.bbox_min or (), info.bbox_max or (), strict=False):
        rows[axis] = f"{low:.10g} to {high:.10g} ({high - low:.5g}{unit} across)"
    if info.steps:
        rows["steps"] = f"{info.steps[0]:.5g} by {info.steps[1]:.5g}{unit}, on an even x-y grid"
    if info.spacing:
        rows["spacing"] = f"{info.spacing:.3g}{unit}"
    rows["unit"] = info.unit or "not declared by the file; calib takes it from --unit"
    print("\n".join(f"{name:<9}{value}" for name, value in rows.items()))
