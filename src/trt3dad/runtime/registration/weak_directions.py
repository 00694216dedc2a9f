"""The motion that a part's surface hardly resists, such as a bolt's turn along its own thread."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.registration.tuning import WEAK

_STEPS = 32
_STEP = np.radians(24) / _STEPS


def weak_motions(points_mm: Array, normals: Array, size_mm: float) -> Array:
    """4x4 transforms in fine steps along that motion, the identity first. Empty if the surface holds every motion."""
    rows = np.hstack([np.cross(points_mm / size_mm, normals), normals]).astype(np.float64)
    resistances, motions = np.linalg.eigh(rows.T @ rows)
    if resistances[0] > WEAK * resistances[-1]:
        return np.empty((0, 4, 4))
    (x, y, z), shift = motions[:3, 0], motions[3:, 0] * size_mm
    twist = _STEP * np.array([[0, -z, y, shift[0]], [z, 0, -x, shift[1]], [-y, x, 0, shift[2]], [0, 0, 0, 0]])
    step = np.linalg.solve(np.eye(4) - twist / 2, np.eye(4) + twist / 2)  # Cayley's formula keeps it rigid
    return np.array([np.linalg.matrix_power(step, count) for count in sorted(range(-_STEPS, _STEPS + 1), key=abs)])
