"""What a specification takes over from the shape check: its zones, and what its stated dimensions read in each scan."""

import math
from collections.abc import Iterator

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.finding import MeasureName
from trt3dad.runtime.geometry.frames import apply, transform
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.measure.drawing import COLUMNS, Drawing
from trt3dad.runtime.measure.features import SIDE_DIRECTIONS, Feature
from trt3dad.runtime.measure.gauge import FLATNESS, HEIGHT, LENGTH, WIDTH, X, Y
from trt3dad.runtime.registration.deformation import Placement
from trt3dad.runtime.shape.explained import Edge, Explained, Top
from trt3dad.runtime.shape.template import Zone

_STILL_PIXELS = 0.5  # an edge that has moved less is where the good parts had it, to the shape check
_EDGE_PIXELS = 1.5  # how far from an edge its pixels reach
_SIGHTED = 1.5  # times a top's change: the deformation follows a moved top's walls, and can add to it
_ARCS = 16  # straight pieces to a circle
_RISE = (1 / 4, 3 / 4)  # of its flatness: how far a bowed face's mean lies above its lowest place, on which it rests
_SIZES: tuple[MeasureName, ...] = ("length_mm", "width_mm", "thickness_mm")


def user_zones(drawing: Drawing) -> list[Zone]:
    """The smallest first, since the first zone that holds a flaw sets its limits."""
    boxes = [(np.reshape(zone.box_mm, (2, 3)), zone) for zone in drawing.zones.values()]
    return [
        Zone(
            _to_cube(box.mean(axis=0), (box[1] - box[0]) / 2) @ drawing.T_drawing_template,
            zone.defect_depth_mm,
            zone.defect_area_mm2,
        )
        for box, zone in sorted(boxes, key=lambda pair: np.prod(pair[0][1] - pair[0][0]))
    ]


