"""Chooses among the templates, viewpoints and poses that might suit a part, and says how well the best one does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.cloud import sample_about
from trt3dad.runtime.geometry.frames import apply, transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.geometry.visibility import SQUARELY, facing
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.form import Form
from trt3dad.runtime.registration.icp import distinct, refine
from trt3dad.runtime.registration.search import edges_mm, face_up, search, starting_poses, with_edges
from trt3dad.runtime.registration.symmetries import Probes, least_contradicted
from trt3dad.runtime.registration.template import InitialPoses, SurfaceIndex
from trt3dad.runtime.registration.tuning import (
    CONVINCING,
    FINE,
    FORM_POINTS,
    ON_SURFACE,
    PROMISING,
    RIVALS,
    SECOND_OPINIONS,
    SIGMAS,
    TWINS_APART,
    UNCONTRADICTED,
    UNEXPLAINED,
)
from trt3dad.runtime.result import Pose
from trt3dad.runtime.sensor import Viewpoint

_WEAK_MOTION_POINTS = 200_000


@dataclass(frozen=True, eq=False)
class Target:
    """A template, ready to register scans to."""

    index: SurfaceIndex
    initial: InitialPoses


@dataclass(frozen=True)
class Alignment:
    target: Target
    viewpoint: Viewpoint | None
    placement: Placement
    coefficients: Array
    """Of the placement's polynomial."""
    form: Form
    fit: float
    """Of the points that the template can speak of, the share that lies on it."""
    observed: float
    """The share of those points. The rest lie beyond what the good views saw, but not where they saw air."""
    rms_mm: float
    noise_mm: float
    """Like the rms, but from the median, so that edges and dents do not count."""
    rivals: Array | None = None
    """The other poses that the search ended with, likeliest first."""

    @classmethod
    def at(
        cls, target: Target, part: Part, viewpoint: Viewpoint | None, pose: Array, symmetries: Array | None = None
    ) -> "Alignment":
        """From a pose that is nearly right, or that is so but for one of the symmetries."""
        index, surface, device = target.index, target.index.surface, part.device
        edges = edges_mm(surface, part, viewpoint)
        faces_mm = part.sample_mm if viewpoint is None else part.telling_sample_mm(viewpoint)
        mixed_mm = np.vstack([faces_mm[: FORM_POINTS // 4], part.sample_mm[FORM_POINTS // 4 : FORM_POINTS]])
        sample_mm = with_edges(mixed_mm, edges)[:FORM_POINTS]
        sample = device.upload(sample_mm)

        def placed(pose: Array) -> Placement:
            """A deformation would also make a wrong pose fit, so only a flexible part's poses are compared with it."""
            return Placement.fitted(index, pose, sample) if surface.flex_mm else Placement.rigid(index, pose)

        def refined(pose: Array) -> Placement:
            return placed(refine(index, sample_mm[: 2 * FINE.points], pose[None], FINE.tolerances[1:])[0][0])

        if symmetries is not None and len(symmetries):
            probes = (
                Probes.of_view(part.view(viewpoint), faces_mm)
                if viewpoint and len(edges)
                else Probes.of_faces(part.sample)
            )
            motions = face_up(surface, symmetries @ pose, part, viewpoint) @ np.linalg.inv(pose)
            clear_mm, placement = (
                max(FINE.tolerances[-1] / 2 * surface.size_mm, SIGMAS * surface.noise_mm),
                placed(pose),
            )
            for _ in range(2):  # on a round part, the first round may only bring it near
                before, placement = placement, least_contradicted(placement, probes, motions, clear_mm, refined)
                if placement is before:
                    break
            pose = placement.T_template_part
        placement = Placement.fitted(index, pose, sample)
        if len(index.weak_motions) and viewpoint is None:
            # What holds a weak motion, such as the end of a thread, can be too small to be in the working cloud.
            probes = Probes.of_faces(sample_about(device, part.cloud.grid.points, _WEAK_MOTION_POINTS))
            placement = least_contradicted(
                placement,
                probes,
                index.weak_motions,
                2 * SIGMAS * surface.noise_mm,
                lambda pose: Placement.fitted(index, pose, sample),
                slide=True,
            )
        return cls._measured(target, part, viewpoint, placement, sample_mm, warp=True)

    @classmethod
    def _measured(
        cls, target: Target, part: Part, viewpoint: Viewpoint | None, placement: Placement, sample_mm: Array, warp: bool
    ) -> "Alignment":
        index, surface, posed_mm = target.index, target.index.surface, apply(placement.T_template_part, sample_mm)
        found = placement.compared(with_w(posed_mm, sample_mm[:, 3]), warp)
        placement = replace(placement, shifts=found.shifts)
        formed_mm, matches, distances_mm, sideways, clearances_mm, coefficients = part.device.download_all(
            found.formed, *found.residuals[1:], found.clearances_mm, placement.coefficients
        )
        normals = np.take(index.sorted_normals, matches, axis=0)[:, :3]
        distances_mm, on_face = np.abs(distances_mm), sample_mm[:, 3] >= 0
        if viewpoint:
            cosines = facing(posed_mm, normals, apply(placement.T_template_part, viewpoint.place_mm(part.size_mm)))
        if surface.closed and viewpoint:  # one side cannot show faces that are turned well away
            distances_mm[cosines < -SQUARELY] = np.inf
        observed = on_face & ((sideways < 1) | (clearances_mm > 0) | surface.closed)
        near = distances_mm < max(ON_SURFACE * surface.size_mm, SIGMAS * surface.noise_mm)
        near_mm, telling = np.sort(distances_mm[observed & near]), near & (sideways < 1)
        if viewpoint and not surface.closed:  # the few points on a steep wall would decide the bow
            telling &= ~on_face | (cosines > SQUARELY)
        rows = np.flatnonzero(telling)
        lifts_mm = np.einsum("ij,ij->i", formed_mm[:, :3] - posed_mm, normals)
        return cls(
            target,
            viewpoint,
            placement,
            coefficients,
            Form(index, np.take(posed_mm, rows, axis=0), np.take(normals, rows, axis=0), lifts_mm[rows], on_face[rows]),
            fit=len(near_mm) / max(int(observed.sum()), 1),
            observed=float(observed.sum() / on_face.sum()),
            rms_mm=float(np.sqrt(np.square(near_mm).sum() / max(len(near_mm), 1))),
            noise_mm=1.48 * float(near_mm[len(near_mm) // 2]) if len(near_mm) else 0.0,
        )

    def second_opinions(self, part: Part) -> Iterator["Alignment"]:
        """Other poses that fit as well. Small features may be all that tells a part's turns apart, and lie on too few
        points for the search to be sure. A few symmetries are tried as they are, and many from rival poses.
        """
        surface, symmetries = self.target.index.surface, self.target.initial.symmetries
        if self.rivals is None or not len(symmetries) or part.settings.shape.fixtured:
            return
        poses = face_up(surface, np.r_[[np.eye(4)], symmetries] @ self.T_template_part, part, self.viewpoint)
        twins = distinct(poses, np.arange(len(poses)), surface.size_mm, SECOND_OPINIONS + 2, TWINS_APART)[1:]
        few = len(twins) <= SECOND_OPINIONS
        for pose in twins if few else self.rivals[: SECOND_OPINIONS - 1]:
            other = Alignment.at(self.target, part, self.viewpoint, pose, None if few else symmetries)
            if other.fit > min(UNCONTRADICTED, self.fit):
                yield other

    @property
    def partial(self) -> bool:
        """Whether this is one side of a part that was taught whole."""
        return self.viewpoint is not None and self.target.index.surface.closed

    @property
    def overlap(self) -> float:
        return self.fit * self.observed

    @cached_property
    def T_template_part(self) -> Array:
        """The rigid motion that comes nearest to the placement."""
        return np.asarray(self.form.rigid_motion @ self.placement.T_template_part)

    def pose(self, part: Part, template: int) -> Pose:
        T_template_scan = self.T_template_part @ transform(shift=-part.cloud.origin_mm)
        return Pose(T_template_scan=T_template_scan.tolist(), template=template, fit=self.fit, rms_mm=self.rms_mm)


def align(part: Part, targets: Sequence[Target]) -> Alignment:
    """Where the side that a cloud was seen from is in doubt, other sides are tried until one convinces."""
    best: Alignment | None = None
    for viewpoint in part.viewpoints():
        found = [search(each.index, part, starting_poses(each.initial, part, viewpoint), viewpoint) for each in targets]
        target, (poses, _) = min(zip(targets, found, strict=True), key=lambda pair: pair[1][1])
        symmetries = None if part.settings.shape.fixtured else target.initial.symmetries
        surface = target.index.surface
        # From one side, or under a bow, the pose that fits best as a rigid one need not be the true one.
        rivals = poses if surface.flex_mm or not surface.closed else poses[:1]
        alignment = _first_uncontradicted(
            Alignment.at(target, part, viewpoint, pose, symmetries)
            for rank, pose in enumerate(rivals)
            if not rank or _is_promising(target, part, viewpoint, pose)
        )
        if surface.flex_mm and alignment.fit > CONVINCING and alignment.rms_mm > UNEXPLAINED * surface.noise_mm:
            # A bend makes a twin pose fit too, though less closely.
            twins = np.empty((0, 4, 4)) if symmetries is None else symmetries[:RIVALS] @ alignment.T_template_part
            others = (Alignment.at(target, part, viewpoint, pose) for pose in twins)
            least = 0.99 * alignment.overlap
            alignment = min([alignment, *others], key=lambda each: (each.overlap < least, each.rms_mm))
        if best is None or alignment.overlap > best.overlap + (0 if surface.closed else 0.1):
            best = replace(alignment, rivals=rivals[1:])
        if best.overlap >= (UNCONTRADICTED if surface.closed else CONVINCING):
            break
    assert best is not None
    return best


def _is_promising(target: Target, part: Part, viewpoint: Viewpoint | None, pose: Array) -> bool:
    """A wrong part would otherwise have every rival pose fitted in full."""
    if target.index.surface.flex_mm:
        return True
    rigid = Placement.rigid(target.index, pose)
    return (
        Alignment._measured(target, part, viewpoint, rigid, part.sample_mm[: 2 * FINE.points], warp=False).fit
        > PROMISING
    )


def _first_uncontradicted(alignments: Iterator[Alignment]) -> Alignment:
    best = next(alignments)
    while CONVINCING < best.fit < UNCONTRADICTED and (rival := next(alignments, None)):
        if rival.fit > best.fit and rival.overlap > best.overlap / 2 and rival.fit >= UNCONTRADICTED:
            return rival
    return best
