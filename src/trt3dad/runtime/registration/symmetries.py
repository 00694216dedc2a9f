"""Tells nearly equal poses apart, such as a gear's turns that differ only by its keyway."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.icp import distinct, refine
from trt3dad.runtime.registration.tuning import FINE, TELLTALES
from trt3dad.runtime.view import RangeImage

_TRIED = 3
_NEARLY = 0.15  # a cost
_EDGE_PIXELS, _EDGE_SPACINGS = 4, 6  # as far as a sensor moves an edge between two views
_NEAR_EDGE = 0.2  # what a point there counts for
_ON_FACE, _INSIDE_EDGE, _OUTSIDE_EDGE = range(3)


class Probes(NamedTuple):
    """Places at which a scan can contradict the template."""

    points: Buffer
    kinds: Array

    @classmethod
    def of_faces(cls, points: Buffer) -> "Probes":
        return cls(points, np.full(len(points), _ON_FACE, np.int8))

    @classmethod
    def of_view(cls, view: RangeImage, faces_mm: Array) -> "Probes":
        """A small feature has few points in the working cloud, but all of its edge: so both sides of that count."""
        edges_mm, outwards = (rows[: len(faces_mm)] for rows in view.edges)
        edges_mm, steps_mm = with_w(edges_mm, 0), outwards * view.projection.pixel_mm
        points = view.device.upload(np.vstack([faces_mm, edges_mm - steps_mm, edges_mm + steps_mm]))
        kinds = np.repeat([_ON_FACE, _INSIDE_EDGE, _OUTSIDE_EDGE], [len(faces_mm), len(edges_mm), len(edges_mm)])
        return cls(points, kinds)

    def causes_mm(self, placed_mm: Array) -> Array:
        """The point of a face or an edge that each one stands for. An edge lies midway between its two."""
        faces = np.count_nonzero(self.kinds == _ON_FACE)
        edges_mm = with_w(placed_mm[faces:].reshape(2, -1, 4).sum(axis=0) / 2, -1)
        return np.concatenate([placed_mm[:faces], edges_mm, edges_mm])


def least_contradicted(
    placement: Placement,
    probes: Probes,
    motions: Array,
    clear_mm: float,
    refit: Callable[[Array], Placement],
    slide: bool = False,
) -> Placement:
    """Tries motions of the template onto itself. Those that `slide` along it are taken as they are, and not refined.

    In a wrong pose, the points that fit worst are the ones that tell the poses apart, so all are tried on those.
    Any motion flatters them, so the best few are then fitted anew and tried on all the points.
    """
    index, device = placement.index, placement.index.device
    excess, placed_mm = _contradictions(placement, probes.points, probes.kinds, clear_mm)
    if np.count_nonzero(excess) < 3:
        return placement
    worst = np.flatnonzero(excess)
    worst = worst[np.argsort(-excess[worst], kind="stable")[: 4 * TELLTALES]]
    motions = np.concatenate([np.eye(4)[None], motions])
    anchors = np.arange(0, len(placed_mm), len(placed_mm) // TELLTALES + 1)
    if not slide:
        causes_mm = probes.causes_mm(placed_mm)[np.r_[worst[:: len(worst) // TELLTALES + 1], anchors]]
        motions, costs = refine(index, causes_mm, motions, FINE.tolerances[:3])
        motions = motions[costs <= costs[0] + _NEARLY]
    rows = np.r_[worst, anchors]
    moved_mm = (motions[:, :3, :3] @ placed_mm[rows, :3].T + motions[:, :3, 3:]).transpose(0, 2, 1).reshape(-1, 3)
    moved, kinds = device.upload(with_w(moved_mm, 0)), np.tile(probes.kinds[rows], len(motions))
    found = _contradictions(Placement.rigid(index, np.eye(4)), moved, kinds, clear_mm)[0].reshape(len(motions), -1)
    left, elsewhere = found[:, : len(worst)].sum(axis=1), found[:, len(worst) :].sum(axis=1)
    fewer = (left < 0.9 * left[0] - 3) & (elsewhere < 2 * elsewhere[0] + 6)
    best, least = placement, 0.95 * excess.sum() - 2
    for motion in distinct(motions[fewer], left[fewer], index.surface.size_mm, _TRIED, apart=0.008):
        rival = refit(motion @ placement.T_template_part)
        total = _contradictions(rival, probes.points, probes.kinds, clear_mm)[0].sum()
        if total < least:
            best, least = rival, total
        if least < excess.sum() / 4:
            break
    return best


def _contradictions(placement: Placement, points: Buffer, kinds: Array, clear_mm: float) -> tuple[Array, Array]:
    """From 0 to 2 for each probe, or 4 for an edge in mid-air; and where each lies on the template."""
    index, found = placement.index, placement.residuals(points)
    in_air = index.free_space.clearances(found.placed, found.distances_mm)
    distances_mm, sideways, clearances_mm, matches, placed_mm = index.device.download_all(
        found.distances_mm, found.sideways, in_air, found.matches, found.placed
    )
    off = (np.abs(distances_mm) / clear_mm - 1).clip(0, 2)
    if index.surface.closed:
        return off, placed_mm
    # A sensor moves edges by a few pixels, and a pose that shows them from the taught side must gain nothing by that.
    inland_px = (sideways < 1) * index.inland_px[matches]
    inland, far = inland_px >= _EDGE_PIXELS, np.abs(distances_mm) > _EDGE_SPACINGS * index.surface.spacing_mm
    return np.where(
        kinds == _OUTSIDE_EDGE,
        (off == 0) * (inland_px * 2 // _EDGE_PIXELS).clip(max=2),  # a shallow notch counts for half
        np.maximum(
            off * np.where(inland, 1, _NEAR_EDGE * ((kinds == _ON_FACE) & (sideways < 1))),
            (clearances_mm > 0) * np.where(kinds == _INSIDE_EDGE, 1 + 3 * far, 2 * far),
        ),
    ), placed_mm
