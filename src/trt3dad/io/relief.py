"""A scan as a shaded relief: for each cell of a small image, its score, its light and whether the scan covers it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import DepthFrame, HeightMap

_MARGIN = 1.14
_MAX_DRAWN_POINTS = 150_000
_VIEW_SAMPLE = 12_000
_MAX_CELLS = 400  # along the image's width
_LIGHT = np.array([-0.42, -0.56, -0.71], np.float32)  # towards the lamp: left, above and on the viewer's side


@dataclass(frozen=True)
class Relief:
    scores: Array
    light: Array
    cover: Array
    """Over 0.5 where there is surface."""
    mm_per_width: float
    locate: Callable[[Array], tuple[float, float, bool]]
    """For a point in mm: how far across and down the image it is, from 0 to 1, and whether it is in sight."""


def image_relief(
    scan: DepthFrame | HeightMap, scores: Array, marks_mm: Array, aspect: float, most_cells: int
) -> Relief | None:
    """The sensor's own view, cropped to the judged pixels and the marked places."""
    valid, camera = scan.valid(), scan.camera
    scores = scores.reshape(valid.shape)
    judged = valid & ~np.isnan(scores)
    part = judged if judged.any() else valid
    if not part.any():
        return None
    # A pixel's sides, in units of the longer one.
    pitch = np.ones(2) if isinstance(camera, Camera) else np.abs([camera.x_step_mm, camera.y_step_mm]) / camera.cell_mm
    marks = np.nan_to_num(camera.project(marks_mm)).clip(0, np.subtract(valid.shape[::-1], 1))
    xs, ys = (np.r_[np.flatnonzero(part.any(axis=axis)), marks[:, axis]] * pitch[axis] for axis in (0, 1))
    width = max(np.ptp(xs), np.ptp(ys) * aspect, 32) * (_MARGIN if judged.any() else 1)
    step = int(np.ceil(width / most_cells))
    across = (xs.min() + xs.max() - width) // 2 + np.arange(0, int(width) + 1, step)
    down = (ys.min() + ys.max() - width / aspect) // 2 + np.arange(0, int(width / aspect) + 1, step)
    columns, rows = np.rint(across / pitch[0]).astype(int), np.rint(down / pitch[1]).astype(int)
    inside = ((rows >= 0) & (rows < len(valid)))[:, None] & (columns >= 0) & (columns < valid.shape[1])

    def crop(image: Array) -> Array:
        return np.asarray(image.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))

    if isinstance(scan, DepthFrame):
        distance = float(np.median(scan.depth[part][::7]))
        cell_mm = distance * scan.mm_per_count * step / scan.camera.fx
        depth = np.log(crop(scan.depth) / np.float32(distance)) * (scan.camera.fx / step)  # cells widen with distance
    else:
        cell_mm = scan.camera.cell_mm * step
        depth = crop(scan.heights) * (-scan.camera.sensor_side * scan.camera.z_step_mm / cell_mm)
    cover = crop(valid) & inside
    depth = np.where(cover, depth, np.nan).astype(np.float32)
    light = _light(*_blur(np.stack([_pixel_slope(depth), _pixel_slope(depth.T).T]), 1))
    light = np.where(crop(part), light, 0.45 * light)

    def locate(point_mm: Array) -> tuple[float, float, bool]:
        x, y = camera.project(point_mm[None])[0] * pitch
        return ((x - across[0]) / step + 0.5) / len(across), ((y - down[0]) / step + 0.5) / len(down), True

    return Relief(crop(scores), light, _blur(cover[None].astype(np.float32), 0.5)[0], cell_mm * len(across), locate)


