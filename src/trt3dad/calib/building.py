"""From references to a bank: screens them, sets the limits, and says what the engineer should doubt."""

from collections.abc import Sequence

import numpy as np

from trt3dad.calib.cad import stand_in_scans, stand_in_warnings
from trt3dad.calib.drawing import teach_drawing
from trt3dad.calib.edge_bias import with_edge_bias
from trt3dad.calib.limits import set_limits
from trt3dad.calib.references import Preparer
from trt3dad.calib.scene import scene_warnings
from trt3dad.calib.screening import odd_references, repeated_references, without_copies
from trt3dad.calib.self_test import find_smallest_flaws
from trt3dad.calib.sensor import survey_sensor
from trt3dad.calib.stand_ins import MOST_STAND_IN_POSES
from trt3dad.calib.study import Study, by_name, study_references
from trt3dad.calib.tuning import PLAINLY_BAD, SIGMAS
from trt3dad.errors import BankError
from trt3dad.runtime.bank import Bank, Reference, Report
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.devices import Device
from trt3dad.runtime.encoders import Encoder
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings
from trt3dad.runtime.shape.reasons import rounded


def build_bank(
    device: Device,
    encoder: Encoder | None,
    settings: Settings,
    scene: Scene,
    references: Sequence[Reference],
    camera: AnyCamera | None,
    earlier: Drawing | None = None,
) -> Bank:
    """The earlier drawing's frame, names and specification carry over."""
    cad = [reference for reference in references if reference.is_cad]
    scans = [reference for reference in references if not reference.is_cad]
    warnings, simulated = scene_warnings(scene), not scans
    if len(originals := without_copies(scans)) < len(scans):
        warnings.append(f"{len(scans) - len(originals)} good scans are identical to others and were left out")
        scans = originals
    if simulated:
        # Stand-ins need no screening, and show one object in whatever poses they have.
        scans, declared = stand_in_scans(cad), settings.changed(shape={"resting_poses": MOST_STAND_IN_POSES})
        preparer = Preparer(device, survey_sensor(device, scans, scene, settings), declared)
        study = study_references(preparer, scans, ("shape",), None, earlier)
        warnings += stand_in_warnings(cad, settings, camera is not None, len(study.shapes))
    else:
        preparer = with_edge_bias(Preparer(device, survey_sensor(device, scans, scene, settings), settings), scans)
        study = _study_sound_scans(preparer, scans, encoder, earlier, warnings)

    repeats = [] if simulated else repeated_references(device, study.references, preparer.sensor)
    if repeats:
        warnings.append(
            f"{len(repeats) + 1} good scans are near-identical, such as {repeats[0][0]} and {repeats[0][1]}; frames of "
            "one part show the sensor's noise but not how parts differ, so scan different parts"
        )
    report = Report(distinct_parts=1 if simulated else len(study.references) - len(repeats), warnings=warnings)
    limits = set_limits(
        by_name(study.measures), report.distinct_parts, preparer.sensor, settings, study.identity, simulated
    )
    drawing = None
    if study.shapes:
        find_smallest_flaws(preparer, study.shapes[0], limits, report)
        poses = [(shape.template, own) for shape, own in zip(study.shapes, study.poses, strict=True)]
        drawing, doubts = teach_drawing(preparer, poses, cad[0] if cad else None, earlier)
        report.warnings += doubts
    elif earlier and (earlier.zones or any(each.dimensions for each in earlier.stated.features.values())):
        raise BankError("the bank's specification needs the shape check; add shape to --checks")
    report.warnings += _doubts(preparer, study, limits, report)
    return Bank(
        settings=settings,
        camera=camera or next((scan.camera for scan in scans if scan.camera), None),
        background=scene.learned,
        sensor=preparer.sensor,
        identity=study.identity,
        prototypes=study.prototypes,
        templates=[shape.template for shape in study.shapes],
        good_measures=by_name(study.measures),
        limits=limits,
        drawing=drawing,
        references=cad if simulated else cad[:1] + study.references,
        kit=[],
        report=report,
    )


def _study_sound_scans(
    preparer: Preparer, scans: list[Reference], encoder: Encoder | None, earlier: Drawing | None, warnings: list[str]
) -> Study:
    """Bad parts among the good would loosen every limit, so they are left out and the rest are studied again."""
    fewest = len(scans) // 2 + 1
    while True:
        study = study_references(preparer, scans, preparer.settings.checks, encoder, earlier)
        warnings += [warning for warning in study.warnings if warning not in warnings]
        odd = odd_references(study, preparer.sensor, preparer.settings)
        bad = [row for row, score in odd.items() if score > PLAINLY_BAD]
        unlike = {row: f"{study.references[row].name} is unlike the other good scans" for row in odd}
        if not bad or len(study.references) - len(bad) < fewest:
            remedy = "if it is a bad part, calibrate again without it"
            warnings += [f"{words} and loosens the limits; {remedy}" for words in unlike.values()]
            return study
        warnings += [f"{unlike[row]} and was left out; look at that part" for row in bad]
        scans = [reference for row, reference in enumerate(study.references) if row not in bad]


def _doubts(preparer: Preparer, study: Study, limits: Measures, report: Report) -> list[str]:
    size_mm, depth_mm, doubts = preparer.sensor.size_mm, preparer.settings.shape.defect_depth_mm, []
    if not 1 < size_mm < 5000:
        doubts.append(
            f"the part is {size_mm:.3g} mm across; if that is wrong, check --unit or the camera's depth scale"
        )
    if len(study.references) == 2 and study.shapes and study.shapes[0].template.noise.places.max() > 10:
        doubts.append("the two good scans differ, which loosens the limits; add a third to tell if one is a bad part")
    spacing_mm, hole_mm = preparer.sensor.spacing_mm, report.smallest_mm.get("hole", 0.0)
    if preparer.sensor.single_view and (hole_mm is None or hole_mm > 13 * spacing_mm):
        doubts.append(
            f"holes and pins of {rounded(hole_mm or 20 * spacing_mm)} mm can pass: the good scans disagree; "
            "look for bad parts and clutter among them, or scan with less noise"
        )
    if depth_mm is not None and study.shapes:
        noisy = np.mean(SIGMAS * study.shapes[0].sigmas_mm > depth_mm)
        if (report.smallest_dent_mm or np.inf) > depth_mm:
            doubts.append(f"this sensor cannot hold a defect depth of {depth_mm:g} mm: dents that shallow can pass")
        elif noisy > 0.01:
            doubts.append(
                f"on {noisy:.0%} of the surface (edges, steep faces, and where good parts vary) this sensor "
                f"cannot hold a defect depth of {depth_mm:g} mm for small dents"
            )
        if limits["bow_mm"] > depth_mm and (bow_mm := max(each["bow_mm"] for each in study.measures)) > depth_mm / 2:
            doubts.append(
                f"good parts bow by up to {rounded(bow_mm)} mm, so a defect depth of {depth_mm:g} mm may reject some"
            )
    if study.identity and limits["identity"] > (study.identity.wrong_distance or np.inf):
        doubts.append(
            "the good scans look as unlike each other as different objects do, so identity will reject little"
        )
    return doubts
