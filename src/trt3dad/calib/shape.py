"""Builds a template from a group of good scans, and measures each scan against a template made without it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from trt3dad.calib.edge_bias import BiasedScan
from trt3dad.calib.holdout import held_out
from trt3dad.calib.layers import Layer, thinned_layers
from trt3dad.calib.limits import limit
from trt3dad.calib.multiview import Group
from trt3dad.calib.noise import learn_noise
from trt3dad.calib.patches import make_patches, tiled
from trt3dad.calib.references import Preparer, halves
from trt3dad.calib.surfels import build_surface
from trt3dad.calib.tuning import CLEAR_SIGMAS, RESOLUTIONS, TEMPLATE_POINTS, UNSURE_EDGES
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera, OrthographicCamera
from trt3dad.runtime.finding import Measures
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.registration.alignment import Alignment, Target, align
from trt3dad.runtime.registration.free_space import FreeSpace, Sight
from trt3dad.runtime.registration.icp import same_turn
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.registration.tuning import SIGMAS, UNCONTRADICTED
from trt3dad.runtime.shape.deviation import Deviations, Noise, begin_largest
from trt3dad.runtime.shape.dimensions import T_scan_template, common_level, form_measures, height_mm
from trt3dad.runtime.shape.outline import Outline
from trt3dad.runtime.shape.presence import by_patches, by_sight
from trt3dad.runtime.shape.template import NoiseModel, Template, Zone

_FEATURE_PIXELS, _WIDEST = 8, 9
_WINDOWS = ((1, 1), (2, 1), (2, 2), (3, 2), (4, 4))  # radius in pixels, and clearance over the least; widening


@dataclass(frozen=True)
class TaughtShape:
    template: Template
    layers: list[Layer]
    measures: list[Measures]
    """Of each layer while it was held out."""
    bare_measures: list[Measures]
    """The same with no allowance for what few scans show, so that two like flaws cannot excuse each other."""
    rotations: list[Array]
    first_fold: Template
    """Made without the first layer, so that flaws put into that scan are a fair test."""
    sigmas_mm: Array
    """The noise at each of that scan's judged points."""


class _Fold(NamedTuple):
    """What is made without some scans."""

    target: Target
    airs: list[FreeSpace]
    """For each window."""
    outline: Outline | None


class _Trial(NamedTuple):
    """One scan against a surface made without it."""

    alignment: Alignment
    deviations: Deviations
    presences: list[Measures]
    """For each window."""
    height_mm: float | None
    T_scan_template: Array


