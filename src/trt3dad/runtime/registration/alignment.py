"""Chooses among the templates, viewpoints and poses that might suit a part, and says how well the best one does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, Rows, kernel_constant
from trt3dad.runtime.geometry.cloud import sample_about
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.form import SIGMA_PER_MEDIAN, Form, summarise
from trt3dad.runtime.registration.icp import Selected, distinct, poses_of, rows_of, same_turn
from trt3dad.runtime.registration.search import search, starting_poses, with_edges
from trt3dad.runtime.registration.symmetries import challenge, lay_probes
from trt3dad.runtime.registration.template import InitialPoses, SurfaceIndex
from trt3dad.runtime.registration.tuning import (
    COARSE,
    CONVINCING,
    FINE,
    FORM_POINTS,
    LOCAL_STARTS,
    MEDIUM,
    NARROW,
    PROMISING,
    RIVALS,
    SECOND_OPINIONS,
    TWINS_APART,
    UNCONTRADICTED,
    UNEXPLAINED,
    Round,
)
from trt3dad.runtime.result import Pose
from trt3dad.runtime.sensor import Viewpoint

_SEARCH = COARSE, MEDIUM, FINE
_EDGE_POINTS, _WEAK_MOTION_POINTS = 4096, 200_000
_NO_POSES = np.empty((0, 4, 4))


@dataclass(frozen=True, eq=False)
class Target:
    """A template, ready to register scans to."""

    index: SurfaceIndex
    initial: InitialPoses
    usual_coefficients: Array = field(default_factory=lambda: np.zeros((3, kernel_constant("TERMS"))))
    """The deformation beyond which a part's form is measured."""

    @cached_property
    def turns(self) -> Array:
        """The identity, and then the symmetries."""
        return np.concatenate([np.eye(4)[None], self.initial.symmetries])


class Doubt(NamedTuple):
    """How much a scan contradicts the template, and the motions that may lessen that."""

    contradiction: float = 0.0
    motions: Array = _NO_POSES

    @classmethod
    def of(cls, contradiction: Array, motions: Array, proposed: Array) -> "Doubt":
        return cls(float(contradiction[0]), poses_of(motions[: proposed[0]]) if proposed[0] else _NO_POSES)


@dataclass(frozen=True)
class Alignment:
    target: Target
    viewpoint: Viewpoint | None
    placement: Placement
    coefficients: Array
    """Of the placement's polynomial."""
    form: Form
    T_template_part: Array
    """The rigid motion that comes nearest to the placement."""
    fit: float
    """Of the points that the template can speak of, the share that lies on it."""
    observed: float
    """The share of those points. The rest lie beyond what the good views saw, but not where they saw air."""
    rms_mm: float
    noise_mm: float
    """Like the rms, but from the median, so that edges and dents do not count."""
    doubt: Doubt
    rivals: Array
    """The other poses that the search ended with, likeliest first."""

    @classmethod
    def at(
        cls,
        target: Target,
        part: Part,
        viewpoint: Viewpoint | None,
        poses: Array,
        symmetric: bool = False,
        rounds: tuple[Round, ...] = (),
    ) -> "Alignment":
        """From a pose that is nearly right, or the best of several after some rounds. It may be off by a symmetry."""
        index, fitted = target.index, partial(cls._fitted, target, part, viewpoint)
        alignment = fitted(poses, symmetric, rounds)
        rivals = alignment.rivals
        for _ in range(2):  # on a round part, the first round may only bring it near
            before, alignment = alignment, _least_contradicted(alignment, partial(fitted, symmetric=True))
            if alignment is before:
                break
        if len(index.weak_motions) and viewpoint is None:
            # What holds a weak motion, such as the end of a thread, can be too small to be in the working cloud.
            probes = lay_probes(part.device, sample_about(part.device, part.cloud.grid.points, _WEAK_MOTION_POINTS))
            motions = part.device.upload(rows_of(index.weak_motions))

            def slid(each: Alignment) -> Alignment:
                found = challenge(replace(each.placement, shifts=None), probes, motions)
                return replace(each, doubt=Doubt.of(*part.device.download_all(*found)))

            alignment = _least_contradicted(slid(alignment), lambda pose: slid(fitted(pose)))
        return alignment if alignment.rivals is rivals else replace(alignment, rivals=rivals)

    @classmethod
    def _fitted(
        cls,
        target: Target,
        part: Part,
        viewpoint: Viewpoint | None,
        poses: Array,
        symmetric: bool = False,
        rounds: tuple[Round, ...] = (),
    ) -> "Alignment":
        device, index, inputs = part.device, target.index, _inputs(target.index, part, viewpoint)
        symmetric = symmetric and len(target.turns) > 1 and not part.settings.shape.fixtured
        probed_mm = part.telling_sample_mm(viewpoint) if viewpoint and inputs["edges"] else part.sample_mm
        found = device.replay(
            _register, poses=rows_of(poses.reshape(-1, 4, 4)), rounds=rounds, **inputs,
            usual=target.usual_coefficients.astype(np.float32), probed=Rows(probed_mm) if symmetric else None,
            turns=rows_of(target.turns) if symmetric else None,
        )  # fmt: skip
        rows, (kept,), coefficients, summary, *doubt = device.download_all(
            found.poses, found.kept, found.coefficients, found.summary, *found.challenge
        )
        best, rigid = poses_of(rows[:kept]), poses_of(summary[:12].reshape(3, 4))
        placement = Placement(index, found.poses[:1], found.coefficients, found.shifts, best[0])
        form = Form(placement, found.sample, found.eye, target.usual_coefficients, summary)
        fit, observed, rms_mm, median_mm = summary[kernel_constant("FIT") :][:4].tolist()
        # From one side, or under a bow, the pose that fits best as a rigid one need not be the true one.
        rivals = best[1:] if index.surface.flex_mm or not index.surface.closed else _NO_POSES
        return cls(
            target, viewpoint, placement, coefficients, form, rigid, fit, observed, rms_mm,
            SIGMA_PER_MEDIAN * median_mm, Doubt.of(*doubt) if doubt else Doubt(), rivals,
        )  # fmt: skip

    def second_opinions(self, part: Part) -> Iterator["Alignment"]:
        """Other poses that fit as well. Small features may be all that tells a part's turns apart, and lie on too few
        points for the search to be sure. A few symmetries are tried as they are, and many from rival poses.
        """
        if len(self.target.turns) == 1 or part.settings.shape.fixtured or self.doubt.contradiction == np.inf:
            return
        poses = self.target.turns @ self.T_template_part
        twins = distinct(self.target.index, poses, np.arange(len(poses)), SECOND_OPINIONS + 2, TWINS_APART)[1:]
        few = len(twins) <= SECOND_OPINIONS
        for pose in twins if few else self.rivals[: SECOND_OPINIONS - 1]:
            other = Alignment.at(self.target, part, self.viewpoint, pose, symmetric=not few)
            if other.fit > min(UNCONTRADICTED, self.fit):
                yield other

    @property
    def partial(self) -> bool:
        """Whether this is one side of a part that was taught whole."""
        return self.viewpoint is not None and self.target.index.surface.closed

    @property
    def overlap(self) -> float:
        return self.fit * self.observed

    def pose(self, part: Part, template: int) -> Pose:
        T_template_scan = self.T_template_part @ transform(shift=-part.cloud.origin_mm)
        return Pose(T_template_scan=T_template_scan.tolist(), template=template, fit=self.fit, rms_mm=self.rms_mm)


