"""What a sensor's rays meet: a part, or the belt beside it and through its holes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.machined import Feature, MachinedPart, Outline
from trt3dad.sim.poses import moved, unit
from trt3dad.sim.render import covered
from trt3dad.sim.sensors import Sensor

_MARGIN_PIXELS = 6  # around the part and its shadow, for the errors that spread from its edges
_TOUCH_MM, _MOST_STEPS = 0.002, 24


@dataclass(frozen=True)
class Sight:
    """The truth in a window of the image that holds the part and its shadow. Vectors are in the part's frame."""

    window: tuple[slice, slice]
    depth_mm: Array
    on_part: Array
    normals: Array
    origins_mm: Array
    directions: Array
    """These and the origins have x, y and z on their first axis, and the normals on their last."""

    @cached_property
    def points_mm(self) -> Array:
        return np.asarray(self.origins_mm + self.depth_mm * self.directions).transpose(1, 2, 0)

    @cached_property
    def facing(self) -> Array:
        """How far the surface moves along its normal for each millimetre of depth."""
        return np.asarray(np.abs(np.einsum("ijk,kij->ij", self.normals, self.directions)))

    @cached_property
    def cosine(self) -> Array:
        """Of the angle of incidence."""
        return np.asarray(self.facing / np.sqrt(np.einsum("kij,kij->ij", self.directions, self.directions)))


def look(part: MachinedPart | CurvedPart, T_scan_part: Array, sensor: Sensor, rng: np.random.Generator) -> Sight:
    """The part rests on the belt, so the belt is z = 0 in the part's frame too."""
    window = _window(part, T_scan_part, sensor)
    pixels = np.mgrid[window].astype(np.float32)
    aims = pixels + sensor.jitter_pixels * rng.standard_normal(pixels.shape, np.float32)
    origins, directions = _rays_in_part(aims, T_scan_part, sensor)
    if isinstance(part, MachinedPart):
        depth_mm, normals = _cast_machined(part, origins, directions)
    else:
        # Only whole pixels are drawn. Where an edge lies between two is unknown, so take it to be anywhere.
        nearest = np.rint(aims + rng.random(aims.shape, np.float32) - 0.5) if sensor.jitter_pixels else pixels
        depth_mm, normals = _cast_curved(part, T_scan_part, sensor, window, nearest.astype(int), origins, directions)
    on_part = np.isfinite(depth_mm)
    depth_mm = np.where(on_part, depth_mm, -origins[2] / directions[2])
    return Sight(window, depth_mm, on_part, normals, origins, directions)


def _window(part: MachinedPart | CurvedPart, T_scan_part: Array, sensor: Sensor) -> tuple[slice, slice]:
    x, y, z = part.length_mm / 2, part.width_mm / 2, part.height_mm
    outline = part.body.polygon() if isinstance(part, MachinedPart) else itertools.product((-x, x), (-y, y))
    corners = np.array([(*corner, height) for corner in outline for height in (0, z)])
    pixels = sensor.optics.project(moved(T_scan_part, corners))[:, ::-1]
    low, high = pixels.min(axis=0) - _MARGIN_PIXELS, pixels.max(axis=0) + _MARGIN_PIXELS
    axis = sensor.optics.baseline_axis
    low[axis] -= z * math.tan(math.radians(sensor.shadow_deg)) / sensor.optics.steps_mm[axis]
    (top, left), (bottom, right) = np.clip([low, high], 0, sensor.optics.shape).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def _rays_in_part(pixels: Array, T_scan_part: Array, sensor: Sensor) -> tuple[Array, Array]:
    T_part_scan = np.linalg.inv(T_scan_part).astype(np.float32)
    origins, directions = (
        np.einsum("ij,j...->i...", T_part_scan[:3, :3], each) for each in sensor.optics.rays(*pixels)
    )
    origins, directions = np.broadcast_arrays(origins + T_part_scan[:3, 3, None, None], directions)
    return origins, directions


def _upward(shape: tuple[int, ...]) -> Array:
    normals = np.zeros((*shape, 3), np.float32)
    normals[..., 2] = 1
    return normals


