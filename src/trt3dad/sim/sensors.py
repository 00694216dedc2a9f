"""Sensors over a belt, and how what they measure differs from what is there. Lengths are millimetres."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.sim.optics import Optics, Pinhole, Profiler

_ALWAYS_LOST_COSINE, _NEVER_LOST_COSINE = 0.1, 0.35  # surfaces seen at 84° and at 70°
_STEP_PIXELS = 3  # a step in depth of this many pixel widths is an edge
_NEIGHBOURS = np.array([[0, 0, -1, 1], [-1, 1, 0, 0]])[..., None]
_BIAS_PIXELS = 1.2  # the Gaussian that spreads an edge's bias, which then shows for two or three pixels
_GLINT_RADIUS_PIXELS, _GLINT_RIM_SHARE, _GLINT_RIM_NOISES = (1.0, 3.0), 0.2, 10


@dataclass(frozen=True)
class Sensor:
    optics: Optics
    noise_mm: float
    """Standard deviation of depth on a face seen squarely. It grows as 1 / cos of the angle of incidence."""
    correlation_pixels: float = 0.0
    """The standard deviation of the Gaussian that smooths the noise."""
    jitter_pixels: float = 0.0
    """Standard deviation of where each pixel really looks."""
    shadow_deg: float = 0.0
    """Between the projector's rays and the camera's."""
    edge_bias_mm: float = 0.0
    """Beside a step across the baseline: too far where the depth falls along it, and too near where it rises."""
    flying_share: float = 0.0
    """Of the pixels at an edge, those that land somewhere between the near surface and the far one."""
    dropout_share: float = 0.0
    glints: float = 0.0
    """The mean number, on a part, of blind spots up to six pixels wide with some wild depths around them."""
    flaw_scale: float = 1.0
    """Flaws are made so much deeper, because correlated noise does not average out as white noise does."""

    @property
    def pixel_mm(self) -> float:
        """On the belt. Where the steps are unequal, the longer."""
        return max(self.optics.steps_mm)

    def footprint_mm2(self, depth_mm: Array) -> Array:
        """The area of a pixel on a face that is square to its ray."""
        return np.asarray(math.prod(self.optics.steps_mm) * self.optics.spread(depth_mm) ** 2)

    def shadowed(self, depth_mm: Array) -> Array:
        """Pixels whose light is cut off by a nearer surface further along the baseline."""
        axis = self.optics.baseline_axis
        lines = np.moveaxis(depth_mm, axis, 1)
        shear = math.tan(math.radians(self.shadow_deg)) / self.optics.steps_mm[axis]
        projector_pixel = np.arange(lines.shape[1], dtype=np.float32) + shear * lines
        lowest_beyond = np.minimum.accumulate(projector_pixel[:, ::-1], axis=1)[:, ::-1]
        return np.moveaxis(projector_pixel > lowest_beyond, 1, axis)

    def measure_belt(self, rng: np.random.Generator) -> Array:
        """Every pixel's depth, NaN for no data."""
        depth_mm = self.optics.belt_depth_mm + self._belt_noise_mm * self._noise(self.optics.shape, rng)
        depth_mm.flat[rng.integers(depth_mm.size, size=rng.binomial(depth_mm.size, self.dropout_share))] = np.nan
        return np.asarray(depth_mm)

    def measure(self, depth_mm: Array, cosine: Array, on_part: Array, rng: np.random.Generator) -> Array:
        """From the true depth and incidence in a window of the image. NaN for no data."""
        spread_mm = self.noise_mm / np.maximum(cosine, _ALWAYS_LOST_COSINE)
        measured = depth_mm + spread_mm * self._noise(depth_mm.shape, rng)
        if self.edge_bias_mm:
            measured += self._edge_bias_mm(depth_mm)
        self._add_flying_pixels(measured, depth_mm, rng)
        for _ in range(rng.poisson(self.glints) if on_part.any() else 0):
            self._add_glint(measured, int(rng.choice(np.flatnonzero(on_part))), rng)
        grazing = (_NEVER_LOST_COSINE - cosine) / (_NEVER_LOST_COSINE - _ALWAYS_LOST_COSINE)
        lost = rng.random(depth_mm.shape, np.float32) < np.maximum(grazing, self.dropout_share)
        measured[lost | self.shadowed(depth_mm)] = np.nan
        return np.asarray(measured)

    @cached_property
    def _belt_noise_mm(self) -> Array:
        return np.asarray(self.noise_mm / self.optics.belt_cosine)

    def _noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Of unit variance."""
        weights = _gaussian(self.correlation_pixels)
        weights /= np.linalg.norm(weights)
        white = rng.standard_normal([size + len(weights) - 1 for size in shape], np.float32)
        return _convolved(_convolved(white, weights, 0), weights, 1)

    def _edge_bias_mm(self, depth_mm: Array) -> Array:
        axis, weights = self.optics.baseline_axis, _gaussian(_BIAS_PIXELS)
        steps = np.diff(depth_mm, axis=axis)
        edges = np.sign(steps) * (np.abs(steps) > _STEP_PIXELS * self.pixel_mm)
        margins = [(len(weights) // 2 + 1,) * 2 if each == axis else (0, 0) for each in (0, 1)]
        either_side = np.convolve(weights, np.full(2, 0.5, np.float32))
        spread = _convolved(np.pad(edges, margins), either_side / either_side.max(), axis)
        return np.asarray(-self.edge_bias_mm * spread.clip(-1, 1))

    def _add_flying_pixels(self, measured: Array, depth_mm: Array, rng: np.random.Generator) -> None:
        count, width = rng.binomial(depth_mm.size, self.flying_share), depth_mm.shape[1]
        pixels = rng.integers(depth_mm.size, size=count)
        beside = np.ravel_multi_index(
            tuple(np.array(np.divmod(pixels, width))[:, None] + _NEIGHBOURS), depth_mm.shape, "clip"
        )
        jump_mm = depth_mm.take(beside).max(axis=0) - depth_mm.take(pixels)
        measured.flat[pixels] += jump_mm * (jump_mm > _STEP_PIXELS * self.pixel_mm) * rng.random(count)

    def _add_glint(self, measured: Array, pixel: int, rng: np.random.Generator) -> None:
        row, column = divmod(pixel, measured.shape[1])
        radius, reach = rng.uniform(*_GLINT_RADIUS_PIXELS), math.ceil(_GLINT_RADIUS_PIXELS[1]) + 1
        top, left = max(row - reach, 0), max(column - reach, 0)
        patch = measured[top : row + reach + 1, left : column + reach + 1]
        rows, columns = np.indices(patch.shape)
        distance = np.hypot(rows + top - row, columns + left - column)
        wild = (distance < radius + 1) & (rng.random(patch.shape) < _GLINT_RIM_SHARE)
        patch[wild] += rng.normal(0, _GLINT_RIM_NOISES * self.noise_mm, wild.sum())
        patch[distance < radius] = np.nan


def _gaussian(sigma: float) -> Array:
    reach = math.ceil(2.5 * sigma)
    return np.exp(-0.5 * (np.arange(-reach, reach + 1, dtype=np.float32) / max(sigma, 1e-6)) ** 2)


def _convolved(image: Array, weights: Array, axis: int) -> Array:
    """Only where the weights fit, so the axis comes out shorter."""
    shifted = np.moveaxis(np.lib.stride_tricks.sliding_window_view(image, len(weights), axis), -1, 0)
    total = weights[0] * shifted[0]
    for weight, layer in zip(weights[1:], shifted[1:], strict=True):
        total += weight * layer
    return np.asarray(total)


SENSORS = {
    "ideal": Sensor(Pinhole(tilt_deg=10), 0.04),
    "fine": Sensor(
        Pinhole(tilt_deg=15), 0.04, jitter_pixels=0.1, shadow_deg=12, flying_share=0.05, dropout_share=0.001
    ),
    "coarse": Sensor(
        Pinhole(tilt_deg=0),
        0.1,
        correlation_pixels=1.5,
        jitter_pixels=0.25,
        shadow_deg=12,
        flying_share=0.15,
        dropout_share=0.003,
        flaw_scale=2,
    ),
    "rough": Sensor(
        Pinhole(tilt_deg=10),
        0.08,
        correlation_pixels=0.8,
        jitter_pixels=0.25,
        shadow_deg=15,
        edge_bias_mm=0.6,
        flying_share=0.15,
        dropout_share=0.003,
        glints=3,
        flaw_scale=2,
    ),
    "profiler": Sensor(
        Profiler(),
        0.04,
        correlation_pixels=0.8,
        jitter_pixels=0.15,
        shadow_deg=25,
        edge_bias_mm=0.3,
        flying_share=0.05,
        dropout_share=0.002,
    ),
}