def align(part: Part, targets: Sequence[Target]) -> Alignment:
    """Where the side that a cloud was seen from is in doubt, other sides are tried until one convinces."""
    best: Alignment | None = None
    for viewpoint in part.viewpoints():
        target = min(targets, key=partial(_least_cost, part, viewpoint)) if len(targets) > 1 else targets[0]
        surface, starts = target.index.surface, starting_poses(target.initial, part, viewpoint)
        # A panel that fills the view has no edges, and the few slopes that hold it in its plane pull only slowly.
        rounds = _SEARCH if surface.closed or len(surface.edges_mm) else (*_SEARCH, FINE)
        alignment = Alignment.at(target, part, viewpoint, starts, symmetric=True, rounds=rounds)
        if CONVINCING < alignment.fit < UNCONTRADICTED:
            alignment = next(_uncontradicted_rivals(alignment, part), alignment)
        if surface.flex_mm and alignment.fit > CONVINCING and alignment.rms_mm > UNEXPLAINED * surface.noise_mm:
            # A bend makes a twin pose fit too, though less closely.
            twins = () if part.settings.shape.fixtured else target.turns[1 : RIVALS + 1] @ alignment.T_template_part
            others = (Alignment.at(target, part, viewpoint, pose) for pose in twins)
            least = 0.99 * alignment.overlap
            alignment = min([alignment, *others], key=lambda each: (each.overlap < least, each.rms_mm))
        # By overlap alone, a false pose that buries the scan in the template would beat a true one at its rim.
        if best is None or alignment.overlap * alignment.fit > best.overlap * best.fit + (0 if surface.closed else 0.1):
            best = alignment
        if best.overlap >= (UNCONTRADICTED if surface.closed else CONVINCING):
            break
    assert best is not None
    return best


def local_alignments(part: Part, target: Target, viewpoint: Viewpoint) -> Iterator[Alignment]:
    """A search from each few neighbouring starts, which takes many times as long as `align`.

    A view that overlaps the template by half costs more in its true pose than in false ones, which crowd it out.
    """
    starts = starting_poses(target.initial, part, viewpoint)
    for first in range(0, len(starts), LOCAL_STARTS):
        for rounds in (_SEARCH, (NARROW, MEDIUM, FINE)):
            yield Alignment.at(target, part, viewpoint, starts[first : first + LOCAL_STARTS], True, rounds)


