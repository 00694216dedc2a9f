"""What is taken out to find dents, as measurements of their own: size, bow, and height above the background."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.registration.form import Form
from trt3dad.runtime.view import BACKDROP_SAMPLE


def form_measures(form: Form) -> Measures:
    length_mm, width_mm, thickness_mm = form.excess_mm.tolist()
    return {
        "length_mm": length_mm,
        "width_mm": width_mm,
        "thickness_mm": thickness_mm,
        "bow_mm": form.bow_mm,
    }


def T_scan_template(part: Part, alignment: Alignment) -> Array:
    return np.asarray(transform(shift=part.cloud.origin_mm) @ np.linalg.inv(alignment.T_template_part))


def common_level(poses: Array, eye: Array) -> Array | None:
    """The plane of these templates' origins, facing the eye, if they are all turned about its normal, as on a belt."""
    axes, kept, _ = np.linalg.svd(poses[:, :3, :3].mean(axis=0))
    if len(poses) < 4 or kept[0] < 0.9999 or kept[1] > 0.95:
        return None
    middle_mm = poses[:, :3, 3].mean(axis=0)
    up = axes[:, 0] * np.sign(axes[:, 0] @ (eye[:3] - eye[3] * middle_mm))
    return np.append(up, -up @ middle_mm)


def height_mm(part: Part, alignment: Alignment) -> float | None:
    """Of the template's origin, above the belt."""
    floor = floor_beside(part, alignment)
    return None if floor is None else _origin_above(floor, alignment)


def floor_beside(part: Part, alignment: Alignment) -> Array | None:
    """The plane of the belt that lies beside the part in this very scan, which may have drifted."""
    if part.sensor.floor is None or alignment.viewpoint is None:
        return None
    floor, view = np.array(part.sensor.floor), part.view(alignment.viewpoint)
    floor[3] += floor[:3] @ part.cloud.origin_mm
    above_mm = _origin_above(floor, alignment)
    belt_mm = view.backdrop_mm @ floor
    belt_mm = belt_mm[np.abs(belt_mm) < abs(above_mm) / 2 + view.step_mm]  # a clamp or a rail is not the belt
    if len(belt_mm) > BACKDROP_SAMPLE / 8:
        belt_mm.sort()
        floor[3] -= (belt_mm[len(belt_mm) // 2] + belt_mm[(len(belt_mm) - 1) // 2]) / 2
    return floor


def _origin_above(plane: Array, alignment: Alignment) -> float:
    T = alignment.T_template_part
    return float(plane[3] - T[:3, 3] @ T[:3, :3] @ plane[:3])
