"""Lays a scan onto the template: by its pose, and then by the smooth stretch and bow in which parts differ.

The deformation is a polynomial in the template's frame. It is taken out to find dents, and is judged on its own.
A gentle warp follows it, which moves no point by more than a few times the noise unless the part is flexible.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.registration.template import Surface, SurfaceIndex
from trt3dad.runtime.registration.tuning import (
    EDGE_ERROR,
    FINE,
    FLEXIBLE_RIDGE,
    FORM_POINTS,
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


class Comparison(NamedTuple):
    shifts: Buffer | None
    formed: Buffer
    """The points without the warp, which slides freely along a flat face."""
    residuals: Residuals
    clearances_mm: Buffer


@dataclass(frozen=True)
class Placement:
    index: SurfaceIndex
    T_template_part: Array
    coefficients: Buffer
    """(3, terms): the shift in mm along each axis, for each term of the polynomial."""
    shifts: Buffer | None = None
    """Of the warp's nodes."""

    @classmethod
    def rigid(cls, index: SurfaceIndex, T_template_part: Array) -> "Placement":
        return cls(index, T_template_part, index.no_deformation)

    @classmethod
    def fitted(cls, index: SurfaceIndex, T_template_part: Array, sample: Buffer) -> "Placement":
        posed = cls.rigid(index, T_template_part).place(sample)
        return cls(index, T_template_part, _runner(index, len(sample))(_fit_polynomial, index=index, sample=posed))

    def compared(self, posed_mm: Array, warp: bool) -> Comparison:
        """For points that are posed already. The warp takes out the slight waves that the polynomial cannot follow."""
        run = _runner(self.index, len(posed_mm))
        found: Comparison = run(_compare, index=self.index, sample=posed_mm, coefficients=self.coefficients, warp=warp)
        return found

    @cached_property
    def struct(self) -> object:
        return kernel_struct(
            "Placement",
            pose=self.T_template_part[:3],
            coefficients=self.coefficients,
            per_mm=2 / self.index.surface.size_mm,
            nodes=self.index.nodes,
            shifts=self.shifts,
            node_count=len(self.shifts or ()),
            reach_mm=WARP_REACH * self.index.surface.size_mm,
        )

    def place(self, points: Buffer) -> Buffer:
        placed = self.index.device.empty((len(points), 4))
        self.index.device.launch("place_points", len(points), points=points, placement=self.struct, placed=placed)
        return placed

    def residuals(self, points: Buffer) -> Residuals:
        device, count = self.index.device, len(points)
        found = Residuals(
            device.empty((count, 4)), device.empty(count, np.int32), device.empty(count), device.empty(count)
        )
        device.launch(
            "measure_residuals", groups_of(count, kernel_constant("MATCH_BATCH")), points=points, count=count,
            placement=self.struct, surfels=self.index.struct, placed=found.placed, matches=found.matches,
            distances=found.distances_mm, sideways=found.sideways,
        )  # fmt: skip
        return found


def _runner(index: SurfaceIndex, points: int) -> Callable[..., Any]:
    """The fits take points that are posed already, so that one recording serves every pose."""
    return index.device.replay if points in (FORM_POINTS, 2 * FINE.points) else index.device.run_once


def _fit_polynomial(device: Device, index: SurfaceIndex, sample: Buffer) -> Buffer:
    """The tolerance halves at each step, so that the polynomial follows the part and lets go of its dents."""
    surface, placement = index.surface, Placement(index, np.eye(4), device.zeros(index.no_deformation.shape))
    first_mm, last_mm = (
        max(ON_SURFACE * surface.size_mm, surface.flex_mm),
        _least_tolerance_mm(surface),
    )
    steps = max(math.ceil(math.log2(first_mm / last_mm) * (2 if surface.flex_mm else 0.7)), 2) + 1
    side, count = kernel_constant("EQUATION_SIDE"), len(sample)
    rows, products = device.empty((side, count)), device.empty((side, side))
    for tolerance_mm in np.geomspace(max(first_mm, last_mm), last_mm, steps).tolist():
        placed, edge_weight = placement.place(sample), min(tolerance_mm / 2 / (EDGE_ERROR * surface.spacing_mm), 1)
        device.launch(
            "write_equations", count, points=sample, placed=placed, placement=placement.struct,
            matches=index.match(placed), surfels=index.struct, tolerance_mm=tolerance_mm,
            edge_weight=edge_weight, closed=surface.closed, rows=rows,
        )  # fmt: skip
        device.launch("multiply_rows", (side // 4) ** 2, rows=rows, length=count, products=products)
        ridge = FLEXIBLE_RIDGE if surface.flex_mm else RIGID_RIDGE
        device.launch("step_deformation", 1, products=products, ridge=ridge, coefficients=placement.coefficients)
    return placement.coefficients


def _compare(device: Device, index: SurfaceIndex, sample: Buffer, coefficients: Buffer, warp: bool) -> Comparison:
    placement = Placement(index, np.eye(4), coefficients)
    formed = placement.place(sample)
    if warp:
        placement = _warped(placement, sample, index.match(formed))
    found = placement.residuals(sample)
    return Comparison(placement.shifts, formed, found, index.free_space.clearances(found.placed, found.distances_mm))


def _warped(unwarped: Placement, sample: Buffer, matches: Buffer) -> Placement:
    index, device, surface, count = unwarped.index, unwarped.index.device, unwarped.index.surface, len(sample)
    placement, columns = replace(unwarped, shifts=device.zeros((len(index.nodes), 4))), device.empty((8, count))
    struct, last_mm = placement.struct, _least_tolerance_mm(surface)
    for tolerance_mm in np.geomspace(
        max(4 * last_mm, surface.flex_mm / 10), last_mm, WARP_STEPS * (3 if surface.flex_mm else 1)
    ).tolist():
        device.launch(
            "weigh_heights", count, points=sample, placement=struct, matches=matches, surfels=index.struct,
            tolerance_mm=tolerance_mm, columns=columns,
        )  # fmt: skip
        device.launch("step_warp", len(index.nodes), columns=columns, point_count=count, placement=struct)
    return placement


def _least_tolerance_mm(surface: Surface) -> float:
    return max(SIGMAS / 2 * surface.noise_mm, surface.spacing_mm / 32)
