"""Whether the material is there: what a part lacks, what it has too much of, and where its scan has no data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant, kernel_struct
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.geometry.listing import begin_list
from trt3dad.runtime.geometry.visibility import SQUARELY
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.free_space import FreeSpace
from trt3dad.runtime.shape.components import in_broad_regions, label_patches, label_sorted_pixels
from trt3dad.runtime.shape.deviation import Deviations, Responses, pixels_to_step
from trt3dad.runtime.shape.explained import Explained
from trt3dad.runtime.shape.outline import EdgeOffsets, Outline
from trt3dad.runtime.shape.template import Patches, Zone, inside_any
from trt3dad.runtime.view import free_space


@dataclass(frozen=True)
class Regions:
    """Marked cells, each once, in connected regions."""

    cells: Array
    labels: Array
    points_mm: Array
    """In the template's frame."""
    depths_mm: Array
    """Along the line of sight."""
    weights: Array
    """In pixels, or in a whole scan's points."""

    @classmethod
    def of_pixels(
        cls, pixels: Array, points_mm: Array, depths_mm: Array, width: int, zones: Sequence[Zone], thinnest: int
    ) -> "Regions":
        rows = _heeded(points_mm, zones).nonzero()[0]
        rows = rows[np.unique(pixels[rows], return_index=True)[1]]
        if thinnest:
            rows = rows[in_broad_regions(pixels[rows], width, thinnest)]
        return cls(
            pixels[rows],
            label_sorted_pixels(pixels[rows], width),
            points_mm[rows, :3],
            depths_mm[rows],
            np.ones(len(rows)),
        )

    def borne_out_by(self, cells: Array) -> "Regions":
        """Each region counts for no more than three times the number of these cells in it."""
        ordered = np.sort(cells)
        among = ordered.searchsorted(self.cells, "right") > ordered.searchsorted(self.cells)
        shares = np.bincount(self.labels, among) / np.maximum(np.bincount(self.labels), 1)
        return replace(self, weights=self.weights * np.minimum(3 * shares, 1)[self.labels])

    @property
    def largest(self) -> float:
        return float(np.bincount(self.labels, self.weights).max()) if len(self.labels) else 0.0

    def over(self, limit: float) -> Iterator[tuple[float, Array]]:
        """Each region's size and rows, largest first."""
        sizes = np.bincount(self.labels, self.weights)
        for label in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > limit)]:
            yield float(sizes[label]), np.flatnonzero(self.labels == label)


_NONE = Regions(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros(0), np.zeros(0))


@dataclass(frozen=True)
class Presence:
    missing: Regions
    coverage: float
    extra: Regions = _NONE
    blind: Regions = _NONE
    out_of_view: float = 0.0
    masked: float = 0.0
    edges: EdgeOffsets | None = None
    slit_px: float = 0.0

    def measures(self, alignment: Alignment) -> Measures:
        found: Measures = {
            "misfit": 1 - alignment.fit,
            "unjudged": max(self.masked, 1 - alignment.observed),
            "material_px": max(self.missing.largest, self.extra.largest),
            "blind_px": max(self.blind.largest, self.slit_px, self.edges.dark_px if self.edges else 0.0),
            "out_of_view": self.out_of_view,
        }
        return found | {"outline_mm": self.edges.largest_mm} if self.edges else found


def by_patches(part: Part, patches: Patches, responses: Responses, zones: Sequence[Zone] = ()) -> Presence:
    """A whole scan has no line of sight: it shows air only by having no points there."""
    bare = np.flatnonzero(part.device.download(responses.tallies[kernel_constant("WEIGHT") :][:1]) == 0)
    bare = bare[_heeded(patches.centres_mm[bare], zones)]
    labels, shares = label_patches(bare, patches.rings[0]), patches.shares[bare]
    missing = Regions(bare, labels, patches.centres_mm[bare], np.zeros(len(bare)), shares * len(part.cloud))
    return Presence(missing, coverage=1 - float(shares.sum()))


