"""Good scans laid into a template's frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.devices import kernel_constant
from trt3dad.runtime.geometry.cloud import sample_about
from trt3dad.runtime.geometry.frames import apply, transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment, Target
from trt3dad.runtime.registration.free_space import DepthMap
from trt3dad.runtime.registration.icp import refine
from trt3dad.runtime.registration.tuning import FINE
from trt3dad.runtime.sensor import Viewpoint
from trt3dad.runtime.view import RangeImage, draw_heights


@dataclass(frozen=True)
class Layer:
    """One good scan, with its own stretch and bow taken out."""

    reference: Reference
    T_template_part: Array
    own_viewpoint: Viewpoint | None
    points_mm: Array
    """(x, y, z, random key)."""
    edges_mm: Array
    outwards: Array
    depth_map: DepthMap | None
    coefficients: Array = field(default_factory=lambda: np.zeros((3, kernel_constant("TERMS"))))
    noise_mm: float = 0.0
    bow_mm: float = 0.0
    """Both against the draft that it joined."""
    outward: Array | None = None
    """Roughly each point's outward normal, once that is known."""

    @classmethod
    def first(
        cls, reference: Reference, part: Part, T_template_part: Array, viewpoint: Viewpoint | None, most: int
    ) -> "Layer":
        def place(points_mm: Array) -> Array:
            return np.column_stack([apply(T_template_part, points_mm), points_mm[:, 3]])

        return cls._placed(reference, part, T_template_part, viewpoint, place, most)

    @classmethod
    def aligned(cls, reference: Reference, part: Part, alignment: Alignment, most: int) -> "Layer":
        def place(points_mm: Array) -> Array:
            return part.device.download(alignment.placement.place(part.device.upload(points_mm)))

        layer = cls._placed(reference, part, alignment.T_template_part, alignment.viewpoint, place, most)
        bow_mm = alignment.form.bow_mm
        return replace(layer, coefficients=alignment.coefficients, noise_mm=alignment.noise_mm, bow_mm=bow_mm)

    @classmethod
    def _placed(
        cls,
        reference: Reference,
        part: Part,
        T: Array,
        viewpoint: Viewpoint | None,
        place: Callable[[Array], Array],
        most: int,
    ) -> "Layer":
        device, none = part.device, np.zeros((0, 3), np.float32)
        points_mm = place(device.download(sample_about(device, part.cloud.grid.points, most)))
        if viewpoint is None or not part.sensor.single_view:
            return cls(reference, T, viewpoint, points_mm, none, none, None)
        view = part.view(viewpoint)
        edges_mm, outwards = view.edges
        backdrop_mm = with_w(reference.backdrop_mm + (reference.origin_mm - part.cloud.origin_mm), 0)
        projection, everything = view.projection.moved(T), device.upload(place(device.download(view.points)))
        # A flat part leaves its stretch in height free, so the belt takes the shift of the part's top, not its own.
        up_mm = np.array((part.sensor.floor or (0, 0, 0))[:3]) * (part.sensor.standing_mm or 0)
        backdrop_mm = place(backdrop_mm + with_w(up_mm[None], 0)) - with_w((T[:3, :3] @ up_mm)[None], 0)
        backdrop = draw_heights(device, projection, device.upload(backdrop_mm))
        heights_mm = device.download(RangeImage.draw(device, projection, everything, backdrop, view.step_mm).heights)
        owned = device.download(view.owners).reshape(projection.shape)[:, : projection.columns] > 0
        whole = bool(owned[1:-1, 1:-1].sum() == owned.sum())
        outwards = apply(transform(T[:3, :3]), outwards)
        return cls(
            reference,
            T,
            viewpoint,
            points_mm,
            place(edges_mm)[:, :3],
            outwards,
            DepthMap(projection, heights_mm, whole),
        )

    @property
    def viewpoint(self) -> Viewpoint | None:
        """In the template's frame."""
        return self.own_viewpoint and replace(self.own_viewpoint, eye=self.T_template_part @ self.own_viewpoint.eye)

    def realign(self, target: Target, part: Part, symmetric: bool = False) -> Alignment:
        """From the known pose, onto another surface in the same frame."""
        plan = FINE._replace(points=2 * FINE.points, steps=1, first=FINE.last)
        poses, _ = refine(target.index, part.sample, self.T_template_part[None], plan)
        return Alignment.at(target, part, self.own_viewpoint, poses, symmetric)


def thinned_layers(layers: Sequence[Layer], most: int) -> list[Layer]:
    """The same share of each layer, so that together they hold no more than about `most` points."""
    share = most / sum(len(layer.points_mm) for layer in layers)
    if share >= 1:
        return list(layers)
    return [
        replace(layer, points_mm=layer.points_mm[layer.points_mm[:, 3] <= share * layer.points_mm[:, 3].max()])
        for layer in layers
    ]
