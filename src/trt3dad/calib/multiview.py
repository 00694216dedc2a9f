"""Multi-view registration: lays the good scans over each other. Those that do not fit form other groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trt3dad.calib.initial_poses import SIDES_APART, initial_poses
from trt3dad.calib.layers import Layer, thinned_layers
from trt3dad.calib.loop_closure import closed_poses
from trt3dad.calib.references import Preparer
from trt3dad.calib.surfels import Variation, build_surface
from trt3dad.calib.tuning import CLEAR_SIGMAS, CONTRADICTS, FLEX, JOINS, LOOSE, OVERLAPS, RIGID_BOW, TEMPLATE_POINTS
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment, Target, align, local_alignments
from trt3dad.runtime.registration.free_space import FreeSpace
from trt3dad.runtime.registration.template import Surface, SurfaceIndex
from trt3dad.runtime.registration.tuning import CONVINCING, ON_SURFACE, UNCONTRADICTED
from trt3dad.runtime.sensor import SensorModel
from trt3dad.runtime.shape.deviation import Deviations
from trt3dad.runtime.shape.presence import by_sight

_DRAFT_POINTS = 120_000
_MOST_GROUPS = 8
_MOST = 0.75  # of the scans
_CLOSER = 0.8  # times the rigid fit's residual


@dataclass
class Group:
    layers: list[Layer]
    allowed: Variation
    lookalikes: list[Reference] = field(default_factory=list)
    """Scans that lie on it, but that it contradicts: flawed parts, or a face with the same outline."""
    chained: bool = False
    """Whether its views overlap only in part, so that each place is in few of them."""

    @property
    def between_mm(self) -> float:
        """Real sensors err smoothly, which shows between scans and not within one."""
        return float(np.median([layer.noise_mm for layer in self.layers if layer.noise_mm] or [0]))

    @property
    def variation(self) -> Variation:
        return self.allowed._replace(noise_mm=max(self.allowed.noise_mm, self.between_mm))

    def target(self, preparer: Preparer, surface: Surface) -> Target:
        index, first = SurfaceIndex(preparer.device, surface), self.layers[0]
        viewpoints_mm = [layer.viewpoint.place_mm(surface.size_mm) for layer in self.layers if layer.viewpoint]
        T_template_scan = first.T_template_part @ transform(shift=-preparer.part(first.reference).cloud.origin_mm)
        return Target(index, initial_poses(index, viewpoints_mm, T_template_scan, self._up(preparer.sensor)))

    def _up(self, sensor: SensorModel) -> Array | None:
        """The belt's normal in the template's frame, if enough scans show that the part neither rolls nor tips."""
        if sensor.floor is None or len(self.layers) < 3:
            return None
        ups = np.array([layer.T_template_part[:3, :3] @ sensor.floor[:3] for layer in self.layers])
        return ups[0] if (ups @ ups[0]).min() > np.cos(SIDES_APART / 4) else None

    def draft(self, preparer: Preparer, layers: Sequence[Layer]) -> Surface:
        thinned, sensor = thinned_layers(layers, _DRAFT_POINTS), preparer.sensor
        surface = build_surface(preparer.device, thinned, sensor, self.variation, orient=sensor.single_view).surface
        # How far this sensor's scans disagree is not known yet.
        clear_mm = max(surface.sight.clear_mm, ON_SURFACE * sensor.size_mm)
        return replace(surface, sight=replace(surface.sight, radius=2, clear_mm=clear_mm))


def join(preparer: Preparer, references: Sequence[Reference]) -> list[Group]:
    """The groups, largest first. Parts are taken to be rigid, then flexible, then as unlike as cartons are."""
    sensor, count = preparer.sensor, len(references)
    rigid = _groups(preparer, references, Variation(sensor.noise_mm))
    bow_mm = np.median([layer.bow_mm for layer in rigid[0].layers[1:]] or [0])
    agreed = sum(len(group.layers) for group in rigid if len(group.layers) > 1) >= _MOST * count or count == 1
    if agreed and bow_mm < max(RIGID_BOW[sensor.single_view] * sensor.size_mm, 10 * sensor.noise_mm):
        return rigid
    loose = Variation(max(sensor.noise_mm, LOOSE * sensor.size_mm))
    for variation in [Variation(sensor.noise_mm, FLEX * sensor.size_mm), loose][: 1 if agreed else 2]:
        (first,) = _groups(preparer, references, variation, most=1)
        closer = first.between_mm < _CLOSER * rigid[0].between_mm or len(first.layers) > len(rigid[0].layers)
        bent = max(layer.bow_mm for layer in first.layers) > 2 * RIGID_BOW[sensor.single_view] * sensor.size_mm
        if (closer or bent) and len(first.layers) >= _MOST * count and first.between_mm < _alike_mm(sensor):
            # From the part in the middle of the others, each has the least way to bend.
            forms = np.array([layer.coefficients for layer in first.layers])
            middle = first.layers[np.square(forms - forms.mean(axis=0)).sum(axis=(1, 2)).argmin()].reference
            again = _groups(preparer, sorted(references, key=lambda each: each is not middle), variation, most=1)
            return max(again, [first], key=lambda groups: len(groups[0].layers))
    return rigid


def _alike_mm(sensor: SensorModel) -> float:
    """How closely scans of one shape agree once they are bent onto each other."""
    return max(LOOSE / 3 * sensor.size_mm, 3 * sensor.noise_mm)


def _groups(
    preparer: Preparer, references: Sequence[Reference], variation: Variation, most: int = _MOST_GROUPS
) -> list[Group]:
    most_points, waiting, groups = 2 * TEMPLATE_POINTS // max(len(references), 2), list(references), list[Group]()
    while waiting and len(groups) < most:
        part = preparer.part(reference := waiting.pop(0))
        # The template's frame is the first scan's principal one.
        first = Layer.first(reference, part, np.linalg.inv(part.T_part_principal), part.viewpoint, most_points)
        groups.append(Group([first], variation))
        _grow(preparer, groups[-1], waiting, most_points)
    return sorted(groups, key=lambda group: -len(group.layers))


def _grow(preparer: Preparer, group: Group, waiting: list[Reference], most_points: int) -> None:
    """Scans that overlap most join first, so that a ring of views closes step by step."""
    sensor = preparer.sensor
    loose_rim = 4 * (group.allowed.noise_mm - sensor.noise_mm) / sensor.size_mm  # as a share of the outline's area

    def offered(target: Target, thorough: bool) -> list[tuple[Alignment, Layer]]:
        offers, group.lookalikes = [], []
        for reference in waiting:
            alignment = _aligned(part := preparer.part(reference), target, thorough)
            if alignment.fit < JOINS or alignment.overlap < OVERLAPS:
                continue
            unlike = group.allowed.flex_mm and alignment.noise_mm > _alike_mm(sensor)
            if unlike or alignment.form.bow_mm > 4 * FLEX * sensor.size_mm:
                continue  # enough deformation makes any shape fit any other
            if _contradiction(part, alignment) < CONTRADICTS + loose_rim:
                offers.append((alignment, Layer.aligned(reference, part, alignment, most_points)))
            elif alignment.overlap > CONVINCING:
                group.lookalikes.append(reference)
        return offers

    rigid_views = sensor.single_view and group.allowed == Variation(sensor.noise_mm)
    while waiting:
        offers = offered(target := group.target(preparer, group.draft(preparer, group.layers)), thorough=False)
        if not offers and rigid_views:
            if group.chained and len(group.layers) > 2:
                _close_ring(preparer, group, most_points)
                offers = offered(target := group.target(preparer, group.draft(preparer, group.layers)), thorough=False)
            offers = offers or offered(target, thorough=True)
        if not offers:
            break
        if sensor.single_view:  # a contradicted pose may be a wrong one, which a fuller draft will show
            offers = [offer for offer in offers if offer[0].fit >= UNCONTRADICTED] or offers
            offers = [
                offer for offer in offers if offer[0].overlap >= JOINS * max(other.overlap for other, _ in offers)
            ]
        group.chained |= rigid_views and any(alignment.observed < CONVINCING for alignment, _ in offers)
        group.layers += [layer for _, layer in offers]
        waiting[:] = [each for each in waiting if not any(each is layer.reference for _, layer in offers)]
    if sensor.single_view and len(group.layers) > 2:
        if group.chained and not waiting:
            _close_ring(preparer, group, most_points)
        _relax(preparer, group, most_points)


def _aligned(part: Part, target: Target, thorough: bool) -> Alignment:
    alignment, viewpoint = align(part, [target]), part.viewpoint
    if viewpoint and viewpoint.exact and alignment.viewpoint and not alignment.viewpoint.exact:
        # A guessed side may lead to the pose, but the good scans have shown where their sensor stood.
        alignment = Alignment.at(target, part, viewpoint, alignment.T_template_part)
    if thorough and viewpoint and (alignment.fit < JOINS or alignment.overlap < OVERLAPS):
        fitting = (each for each in local_alignments(part, target, viewpoint) if each.fit >= JOINS)
        return max(fitting, key=lambda each: each.overlap, default=alignment)
    return alignment


def _contradiction(part: Part, alignment: Alignment) -> float:
    """The share of a view that is missing, extra or blind. Two different faces can share a plane, but little else."""
    if alignment.viewpoint is None:
        return 0.0
    index = alignment.target.index
    air, clear_mm = index.free_space, CLEAR_SIGMAS * alignment.noise_mm
    if clear_mm > air.sight.clear_mm:  # smooth noise shows only now, between two scans
        air = FreeSpace(part.device, index.surface.depth_maps, replace(air.sight, clear_mm=clear_mm))
    # A wall that faces this view may lie right behind an edge in the few that the draft has.
    presence = by_sight(part, alignment, Deviations.of(part, alignment), air, windowed=True)
    return max(
        float(presence.missing.weights.sum() + presence.extra.weights.sum()) / len(part.cloud),
        len(presence.blind.cells) / len(part.cloud) / 10,
    )


def _close_ring(preparer: Preparer, group: Group, most_points: int) -> None:
    """The layers lose their deformation, which was only a guess beyond the overlap."""
    for row, (old, pose) in enumerate(zip(group.layers, closed_poses(preparer, group.layers), strict=True)):
        layer = Layer.first(old.reference, preparer.part(old.reference), pose, old.own_viewpoint, most_points)
        group.layers[row] = replace(layer, noise_mm=old.noise_mm)


def _relax(preparer: Preparer, group: Group, most_points: int) -> None:
    """Each scan is fitted again to the others, which spreads out the drift that a chain of views gathers.

    Together they also tell its symmetric poses apart better than the first scan did alone.
    """
    layers, folds = group.layers, min(len(group.layers), 3)
    for fold in range(folds):
        target = group.target(
            preparer, group.draft(preparer, [layer for row, layer in enumerate(layers) if row % folds != fold])
        )
        for row in range(fold, len(layers), folds):
            alignment = layers[row].realign(target, part := preparer.part(layers[row].reference), symmetric=True)
            if alignment.overlap >= OVERLAPS:
                layers[row] = Layer.aligned(layers[row].reference, part, alignment, most_points)
