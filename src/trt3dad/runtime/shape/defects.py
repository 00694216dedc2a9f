"""Turns what is over its limit into defects, each with a name, a place, a depth and an area."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.result import Defect
from trt3dad.runtime.shape.components import label_patches, label_pixels
from trt3dad.runtime.shape.deviation import Deviations, Responses
from trt3dad.runtime.shape.outline import EdgeOffsets
from trt3dad.runtime.shape.presence import Presence, Regions, in_scan_frame
from trt3dad.runtime.shape.template import Patches
from trt3dad.runtime.shape.tuning import CLIP, DISPLACED, FLAT_TOPPED, MOST_DEFECTS, MOST_FAULTS, REGION_EDGE

_SECTORS = 8
_MOVED = "hole or pin moved"
_NAMES = {  # by how much of the region the scan's own edges surround: none, some, or all
    "missing": ("pin missing", "material missing at an edge", "extra hole"),
    "extra": ("hole missing", "extra material at an edge", "extra pin"),
}


@dataclass(frozen=True)
class Fault:
    defect: Defect
    score: float
    """Over its limit."""
    place_mm: Array
    """In the template's frame."""
    reach_mm: float
    rows: Array
    """The scan's points that it accounts for."""
    points_mm: Array
    """Its extent, in the template's frame."""

    def meets(self, other: "Fault") -> bool:
        return bool(np.linalg.norm(self.place_mm - other.place_mm) < self.reach_mm + other.reach_mm)