def cloud_relief(
    points: Array, mm_per_unit: float, scores: Array, marks_mm: Array, aspect: float, sensor_side: int | None
) -> Relief | None:
    """A parallel view: along z from the sensor's side if given, or else of the first marked place or the broad side."""
    if len(points) > _MAX_DRAWN_POINTS:
        kept = np.random.default_rng(0).integers(len(points), size=_MAX_DRAWN_POINTS)
        kept.sort()
        points, scores = points[kept], scores[kept]
    reach = np.abs(points) @ np.ones(3)
    has_data = (reach > 0) & (reach < 1e15)
    if not has_data.any():
        return None
    points, scores = points[has_data], scores[has_data]
    judged = ~np.isnan(scores)
    sample = points[judged] if judged.any() else points
    sample = sample[np.random.default_rng(0).integers(len(sample), size=_VIEW_SAMPLE)].astype(np.float64) * mm_per_unit
    centre = np.median(sample, axis=0)
    if sensor_side is None:
        R_view_scan = _choose_view(sample - centre, marks_mm[:1] - centre, sensor=-centre)
    else:
        R_view_scan = np.diag([1.0, -sensor_side, -sensor_side])
    framed = np.r_[sample - centre, marks_mm - centre] @ R_view_scan[:2].T
    low, high = np.quantile(framed, (0, 1) if judged.any() else (0.002, 0.998), axis=0)
    width_mm = max(high[0] - low[0], (high[1] - low[1]) * aspect, 1e-6) * _MARGIN
    corner_mm = np.r_[(low + high - (width_mm, width_mm / aspect)) / 2, 0]

    def to_view(points_mm: Array) -> Array:
        """As (3, N), in image widths from the top left corner."""
        return np.asarray((R_view_scan @ (points_mm - centre).T - corner_mm[:, None]) / width_mm, np.float32)

    view = to_view(points.astype(np.float64) * mm_per_unit)
    columns = _columns_for_density(view, aspect)
    shape = (max(round(columns / aspect), 1), columns)
    relief_scores, light, cover, front = _splat(view * columns, scores, shape)

    def locate(point_mm: Array) -> tuple[float, float, bool]:
        x, y, z = to_view(point_mm[None])[:, 0] * columns
        in_front = front[int(np.clip(y, 0, shape[0] - 1)), int(np.clip(x, 0, columns - 1))]
        return x / columns, y / shape[0], z < in_front + 0.05 * columns

    return Relief(relief_scores, light, cover, width_mm, locate)


def _choose_view(sample: Array, targets: Array, sensor: Array) -> Array:
    """Rows: the image's right, its down, and the line of sight."""
    radii = np.linalg.norm(sample, axis=1)
    radius = float(np.quantile(radii, 0.98)) or 1.0
    sample = sample[radii <= 1.5 * radius]
    axes = np.linalg.eigh(np.cov(sample.T))[1].T
    axes *= np.where(((sample @ axes.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]  # the same view in every pose
    normal, outside = axes[0], sensor if np.linalg.norm(sensor) > 2 * radius else axes[0]
    if len(targets):
        near = sample[np.argsort(np.linalg.norm(sample - targets[0], axis=1))[:40]]
        normal = np.linalg.eigh(np.cov(near.T))[1][:, 0]
    normal = normal if normal @ outside >= 0 else -normal
    # A slant shows the form better than looking square on.
    slants = 0.4 * np.array([axes[1] + 0.6 * axes[2], *axes, *-axes])
    eyes = np.concatenate([normal + slants, -normal + slants])
    eyes /= np.linalg.norm(eyes, axis=1, keepdims=True)
    eye = eyes[0]
    if len(targets):
        offsets = (sample - near[0]) / radius
        ahead = offsets @ eyes.T
        aside = np.sqrt(np.maximum((offsets**2).sum(axis=1)[:, None] - ahead**2, 0))
        eye = eyes[np.argmin((ahead * ((ahead > 0.02) & (aside < np.minimum(ahead, 0.08)))).sum(axis=0))]
    right = axes[2] if abs(axes[2] @ eye) < 0.8 else axes[1]
    right = right - (right @ eye) * eye
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(-eye, right), -eye])


