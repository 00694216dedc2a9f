"""trt3dad calib"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trt3dad.cli.options import CameraFile, Device, Engines, Preset, UnitName, numbers, scan_files
from trt3dad.errors import BankError, Trt3dadError

if TYPE_CHECKING:
    from trt3dad.runtime.bank import Bank
    from trt3dad.runtime.kit import KitPart
    from trt3dad.runtime.settings import Settings

_BOX = "XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX"


def _scene(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Scene")


def _limits(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Limits and updates")


def _live(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Teaching from a source")


def command(
    out: Annotated[Path, typer.Option(metavar="BANK", help="The bank file to write.")],
    scans: Annotated[
        list[Path] | None, typer.Argument(metavar="SCAN_OR_FOLDER...", help="Scans of good parts.")
    ] = None,
    preset: Preset = "default",
    checks: Annotated[str | None, typer.Option(metavar="LIST", help="Some of identity,surface,shape.")] = None,
    unit: Annotated[UnitName | None, typer.Option(help="Of point clouds and meshes. Default: m.")] = None,
    camera: CameraFile = None,
    viewpoint: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z|all", help="Where clouds were seen from, in their unit. Default: worked out."),
    ] = None,
    cad: Annotated[
        Path | None, typer.Option(metavar="MESH", help="Gives the part's frame and nominal values; alone, it teaches.")
    ] = None,
    cad_unit: Annotated[UnitName | None, typer.Option(help="Of a CAD file that states none. Default: --unit.")] = None,
    fixtured: Annotated[bool, typer.Option("--fixtured", help="Parts always lie alike: skip the pose search.")] = False,
    resting_poses: Annotated[
        int | None, typer.Option(metavar="N", help="How many the good scans show. Default: worked out.")
    ] = None,
    setting: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any setting, such as identity.views=20.")
    ] = None,
    background: Annotated[list[Path] | None, _scene("Scans with no part in view.", metavar="SCAN_OR_FOLDER")] = None,
    max_depth: Annotated[float | None, _scene("Leave out what is farther away.", metavar="MM")] = None,
    box: Annotated[str | None, _scene(f"Keep only this region: {_BOX} in mm.", metavar="BOX")] = None,
    mask: Annotated[list[str] | None, _scene("Leave out this box. May be repeated.", metavar="BOX")] = None,
    remove_plane: Annotated[bool, _scene("Take the largest plane for the background.", "--remove-plane")] = False,
    keep_plane: Annotated[bool, _scene("A plane that fills the view is the part.", "--keep-plane")] = False,
    clearance: Annotated[float | None, _scene("How far the part stands out of the background.", metavar="MM")] = None,
    sensitivity: Annotated[float | None, _limits("Above 1 tightens every learned limit.", metavar="S")] = None,
    defect_depth: Annotated[float | None, _limits("Let shallower dents, bumps and bow through.", metavar="MM")] = None,
    defect_area: Annotated[float | None, _limits("Let smaller dents and bumps through.", metavar="MM2")] = None,
    spec: Annotated[Path | None, _limits("Tolerances and zones, as trt3dad spec prints them.", metavar="FILE")] = None,
    kit: Annotated[
        list[Path] | None, _limits("Known bad parts, which must never pass.", metavar="SCAN_OR_FOLDER")
    ] = None,
    add_to: Annotated[Path | None, _limits("Teach the scans on top of this bank's.", metavar="BANK")] = None,
    trial: Annotated[Path | None, _limits("Re-set this bank's limits from the scans.", metavar="BANK")] = None,
    source: Annotated[str | None, _live("Take the good scans from a source, as serve does.")] = None,
    count: Annotated[int, _live("How many.")] = 10,
    topic: Annotated[str | None, _live("The topic in a recording.")] = None,
    teach_background: Annotated[bool, _live("First record the empty scene.", "--teach-background")] = False,
    engines: Engines = None,
    device: Device = "auto",
) -> None:
    """Turn a few scans of good parts into a bank."""
    from trt3dad import (
        Bank,
        Settings,
        add_scans,
        add_to_kit,
        apply_spec,
        calibrate,
        read_camera,
        read_scan,
        reset_limits,
    )
    from trt3dad.calib.report import describe_bank
    from trt3dad.runtime.bank import BANK_FILE
    from trt3dad.runtime.files import check_output

    if add_to and trial:
        raise Trt3dadError("give --add-to or --trial, not both")
    earlier = Bank.load(path) if (path := add_to or trial) else None
    if earlier and (background or teach_background or cad or cad_unit or preset != "default"):
        raise Trt3dadError("a bank keeps its background, CAD mesh and preset; to change those, calibrate anew")
    scene: dict[str, Any] = {
        "max_depth_mm": max_depth,
        "box_mm": box and numbers(box, "--box"),
        "clearance_mm": clearance,
    }
    scene |= {
        "masks_mm": [numbers(text, "--mask") for text in mask or []] or None,
        "remove_plane": remove_plane or None,
        "keep_plane": keep_plane or None,
    }
    changes = {
        "checks": checks and checks.lower().replace(",", " ").split(),
        "unit": unit,
        "sensitivity": sensitivity,
        "viewpoint": viewpoint if viewpoint in (None, "all", "auto") else numbers(str(viewpoint), "--viewpoint"),
        "scene": _given(scene),
        "shape": _given(
            {
                "fixtured": fixtured or None,
                "defect_depth_mm": defect_depth,
                "defect_area_mm2": defect_area,
                "resting_poses": resting_poses,
            }
        ),
    }
    settings = _settings(earlier.settings if earlier else Settings.preset(preset), _given(changes), setting or [])
    if (defect_depth or defect_area) and "shape" not in settings.checks:
        raise Trt3dadError("--defect-depth and --defect-area belong to the shape check; add shape to --checks")
    intrinsics = read_camera(camera) if camera else earlier.camera if earlier else None
    files, empty_files = scan_files(scans or []), scan_files(background or [])
    bad_files = scan_files(kit or [])
    check_output(out, BANK_FILE, [*files, *empty_files, *bad_files, cad, spec])
    good: list[Any] = list(files)
    empty = [read_scan(file, intrinsics) for file in empty_files]
    if source:
        from trt3dad.serve.sources.collect import collect_background, collect_scans

        if teach_background:
            if sys.stdin.isatty():
                typer.prompt("Clear the view, then press Enter", default="", show_default=False, err=True)
            empty += collect_background(source, camera=intrinsics, topic=topic)
        _say(f"Waiting for {count} good parts.")
        good += collect_scans(
            source,
            count,
            intrinsics,
            topic=topic,
            settings=settings,
            background=empty,
            on_scan=lambda number: _say(f"  {number} of {count}"),
        )

    on: dict[str, Any] = {"engines": engines, "device": device}
    if earlier is None:
        bank = calibrate(
            good, settings=settings, camera=intrinsics, background=empty, cad=cad, cad_unit=cad_unit, spec=spec, **on
        )
    elif add_to and (spec or kit) and settings == earlier.settings and not good:
        bank = apply_spec(earlier, spec, **on) if spec else earlier
    elif add_to:
        bank = add_scans(earlier, good, settings=settings, camera=intrinsics, spec=spec, **on)
    elif settings == earlier.settings and good and not spec:
        bank = reset_limits(earlier, good, camera=intrinsics, **on)
    else:
        raise Trt3dadError("--trial takes good scans and no settings; change settings with --add-to")
    if earlier is None and (kept := _kit_of(out)):
        bank = add_to_kit(bank, [part.scan() for part in kept], names=[part.name for part in kept], **on)
    if bad_files:
        bank = add_to_kit(bank, bad_files, camera=intrinsics, **on)
    bank.save(out)
    picture = _save_picture(bank, out)
    for name, text in ({"bank": f"{out} (version {bank.id})"} | describe_bank(bank) | picture).items():
        print(f"{name:<14} {text}")
    for warning in bank.report.warnings:
        _say(f"warning: {warning}")


def _kit_of(path: Path) -> list["KitPart"]:
    """A bank that is taught anew under its old name keeps its kit."""
    from trt3dad import Bank

    try:
        return Bank.load(path).kit
    except BankError:
        return []


def _save_picture(bank: "Bank", out: Path) -> dict[str, str]:
    """The bank is written by now, so a picture that cannot be is only a warning."""
    from trt3dad.io.picture import draw_part

    if bank.drawing is None:
        return {}
    try:
        draw_part(bank.drawing).save(path := out.with_name(f"{out.name}.png"))
    except Trt3dadError as error:
        _say(f"warning: {error}")
        return {}
    return {"picture": str(path)}


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _settings(base: "Settings", changes: dict[str, Any], assignments: list[str]) -> "Settings":
    import pydantic
    import yaml

    try:
        settings = base.changed(**changes)
        for assignment in assignments:
            name, _, text = assignment.partition("=")
            group, _, field = name.strip().partition(".")
            value = yaml.safe_load(f"[{text}]" if ("," in text and "[" not in text) or field == "scales" else text)
            settings = settings.changed(**{group: {field: value} if field else value})
    except pydantic.ValidationError as error:
        fault = error.errors()[-1]
        name = ".".join(str(step) for step in fault["loc"][:2] if isinstance(step, str) and "[" not in step)
        raise Trt3dadError(
            f"setting {name}: {fault['msg']} (got {fault['input']!r}); see trt3dad calib --help"
        ) from error
    except (yaml.YAMLError, TypeError) as error:
        raise Trt3dadError("--set takes NAME=VALUE, such as identity.views=20 or surface.scales=40,80") from error
    return settings


def _say(text: str) -> None:
    print(text, file=sys.stderr)
