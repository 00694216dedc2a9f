"""Machined parts: a flat body with holes through it, notches in its edge and pins on top.

Lengths are millimetres. The part's origin is the middle of its underside, with x along its length and z up.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from trt3dad.errors import needs_extra
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.sim.solids import rectangle

FeatureKind: TypeAlias = Literal["hole", "slot", "notch", "pin", "boss"]
_SIDEWAYS_MM, _UPWARD_MM, _BOW_MM = 0.02, 0.01, 0.015  # standard deviations from one good part to the next
_CHORD_MM = 0.002  # how far a mesh's facets lie inside an arc


@dataclass(frozen=True)
class Outline:
    """A rectangle with round corners. Circles and slots are the roundest of them."""

    x_mm: float
    y_mm: float
    length_mm: float
    width_mm: float
    angle_rad: float = 0.0
    roundness: float = 1.0
    """The corners' radius, as a share of half the shorter side."""

    @property
    def corner_mm(self) -> float:
        return self.roundness * min(self.length_mm, self.width_mm) / 2

    @property
    def reach_mm(self) -> float:
        """From the centre to the farthest point."""
        return math.hypot(self.length_mm / 2 - self.corner_mm, self.width_mm / 2 - self.corner_mm) + self.corner_mm

    def distance(self, x: Array, y: Array) -> Array:
        """Negative inside."""
        x, y = x - float(self.x_mm), y - float(self.y_mm)
        if self.roundness == 1 and self.length_mm == self.width_mm:
            return np.asarray(np.sqrt(x * x + y * y) - float(self.corner_mm))
        cos, sin = math.cos(self.angle_rad), math.sin(self.angle_rad)
        sizes = map(float, (self.length_mm / 2, self.width_mm / 2, self.corner_mm))
        return rectangle(cos * x + sin * y, cos * y - sin * x, *sizes)

    def polygon(self, steps: int = 16) -> Array:
        """Anticlockwise, of shape (N, 2), with so many steps round each corner."""
        arc = self.corner_mm * np.exp(1j * np.linspace(0, np.pi / 2, steps + 1))
        x, y = self.length_mm / 2 - self.corner_mm, self.width_mm / 2 - self.corner_mm
        centres = (complex(x, y), complex(-x, y), complex(-x, -y), complex(x, -y))
        points = np.concatenate([centre + arc * 1j**quarter for quarter, centre in enumerate(centres)])
        points = points * np.exp(1j * self.angle_rad) + complex(self.x_mm, self.y_mm)
        return np.column_stack([points.real, points.imag])


@dataclass(frozen=True, kw_only=True)
class Feature(Outline):
    """Holes and pins are round. A notch is centred on the body's edge, with its length pointing out of the body."""

    name: str
    kind: FeatureKind
    height_mm: float = 0.0
    """Of a pin or boss, above the body's top face. The other kinds are cut right through."""

    @property
    def diameter_mm(self) -> float:
        return self.width_mm


@dataclass(frozen=True)
class MachinedPart:
    length_mm: float
    width_mm: float
    thickness_mm: float
    roundness: float
    """As an outline's: a flange's is 1."""
    features: tuple[Feature, ...] = ()
    bow_mm: float = 0.0
    """How far the middle is lifted off the belt, while the ends rest on it."""

    @property
    def body(self) -> Outline:
        return Outline(0.0, 0.0, self.length_mm, self.width_mm, roundness=self.roundness)

    @property
    def raised(self) -> list[Feature]:
        return [feature for feature in self.features if feature.height_mm]

    @property
    def cuts(self) -> list[Feature]:
        return [feature for feature in self.features if not feature.height_mm]

    @property
    def height_mm(self) -> float:
        return self.thickness_mm + max((feature.height_mm for feature in self.raised), default=0.0)

    def feature(self, name: str) -> Feature:
        return {feature.name: feature for feature in self.features}[name]

    def without(self, name: str) -> "MachinedPart":
        return replace(self, features=tuple(each for each in self.features if each is not self.feature(name)))

    def adding(self, feature: Feature) -> "MachinedPart":
        return replace(self, features=(*self.features, feature))

    def changed(self, name: str, **changes: Any) -> "MachinedPart":
        """With some fields of one feature replaced. `diameter_mm` sets both its length and its width."""
        if "diameter_mm" in changes:
            changes["length_mm"] = changes["width_mm"] = changes.pop("diameter_mm")
        return self.without(name).adding(replace(self.feature(name), **changes))

    def resized(self, longer_mm: float = 0.0, thicker_mm: float = 0.0, bow_mm: float = 0.0) -> "MachinedPart":
        """Both ends move out alike, and take their notches along. A round body stays round."""
        length_mm = self.length_mm + longer_mm
        width_mm = length_mm if self.roundness == 1 and self.length_mm == self.width_mm else self.width_mm
        features = tuple(
            replace(each, x_mm=each.x_mm * length_mm / self.length_mm, y_mm=each.y_mm * width_mm / self.width_mm)
            if each.kind == "notch"
            else each
            for each in self.features
        )
        return MachinedPart(
            length_mm, width_mm, self.thickness_mm + thicker_mm, self.roundness, features, self.bow_mm + bow_mm
        )

    def varied(self, rng: np.random.Generator) -> "MachinedPart":
        """One good part made to this drawing."""

        def made(feature: Feature) -> Feature:
            x, y, wider, higher = rng.normal(0, [_SIDEWAYS_MM, _SIDEWAYS_MM, _SIDEWAYS_MM, _UPWARD_MM]).tolist()
            return replace(
                feature,
                x_mm=feature.x_mm + x,
                y_mm=feature.y_mm + y,
                length_mm=feature.length_mm + wider,
                width_mm=feature.width_mm + wider,
                height_mm=feature.height_mm and feature.height_mm + higher,
            )

        longer, thicker, bow = rng.normal(0, [_SIDEWAYS_MM, _UPWARD_MM, _BOW_MM]).tolist()
        return replace(self, features=tuple(map(made, self.features))).resized(longer, thicker, abs(bow))

    def lift_mm(self, x: Array) -> Array:
        """How far the bow raises the part at these places along it."""
        return np.asarray(float(self.bow_mm) * (1 - (x * float(2 / self.length_mm)) ** 2))

    def mesh(self) -> Mesh:
        """Closed, in metres and without the bow, as a CAD program would export it."""
        with needs_extra("bench"):
            from manifold3d import CrossSection, Manifold

        def prism(outline: Outline, low_mm: float, high_mm: float) -> Any:
            polygon = outline.polygon(math.ceil(math.pi / 2 * math.sqrt(outline.corner_mm / _CHORD_MM / 8)))
            return Manifold.extrude(CrossSection([polygon]), high_mm - low_mm).translate((0, 0, low_mm))

        solid = prism(self.body, 0, self.thickness_mm)
        for feature in self.raised:
            solid += prism(feature, self.thickness_mm / 2, self.thickness_mm + feature.height_mm)
        for feature in self.cuts:
            solid -= prism(feature, -1, self.height_mm + 1)
        mesh = solid.to_mesh()
        return Mesh(np.asarray(mesh.vert_properties, np.float64) / 1000, np.asarray(mesh.tri_verts, np.int64))
