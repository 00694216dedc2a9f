"""How well a placed sample fits, and its deformation as a rigid motion, a stretch along each axis and a bow."""

from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.visibility import SQUARELY
from trt3dad.runtime.registration.deformation import Placement, multiplied, new_rows
from trt3dad.runtime.registration.tuning import ON_SURFACE, SIGMAS

SIGMA_PER_MEDIAN = 1.48
"""Of normal errors' magnitudes."""


@dataclass(frozen=True)
class Form:
    """Stretch and bow are what is left once a polynomial is taken off, such as the good parts' mean."""

    placement: Placement
    sample: Buffer
    eye: Buffer | None
    usual_coefficients: Array
    summary: Array

    def beyond(self, coefficients: Array) -> "Form":
        if coefficients is self.usual_coefficients:
            return self
        device = self.placement.index.device
        summary = summarise(self.placement, self.sample, self.eye, device.upload(coefficients))
        return Form(self.placement, self.sample, self.eye, coefficients, device.download(summary))

    @property
    def excess_mm(self) -> Array:
        """How much longer than the template the part is along each axis: the deformation shrinks it by that."""
        index, stretch_mm = self.placement.index, self.summary[kernel_constant("STRETCH") :][:3]
        return np.asarray(index.extents_mm * -stretch_mm / index.surface.size_mm, np.float64)

    @property
    def bow_mm(self) -> float:
        return float(self.summary[kernel_constant("HIGHEST")] - self.summary[kernel_constant("LOWEST")])


def summarise(placement: Placement, sample: Buffer, eye: Buffer | None, usual_coefficients: Buffer) -> Buffer:
    """The kernels' `FormSummary`."""
    index, device, surface = placement.index, placement.index.device, placement.index.surface
    forming = kernel_struct(
        "Forming", usual=usual_coefficients, eye=eye, middle_mm=index.middle_mm, size_mm=surface.size_mm,
        near_mm=max(ON_SURFACE * surface.size_mm, SIGMAS * surface.noise_mm), squarely=SQUARELY, closed=surface.closed,
    )  # fmt: skip
    rows = new_rows(device, kernel_constant("FORM_ROWS"), sample)
    summary = device.empty(kernel_constant("SUMMARY_FLOATS"))
    device.launch(
        "write_form", sample.count, points=sample, placement=placement.struct, found=placement.compared(sample)[1],
        surfels=index.struct, forming=forming, rows=rows,
    )  # fmt: skip
    products = multiplied(device, rows, sample)
    device.launch("solve_form", 1, products=products, pose=placement.pose, size_mm=surface.size_mm, summary=summary)
    device.launch("subtract_motions", sample.count, products=products, rows=rows)
    device.launch("rank_form", 3, rows=rows, point_count=sample.count, products=products, summary=summary)
    return summary
