"""Gives a bank its drawing, and keeps that in place on the part when the bank is taught again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from trt3dad.calib.cad_frame import with_cad
from trt3dad.calib.layers import Layer
from trt3dad.calib.references import Preparer
from trt3dad.calib.spec import specify, surviving
from trt3dad.calib.survey import GoodScans, find_plan, survey_part
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.measure.check import specimen_of
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.measure.handover import user_zones
from trt3dad.runtime.measure.spec import Spec
from trt3dad.runtime.registration.alignment import Target, align
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.shape.template import Template, Zone
from trt3dad.runtime.view import RangeImage

_SAME_TURN = 0.05  # between rotation matrices; a symmetric part's scans may join in other turns than before


def teach_drawing(
    preparer: Preparer,
    poses: Sequence[tuple[Template, Sequence[Reference]]],
    cad: Reference | None,
    earlier: Drawing | None,
) -> tuple[Drawing, list[str]]:
    """`poses` are each template with its scans. The drawing keeps its pose, or takes the first. Gives warnings too."""
    anchors = earlier.survey.T_plan_scans if earlier else {}
    row = max(range(len(poses)), key=lambda row: sum(_key(reference) in anchors for reference in poses[row][1]))
    scans, T_template_scans = _placed(preparer, *poses[row])
    T_plan_template, is_rigid = _anchored(anchors, T_template_scans), not poses[row][0].surface.flex_mm
    if earlier and T_plan_template is not None:
        has_face, known = bool(len(earlier.survey.body.sides)), earlier.survey.features
    else:
        (T_plan_template, has_face), known = find_plan(scans), []
    survey = survey_part(scans, T_plan_template, has_face and is_rigid, known if is_rigid else None)
    survey = replace(
        survey,
        template=row,
        leeway_mm=poses[row][0].least_depth_mm,
        T_plan_scans={key: T_plan_template @ T for key, T in T_template_scans.items()},
    )
    drawn, warnings = with_cad(preparer.device, survey, cad.points_mm + cad.origin_mm) if cad else None, []
    if cad and not drawn:
        warnings.append(
            f"no side of {cad.name} is like the good scans, so it gives neither the frame nor any nominal value; "
            "check that it is this part and not its mirror image, and that the scans show the whole outline"
        )
    elif cad and drawn and (lacking := int(np.isnan(drawn.drawn_mm[:-1, 0]).sum())):
        warnings.append(
            f"{cad.name} lacks {lacking} of the {len(drawn.features)} features found on the good parts, whose nominal "
            "values are learned instead; check that it is this revision of the part, and not its mirror image"
        )
    survey = drawn or survey
    stated = surviving(earlier.stated, survey) if earlier else Spec()
    return specify(survey, stated, preparer.settings, earlier), warnings


def ignored_zones(earlier: Drawing | None, layers: Sequence[Layer], preparer: Preparer) -> list[Zone]:
    """In the frame of these layers, so that what varies there, such as a serial number, loosens no limit."""
    if earlier is None or not any(zone.ignore for zone in earlier.zones.values()):
        return []
    T_template_scans = {
        _key(each.reference): each.T_template_part @ transform(shift=-preparer.part(each.reference).cloud.origin_mm)
        for each in layers
    }
    T_plan_template = _anchored(earlier.survey.T_plan_scans, T_template_scans)
    if T_plan_template is None:
        return []
    moved = replace(earlier, survey=replace(earlier.survey, T_plan_template=T_plan_template))
    return [zone for zone in user_zones(moved) if zone.ignored]


def _placed(
    preparer: Preparer, template: Template, references: Sequence[Reference]
) -> tuple[GoodScans, dict[str, Array]]:
    """The good scans, posed as the detector will pose them, and the pose of each by its key."""
    device = preparer.device
    target = Target(SurfaceIndex(device, template.surface), template.initial)
    specimens, poses = [], {}
    for reference in references:
        part = preparer.part(reference)
        alignment = align(part, [target])
        specimens.append(specimen_of(part, alignment))
        poses[_key(reference)] = alignment.T_template_part @ transform(shift=-part.cloud.origin_mm)
    surface = specimens[0].surface
    pixel_mm = surface.projection.pixel_mm if isinstance(surface, RangeImage) else preparer.sensor.spacing_mm
    noise_mm = max(preparer.sensor.noise_mm, template.surface.noise_mm)
    return GoodScans(device, specimens, pixel_mm, noise_mm, preparer.sensor.edge_bias_px * pixel_mm), poses


def _anchored(T_plan_scans: Mapping[str, Array], T_template_scans: Mapping[str, Array]) -> Array | None:
    """T_plan_template, from the scans that the earlier drawing and this template share."""
    moves = np.array(
        [T_plan_scans[key] @ np.linalg.inv(T) for key, T in T_template_scans.items() if key in T_plan_scans]
    )
    if not len(moves):
        return None
    agree = np.abs(moves[:, None, :3, :3] - moves[:, :3, :3]).max(axis=(2, 3)) < _SAME_TURN
    mean = moves[agree[agree.sum(axis=1).argmax()]].mean(axis=0)
    U, _, Vt = np.linalg.svd(mean[:3, :3])
    return transform(U @ Vt, mean[:3, 3])


def _key(reference: Reference) -> str:
    """Names repeat from one teaching to the next, and these numbers do not."""
    return str([*reference.origin_mm.tolist(), len(reference.points_mm)])