def _cast_machined(part: MachinedPart, origins: Array, directions: Array) -> tuple[Array, Array]:
    """The body and each raised feature are prisms. A ray meets the highest of its hits on them."""
    slopes = (directions[:2] / directions[2]).reshape(2, -1)
    feet = origins[:2].reshape(2, -1) - origins[2].ravel() * slopes  # where each ray meets the belt
    lift_mm = part.lift_mm(feet[0] + float(part.thickness_mm) * slopes[0])
    feet += lift_mm * slopes  # lowering a ray by the bow is as good as raising the part
    drift = float(np.sqrt((slopes * slopes).sum(axis=0).max()))
    heights_mm, normals = np.full(len(lift_mm), -np.inf, np.float32), _upward(lift_mm.shape)
    prisms = [(part.body, 0.0, part.thickness_mm)]
    prisms += [(each, part.thickness_mm, part.thickness_mm + each.height_mm) for each in part.raised]
    for outline, low_mm, high_mm in sorted(prisms, key=lambda prism: prism[2]):
        reach_mm = outline.reach_mm + drift * high_mm
        rays = np.flatnonzero(np.abs(feet[0] - float(outline.x_mm)) < reach_mm)
        rays = rays[np.abs(feet[1, rays] - float(outline.y_mm)) < reach_mm]
        cuts = [cut for cut in part.cuts if outline.distance(*np.array([[cut.x_mm], [cut.y_mm]])) < cut.reach_mm]
        distance = partial(_distance, outline, cuts)
        hits_mm = _descend(distance, feet.take(rays, 1), slopes.take(rays, 1), float(low_mm), float(high_mm))
        rays, hits_mm = rays[higher := hits_mm > heights_mm[rays]], hits_mm[higher]
        heights_mm[rays] = hits_mm
        if outline is not prisms[0][0]:
            normals[rays] = (0, 0, 1)
        walls = rays[hits_mm < np.float32(high_mm)]
        normals[walls] = _wall_normals(distance, feet[:, walls] + heights_mm[walls] * slopes[:, walls])
    shape = directions.shape[1:]
    return ((heights_mm + lift_mm).reshape(shape) - origins[2]) / directions[2], normals.reshape(*shape, 3)


def _distance(outline: Outline, cuts: list[Feature], points_mm: Array) -> Array:
    distance = outline.distance(*points_mm)
    for cut in cuts:
        np.maximum(distance, -cut.distance(*points_mm), out=distance)
    return distance


def _descend(distance: Callable[[Array], Array], feet: Array, slopes: Array, low_mm: float, high_mm: float) -> Array:
    """The height at which each ray meets a prism, or -inf. A ray can drop until it has drifted by its clearance."""
    hits_mm = np.full(feet.shape[1], -np.inf, np.float32)
    rays, heights_mm = np.arange(len(hits_mm)), np.full(len(hits_mm), high_mm, np.float32)
    for _ in range(_MOST_STEPS):
        clearance_mm = distance(feet + heights_mm * slopes)
        touching = clearance_mm < _TOUCH_MM
        hits_mm[rays[touching]] = heights_mm[touching]
        heights_mm -= clearance_mm / (np.sqrt((slopes * slopes).sum(axis=0)) + 1e-9)
        if not len(falling := np.flatnonzero(~touching & (heights_mm > low_mm))):
            break
        rays, heights_mm, feet, slopes = rays[falling], heights_mm[falling], feet[:, falling], slopes[:, falling]
    return hits_mm


def _wall_normals(distance: Callable[[Array], Array], points_mm: Array) -> Array:
    here, along_x, along_y = distance(points_mm[:, None] + 1e-4 * np.eye(3)[1:, :, None])
    return unit(np.column_stack([along_x - here, along_y - here, np.zeros_like(here)]))


def _cast_curved(
    part: CurvedPart,
    T_scan_part: Array,
    sensor: Sensor,
    window: tuple[slice, slice],
    nearest: Array,
    origins: Array,
    directions: Array,
) -> tuple[Array, Array]:
    """Finds the front face at each whole pixel, and meets each ray with the plane of its `nearest` pixel's face."""
    shape, corner = directions.shape[1:], np.array([window[0].start, window[1].start])
    image_points = sensor.optics.project(moved(T_scan_part, part.vertices_mm)) - corner[::-1]
    pixels, faces = covered(image_points[part.faces], shape[1], shape[0])
    triangles = part.vertices_mm.astype(np.float32)[part.faces]
    normals = unit(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]))
    offsets_mm = np.einsum("ij,ij->i", normals, triangles[:, 0])
    heights_mm = np.ascontiguousarray(triangles[..., 2].T)
    lowest_mm, highest_mm = heights_mm.min(axis=0), heights_mm.max(axis=0)
    origins, directions = origins.reshape(3, -1), directions.reshape(3, -1)

    def depth_mm(pixels: Array, faces: Array) -> Array:
        origin, direction, normal = origins.take(pixels, 1), directions.take(pixels, 1), normals.take(faces, 0)
        facing = np.einsum("ij,ji->i", normal, direction)
        depth = (offsets_mm[faces] - np.einsum("ij,ji->i", normal, origin)) / np.where(facing, facing, 1e-20)
        # A steep face's plane runs far past the face itself.
        first, last = ((bound[faces] - origin[2]) / direction[2] for bound in (highest_mm, lowest_mm))
        return np.asarray(depth.clip(first, last))

    depths, front_mm = depth_mm(pixels, faces), np.full(origins.shape[1], np.inf, np.float32)
    np.minimum.at(front_mm, pixels, depths)
    front_faces, winners = np.full(len(front_mm), -1), depths == front_mm[pixels]
    front_faces[pixels[winners]] = faces[winners]
    faces = front_faces[np.ravel_multi_index(tuple(nearest - corner[:, None, None]), shape, mode="clip").ravel()]
    pixels = np.flatnonzero(faces >= 0)
    seen_mm, seen_normals = np.full_like(front_mm, np.inf), _upward(front_mm.shape)
    seen_mm[pixels], seen_normals[pixels] = depth_mm(pixels, faces[pixels]), normals[faces[pixels]]
    return seen_mm.reshape(shape), seen_normals.reshape(*shape, 3)