def by_sight(
    part: Part,
    alignment: Alignment,
    deviations: Deviations,
    air: FreeSpace,
    zones: Sequence[Zone] = (),
    outline: Outline | None = None,
    explained: Explained | None = None,
    windowed: bool = False,
) -> Presence:
    """What most good views had and the scan sees through is missing; what it has and they saw through is extra.

    If `windowed`, even a point amid a face must clear the good views' edges by the window.
    """
    assert alignment.viewpoint is not None
    device, index, view, sight = part.device, alignment.target.index, part.view(alignment.viewpoint), air.sight
    surfels_mm, surfels, normals = _expected(alignment.placement, explained)
    count, width = len(surfels_mm), view.projection.shape[1]
    image = deviations.image or view.projection.moved(alignment.placement.T_template_part)
    own_air = free_space(device, view.heights, view.projection, sight.radius, sight.shadow_slope)
    scan = kernel_struct(
        "ScanView",
        view=image.struct,
        measured=view.measured,
        heights=view.heights,
        free_space=own_air,
        owners=view.owners,
        own_pixels=deviations.own_pixels,
        radius=kernel_constant("BINS") if index.surface.closed else sight.radius,  # a whole surface knows no edges
        clear_mm=sight.clear_mm,
        squarely=SQUARELY if alignment.viewpoint.exact else (1 + SQUARELY) / 2,
    )
    sightings, behind = device.empty(count, np.int32), device.empty(count)
    device.launch(
        "sight_surfels", count, surfels=surfels, normals=normals, placement=alignment.placement.struct,
        scan=scan, sightings=sightings, clearances=behind,
    )  # fmt: skip
    fetch_sightings = begin_list(
        device, "list_sightings", groups_of(count, kernel_constant("SIGHTING_BATCH")),
        (count, kernel_constant("SIGHTING_COLUMNS")), sightings=sightings, clearances=behind, count=count,
    )  # fmt: skip
    placed, proud = deviations.residuals.placed, air is index.free_space and not windowed and deviations.clearances
    proud = proud or air.clearances(placed, deviations.residuals.distances_mm, None if windowed else deviations.bins)
    fetch_proud = begin_list(
        device, "list_proud", len(placed), (len(placed), kernel_constant("PROUD_COLUMNS")), clearances=proud,
        pixels=view.pixels, bins=deviations.bins, placed=placed,
    )  # fmt: skip
    excuses = explained if explained and (explained.edges or explained.tops) else None
    outline = outline.moved(excuses.moved) if outline and excuses else outline
    edges = outline and outline.begin(alignment.placement, image, view.heights, own_air, zones)

    regions = partial(Regions.of_pixels, width=width, zones=zones, thinnest=part.sensor.edge_bias_px)
    (lacking, seen, masked, out_of_view, blind), listed = fetch_sightings()
    missing, dark = _lacking(listed, surfels_mm, excuses, regions)
    slits, slit_px = _slits(listed, surfels_mm, width, regions)
    expected = max(lacking + seen + masked + out_of_view, 1)
    # One side of a part that was taught whole covers only so much of it.
    covered = (expected - masked - out_of_view - blind - slits) / (count if alignment.partial else expected)
    return Presence(
        missing,
        covered,
        _surplus(fetch_proud()[1], excuses, regions),
        dark,
        out_of_view / expected,
        masked / expected,
        edges() if edges else None,
        slit_px,
    )


def _lacking(
    listed: Array, surfels_mm: Array, explained: Explained | None, regions: Callable[..., Regions]
) -> tuple[Regions, Regions]:
    """From the rows of `list_sightings`: what is missing, and what is blind."""
    pixels, states = np.divmod(listed[:, 1], kernel_constant("VISIBILITIES"))
    points_mm, depths_mm = surfels_mm.take(listed[:, 0], axis=0), -listed.view(np.float32)[:, 2]
    through, dark = ((states == kernel_constant(state)).nonzero()[0] for state in ("SEEN_THROUGH", "BLIND"))
    if explained:
        through = through[~explained.excuses(points_mm[through], depths_mm[through])]
        dark = dark[~inside_any(explained.strips, points_mm[dark])]

    def of(rows: Array) -> Regions:
        return regions(pixels[rows], points_mm.take(rows, axis=0), depths_mm[rows]) if len(rows) else _NONE

    # Much of a small hole lies in its own shadow, so no data counts with a region that is seen through elsewhere.
    return of(np.concatenate([through, dark])).borne_out_by(pixels[through]) if len(through) else _NONE, of(dark)


def _slits(listed: Array, surfels_mm: Array, width: int, regions: Callable[..., Regions]) -> tuple[int, float]:
    """How many surfels lie in slits, and the size of the largest, which may be a crack too deep to see into.

    It is counted in blocks of four pixels, since the surfels leave a pixel out here and there.
    """
    pixels, states = np.divmod(listed[:, 1], kernel_constant("VISIBILITIES"))
    if not (slit := states == kernel_constant("SLIT")).any():
        return 0, 0.0
    blocks = pixels // width // 2 * width + pixels % width // 2
    # Where its floor shows, it is seen through.
    return int(slit.sum()), regions(blocks, surfels_mm[listed[:, 0]], states).borne_out_by(blocks[slit]).largest


def _surplus(listed: Array, explained: Explained | None, regions: Callable[..., Regions]) -> Regions:
    """From the rows of `list_proud`."""
    if explained:
        listed = listed[~explained.excuses(listed.view(np.float32)[:, 4:], listed.view(np.float32)[:, 3])]
    if not len(listed):
        return _NONE
    pixels, bins, values = listed[:, 1], listed[:, 2], listed.view(np.float32)
    # A curtain of flying pixels hangs in the air too, but has no inside: each pixel of it lies at a step.
    return regions(pixels, values[:, 4:], values[:, 3]).borne_out_by(pixels[pixels_to_step(bins) > 0])


def in_scan_frame(part: Part, alignment: Alignment, points_mm: Array) -> Array:
    return np.asarray(
        apply(np.linalg.inv(alignment.T_template_part), points_mm.astype(np.float64)) + part.cloud.origin_mm
    )


def _expected(placement: Placement, explained: Explained | None) -> tuple[Array, Buffer, Buffer]:
    """The template's surfels, here and on the device, and their normals. With those that a moved edge has added."""
    index, device = placement.index, placement.index.device
    rows, added_mm = (
        explained.added(index.sorted_mm) if explained and explained.edges else (_NONE.cells, _NONE.points_mm)
    )
    if not len(rows):
        return index.sorted_mm, index.points, index.normals
    # They were measured before the deformation, which can follow a part of the move.
    added_mm[:, :3] = device.download(placement.unposed.place(device.upload(added_mm)))[:, :3]
    surfels_mm, normals = np.r_[index.sorted_mm, added_mm], np.r_[index.sorted_normals, index.sorted_normals[rows]]
    return surfels_mm, device.upload(surfels_mm), device.upload(normals)


def _heeded(points_mm: Array, zones: Sequence[Zone]) -> Array:
    return ~inside_any([zone for zone in zones if zone.ignored], points_mm)
