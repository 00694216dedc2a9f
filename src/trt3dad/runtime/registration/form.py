"""Splits a deformation into a rigid motion, a stretch along each axis, and a bow, as far as the scan shows them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.registration.template import SurfaceIndex


@dataclass(frozen=True)
class Form:
    index: SurfaceIndex
    points_mm: Array
    normals: Array
    """Of the scan's faces and edges that lie on the template, in its frame."""
    lifts_mm: Array
    """How far the deformation moved each along its normal."""
    on_face: Array

    def beyond(self, coefficients: Array) -> "Form":
        """What is left once a polynomial is taken off, such as the good parts' mean."""
        device = self.index.device
        placed = Placement(self.index, np.eye(4), device.upload(coefficients)).place(
            device.upload(with_w(self.points_mm, 0))
        )
        shifts_mm = device.download(placed)[:, :3] - self.points_mm
        return replace(self, lifts_mm=self.lifts_mm - np.einsum("ij,ij->i", shifts_mm, self.normals))

    @cached_property
    def _split(self) -> tuple[Array, Array]:
        """A turn, a shift and a stretch, each in mm at the part's size; and the lifts that they leave."""
        (x, y, z), (u, v, w) = self.points_mm.T / self.index.surface.size_mm, self.normals.T
        middle = self.index.middle_mm / self.index.surface.size_mm
        rows = np.array(
            [
                y * w - z * v,
                z * u - x * w,
                x * v - y * u,
                u,
                v,
                w,
                (x - middle[0]) * u,
                (y - middle[1]) * v,
                (z - middle[2]) * w,
            ],
            np.float64,
        )
        # What the surface does not show, such as the thickness of a plate from above, stays 0.
        motions = np.linalg.solve(rows @ rows.T + 1e-5 * (len(x) + 1) * np.eye(9), rows @ self.lifts_mm)
        return motions.reshape(3, 3), self.lifts_mm - motions @ rows

    @property
    def rigid_motion(self) -> Array:
        (x, y, z), shift_mm, _ = self._split[0]
        half_turn = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / (2 * self.index.surface.size_mm)
        return transform(np.linalg.solve(np.eye(3) - half_turn, np.eye(3) + half_turn), shift_mm)

    @property
    def excess_mm(self) -> Array:
        """How much longer than the template the part is along each axis: the deformation shrinks it by that."""
        return np.asarray(self.index.extents_mm * -self._split[0][2] / self.index.surface.size_mm)

    @property
    def bow_mm(self) -> float:
        """From the lowest place to the highest, but for a few points at each end."""
        rest_mm = np.sort(np.append(self._split[1][self.on_face], 0))
        return float(rest_mm[-1 - len(rest_mm) // 400] - rest_mm[len(rest_mm) // 400])
