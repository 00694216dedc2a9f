"""Tells nearly equal poses apart, such as a gear's turns that differ only by its keyway."""

from typing import NamedTuple

import numpy as np

from trt3dad.runtime.devices import Buffer, Device, kernel_constant
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.form import SIGMA_PER_MEDIAN
from trt3dad.runtime.registration.icp import select, step_poses
from trt3dad.runtime.registration.tuning import APART, FINE, RIVALS, SETTLE, SIGMAS, UNCONTRADICTED

_PROPOSALS = 3
_EVERY = 3  # odd, so that it takes both sides of edges


class Challenge(NamedTuple):
    contradiction: Buffer
    """The sum of the probes' grades. Infinite for another object."""
    motions: Buffer
    """Those that may lessen it, likeliest first."""
    proposed: Buffer
    """Their number."""


def lay_probes(
    device: Device,
    faces: Buffer,
    edges: Buffer | None = None,
    outwards: Buffer | None = None,
    eye: Buffer | None = None,
) -> Buffer:
    """Places at which a scan can contradict the template: on its faces, and to both sides of its edges."""
    probes = device.empty((len(faces) + 2 * min(len(edges or ()), len(faces)), 4)).using(device.empty(1, np.int32))
    device.launch(
        "lay_probes", len(probes), faces=faces, face_count=faces.count, edges=edges, outwards=outwards,
        edge_count=0 if edges is None else edges.count, eye=eye, probes=probes, probe_count=probes.used,
    )  # fmt: skip
    return probes


def challenge(
    placement: Placement, probes: Buffer, motions: Buffer, sample: Buffer | None = None, summary: Buffer | None = None
) -> Challenge:
    """Tries motions of the template onto itself, of which the first is none.

    In a wrong pose, the probes that fit worst are the ones that tell the poses apart, so all are tried on those.
    Any motion flatters them, so the best few are tried on many more, and even then only proposed: each must be fitted.
    Without a `sample` to refine them on, the motions are slides, and are taken as they are. The `summary` is of a rigid
    part's form.
    """
    index, device, surface = placement.index, placement.index.device, placement.index.surface
    noise_mm = SIGMAS * surface.noise_mm
    clear_mm = max(FINE.last / 2 * surface.size_mm, noise_mm) if sample else 2 * noise_mm
    fit, median_mm = (summary and summary[kernel_constant(name) :] for name in ("FIT", "MEDIAN"))
    counts, contradiction = device.empty(kernel_constant("TELLTALE_COUNTS"), np.int32), device.empty(1)

    def counted(buffer: Buffer, name: str) -> Buffer:
        return buffer.using(counts[kernel_constant(name) :][:1])

    def graded(placement: Placement, probes: Buffer) -> tuple[Buffer, Buffer]:
        (placed, found), grades = placement.compared(probes), device.empty(len(probes))
        device.launch(
            "grade_probes", probes.count, found=found, surfels=index.struct, least_mm=clear_mm, median_mm=median_mm,
            medians=SIGMAS * SIGMA_PER_MEDIAN, closed=surface.closed, grades=grades,
        )  # fmt: skip
        return placed, grades

    def graded_under(motions: Buffer, placed: Buffer, every: int) -> Buffer:
        moved = device.empty((len(motions) * len(placed) // every, 4)).using(device.empty(1, np.int32))
        device.launch(
            "move_probes", len(moved), probes=placed, probe_count=placed.count, every=every, motions=motions,
            motion_count=motions.count, moved=moved, moved_count=moved.used,
        )  # fmt: skip
        return graded(Placement.rigid(index), moved)[1]

    placed, grades = graded(placement, probes)
    tried = counted(device.empty((kernel_constant("MOST_TRIED"), 4)), "TRIED")
    causes = counted(device.empty((kernel_constant("ANCHORS") + kernel_constant("TELLTALES"), 4)), "CAUSES")
    device.launch(
        "pick_telltales", 1, placed=placed, grades=grades, probe_count=probes.count, motions=len(motions), tried=tried,
        fit=fit, uncontradicted=UNCONTRADICTED, causes=causes, counts=counts, total=contradiction,
    )  # fmt: skip
    motions, left = counted(motions, "TRIED_MOTIONS"), device.empty(len(motions))
    costs = sample and step_poses(index, causes, motions, FINE._replace(steps=3, last=1.5 * FINE.last))
    grades = graded_under(motions, tried, every=1)
    device.launch("weigh_telltales", motions.count, grades=grades, counts=counts, costs=costs, left=left)
    motions, left, _ = select(index, motions, left, RIVALS, APART / 5)
    if sample:
        step_poses(index, placement.place(sample), motions, SETTLE)
    device.launch(
        "weigh_probes", motions.count, grades=graded_under(motions, placed, _EVERY), probe_count=placed.count,
        every=_EVERY, total=contradiction, left=left,
    )  # fmt: skip
    best = select(index, motions, left, _PROPOSALS, APART / 5)
    return Challenge(contradiction, best.poses, best.kept)