class Finder:
    def __init__(self, part: Part, alignment: Alignment, deviations: Deviations) -> None:
        self._part, self._alignment, self._deviations = part, alignment, deviations
        self._view = part.view(alignment.viewpoint) if alignment.viewpoint else None
        self._cell_mm = self._view.projection.pixel_mm if self._view else part.spacing_mm
        self._rim = alignment.target.index.surface.sight.radius + 2  # the pixels by which a region falls short

    def dents_and_bumps(self, scores: Array, responses: Responses, patches: Patches) -> Iterator[Fault]:
        """A region's two signs are two defects, so that a burr does not stand for the dent beside it."""
        deviations, rows = self._deviations, np.flatnonzero(scores > REGION_EDGE)
        residuals = deviations.residuals
        cells, placed_mm, depths_mm, sigmas_mm = (
            np.take(values, rows, axis=0)
            for values in self._part.device.download_all(
                deviations.cells, residuals.placed, residuals.distances_mm, responses.sigmas_mm
            )
        )
        labels = (
            label_pixels(cells, deviations.image.shape[1])
            if deviations.image
            else label_patches(cells, patches.rings[0])
        )
        peaks, z = np.zeros(labels.max() + 1), depths_mm / sigmas_mm
        np.maximum.at(peaks, labels, scores[rows])
        order, ends = np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))
        stronger: list[tuple[Array, float]] = []
        for label in np.argsort(-peaks, kind="stable")[: min(np.count_nonzero(peaks > 1), 2 * MOST_FAULTS)]:
            own = order[ends[label - 1] if label else 0 : ends[label]]
            middle_mm = placed_mm[own, :3].mean(axis=0)
            # A filter takes out the local mean, which leaves a faint echo around a strong defect.
            if np.abs(z[own]).max() < CLIP and any(
                np.linalg.norm(middle_mm - at) < 2 * reach for at, reach in stronger
            ):
                continue
            stronger.append((middle_mm, float(np.linalg.norm(placed_mm[own, :3] - middle_mm, axis=1).max())))
            main = 1 if (z[own].clip(-CLIP, CLIP) ** 3).sum() > 0 else -1
            for sign in (main, -main)[: 1 + (np.count_nonzero(-main * z[own] > CLIP) > 2)]:
                displaced = own[sign * z[own] >= min(DISPLACED, (sign * z[own]).max())]
                # The highest of many points is lifted by its noise, so it is averaged with those that are as high
                # but for theirs. The very highest can be lifted so far that no other is.
                own_mm, noise_mm = sign * depths_mm[displaced], sigmas_mm[displaced]
                tops_mm = np.maximum(np.sort(own_mm)[-min(len(own_mm) // 20, 2) - 1], own_mm.max() - 2 * noise_mm)
                depth_mm = float(own_mm[own_mm >= tops_mm - 1.5 * noise_mm].mean())
                summit = displaced[sign * depths_mm[displaced] >= min(0.8 * depth_mm, depth_mm)]
                area_mm2 = len(displaced) * self._part.spacing_mm**2
                kind: Literal["dent", "bump", "extra"] = "dent" if sign < 0 else "bump"
                if depth_mm > self._part.sensor.size_mm / 20 and sign > 0:
                    kind = "extra"
                fault = self._fault(
                    kind,
                    "extra material" if kind == "extra" else kind,
                    peaks[label],
                    placed_mm[summit, :3],
                    sign * depth_mm,
                    area_mm2,
                    rows[own],
                )
                yield replace(fault, points_mm=placed_mm[displaced[sign * depths_mm[displaced] >= depth_mm / 2], :3])

    def missing_and_extra(self, presence: Presence, material_px: float) -> Iterator[Fault]:
        for size, rows in islice(presence.missing.over(material_px), 2 * MOST_FAULTS):
            yield self._seen_through("missing", presence.missing, rows, size / material_px)
        for size, rows in islice(presence.extra.over(material_px), 2 * MOST_FAULTS):
            yield self._seen_through("extra", presence.extra, rows, size / material_px)

    def moved_edges(self, edges: EdgeOffsets, limit_mm: float) -> Iterator[Fault]:
        """Their depth is how far the edge lies off."""
        assert self._view and self._deviations.image
        image, pixels = self._deviations.image, self._part.device.download(self._view.pixels)
        for rms_mm, rows in islice(edges.over(limit_mm), MOST_FAULTS):
            points_mm, offsets_mm = edges.outline.points_mm[rows], edges.offsets_mm[rows]
            outward = float(np.mean(offsets_mm > 0))
            kind: Literal["missing", "extra"] = "extra" if outward > 0.5 else "missing"
            name = _MOVED if 0.25 < outward < 0.75 else _NAMES[kind][1]
            marked = np.zeros(image.shape, np.float32)
            marked.flat[image.pixels_of(points_mm)] = 1
            own = np.flatnonzero(self._view.near(marked, self._rim)[pixels] & (pixels >= 0))
            depth_mm, area_mm2 = float(np.median(np.abs(offsets_mm))), np.abs(offsets_mm).sum() * 1.5 * self._cell_mm
            depth_mm *= 1 if kind == "extra" else -1
            yield self._fault(kind, name, rms_mm / limit_mm, points_mm, depth_mm, area_mm2, own)

    def broken_outline(self, presence: Presence, blind_px: float) -> Iterator[Fault]:
        """A scan with no backdrop shows air as no data. So a gap that is open to the outside is no blind patch."""
        if self._view is None or presence.blind.largest <= blind_px:
            return
        heights, owners = self._part.device.download_all(self._view.heights, self._view.owners)
        gaps, width = np.flatnonzero(heights == 0), self._view.projection.shape[1]
        if len(gaps) < 0.9 * np.count_nonzero(owners == 0) - len(self._part.cloud):
            return
        labels = np.full(len(heights), -1)
        labels[gaps] = label_pixels(gaps, width)
        for size, rows in islice(presence.blind.over(blind_px), MOST_DEFECTS):
            if labels[0] >= 0 and labels[presence.blind.cells[rows[0]]] == labels[0]:
                area_mm2, points_mm = size * self._cell_mm**2, presence.blind.points_mm[rows]
                yield self._fault("missing", _NAMES["missing"][1], size / blind_px, points_mm, 0.0, area_mm2, rows[:0])

    def _seen_through(self, kind: Literal["missing", "extra"], regions: Regions, rows: Array, score: float) -> Fault:
        points_mm, depths_mm = regions.points_mm[rows], regions.depths_mm[rows]
        area_mm2 = regions.weights[rows].sum() * self._cell_mm**2
        if self._view is None:
            return self._fault(kind, "surface missing", score, points_mm, 0.0, area_mm2, rows[:0])
        pixels, cells = self._part.device.download_all(self._view.pixels, self._deviations.cells)
        own, peak_mm = np.flatnonzero(np.isin(pixels, regions.cells[rows])), depths_mm[np.abs(depths_mm).argmax()]
        on_template = np.count_nonzero(cells[own] >= 0) > len(rows) / 2
        clear_mm = self._alignment.target.index.surface.sight.clear_mm  # any dent's tip is flat beside its whole depth
        flatness = (np.median(np.abs(depths_mm)) - clear_mm) / max(abs(peak_mm) - clear_mm, 1e-9)
        sectors = self._sectors_with_edges(regions.cells[rows])
        # With no step around it, on a face that the good parts have, it is no hole or pin however flat it is.
        low = abs(peak_mm) < 3 * self._view.step_mm
        if on_template and (flatness < FLAT_TOPPED + 0.2 * low or (low and sectors < 2)):
            gentle: Literal["dent", "bump"] = "dent" if kind == "missing" else "bump"
            return self._fault(gentle, gentle, score, points_mm, peak_mm, area_mm2, own)
        name = _NAMES[kind][int(np.digitize(sectors, (2, _SECTORS)))]
        area_mm2 = (np.sqrt(area_mm2) + np.sqrt(np.pi) * (self._rim - 2) * self._cell_mm) ** 2
        return self._fault(kind, name, score, points_mm, float(np.median(depths_mm)), area_mm2, own)

    def _sectors_with_edges(self, pixels: Array) -> int:
        assert self._view is not None
        projection = self._view.projection
        places = np.column_stack(np.divmod(pixels, projection.shape[1]))[:, ::-1] + 0.5
        places = places[:: len(places) // 512 + 1]
        edges = projection.project(self._view.edges.points_mm)[:, :2]
        edges = edges[((edges > places.min(axis=0) - self._rim) & (edges < places.max(axis=0) + self._rim)).all(axis=1)]
        reach = self._rim + np.sqrt(len(pixels) / len(places))
        in_column, in_row = (np.abs(edges[:, [axis]] - places[:, axis]) < reach for axis in range(2))
        edges = edges[(in_column & in_row).any(axis=1)]
        across, down = (edges - places.mean(axis=0)).T
        return len(np.unique(np.floor(np.arctan2(down, across) * _SECTORS / (2 * np.pi))))

    def _fault(
        self,
        kind: Literal["dent", "bump", "missing", "extra"],
        name: str,
        score: float,
        points_mm: Array,
        depth_mm: float,
        area_mm2: float,
        rows: Array,
    ) -> Fault:
        """Its place is one of its points, so that it lies on the surface even where that is curved."""
        offsets2 = np.square(points_mm - points_mm.mean(axis=0)).sum(axis=1)
        place_mm = points_mm[offsets2.argmin()]
        center_mm = in_scan_frame(self._part, self._alignment, place_mm)
        defect = Defect(kind=kind, name=name, center_mm=tuple(center_mm), depth_mm=depth_mm, area_mm2=area_mm2)
        reach_mm = float(np.sqrt(offsets2.max())) + self._rim * self._cell_mm
        return Fault(defect, float(score), place_mm, reach_mm, rows, points_mm)


def merged(by_sight: list[Fault], by_depth: list[Fault]) -> list[Fault]:
    """Each flaw once: the line of sight knows a feature best, and the depths a dent. A gap by a surplus is a shift."""
    features = [fault for fault in by_sight if fault.defect.kind in ("missing", "extra")]
    faults = [fault for fault in by_depth if not any(fault.meets(other) for other in features if other.defect.depth_mm)]
    faults += [
        fault
        for fault in by_sight
        if fault.defect.kind in ("dent", "bump")
        and not any(fault.meets(other) and fault.defect.kind == other.defect.kind for other in faults)
    ]
    while features:
        fault = features.pop(0)
        partner = next(
            (other for other in features if other.defect.kind != fault.defect.kind and fault.meets(other)), None
        )
        if partner is not None:
            features = [other for other in features if other is not partner]
            fault = replace(
                fault,
                defect=fault.defect.model_copy(update={"name": _MOVED}),
                score=max(fault.score, partner.score),
            )
        faults.append(fault)
    return faults
