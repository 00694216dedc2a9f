"""Parts of any shape, as triangles in millimetres that rest on z = 0."""

from dataclasses import dataclass

import numpy as np

from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.sim.poses import shift
from trt3dad.sim.specimen import Drawing
from trt3dad.sim.variation import Warp

_WARP = 2e-4  # of the diagonal, from one good part to the next


@dataclass(frozen=True, eq=False)
class CurvedPart:
    vertices_mm: Array
    faces: Array
    T_part_mesh: Array
    """In metres, from the mesh once it is scaled."""

    @classmethod
    def of(cls, mesh: Mesh, diagonal_mm: float | None = None) -> "CurvedPart":
        """From a mesh in metres, laid with its thinnest side up, and scaled if a diagonal is given."""
        drawing = Drawing(mesh)
        scale = diagonal_mm / drawing.diagonal / 1000 if diagonal_mm else 1.0
        corners_mm = 1000 * scale * np.add(drawing.fine_triangles.reshape(-1, 3), (0, 0, drawing.height / 2))
        vertices_mm, faces = np.unique(corners_mm, axis=0, return_inverse=True)
        T_part_mesh = shift((0, 0, drawing.height / 2)) @ drawing.T_part_mesh
        T_part_mesh[:3, 3] *= scale
        return cls(vertices_mm, faces.reshape(-1, 3), T_part_mesh)

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.vertices_mm[:, 0]))

    @property
    def width_mm(self) -> float:
        return float(np.ptp(self.vertices_mm[:, 1]))

    @property
    def height_mm(self) -> float:
        return float(self.vertices_mm[:, 2].max())

    def resized(self, longer_mm: float = 0.0, thicker_mm: float = 0.0, bow_mm: float = 0.0) -> "CurvedPart":
        """Stretched evenly, and with its middle lifted by the bow."""
        vertices_mm = self.vertices_mm * (1 + longer_mm / self.length_mm, 1, 1 + thicker_mm / self.height_mm)
        vertices_mm[:, 2] += bow_mm * (1 - (2 * self.vertices_mm[:, 0] / self.length_mm) ** 2)
        return CurvedPart(vertices_mm, self.faces, self.T_part_mesh)

    def varied(self, rng: np.random.Generator) -> "CurvedPart":
        """One good part made to this drawing."""
        warp = Warp.draw(float(np.linalg.norm([self.length_mm, self.width_mm, self.height_mm])), _WARP, 0.0, rng)
        return CurvedPart(warp.displaced(self.vertices_mm), self.faces, self.T_part_mesh)
