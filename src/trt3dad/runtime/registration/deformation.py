"""Lays a scan onto the template: by its pose, and then by the smooth stretch and bow in which parts differ.

The deformation is a polynomial in the template's frame. It is taken out to find dents, and is judged on its own.
A gentle warp follows it, which moves no point by more than a few times the noise unless the part is flexible.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.registration.template import Matches, SurfaceIndex
from trt3dad.runtime.registration.tuning import (
    EDGE_ERROR,
    FLEXIBLE_RIDGE,
    ON_SURFACE,
    RIGID_RIDGE,
    SIGMAS,
    WARP_REACH,
    WARP_STEPS,
)


class Residuals(NamedTuple):
    placed: Buffer
    """The points in the template's frame."""
    matches: Buffer
    distances_mm: Buffer
    """From the matched surfel's disc; positive outside the part."""
    sideways: Buffer
    """From the disc's middle along its plane, in disc radii."""


@dataclass(frozen=True)
class Placement:
    index: SurfaceIndex
    pose: Buffer | None
    """The three rows of [R | t]. None leaves the points where they are."""
    coefficients: Buffer
    """(3, terms): the shift in mm along each axis, for each term of the polynomial."""
    shifts: Buffer | None = None
    """Of the warp's nodes."""
    T_template_part: Array = field(default_factory=lambda: np.eye(4))
    """The pose, once the host knows it."""

    @classmethod
    def rigid(cls, index: SurfaceIndex, pose: Buffer | None = None) -> "Placement":
        return cls(index, pose, index.no_deformation)

    @classmethod
    def fitted(cls, index: SurfaceIndex, pose: Buffer, sample: Buffer) -> "Placement":
        """The tolerances narrow step by step, so that the fits follow the part and let go of its dents."""
        surface, matches = index.surface, Matches(index, len(sample))
        last_mm = max(SIGMAS / 2 * surface.noise_mm, surface.spacing_mm / 32)
        placement = cls(index, pose, index.device.zeros(index.no_deformation.shape))
        _fit_polynomial(placement, sample, matches, last_mm)
        return _warped(placement, sample, matches(placement.place(sample), last_mm), last_mm)

    @property
    def unposed(self) -> "Placement":
        """For points that are in the template's frame already."""
        return Placement(self.index, None, self.coefficients, self.shifts)

    @cached_property
    def struct(self) -> object:
        return kernel_struct(
            "Placement",
            pose=self.pose,
            coefficients=self.coefficients,
            per_mm=2 / self.index.surface.size_mm,
            nodes=self.index.nodes,
            shifts=self.shifts,
            node_count=len(self.shifts or ()),
            reach_mm=WARP_REACH * self.index.surface.size_mm,
        )

    def place(self, points: Buffer) -> Buffer:
        placed = self.index.device.empty((len(points), 4)).using(points.used)
        self.index.device.launch("place_points", points.count, points=points, placement=self.struct, placed=placed)
        return placed

    def residuals(self, points: Buffer) -> Residuals:
        device, room = self.index.device, len(points)
        placed = device.empty((room, 4)).using(points.used)
        found = Residuals(placed, device.empty(room, np.int32), device.empty(room), device.empty(room))
        device.launch(
            "measure_residuals", groups_of(room, kernel_constant("MATCH_BATCH")), points=points, count=points.count,
            placement=self.struct, surfels=self.index.struct, placed=found.placed, matches=found.matches,
            distances=found.distances_mm, sideways=found.sideways,
        )  # fmt: skip
        return found

    def compared(self, points: Buffer) -> tuple[Buffer, object]:
        """The placed points, and the kernels' `Comparison` of them with the template and its free space."""
        placed, matches, distances, sideways = self.residuals(points)
        clearances = None if self.index.surface.closed else self.index.free_space.clearances(placed, distances)
        return placed, kernel_struct(
            "Comparison", placed=placed, matches=matches, distances=distances, sideways=sideways, clearances=clearances
        )


def new_rows(device: Device, rows: int, points: Buffer) -> Buffer:
    """With a column for each point."""
    return device.empty((rows, len(points) + kernel_constant("ROW_PADDING")))


def multiplied(device: Device, rows: Buffer, points: Buffer) -> Buffer:
    """The product of every two rows."""
    side, products = len(rows), device.empty((len(rows), len(rows)))
    device.launch("multiply_rows", (side // 4) ** 2, side=side, rows=rows, count=points.count, products=products)
    return products


def _fit_polynomial(placement: Placement, sample: Buffer, matches: Matches, last_mm: float) -> None:
    index, device, surface = placement.index, placement.index.device, placement.index.surface
    first_mm = max(ON_SURFACE * surface.size_mm, surface.flex_mm, last_mm)
    steps = max(math.ceil(math.log2(first_mm / last_mm) * (2 if surface.flex_mm else 0.7)), 2) + 1
    rows = new_rows(device, kernel_constant("EQUATION_SIDE"), sample)
    for tolerance_mm in np.geomspace(first_mm, last_mm, steps).tolist():
        placed, edge_weight = placement.place(sample), min(tolerance_mm / 2 / (EDGE_ERROR * surface.spacing_mm), 1)
        device.launch(
            "write_equations", sample.count, points=sample, placed=placed, placement=placement.struct,
            matches=matches(placed, tolerance_mm), surfels=index.struct, tolerance_mm=tolerance_mm,
            edge_weight=edge_weight, closed=surface.closed, rows=rows,
        )  # fmt: skip
        products, ridge = multiplied(device, rows, sample), FLEXIBLE_RIDGE if surface.flex_mm else RIGID_RIDGE
        device.launch("step_deformation", 1, products=products, ridge=ridge, coefficients=placement.coefficients)


def _warped(unwarped: Placement, sample: Buffer, matches: Buffer, last_mm: float) -> Placement:
    """The warp takes out the slight waves that the polynomial cannot follow."""
    index, device, flex_mm = unwarped.index, unwarped.index.device, unwarped.index.surface.flex_mm
    placement, columns = replace(unwarped, shifts=device.zeros((len(index.nodes), 4))), new_rows(device, 8, sample)
    steps = WARP_STEPS * (3 if flex_mm else 1)
    for tolerance_mm in np.geomspace(max(4 * last_mm, flex_mm / 10), last_mm, steps).tolist():
        device.launch(
            "weigh_heights", sample.count, points=sample, placement=placement.struct, matches=matches,
            surfels=index.struct, tolerance_mm=tolerance_mm, columns=columns,
        )  # fmt: skip
        device.launch("step_warp", len(index.nodes), columns=columns, count=sample.count, placement=placement.struct)
    return placement