def _columns_for_density(view: Array, aspect: float) -> int:
    """As fine an image as the points can fill without holes."""
    coarse = 40
    inside, cells, front = _z_buffer(view * coarse, (int(coarse / aspect) + 1, coarse))
    counts = np.bincount(cells[view[2, inside] * coarse < front.ravel()[cells] + 1.5], minlength=1)
    typical = np.median(counts[counts > 0]) if counts.any() else 1
    return int(np.clip(1.1 * coarse * np.sqrt(typical), 48, _MAX_CELLS))


def _z_buffer(view: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Which points are in the image, their cells, and the nearest depth in each cell."""
    x, y, z = view
    inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    cells = y[inside].astype(np.intp) * shape[1] + x[inside].astype(np.intp)
    front = np.full(shape, np.inf, np.float32)
    np.minimum.at(front.ravel(), cells, z[inside])
    return inside, cells, front


def _splat(view: Array, scores: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array, Array]:
    """Scores, light, cover and depth of the front surface, from a plane fitted to the points around each cell."""
    inside, cells, front = _z_buffer(view, shape)
    view, scores = view[:, inside], scores[inside]
    # Closing the gaps between near points hides the far side, and leaves outlines where they are.
    front = -_spread_minimum(-_spread_minimum(front, 2), 2)
    seen = view[2] < front.ravel()[cells] + 3.5
    cells, scores = cells[seen], scores[seen]
    x, y, z = view[:, seen] - np.array([[shape[1] / 2], [shape[0] / 2], [0]], np.float32)
    judged = ~np.isnan(scores)
    terms = (None, judged, np.where(judged, scores.clip(0, 4), 0), x, y, z, x * x, x * y, y * y, x * z, y * z)
    sums = np.stack([np.bincount(cells, term, front.size).astype(np.float32).reshape(shape) for term in terms])
    sums = _blur(sums, 1)
    share_judged, score, x, y, z, xx, xy, yy, xz, yz = sums[1:] / (sums[0] + 1e-9)
    xx, xy, yy, xz, yz = xx - x * x + 0.03, xy - x * y, yy - y * y + 0.03, xz - x * z, yz - y * z
    determinant = np.maximum(xx * yy - xy * xy, 1e-4)
    light = _light((yy * xz - xy * yz) / determinant, (xx * yz - xy * xz) / determinant)
    light = np.where(share_judged > 0.5, light, 0.6 * light) if judged.any() else light
    solid = np.isfinite(front)
    light, cover = _blur(np.stack([light * solid, solid]).astype(np.float32), 0.5)
    return np.where(share_judged > 0.5, score / share_judged, np.nan), light / (cover + 1e-6), cover, front


def _spread_minimum(image: Array, reach: int) -> Array:
    image = image.copy()
    for view in (image, image.T) * reach:
        view[1:] = np.minimum(view[1:], view[:-1])
        view[:-1] = np.minimum(view[:-1], view[1:])
    return image


def _blur(images: Array, variance: float) -> Array:
    """A binomial blur of each image in a stack; `variance` is in cells², in steps of a half."""
    passes = round(4 * variance)
    images = np.pad(images, [(0, 0), (passes // 2,) * 2, (passes // 2,) * 2])
    for _ in range(passes):
        images = images[:, 1:] + images[:, :-1]
        images = images[:, :, 1:] + images[:, :, :-1]
    return np.asarray(images * np.float32(0.25**passes))


def _pixel_slope(height: Array) -> Array:
    """Along rows. Of the steps to either side, the smaller wherever the other is an edge or a hole."""
    steps = np.diff(height, prepend=np.float32(np.nan), append=np.float32(np.nan))
    before, after = steps[:, :-1], steps[:, 1:]
    return np.asarray(np.nan_to_num(np.fmin(before, after) + np.fmax(before, after)).clip(-8, 8) / 2)


def _light(slope_x: Array, slope_y: Array) -> Array:
    facing = 1 / np.sqrt(1 + slope_x**2 + slope_y**2)
    lit = np.maximum((slope_x * _LIGHT[0] + slope_y * _LIGHT[1] - _LIGHT[2]) * facing, 0)
    return np.asarray(0.32 + 0.2 * facing + 0.6 * lit)
