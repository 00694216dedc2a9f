"""From a few good scans to a bank."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from trt3dad.calib.cad import MESH_SUFFIXES, cad_reference, stand_in_scans
from trt3dad.calib.limits import set_limits
from trt3dad.calib.references import Inputs, ScanLike, Studio, make_reference
from trt3dad.calib.scene import scene_warnings, teach_scene
from trt3dad.calib.screening import oddest_reference, repeated_references, without_copies
from trt3dad.calib.sensing import survey_sensing
from trt3dad.calib.sensitivity import smallest_dent
from trt3dad.calib.study import Study, study_references
from trt3dad.calib.trial import run_trial
from trt3dad.errors import BankError, ScanError
from trt3dad.runtime.bank import Bank, Reference, Report
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.devices import Device, DeviceName
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings

MOST_REFERENCES = 32
MOST_REFERENCE_POINTS = 6_000_000
_FEWEST_REFERENCES = 5
_ODD, _PLAINLY_BAD = 1.4, 1.7  # scores against the limits that the other good scans would set
_BLIND_IDENTITY = 0.78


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
    if "identity" in settings.checks and (len(inputs) or not all(reference.is_cad for reference in references)):
        hardware.encoder(settings.identity.tower)  # missing engines are reported before any work is done

    def reference_at(row: int) -> Reference:
        return make_reference(hardware.device, inputs.name(row), inputs.read(row), scene, settings)

    rows: list[int] = []
    if len(inputs):
        first = reference_at(0)
        most = int(np.clip(MOST_REFERENCE_POINTS // len(first.points_mm), _FEWEST_REFERENCES, MOST_REFERENCES))
        rows = np.unique(np.linspace(0, len(inputs) - 1, most).round().astype(int)).tolist()
        references = [*references, first, *map(reference_at, rows[1:])]
    try:
        bank = _build(hardware, settings, scene, references, inputs.camera)
    except ScanError as error:
        raise BankError(f"the good scans cannot be used: {error}") from error
    finally:
        hardware.device.take_spans()
    rest = sorted(set(range(len(inputs))) - set(rows))
    return run_trial(bank, hardware, inputs, rest) if rest else bank


def _build(
    hardware: Hardware, settings: Settings, scene: Scene, references: Sequence[Reference], camera: AnyCamera | None
) -> Bank:
    cad = [reference for reference in references if reference.is_cad]
    scans = [reference for reference in references if not reference.is_cad]
    warnings, simulated = scene_warnings(scene), not scans
    if len(originals := without_copies(scans)) < len(scans):
        warnings.append(f"{len(scans) - len(originals)} good scans are identical to others and were left out")
        scans = originals
    if simulated:
        scans, settings = stand_in_scans(cad[0]), settings.changed(checks=("shape",))
        warnings.append(
            "with only a CAD mesh, only shape is checked and the sensor's noise is assumed; "
            "add good scans with --add-to, or set --defect-depth"
        )
    sensing = survey_sensing(hardware.device, scans, settings).model_copy(update={"floor": scene.floor})
    studio = Studio(hardware.device, sensing, settings)
    study = _study_sound_scans(hardware, studio, cad, scans, warnings)
    if not study.shapes:
        settings = settings.changed(checks=[check for check in settings.checks if check != "shape"])

    repeats = [] if simulated else repeated_references(hardware.device, study.references, studio.sensing)
    if repeats:
        warnings.append(
            f"{len(repeats) + 1} good scans are near-identical, such as {repeats[0][0]} and {repeats[0][1]}; frames of "
            "one part show the sensor's noise but not how parts differ, so scan different parts"
        )
    report = Report(distinct_parts=1 if simulated else len(study.references) - len(repeats), warnings=warnings)
    limits = set_limits(study.good_measures(), report.distinct_parts, study.sensing, settings)
    if study.shapes:
        report.smallest_dent_mm, report.dent_width_mm = smallest_dent(studio, study.shapes[0], limits)
    report.warnings += _doubts(studio, study, limits)
    return Bank(
        settings=settings,
        camera=camera or next((scan.camera for scan in scans if scan.camera), None),
        background=scene.learned,
        sensing=study.sensing,
        identity=study.identity,
        prototypes=study.prototypes,
        templates=[shape.template for shape in study.shapes],
        good_measures=study.good_measures(),
        limits=limits,
        references=cad + ([] if simulated else study.references),
        report=report,
    )


def _study_sound_scans(
    hardware: Hardware, studio: Studio, cad: list[Reference], scans: list[Reference], warnings: list[str]
) -> Study:
    """A bad part among the good would loosen every limit, so it is left out and the rest are studied again."""
    settings = studio.settings
    encoder = hardware.encoder(settings.identity.tower) if "identity" in settings.checks else None

    fewest = len(scans) - max(len(scans) // 4, 1)
    while True:
        study = study_references(studio, cad + scans, encoder)
        warnings += [warning for warning in study.warnings if warning not in warnings]
        row, score = oddest_reference(study, settings)
        odd = f"{study.references[row].name} is unlike the other good scans"
        # A one-sided scan may only be the one that shows a new side, so it must stand out further.
        plainly_bad = score > _PLAINLY_BAD * (2 if studio.sensing.one_sided else 1) and not study.sensing.variable
        if not plainly_bad or len(study.references) <= fewest:
            if score > _ODD:
                warnings.append(f"{odd} and loosens the limits; if it is a bad part, calibrate again without it")
            return study
        warnings.append(f"{odd} and was left out; look at that part")
        scans = study.references[:row] + study.references[row + 1 :]


def _doubts(studio: Studio, study: Study, limits: Measures) -> list[str]:
    size_mm, depth_mm, doubts = studio.sensing.size_mm, studio.settings.shape.defect_depth_mm, []
    if not 1 < size_mm < 5000:
        doubts.append(
            f"the part is {size_mm:.3g} mm across; if that is wrong, check --unit or the camera's depth scale"
        )
    templates = [shape.template for shape in study.shapes]
    if len(study.references) == 2 and any(t.tolerances.depths_mm[2].max() > 5 * t.surface.noise_mm for t in templates):
        doubts.append("the two good scans differ, which loosens the limits; add a third to tell if one is a bad part")
    if depth_mm is not None and study.shapes and depth_mm < 5 * study.shapes[0].template.surface.noise_mm:
        doubts.append(f"a defect depth of {depth_mm:g} mm is within this sensor's noise, so good parts may be rejected")
    if studio.settings.identity == IdentitySettings() and limits.get("identity", 0) > _BLIND_IDENTITY:
        doubts.append(
            "the good scans look as unlike each other as different objects do, so identity will reject little"
        )
    return doubts
