"""The deviation map: each point's distance from the template over its expected noise, through matched filters."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.part import Part
from trt3dad.runtime.projection import Projection
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.registration.deformation import Residuals
from trt3dad.runtime.shape.template import NoiseModel, Zone
from trt3dad.runtime.shape.tuning import CLIFF, EXCESS_FROM, NOISIEST


class Noise:
    """A noise model on a device, with its patches' rings."""

    def __init__(self, device: Device, model: NoiseModel, rings: Buffer) -> None:
        self.rings = rings
        tables = _joint_tables(model.factors)
        self._fields = {
            "tables": device.upload(tables),
            "places": device.upload(model.places),
            "usual_mm": model.usual_mm,
            "clip": model.clip,
        }

    def struct(self, gain: float) -> ctypes.Structure:
        return kernel_struct("Noise", **self._fields, gain=gain, excess_from=EXCESS_FROM)


@dataclass(frozen=True)
class Responses:
    sigmas_mm: Buffer
    """By point."""
    tallies: Buffer
    """(channels, cells)."""
    filtered: Buffer
    """(filters, cells)."""


@dataclass(frozen=True)
class Deviations:
    """A part's points on the template, each in a cell: a pixel if the template is of views, and otherwise a patch."""

    device: Device
    residuals: Residuals
    bins: Buffer
    patches: Buffer
    cells: Buffer
    """-1 for the points that cannot be judged."""
    clearances: Buffer | None
    """How far each stands out into the good views' air."""
    image: Projection | None
    own_pixels: bool
    """Whether each pixel of that image is one of the sensor's, so that an empty one is a gap."""
    rim_sums: Buffer | None
    """Of the bias that was taken off the rims."""
    apart: bool
    """Whether no two points share a cell."""
    gain: float
    """How much noisier than the good scans this one is."""
    sparseness: float
    """Under 1 for a denser scan, whose sums would otherwise find the template's own errors significant."""

    @classmethod
    def of(
        cls,
        part: Part,
        alignment: Alignment,
        zones: Sequence[Zone] = (),
        points: Buffer | None = None,
        unbias: bool = True,
    ) -> "Deviations":
        """`points` stand in for the part's own, one for one."""
        device, index, count = part.device, alignment.target.index, len(part.cloud)
        residuals = alignment.placement.residuals(part.cloud.grid.points if points is None else points)
        image = pixels = edge_distances = None
        if alignment.viewpoint:
            view = part.view(alignment.viewpoint)
            image, pixels = view.projection.moved(alignment.placement.T_template_part), view.pixels
            if bias_px := part.sensor.edge_bias_px:  # the surface curls up before a shadow
                rows, curled = device.download(pixels), view.near(view.image(view.heights) == 0, 2 * bias_px)
                pixels = device.upload(np.where(curled[rows], -1, rows), np.int32)
            edge_distances = device.empty(image.pixels, np.int32)
            device.launch(
                "measure_edge_distances", image.pixels, heights=view.heights, width=image.shape[1],
                step_mm=view.step_mm, cliff_mm=CLIFF * view.step_mm, distances=edge_distances,
            )  # fmt: skip
        boxes = np.reshape([zone.T_cube_template[:3] for zone in zones if zone.ignored], (-1, 3, 4))
        sampling = kernel_struct(
            "Sampling",
            view=(image or Projection(np.eye(4), np.zeros(4), 1.0)).struct,
            pixels=pixels,
            edge_distances=edge_distances,
            ignored=device.upload(boxes) if len(boxes) else None,
            ignored_count=len(boxes),
            closed=index.surface.closed,
        )
        bins, patches, cells = (device.empty(count, np.int32) for _ in range(3))
        device.launch(
            "bin_points", count, placed=residuals.placed, matches=residuals.matches, sideways=residuals.sideways,
            distances=residuals.distances_mm,
            surfels=index.struct, sampling=sampling, bins=bins, patches=patches, cells=cells,
        )  # fmt: skip
        image = None if index.surface.closed else image
        clearances = (
            index.free_space.clearances(residuals.placed, residuals.distances_mm, bins, cells) if image else None
        )
        sums = device.zeros(kernel_constant("BIAS_SUMS"), np.int32) if image and unbias else None
        if sums:
            for axis in range(3):
                device.launch(
                    "unbias_rims", count, bins=bins, cells=cells, axis=axis, noise_mm=index.surface.noise_mm,
                    most_mm=2 * view.step_mm, sums=sums, distances=residuals.distances_mm,
                )  # fmt: skip
        gain = min(max(alignment.noise_mm / index.surface.noise_mm, 1.0), NOISIEST)
        return cls(
            device,
            residuals,
            bins,
            patches,
            cells,
            clearances,
            image,
            bool(image and part.camera),
            sums,
            image is not None and view.pictured,
            gain,
            min(part.spacing_mm / part.sensor.spacing_mm, 1.0),
        )

    def rim_bias(self) -> float:
        """The largest mean that was taken off many points, over the noise."""
        if self.rim_sums is None:
            return 0.0
        sums, counts = self.device.download(self.rim_sums).reshape(-1, 2).T
        return float(np.abs(sums / kernel_constant("BIAS_QUANTA") / np.maximum(counts, 100)).max())

    def _binned(self, cell_count: int) -> ctypes.Structure:
        return kernel_struct("Binned", bins=self.bins, patches=self.patches, cells=self.cells, cell_count=cell_count)

    def respond(self, noise: Noise) -> Responses:
        device, count, cells = self.device, len(self.bins), self.image.pixels if self.image else noise.rings.shape[-1]
        channels, width = kernel_constant("CHANNELS"), self.image.shape[1] if self.image else 0
        found = Responses(
            device.empty(count),
            device.zeros((channels, cells), np.int32),
            device.empty((kernel_constant("FILTERS"), cells)),
        )
        device.launch(
            "tally_points", count, distances=self.residuals.distances_mm, points=self._binned(cells),
            apart=self.apart, noise=noise.struct(self.gain), tallies=found.tallies, sigmas=found.sigmas_mm,
        )  # fmt: skip
        # A patch is as wide as the first blur of the pixels, so its sums are its first level.
        levels = device.empty((kernel_constant("LEVELS") + bool(width), channels, cells))
        device.launch(
            "tallies_to_sums", cells, tallies=found.tallies, width=width * self.own_pixels,
            noise=noise.struct(self.gain), sums=levels,
        )  # fmt: skip
        for level in range(len(levels) - 1):
            blur = {"sums": levels[level:], "channels": channels - (level > 0), "blurred": levels[level + 1 :]}
            if width:
                device.launch("blur_pixels", cells, width=width, stride=1 << level, **blur)
            else:
                device.launch("blur_patches", cells, rings=noise.rings[level:], **blur)
        device.launch("filter_cells", cells, levels=levels[bool(width) :], width=width, responses=found.filtered)
        return found

    def scores(self, responses: Responses, noise: Noise, limit: float = 1.0) -> Buffer:
        scores = self.device.empty(len(self.bins))
        self.device.launch(
            "score_points", len(scores), points=self._binned(responses.filtered.shape[1]), responses=responses.filtered,
            noise=noise.struct(self.gain), scale=self.sparseness / limit, scores=scores,
        )  # fmt: skip
        return scores

    def without_echoes(self, scores: Array, sigmas_mm: Array, noise: Noise, limit: float) -> Array:
        """The wide filters answer far around a deep flaw. So the other points are scored again, without its own."""
        cells, distances_mm = self.device.download_all(self.cells, self.residuals.distances_mm)
        deep = (scores > 1) & (np.abs(distances_mm) > 2 * EXCESS_FROM * sigmas_mm)
        rest = replace(self, cells=self.device.upload(np.where(deep, -1, cells), np.int32))
        # A flaw's faint rim keeps a halo, which stays under the limit.
        halo = 0.9 * np.sqrt(np.where(scores > 1, scores, 0) / np.fmax.reduce(scores, initial=1))
        return np.where(
            deep, scores, np.maximum(self.device.download(rest.scores(rest.respond(noise), noise, limit)), halo)
        )


def begin_largest(device: Device, scores: Buffer) -> Callable[[], float]:
    """The largest of the scores, or 0. It comes with the next wait."""
    largest, batches = device.zeros(1), groups_of(len(scores), kernel_constant("LARGEST_BATCH"))
    device.launch("find_largest", batches, values=scores, count=len(scores), largest=largest)
    fetch = device.download_later(largest)
    return lambda: float(fetch()[0])


def _joint_tables(factors: Array) -> Array:
    """The factors of three features at a time, multiplied out, so that a point needs three look-ups."""
    return np.asarray(np.einsum("taf,tbf,tcf->tabcf", factors[2::3], factors[1::3], factors[::3]))


def bin_of(bins: Array, feature: str) -> Array:
    return np.asarray(bins >> 3 * kernel_constant(feature) & kernel_constant("BINS") - 1)


def pixels_to_step(bins: Array) -> Array:
    """Along the row or the column, whichever is nearer."""
    return np.asarray(np.minimum(bin_of(bins, "EDGE_ACROSS"), bin_of(bins, "EDGE_DOWN")))
