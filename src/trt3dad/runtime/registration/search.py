"""Finds a part's pose: many initial ones are refined at once, and fewer survive each round against more points."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device
from trt3dad.runtime.geometry.frames import frame_along, transform
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.icp import Selected, select, step_poses
from trt3dad.runtime.registration.template import InitialPoses, SurfaceIndex
from trt3dad.runtime.registration.tuning import APART, FORM_POINTS, HOPELESS_TIMES, Round
from trt3dad.runtime.sensor import Viewpoint


def starting_poses(initial: InitialPoses, part: Part, viewpoint: Viewpoint | None) -> Array:
    if part.settings.shape.fixtured:
        return np.asarray(initial.T_template_fixture @ transform(shift=part.cloud.origin_mm))[None]
    if viewpoint is None:
        return np.asarray(initial.whole @ np.linalg.inv(part.T_part_principal))
    centre_mm = (np.ones(len(part.sample_mm), np.float32) @ part.sample_mm)[:3] / len(part.sample_mm)
    R_view_part = frame_along(viewpoint.place_mm(part.size_mm) - centre_mm + 1e-9).T
    return np.asarray(initial.sided @ transform(R_view_part, -R_view_part @ centre_mm))


def with_edges(device: Device, faces: Buffer, edges: Buffer | None) -> Buffer:
    """One sample of both, any number of whose first points has its share of edges. Their `w` is -1."""
    sample = device.empty((FORM_POINTS, 4)).using(device.empty(1, np.int32))
    device.launch(
        "mix_sample", len(sample), faces=faces, face_count=faces.count, edges=edges,
        edge_count=0 if edges is None else edges.count, sample=sample, sample_count=sample.used,
    )  # fmt: skip
    return sample


def search(index: SurfaceIndex, sample: Buffer, eye: Buffer | None, poses: Buffer, rounds: Sequence[Round]) -> Selected:
    """The likeliest poses. Without any rounds, that is the first."""
    flex = index.surface.flex_mm / index.surface.size_mm
    apart = max(APART, 6 * flex)  # a bow makes up for smaller differences
    found = None
    for plan in rounds:
        costs = step_poses(index, sample, poses, plan, eye)
        found = select(index, poses, costs, plan.keeps, apart, (1, 1) if flex else (HOPELESS_TIMES, plan.hopeless))
        poses = found.poses
    return found or select(index, poses, index.device.zeros(len(poses)), 1, apart)