def teach_shape(preparer: Preparer, group: Group, zones: Sequence[Zone] = ()) -> TaughtShape:
    device, sensor = preparer.device, preparer.sensor
    layers = group.layers if len(group.layers) > 1 else _split(preparer, group.layers[0])
    built = build_surface(device, thinned_layers(layers, TEMPLATE_POINTS), sensor, group.variation)
    patches = make_patches(device, built, sensor.spacing_mm)
    target, rings = (
        group.target(preparer, tiled(device, built.surface, patches)),
        device.upload(patches.rings, np.int32),
    )
    # Loosely joined parts differ in size, which is judged apart, far more than their scans do in depth.
    least = replace(
        built.surface.sight, clear_mm=max(CLEAR_SIGMAS * max(group.between_mm, sensor.noise_mm), sensor.spacing_mm)
    )
    # Few scans cannot show how far edges wander, so they start from a wider window.
    windows = _WINDOWS[max(4 - len(group.layers), 0) :] if sensor.single_view else _WINDOWS[2:3]
    loose_mm = SIGMAS * group.allowed.noise_mm * (group.allowed.noise_mm > sensor.noise_mm)
    if loose_mm:  # such parts may differ by as much sideways as in depth
        windows = ((1 + math.ceil(min(loose_mm / sensor.spacing_mm, _WIDEST)), _WINDOWS[-1][1]),)
    biased = BiasedScan(preparer, group.layers[0]) if sensor.edge_bias_px else None
    if biased:  # two scans may be biased opposite ways
        windows = ((2 * sensor.edge_bias_px, _WINDOWS[-1][1]),)
    sights = [
        replace(least, radius=radius, clear_mm=sensor.within_edge(factor * least.clear_mm, CLEAR_SIGMAS / 2))
        for radius, factor in windows
    ]
    blank = Noise(device, NoiseModel.blank(len(patches)), rings)

    def fit(others: list[Layer]) -> _Fold:
        surface = tiled(device, build_surface(device, others, sensor, group.variation).surface, patches)
        index, airs = SurfaceIndex(device, surface), [FreeSpace(device, surface.depth_maps, sight) for sight in sights]
        return _Fold(Target(index, target.initial), airs, Outline.of(index))

    def measure(fold: _Fold, layer: Layer) -> _Trial:
        part = preparer.part(biased.rescanned(layer.reference) if biased else layer.reference)
        alignment = align(part, [fold.target])
        if alignment.fit < UNCONTRADICTED:  # without this scan, the template may lack most of what it shows
            alignment = max(alignment, layer.realign(fold.target, part), key=lambda each: each.fit)
        opinions = chain([alignment], alignment.second_opinions(part))  # an inspection would go on to these
        known = (each for each in opinions if same_turn(each.T_template_part, layer.T_template_part, sensor.size_mm))
        alignment = next(known, alignment)
        deviations = Deviations.of(part, alignment, zones)
        if alignment.viewpoint is None:
            presences = [by_patches(part, patches, deviations.respond(blank), zones)] * len(sights)
        else:
            presences = [by_sight(part, alignment, deviations, air, zones, fold.outline) for air in fold.airs]
        return _Trial(
            alignment,
            deviations,
            [each.measures(alignment) for each in presences],
            height_mm(part, alignment),
            T_scan_template(part, alignment),
        )

    trials = held_out(built.layers, fit, measure)
    *without, noise = learn_noise(device, [trial.deviations for trial in trials], patches, rings, sensor.noise_mm)
    if biased:
        for model in (*without, noise):
            model.places[:] = 1  # the roughness came from other places, so it says nothing of these
            model.places[biased.near_edges(patches.centres_mm), 0] *= UNSURE_EDGES
    # Where a rare response widened a filter, the other scans' lower scores are no spread.
    scores = [
        max(_score(trial.deviations, Noise(device, own, rings)), 1.0)
        for trial, own in zip(trials, without, strict=True)
    ]
    placeless = Noise(device, replace(noise, places=np.ones_like(noise.places)), rings)
    bare_scores = [_score(trial.deviations, placeless) for trial in trials]
    coefficients = np.array([trial.alignment.coefficients for trial in trials])
    heights_mm = np.array([trial.height_mm or 0.0 for trial in trials])
    level = None
    if sensor.floor is None and isinstance(camera := layers[0].reference.camera, Camera | OrthographicCamera):
        eye = np.array([0, 0, 0, 1] if isinstance(camera, Camera) else [0, 0, camera.sensor_side, 0])
        level = common_level(np.array([trial.T_scan_template for trial in trials]), eye)

    def measures_of(row: int, score: float, window: int, usual: Callable[..., Array]) -> Measures:
        trial = trials[row]
        found: Measures = {"deviation": score, **trial.presences[window]}
        if trial.height_mm is not None:
            found["height_mm"] = trial.height_mm - float(usual(np.delete(heights_mm, row)))
        if level is not None:
            found["level_mm"] = float(level @ trial.T_scan_template[:, 3])
        return found | form_measures(trial.alignment.form.beyond(usual(np.delete(coefficients, row, axis=0), axis=0)))

    first = trials[0].deviations
    sigmas_mm, cells = device.download_all(first.respond(Noise(device, noise, rings)).sigmas_mm, first.cells)
    window, bare_window = (_finest_window(trials, sights, odd) for odd in (0, len(trials) // 3))
    surface = replace(target.index.surface, sight=sights[window])
    template = Template(
        surface,
        target.initial,
        patches,
        noise,
        coefficients.mean(axis=0),
        float(heights_mm.mean()),
        level,
        loose_mm,
        max(trial.deviations.rim_bias() for trial in trials) > 1,
        list(zones),
    )
    return TaughtShape(
        template,
        built.layers,
        [measures_of(row, score, window, np.mean) for row, score in enumerate(scores)],
        [measures_of(row, score, bare_window, np.median) for row, score in enumerate(bare_scores)],
        [trial.alignment.T_template_part[:3, :3] for trial in trials],
        replace(
            template, surface=replace(trials[0].alignment.target.index.surface, sight=sights[window]), noise=without[0]
        ),
        sigmas_mm[cells >= 0],
    )


def _finest_window(trials: Sequence[_Trial], sights: Sequence[Sight], odd: int) -> int:
    """The one under which a small feature must move least to be caught, leaving out so many of the worst scans."""

    def least_shift_px(window: int) -> float:
        sizes = np.sort([[trial.presences[window][name] for trial in trials] for name in ("material_px", "blind_px")])
        most_px = sum(
            limit(each[: len(trials) - odd], RESOLUTIONS["material_px"].absolute, len(trials)) for each in sizes
        )
        return most_px / _FEATURE_PIXELS + sights[window].radius + sights[window].clear_mm / sights[0].clear_mm

    return min(range(len(sights)), key=least_shift_px)


def _score(deviations: Deviations, noise: Noise) -> float:
    return float(begin_largest(deviations.device, deviations.scores(deviations.respond(noise), noise))())


def _split(preparer: Preparer, layer: Layer) -> list[Layer]:
    """A scan with no other to test it against is tested half against half."""
    whole_origin_mm, split = preparer.part(layer.reference).cloud.origin_mm, []
    for half in halves(layer.reference):
        part = preparer.part(half)
        shift = transform(shift=part.cloud.origin_mm - whole_origin_mm)
        viewpoint = layer.own_viewpoint and replace(
            layer.own_viewpoint, eye=np.linalg.inv(shift) @ layer.own_viewpoint.eye
        )
        split.append(Layer.first(half, part, layer.T_template_part @ shift, viewpoint, TEMPLATE_POINTS // 2))
    return split
