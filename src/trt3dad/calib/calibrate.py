"""From a few good scans to a bank."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from trt3dad.calib.building import build_bank
from trt3dad.calib.cad import MESH_SUFFIXES, CadFile
from trt3dad.calib.kit import MOST_KIT_PARTS, with_kit
from trt3dad.calib.references import Inputs, ScanLike, make_reference
from trt3dad.calib.scene import teach_scene
from trt3dad.calib.spec import doubts, only_stated, specify
from trt3dad.calib.spec_file import read_spec
from trt3dad.calib.standing import require_standing
from trt3dad.calib.trial import run_trial
from trt3dad.errors import BankError, KitError, ScanError, SpecError
from trt3dad.runtime.bank import Bank, Reference
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.devices import Device, DeviceName
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.kit import KitPart
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.measure.spec import PART, Spec
from trt3dad.runtime.scan import Unit
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings

MOST_REFERENCES = 32
MOST_REFERENCE_POINTS = 6_000_000
_FEWEST_REFERENCES = 5


def calibrate(
    scans: Iterable[ScanLike],
    *,
    settings: Settings | None = None,
    camera: AnyCamera | None = None,
    background: Iterable[ScanLike] = (),
    cad: Path | str | None = None,
    cad_unit: Unit | None = None,
    spec: Spec | Path | str | None = None,
    engines: Path | str | None = None,
    device: DeviceName | Device = "auto",
) -> Bank:
    """Scans are arrays, scans or files. A single mesh file among them is taken for the part's CAD mesh."""
    settings, scans = settings or Settings(), list(scans)
    meshes = [scan for scan in scans if isinstance(scan, str | Path) and Path(scan).suffix.lower() in MESH_SUFFIXES]
    if cad is None and len(meshes) == 1 and "shape" in settings.checks:
        cad, scans = meshes[0], [scan for scan in scans if scan is not meshes[0]]
    if cad is not None and "shape" not in settings.checks:
        raise BankError("a CAD mesh serves only the shape check; add shape to --checks")
    if not scans and cad is None:
        raise BankError("there is no good scan to calibrate on; give at least one")
    inputs, stated = Inputs(scans, camera), None if spec is None else _as_spec(spec, settings)
    cad_file = None if cad is None else CadFile(Path(cad), cad_unit or settings.unit)
    empty = list(map(Inputs(background := list(background), camera).read, range(len(background))))
    with closing(Hardware(device, engines)) as hardware:
        try:
            scene = teach_scene(
                settings.scene,
                settings.unit,
                empty,
                map(inputs.read, range(len(inputs))),
                settings.viewpoint,
            )
        except ScanError as error:
            raise BankError(str(error)) from error
        kept = [] if cad_file is None else [cad_file.surface]
        if scans:
            first = make_reference(hardware.device, inputs.name(0), inputs.read(0), scene, settings)
            require_standing(first, scene)
            if cad_file:
                cad_file.check_unit(first)
        elif cad_file:
            kept += cad_file.on_belt(hardware.device, empty, scene, settings)
        bank = _teach(hardware, settings, scene, kept, inputs, None)
        if stated is not None:
            drawing = _specified(bank, stated)
            if _ignores_anew(bank, drawing):
                bank = _teach(hardware, settings, scene, kept, inputs, drawing)
            else:
                bank = bank.changed(drawing=drawing)
        return _finished(bank, hardware, [])


def add_scans(
    bank: Bank,
    scans: Iterable[ScanLike],
    *,
    names: Sequence[str] | None = None,
    settings: Settings | None = None,
    camera: AnyCamera | None = None,
    spec: Spec | Path | str | None = None,
    engines: Path | str | None = None,
    device: DeviceName | Device = "auto",
) -> Bank:
    """A new bank, from the good scans that this one holds and some more. Its unit and scene stay as they are."""
    settings = settings or bank.settings
    if (settings.unit, settings.scene) != (bank.settings.unit, bank.settings.scene):
        raise BankError("a bank's scans are stored with its unit and scene applied; to change those, calibrate anew")
    drawing = bank.drawing if spec is None else _specified(bank, _as_spec(spec, settings))
    inputs = Inputs(list(scans), camera or bank.camera, names)
    with closing(Hardware(device, engines)) as hardware:
        taught = _teach(hardware, settings, bank.scene, list(bank.references), inputs, drawing)
        if len(inputs) and drawing and "shape" in settings.checks:
            from_cad_alone = all(reference.is_cad for reference in bank.references)
            taught.report.warnings += _lost_measurements(drawing, taught.drawing, from_cad_alone)
        if bank.report.trial_scans:
            taught.report.warnings.append(
                "the earlier trial run does not apply to the new models; repeat it with --trial"
            )
        return _finished(taught, hardware, bank.kit)


def apply_spec(
    bank: Bank, spec: Spec | Path | str, *, engines: Path | str | None = None, device: DeviceName | Device = "auto"
) -> Bank:
    """A new bank, with this specification in place of its own. Only a change to what is ignored teaches it anew."""
    spec = _as_spec(spec, bank.settings)
    if _ignores_anew(bank, drawing := _specified(bank, spec)):
        return add_scans(bank, [], spec=spec, engines=engines, device=device)
    with closing(Hardware(device, engines)) as hardware:
        return _finished(_without_doubts(bank).changed(drawing=drawing), hardware, bank.kit)


