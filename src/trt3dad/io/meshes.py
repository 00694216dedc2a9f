"""Triangle meshes, and points drawn from their surface."""

from dataclasses import dataclass

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.scan import Unit


@dataclass(frozen=True)
class Mesh:
    """Vertices of shape (V, 3), and triangles of shape (F, 3) that wind anticlockwise seen from outside."""

    vertices: Array
    faces: Array
    unit: Unit | None = None
    """Set where the file declares it."""

    def __post_init__(self) -> None:
        if len(self.faces) and not 0 <= self.faces.min() <= self.faces.max() < len(self.vertices):
            raise ScanError(f"a face uses a vertex that is not among its {len(self.vertices):,}; export it again")

    def in_mm(self, mm_per_unit: float) -> "Mesh":
        return Mesh(self.vertices.astype(np.float64) * mm_per_unit, self.faces, "mm")

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points spread at random by area, and the unit normals of their faces."""
        a, b, c = (self.vertices[corner].astype(np.float64) for corner in self.faces.T)
        with np.errstate(all="ignore"):
            ab, ac = b - a, c - a
            normals = np.cross(ab, ac)
            areas = np.nan_to_num(np.linalg.norm(normals, axis=1), nan=0, posinf=0)
        if not areas.any():
            raise ScanError("the mesh's faces have no area; export it again")
        chosen = rng.choice(len(areas), count, p=areas / areas.sum())
        weights = rng.random((2, count, 1))
        u, v = np.where(weights.sum(axis=0) > 1, 1 - weights, weights)
        return a[chosen] + u * ab[chosen] + v * ac[chosen], normals[chosen] / areas[chosen, None]


def triangulate(corners: Array, sizes: Array) -> Array:
    """Fans of triangles over polygons, given all their corners in a row and how many each has."""
    triangles = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, triangles)
    turn = np.arange(len(first)) - np.repeat(np.cumsum(triangles) - triangles, triangles)
    return np.stack([corners[first], corners[first + turn + 1], corners[first + turn + 2]], axis=1).astype(np.int64)
