"""The good parts' heights, seen from above."""

from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array


@dataclass(frozen=True)
class TopView:
    """Places in the plan are x + iy."""

    heights_mm: Array
    """Rows run along x. NaN where there is no part."""
    corner_mm: tuple[float, float]
    """The middle of the first cell."""
    cell_mm: float

    def places(self, rows: Array, columns: Array) -> Array:
        return np.asarray(complex(*self.corner_mm) + (columns + 1j * rows) * self.cell_mm)

    def at(self, places: Array) -> Array:
        """The outermost cells are empty, and stand for all that lies beyond."""
        cells = (places - complex(*self.corner_mm)) / self.cell_mm
        rows, columns = np.rint(cells.imag).astype(int), np.rint(cells.real).astype(int)
        return np.asarray(self.heights_mm.take(np.ravel_multi_index((rows, columns), self.heights_mm.shape, "clip")))
