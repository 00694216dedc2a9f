"""Decides which groups of good scans are taught: the largest, and those that show the same object lying another way."""

from collections.abc import Sequence

import numpy as np

from trt3dad.calib.multiview import Group
from trt3dad.calib.references import Preparer
from trt3dad.calib.tuning import SAME_SIZE
from trt3dad.errors import BankError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.geometry.frames import frame_along, spins


def choose_groups(
    preparer: Preparer, groups: Sequence[Group], references: Sequence[Reference]
) -> tuple[list[Group], list[str]]:
    """The groups to teach, and a warning for each scan that is left out. Stops unless most scans are taught."""
    declared, single_view = preparer.settings.shape.resting_poses, preparer.sensor.single_view
    if declared and single_view:
        chosen = list(groups[:declared])
    else:
        chosen = [
            groups[0],
            *(group for group in groups[1:] if single_view and _is_another_pose(preparer, group, groups)),
        ]
    taught = {id(layer.reference) for group in chosen for layer in group.layers}
    odd = [reference.name for reference in references if id(reference) not in taught]
    declare = f"if it is another resting pose, say so with --resting-poses {len(chosen) + 1}"
    if 2 * len(odd) >= len(references):
        others = ",".join(check for check in preparer.settings.checks if check != "shape") or "identity,surface"
        remedies = [
            "leave out the wrong ones",
            *[declare] * single_view,
            *["if they lie differently, leave out --fixtured"] * preparer.settings.shape.fixtured,
        ]
        raise BankError(
            f"the good scans do not show one shape: {', '.join(odd[:8])}{' and others' * (len(odd) > 8)} "
            f"{'are' if len(odd) > 1 else 'is'} unlike {chosen[0].layers[0].reference.name}; {'; '.join(remedies)}; "
            f"or go on without the shape check, with --checks {others}"
        )
    remedy = "look at that part" + f", and {declare}" * single_view
    return chosen, [f"{name} is unlike the other good scans and was left out; {remedy}" for name in odd]


def _is_another_pose(preparer: Preparer, group: Group, groups: Sequence[Group]) -> bool:
    """It has the same dimensions, and is not the first pose with a flaw."""
    flawed = any(layer.reference is other for layer in group.layers for other in groups[0].lookalikes)
    flawed |= any(layer.reference is other for layer in groups[0].layers for other in group.lookalikes)
    if flawed or 3 * len(group.layers) < min(len(groups[0].layers), 4):
        return False
    own_mm, usual_mm = _dimensions_mm(preparer, group), _dimensions_mm(preparer, groups[0])
    return bool((np.abs(own_mm - usual_mm) < SAME_SIZE * usual_mm + 3 * preparer.sensor.spacing_mm).all())


def _dimensions_mm(preparer: Preparer, group: Group) -> Array:
    """The sides of the smallest rectangle around the outline, and the height if a floor shows it; in order of size."""
    layer, floor = group.layers[0], preparer.sensor.floor
    part = preparer.part(layer.reference)
    assert layer.own_viewpoint is not None
    up = np.array(floor[:3]) if floor else layer.own_viewpoint.eye[:3]
    extents_mm = np.ptp(part.sample_mm[:, :3] @ frame_along(up) @ spins(180)[:45], axis=1)[:, :2]
    sides_mm = extents_mm[extents_mm.prod(axis=1).argmin()]
    if floor:
        sides_mm = np.append(sides_mm, ((part.sample_mm[:, :3] + part.cloud.origin_mm) @ up).max() + floor[3])
    return np.sort(sides_mm)