class Handover:
    """Excuses the deviations that a scan's stated dimensions were measured to have, since their tolerances decide.

    What a tolerance would allow excuses nothing: a part that is true to its drawing is judged as if none were stated.
    """

    def __init__(self, drawing: Drawing) -> None:
        survey = self._survey = drawing.survey
        self._usual_mm = np.ma.masked_invalid(survey.good_mm).mean(axis=0).filled(np.nan)
        self._stated = np.zeros(self._usual_mm.shape, bool)
        for callout in drawing.callouts.values():
            for key, limit in callout.limits.items():
                self._stated[callout.row, COLUMNS[key]] |= limit.stated
        is_round = np.array([feature.kind != "slot" for feature in survey.features] + [survey.body.is_round])
        self._stated[is_round, LENGTH : WIDTH + 1] = self._stated[is_round, LENGTH : WIDTH + 1].any(1, keepdims=True)
        highest_first = sorted(enumerate(survey.features), key=lambda pair: -pair[1].top_mm)
        self._pins = {row: feature for row, feature in highest_first if feature.kind == "pin"}
        pins = self._pins.values()
        self._stands_on = np.reshape([_stands_on(pin, other) for pin in pins for other in pins], (len(pins),) * 2)
        self._top_mm = float(np.nanmax(survey.top_view.heights_mm))
        area_mm2 = int(np.isfinite(survey.top_view.heights_mm).sum()) * survey.top_view.cell_mm**2
        self._pins_share = sum(math.pi / 4 * pin.width_mm**2 for pin in self._pins.values()) / area_mm2

    def __call__(self, values_mm: Array, sight: Array | None, placement: Placement) -> Explained:
        """From a reading and its line of sight, in the pose's frame."""
        if not self._stated.any():
            return Explained()
        changes_mm = np.where(self._stated, np.nan_to_num(values_mm - self._usual_mm), 0.0)
        tops = self._tops(changes_mm, 1.0 if sight is None else float(sight[2]), placement)
        return Explained(
            [*self._edges(changes_mm)], [*tops], self._ranges_mm(changes_mm, placement.index.surface.closed)
        )

    def _ranges_mm(self, changes_mm: Array, whole: bool) -> dict[MeasureName, tuple[float, float]]:
        length_mm, width_mm, height_mm = np.abs(changes_mm[-1, LENGTH:FLATNESS]).tolist()
        flatness_mm = float(changes_mm[-1, FLATNESS])
        pin_mm, bow_mm = float(np.abs(changes_mm[:-1, HEIGHT]).max(initial=0)), max(flatness_mm, 0.0)
        # From above, the pins may be all that shows a stretch in height, which is then scaled to the whole part.
        pins_mm = [] if whole else [pin.top_mm - pin.foot_mm for pin in self._pins.values()]
        thickness_mm = height_mm + (pin_mm + bow_mm) * self._top_mm / min(pins_mm, default=self._top_mm)
        sizes_mm = np.array([length_mm, width_mm, thickness_mm]) @ self._survey.T_plan_template[:3, :3] ** 2
        # With the part's height and a pin's both stated, its face may lie wherever those two leave it.
        face_mm = height_mm + pin_mm * (1 if self._stated[-1, HEIGHT] else self._pins_share)
        rise_mm = (_RISE[0] * bow_mm * (not self._stated[-1, HEIGHT]) - face_mm, _RISE[1] * bow_mm + face_mm)
        ranges_mm = {name: (-size_mm, size_mm) for name, size_mm in zip(_SIZES, sizes_mm.tolist(), strict=True)}
        return ranges_mm | {"bow_mm": (0.0, 2 * bow_mm), "height_mm": rise_mm, "level_mm": rise_mm}

    def _edges(self, changes_mm: Array) -> Iterator[Edge]:
        """Strips from where each edge was to where it is."""
        survey, still_mm = self._survey, _STILL_PIXELS * self._survey.pixel_mm
        # The shape check stretches a longer part back, and so moves its features by up to as much as its ends.
        stretch_mm = float(np.abs(changes_mm[-1, [LENGTH, WIDTH]]).max()) / 2
        moved = np.flatnonzero(np.abs(changes_mm[:-1, :HEIGHT]).sum(axis=1) + stretch_mm > still_mm)
        outlines = [
            (survey.features[row], changes_mm[row], stretch_mm, 1 if row in self._pins else -1) for row in moved
        ]
        if body := self._body() if stretch_mm > still_mm else None:
            outlines.append((body, changes_mm[-1], 0.0, 1))
        T = np.linalg.inv(survey.T_plan_template)
        for feature, (x_mm, y_mm, longer_mm, wider_mm, higher_mm, _), slack_mm, solid in outlines:
            turn, shift = np.exp(1j * feature.angle_rad), complex(x_mm, y_mm)
            margin_mm = slack_mm + _EDGE_PIXELS * survey.pixel_mm
            top_mm = feature.top_mm + abs(higher_mm)
            strips, middles_mm, shifts_mm, gains_mm = [], [], [], []
            for place, normal, half_mm in _pieces(feature):
                move = shift + turn * (normal * wider_mm + np.sign(normal.real) * (longer_mm - wider_mm)) / 2
                out_mm = (move / (turn * normal)).real
                if abs(out_mm) + slack_mm > still_mm:
                    was = feature.centre + turn * place
                    middle = was + turn * normal * out_mm / 2
                    middle_mm = np.array([middle.real, middle.imag, (top_mm + feature.foot_mm) / 2])
                    halves_mm = np.array([abs(out_mm) / 2, half_mm + abs(shift) / 2, (top_mm - feature.foot_mm) / 2])
                    middle_mm[2] += feature.rise_mm(np.array(middle))
                    T_cube_plan = _to_cube(middle_mm, halves_mm + margin_mm, float(np.angle(turn * normal)))
                    strips.append(Zone(T_cube_plan @ survey.T_plan_template))
                    middles_mm.append((was.real, was.imag, feature.top_mm))
                    shifts_mm.append((move.real, move.imag, 0.0))
                    gains_mm.append(solid * out_mm)
            if strips:
                places_mm, moves_mm = apply(T, np.array(middles_mm)), shifts_mm @ T[:3, :3].T
                # The stretch may take back all that the part's own ends have moved.
                slacks_mm = np.abs(gains_mm) if feature is body else np.full(len(strips), slack_mm)
                yield Edge(strips, places_mm, moves_mm, np.array(gains_mm), slacks_mm)

    def _tops(self, changes_mm: Array, facing: float, placement: Placement) -> Iterator[Top]:
        """Each has risen by its own change and those of what it stands on, and by the shape check's stretch."""
        survey, own_mm = self._survey, changes_mm[list(self._pins), HEIGHT]
        if np.abs(own_mm).max(initial=0) <= survey.noise_mm:
            return
        T, doubt_mm = survey.T_plan_template, 3 * survey.noise_mm
        for (row, pin), higher_mm, under_mm, stretch_mm in zip(
            self._pins.items(), own_mm, self._stands_on @ own_mm, self._stretches_mm(placement), strict=True
        ):
            rise_mm = under_mm + higher_mm + stretch_mm
            halfway_mm = (pin.foot_mm + under_mm + pin.top_mm + min(rise_mm, under_mm)) / 2
            low_mm, high_mm = (pin.foot_mm + pin.top_mm) / 2, max(pin.top_mm, pin.crown_mm[2])
            width_mm = pin.width_mm + changes_mm[row, WIDTH]
            middle_mm = np.array([pin.x_mm + changes_mm[row, X], pin.y_mm + changes_mm[row, Y], (low_mm + high_mm) / 2])
            half_mm = np.array([width_mm, width_mm, high_mm - low_mm + 2 * abs(rise_mm)]) / 2
            T_cube_plan = _to_cube(middle_mm, half_mm + _EDGE_PIXELS * survey.pixel_mm)
            sighted_mm = (_SIGHTED * abs(under_mm + higher_mm) + abs(stretch_mm)) / facing + doubt_mm
            yield Top(Zone(T_cube_plan @ T, sighted_mm), T[2] - halfway_mm * T[3], rise_mm, doubt_mm)

    def _stretches_mm(self, placement: Placement) -> Array:
        """How much taller the deformation makes each pin. It shares one pin's change out among them all."""
        T, device = self._survey.T_plan_template, placement.index.device
        ends_mm = np.array(
            [(pin.x_mm, pin.y_mm, z_mm) for pin in self._pins.values() for z_mm in (pin.foot_mm, pin.top_mm)]
        )
        ends = device.upload(with_w(apply(np.linalg.inv(T), ends_mm), 0))
        placed_mm = device.download(placement.unposed.place(ends))
        shifts_mm = apply(T, placed_mm[:, :3])[:, 2] - ends_mm[:, 2]
        stretches_mm = shifts_mm[1::2] - shifts_mm[::2]
        return np.asarray(stretches_mm + self._stands_on @ stretches_mm)

    def _body(self) -> Feature:
        """The circle or the box around the part."""
        body = self._survey.body
        ends_mm = ((body.sides[..., 0] + 1j * body.sides[..., 1]) / SIDE_DIRECTIONS[:, None]).real.max(axis=1)
        (x_mm, y_mm), sizes_mm = (ends_mm[::2] - ends_mm[1::2]) / 2, ends_mm[::2] + ends_mm[1::2]
        return Feature("slot", x_mm, y_mm, sizes_mm[0], sizes_mm[1], self._top_mm, 0.0, square_ends=not body.is_round)


def _stands_on(pin: Feature, other: Feature) -> bool:
    return other.distance_mm(pin.centre) < 0 and pin.foot_mm > (other.foot_mm + other.top_mm) / 2


def _pieces(feature: Feature) -> list[tuple[complex, complex, float]]:
    """Its outline in its own frame, as straight pieces: the middle, outward normal and half length of each."""
    radius_mm = feature.width_mm / 2
    straight_mm = feature.length_mm / 2 - (0 if feature.square_ends else radius_mm)
    sides = [(normal * radius_mm, normal, straight_mm) for normal in (1j, -1j) if straight_mm > 0]
    if feature.square_ends:
        return sides + [(normal * straight_mm, normal, radius_mm) for normal in (1 + 0j, -1 + 0j)]
    normals, half_mm = np.exp(2j * np.pi * (np.arange(_ARCS) + 0.5) / _ARCS), math.pi * radius_mm / _ARCS
    return sides + [(np.sign(normal.real) * straight_mm + normal * radius_mm, normal, half_mm) for normal in normals]


def _to_cube(middle_mm: Array, half_mm: Array, angle_rad: float = 0.0) -> Array:
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    R = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) / half_mm[:, None]
    return transform(R, -R @ middle_mm)