def _least_contradicted(first: Alignment, refit: Callable[[Array], Alignment]) -> Alignment:
    best, least = first, 0.95 * first.doubt.contradiction - 2
    for motion in first.doubt.motions:
        rival = refit(motion @ first.placement.T_template_part)
        if rival.doubt.contradiction < least:
            best, least = rival, rival.doubt.contradiction
        if least < first.doubt.contradiction / 4:
            break
    return best


def _uncontradicted_rivals(first: Alignment, part: Part) -> Iterator[Alignment]:
    """A wrong part would have every rival fitted in full, but a rigid one's must promise it, and be no mere twin."""
    target, surface, viewpoint = first.target, first.target.index.surface, first.viewpoint
    twins, eye = target.turns @ first.T_template_part, _inputs(target.index, part, viewpoint)["eye"]
    inputs = {"index": target.index, "points": Rows(part.sample_mm[: 2 * FINE.points]), "eye": eye}

    def rigid_fit(pose: Array) -> float:
        summary = part.device.replay(_summarise_rigid, pose=rows_of(pose[None]), **inputs)
        return float(part.device.download(summary)[kernel_constant("FIT")])

    for pose in first.rivals:
        if not surface.flex_mm and (same_turn(twins, pose, surface.size_mm) or rigid_fit(pose) <= PROMISING):
            continue
        rival = Alignment.at(target, part, viewpoint, pose, symmetric=True)
        if rival.fit >= UNCONTRADICTED and rival.overlap > first.overlap / 2:
            yield replace(rival, rivals=first.rivals)


def _least_cost(part: Part, viewpoint: Viewpoint | None, target: Target) -> float:
    starts = rows_of(starting_poses(target.initial, part, viewpoint))
    found = part.device.replay(_search, poses=starts, **_inputs(target.index, part, viewpoint))
    return float(part.device.download(found.costs)[0])


def _inputs(index: SurfaceIndex, part: Part, viewpoint: Viewpoint | None) -> dict[str, Any]:
    """What a recording takes of a scan."""
    faces_mm, inputs = part.sample_mm[:FORM_POINTS], dict[str, Any](index=index, eye=None, edges=None, outwards=None)
    if viewpoint:
        # Steep walls come and go with the view, and would favour whichever pose lays them on the taught ones.
        first = FORM_POINTS // 4
        faces_mm, pixel_mm = np.concatenate([part.telling_sample_mm(viewpoint)[:first], faces_mm[first:]]), 0.0
        if len(index.surface.edges_mm):
            view = part.view(viewpoint)
            (inputs["edges"], inputs["outwards"]), pixel_mm = view.first_edges(_EDGE_POINTS), view.projection.pixel_mm
        inputs["eye"] = np.array([[*viewpoint.place_mm(part.size_mm), pixel_mm]], np.float32)
    return inputs | {"faces": Rows(faces_mm)}


class _Registered(NamedTuple):
    poses: Buffer
    kept: Buffer
    coefficients: Buffer
    shifts: Buffer | None
    sample: Buffer
    eye: Buffer | None
    summary: Buffer
    challenge: tuple[Buffer, ...]


def _register(
    device: Device,
    index: SurfaceIndex,
    faces: Buffer,
    edges: Buffer | None,
    outwards: Buffer | None,
    eye: Buffer | None,
    poses: Buffer,
    rounds: tuple[Round, ...],
    usual: Buffer,
    probed: Buffer | None,
    turns: Buffer | None,
) -> _Registered:
    """All that a usual part needs: the search, the deformation, its summary and the test of symmetric poses."""
    sample = with_edges(device, faces, edges)
    poses, _, kept = search(index, sample, eye, poses, rounds)
    placement, doubt = Placement.fitted(index, poses[:1], sample), tuple[Buffer, ...]()
    summary = summarise(placement, sample, eye, usual)
    if probed and turns:
        probes = lay_probes(device, probed, edges, outwards, eye)
        # A deformation would also make a wrong pose fit, so only a flexible part's poses are compared with it.
        if index.surface.flex_mm:
            doubt = challenge(replace(placement, shifts=None), probes, turns, sample)
        else:
            doubt = challenge(Placement.rigid(index, poses[:1]), probes, turns, sample, summary)
    return _Registered(poses, kept, placement.coefficients, placement.shifts, sample, eye, summary, doubt)


def _search(
    device: Device,
    index: SurfaceIndex,
    faces: Buffer,
    edges: Buffer | None,
    eye: Buffer | None,
    poses: Buffer,
    **_: Any,
) -> Selected:
    return search(index, with_edges(device, faces, edges), eye, poses, _SEARCH)


def _summarise_rigid(device: Device, index: SurfaceIndex, points: Buffer, eye: Buffer | None, pose: Buffer) -> Buffer:
    return summarise(Placement.rigid(index, pose), points, eye, index.no_deformation)
