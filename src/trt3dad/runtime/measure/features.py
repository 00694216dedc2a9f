"""What calibration found on a part, and where to put calipers and probes to measure it again.

Everything here is in the plan: the part seen from above its main face, in mm, with z up.
"""

import cmath
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import kernel_constant

FeatureKind: TypeAlias = Literal["hole", "slot", "pin"]
CALIPERS = kernel_constant("CALIPERS")
SURROUND_PIXELS = (3.0, 7.0)
"""The band around a feature that gives the height of its face. Nearer to an edge, sensors bend the surface."""
END_PIXELS = 6
"""How far above or below its outermost edge an end of the part is measured."""
SIDE_DIRECTIONS = np.array([1, -1, 1j, -1j])
_LEAST_REACH_PIXELS = 6


@dataclass(frozen=True)
class Feature:
    """A rectangle whose ends are either square or half round. A hole or pin is as long as it is wide."""

    kind: FeatureKind
    x_mm: float
    y_mm: float
    length_mm: float
    width_mm: float
    top_mm: float
    """The height of the material at its edge."""
    foot_mm: float
    """The height of what lies beyond the edge."""
    angle_rad: float = 0.0
    square_ends: bool = False
    slope: tuple[float, float] = (0.0, 0.0)
    """Of the face that it is in or stands on."""
    crown_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Where a pin is highest: between two radii, and at what height. A screw's socket is left out."""
    form_mm: float = 0.0
    """How far an edge may lie off the outline and still count. A hexagon needs more than a circle."""
    shows_floor: bool = False
    """Whether the sensor always saw something through the hole. If so, no data there is a glint and no hole."""

    @property
    def centre(self) -> complex:
        return complex(self.x_mm, self.y_mm)

    @property
    def face_mm(self) -> float:
        return self.foot_mm if self.kind == "pin" else self.top_mm

    def outline(self) -> tuple[Array, Array, Array]:
        """Places around it as x + iy, their outward normals, and the outline's radius there (0 where straight)."""
        half_length, half_width = self.length_mm / 2, self.width_mm / 2
        if self.kind != "slot":
            normals = np.exp(2j * np.pi * (np.arange(CALIPERS) + 0.3) / CALIPERS)
            return self.centre + half_width * normals, normals, np.full(CALIPERS, half_width)
        across = np.linspace(-0.7, 0.7, CALIPERS // 4)
        straight = half_length - (0 if self.square_ends else half_width)
        end_normals = np.ones(len(across)) if self.square_ends else np.exp(1.5j * across)
        ends = straight + half_width * (1j * across if self.square_ends else end_normals)
        places = np.append(ends, straight * across + 1j * half_width)
        normals = np.append(end_normals, np.full(len(across), 1j))
        radii = np.repeat([0 if self.square_ends else half_width, 0], len(across))
        turns = np.exp(1j * self.angle_rad) * np.array([[1], [-1]])
        return self.centre + (turns * places).ravel(), (turns * normals).ravel(), np.tile(radii, 2)

    def calipers(self, pixel_mm: float) -> Array:
        places, normals, radii = self.outline()
        out, rise_mm = 1 if self.kind == "pin" else -1, self.rise_mm(places)
        # Seen at a slant, half of the wall lies between the top's edge and the cut.
        reach_mm = max(self.width_mm / 2, _LEAST_REACH_PIXELS * pixel_mm) + (self.top_mm - self.foot_mm) / 4
        return caliper_rows(places, self.top_mm + rise_mm, self.foot_mm + rise_mm, out * normals, reach_mm, out * radii)

    def probes(self, pixel_mm: float) -> Array:
        """A row on top of a pin or across a hole, and a row on the face around it."""
        places, normals, _ = self.outline()
        shares = np.arange(CALIPERS) * 0.618034 % 1
        around = places + normals * pixel_mm * np.interp(shares, (0, 1), SURROUND_PIXELS)
        if self.kind == "pin":
            inner_mm, outer_mm, level_mm = self.crown_mm
            within = self.centre + normals * np.sqrt(inner_mm**2 + shares * (outer_mm**2 - inner_mm**2))
        else:
            within, level_mm = self.centre + (places - self.centre) * 0.6 * np.sqrt(shares), self.top_mm
        reach_mm = (self.top_mm - self.foot_mm if self.kind == "pin" else 0) + 4 * pixel_mm
        return np.stack(
            [
                probe_rows(within, np.full(CALIPERS, level_mm), reach_mm),
                probe_rows(around, self.face_mm + self.rise_mm(around), 4 * pixel_mm),
            ]
        )

    def distance_mm(self, place: complex) -> float:
        """From its outline, taken with round ends. Negative within it."""
        offset = (place - self.centre) * cmath.exp(-1j * self.angle_rad)
        return (
            abs(complex(max(abs(offset.real) - (self.length_mm - self.width_mm) / 2, 0), offset.imag))
            - self.width_mm / 2
        )

    def rise_mm(self, places: Array) -> Array:
        return np.asarray(((places - self.centre) * complex(*self.slope).conjugate()).real)


@dataclass(frozen=True)
class Body:
    """The part as a whole. Each table has whole rows of `CALIPERS`, or none where the part has no such thing."""

    sides: Array
    """Calipers at its +x, -x, +y and -y ends."""
    sags_mm: Array
    """How far each of those lies within the end's outermost point."""
    face: Array
    """Probes all over its main face."""
    top: Array
    """Probes on its highest place other than a pin."""
    bottom: Array
    """Probes on its underside, if the scans show that."""

    @property
    def is_round(self) -> bool:
        ends_mm = np.abs(self.sides[..., :2]).max(axis=(1, 2))
        return len(ends_mm) > 0 and bool(self.sags_mm.any(axis=1).all() and ends_mm.max() < 1.02 * ends_mm.min())


def caliper_rows(
    places: Array, top_mm: Array, foot_mm: Array, out: Array, reach_mm: float, radii_mm: Array | float = 0.0
) -> Array:
    columns = {
        "X": places.real,
        "Y": places.imag,
        "LEVEL": top_mm,
        "CUT": (top_mm + foot_mm) / 2,
        "OUT_X": out.real,
        "OUT_Y": out.imag,
        "REACH": reach_mm,
        "RADIUS": radii_mm,
    }
    table = np.empty((*places.shape, kernel_constant("CALIPER_COLUMNS")), np.float32)
    for name, values in columns.items():
        table[..., kernel_constant(f"CALIPER_{name}")] = values
    return table


def probe_rows(places: Array, level_mm: Array, reach_mm: float) -> Array:
    return np.stack([places.real, places.imag, level_mm, np.full(places.shape, reach_mm)], axis=-1).astype(np.float32)
