"""From a few good scans to a bank."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from trt3dad.calib.building import build_bank
from trt3dad.calib.cad import MESH_SUFFIXES, cad_reference
from trt3dad.calib.references import Inputs, ScanLike, make_reference
from trt3dad.calib.scene import teach_scene
from trt3dad.calib.trial import run_trial
from trt3dad.errors import BankError, ScanError
from trt3dad.runtime.bank import Bank, Reference
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.devices import Device, DeviceName
from trt3dad.runtime.hardware import Hardware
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
    inputs, empty = Inputs(scans, camera), Inputs(list(background), camera)
    with closing(Hardware(device, engines)) as hardware:
        try:
            scene = teach_scene(
                settings.scene,
                settings.unit,
                [empty.read(row) for row in range(len(empty))],
                map(inputs.read, range(len(inputs))),
                settings.viewpoint,
            )
        except ScanError as error:
            raise BankError(str(error)) from error
        kept = [] if cad is None else [cad_reference(Path(cad), settings.unit)]
        return _teach(hardware, settings, scene, kept, inputs)


def add_scans(
    bank: Bank,
    scans: Iterable[ScanLike],
    *,
    settings: Settings | None = None,
    camera: AnyCamera | None = None,
    engines: Path | str | None = None,
    device: DeviceName | Device = "auto",
) -> Bank:
    """A new bank, from the good scans that this one holds and some more. Its unit and scene stay as they are."""
    settings = settings or bank.settings
    if (settings.unit, settings.scene) != (bank.settings.unit, bank.settings.scene):
        raise BankError("a bank's scans are stored with its unit and scene applied; to change those, calibrate anew")
    with closing(Hardware(device, engines)) as hardware:
        taught = _teach(
            hardware, settings, bank.scene, list(bank.references), Inputs(list(scans), camera or bank.camera)
        )
    if bank.report.trial_scans:
        taught.report.warnings.append("the earlier trial run does not apply to the new models; repeat it with --trial")
    return taught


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
        return run_trial(bank, hardware, inputs, range(len(inputs)))


def _teach(hardware: Hardware, settings: Settings, scene: Scene, references: list[Reference], inputs: Inputs) -> Bank:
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
        bank = build_bank(hardware.device, encoder, settings, scene, references, inputs.camera)
    except ScanError as error:
        raise BankError(f"the good scans cannot be used: {error}") from error
    finally:
        hardware.device.take_spans()
    rest = sorted(set(range(len(inputs))) - set(rows))
    return run_trial(bank, hardware, inputs, rest) if rest else bank