def add_to_kit(
    bank: Bank,
    scans: Iterable[ScanLike],
    *,
    names: Sequence[str] | None = None,
    camera: AnyCamera | None = None,
    engines: Path | str | None = None,
    device: DeviceName | Device = "auto",
) -> Bank:
    """A new bank that also keeps these known bad parts, and refuses any later change that would pass one."""
    inputs = Inputs(list(scans), camera or bank.camera, names)
    if len(bank.kit) + len(inputs) > MOST_KIT_PARTS:
        raise KitError(f"a kit holds up to {MOST_KIT_PARTS} parts; keep the faintest few of each kind of fault")
    parts = [KitPart.of(inputs.name(row), inputs.read(row)) for row in range(len(inputs))]
    with closing(Hardware(device, engines)) as hardware:
        return with_kit(bank, hardware, bank.kit, parts)


def reset_limits(
    bank: Bank,
    scans: Iterable[ScanLike],
    *,
    camera: AnyCamera | None = None,
    engines: Path | str | None = None,
    device: DeviceName | Device = "auto",
) -> Bank:
    """A new bank whose limits also rest on a trial run of good parts."""
    inputs = Inputs(list(scans), camera or bank.camera)
    with closing(Hardware(device, engines)) as hardware:
        return _finished(run_trial(_without_doubts(bank), hardware, inputs, range(len(inputs))), hardware, bank.kit)


def _as_spec(spec: Spec | Path | str, settings: Settings) -> Spec:
    if "shape" not in settings.checks:
        raise SpecError("a specification needs the shape check; add shape to --checks")
    return spec if isinstance(spec, Spec) else read_spec(spec)


def _specified(bank: Bank, spec: Spec) -> Drawing:
    if bank.drawing is None:
        raise SpecError("this bank has no features yet; add shape to its --checks first")
    return specify(bank.drawing.survey, only_stated(spec, bank.drawing), bank.settings, bank.drawing)


def _lost_measurements(before: Drawing, after: Drawing | None, from_cad_alone: bool) -> list[str]:
    """Warns of learned ones that may go, and refuses to lose any other.

    A CAD file can promise more than the first real scans show, and the shape check holds the part's size anyway.
    """
    kept = after.callouts if after else {}
    lost = {
        f"{name}.{key}": limit.stated or not (from_cad_alone or name == PART)
        for name, callout in before.callouts.items()
        for key, limit in callout.limits.items()
        if name not in kept or key not in kept[name].limits
    }
    if any(lost.values()):
        raise BankError(
            f"with what was added to the good scans, {', '.join(lost)} would no longer be measured; "
            "scan the part again, wholly in view, or calibrate anew if the part has changed"
        )
    return [f"{', '.join(lost)} can no longer be measured in every good scan, and left the drawing"] if lost else []


def _ignores_anew(bank: Bank, drawing: Drawing) -> bool:
    old, new = (
        {zone.box_mm for zone in each.zones.values() if zone.ignore} for each in (bank.drawing or drawing, drawing)
    )
    return old != new


def _without_doubts(bank: Bank) -> Bank:
    """Those of its drawing, which is about to change."""
    outdated = doubts(bank.drawing, bank.report.smallest_dent_mm) if bank.drawing else []
    warnings = [warning for warning in bank.report.warnings if warning not in outdated]
    return bank.changed(report=bank.report.model_copy(update={"warnings": warnings}))


def _finished(bank: Bank, hardware: Hardware, kit: Sequence[KitPart]) -> Bank:
    """Every new bank ends here, so none escapes the kit."""
    warnings = bank.report.warnings + (doubts(bank.drawing, bank.report.smallest_dent_mm) if bank.drawing else [])
    return with_kit(bank.changed(report=bank.report.model_copy(update={"warnings": warnings})), hardware, kit)


def _teach(
    hardware: Hardware,
    settings: Settings,
    scene: Scene,
    references: list[Reference],
    inputs: Inputs,
    earlier: Drawing | None,
) -> Bank:
    """Models are built from an even choice of the scans, which bounds time and memory; the rest are a trial run."""
    scanned = len(inputs) or not all(reference.is_cad for reference in references)
    encoder = hardware.encoder(settings.identity.tower) if scanned and "identity" in settings.checks else None

    def reference_at(row: int) -> Reference:
        return make_reference(hardware.device, inputs.name(row), inputs.read(row), scene, settings)

    rows: list[int] = []
    if len(inputs):
        first = reference_at(0)
        most = int(np.clip(MOST_REFERENCE_POINTS // len(first.points_mm), _FEWEST_REFERENCES, MOST_REFERENCES))
        rows = np.unique(np.linspace(0, len(inputs) - 1, most).round().astype(int)).tolist()
        references = [*references, first, *map(reference_at, rows[1:])]
    try:
        bank = build_bank(hardware.device, encoder, settings, scene, references, inputs.camera, earlier)
    except ScanError as error:
        raise BankError(f"the good scans cannot be used: {error}") from error
    finally:
        hardware.device.take_spans()
    rest = sorted(set(range(len(inputs))) - set(rows))
    return run_trial(bank, hardware, inputs, rest) if rest else bank
