"""Scans made from a CAD mesh, which teach a bank until real ones are added."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from trt3dad.calib.solid import resting_poses
from trt3dad.errors import BankError
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import apply, frame_along, spins, transform
from trt3dad.runtime.scan import DepthFrame, HeightMap
from trt3dad.runtime.scene import Scene
from trt3dad.sim.optics import Pinhole
from trt3dad.sim.render import covered
from trt3dad.sim.sensors import Sensor

_FRAMES = (10, 6, 6, 6)  # for each resting pose, the likeliest first
MOST_STAND_IN_POSES = len(_FRAMES)
_TURNS = 36
_MARGIN_PIXELS, _FEWEST_PIXELS = 8, 30
# An empty belt shows the sensor's noise, but not what it does at edges, nor how good parts differ. These stand in.
_JITTER_PIXELS, _SHADOW_DEG, _FLYING_SHARE, _EDGE_BIAS_SIGMAS = 0.3, 15.0, 0.15, 6.0
_SIZE_PIXELS, _HEIGHT_SIGMAS = 0.3, 1.0


def stand_in_frames(
    mesh_mm: Mesh, empty: Sequence[DepthFrame | HeightMap], scene: Scene, most_poses: int | None
) -> Iterator[DepthFrame | HeightMap]:
    """The part in each way that it can lie on this belt, at turns all round, with the belt's own noise."""
    belts, rng = [_Belt(frame, scene) for frame in empty[: _FRAMES[0]]], np.random.default_rng(0)
    for pose, (up, count) in enumerate(zip(_level_poses(mesh_mm)[:most_poses], _FRAMES, strict=False)):
        triangles = (mesh_mm.vertices @ frame_along(up))[mesh_mm.faces]
        low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
        triangles -= (*(low + high)[:2] / 2, low[2])
        turns = [R for R in spins(_TURNS) @ spins(77)[1] if belts[0].holds(triangles @ R.T)]
        if pose == 0 and (not turns or (high - low).max() < _FEWEST_PIXELS * belts[0].pixel_mm):
            raise BankError(
                "the CAD file's part is {:.4g} x {:.4g} x {:.4g} mm, ".format(*high - low)
                + f"which {'is too small for' if turns else 'does not fit into'} the sensor's view; check --cad-unit"
            )
        for frame in range(count if turns else 0):
            belt = belts[frame % len(belts)]
            made = _varied(triangles, belt.pixel_mm, belt.noise_mm, rng) @ turns[frame * len(turns) // count].T
            yield belt.with_part(made + np.append(rng.uniform(-2, 2, 2) * belt.pixel_mm, 0), frame, rng)


def _level_poses(mesh: Mesh) -> list[Array]:
    """The resting poses in which some face lies level, if there are any. The broadest foot is first, and then +z."""
    triangles, poses = mesh.vertices[mesh.faces], resting_poses(mesh)
    areas = np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1)
    slack, heights = 1e-3 * np.ptp(mesh.vertices, axis=0).max(), [triangles @ up for up in poses]
    contacts = [areas[each.max(axis=1) < each.min() + slack].sum() / areas.sum() for each in heights]
    levels = [areas[np.ptp(each, axis=1) < slack / 10].sum() / areas.sum() for each in heights]
    order = sorted(range(len(poses)), key=lambda row: -contacts[row] - 0.01 * poses[row][2])
    order = [row for row in order if max(contacts[row], levels[row]) > 0.02] or order
    # A nut's six flats must not crowd out its two ends, so poses that look alike wait until each kind has had one.
    kinds = [(round(contacts[row], 3), round(np.ptp(heights[row]) / slack / 10)) for row in order]
    return [poses[order[place]] for place in sorted(range(len(order)), key=lambda at: kinds[:at].count(kinds[at]))]


def _varied(triangles: Array, pixel_mm: float, noise_mm: float, rng: np.random.Generator) -> Array:
    size_mm = np.ptp(triangles, axis=(0, 1))
    errors_mm = rng.normal(0, [_SIZE_PIXELS * pixel_mm, _SIZE_PIXELS * pixel_mm, _HEIGHT_SIGMAS * noise_mm])
    return np.asarray(triangles * (1 + errors_mm / np.maximum(size_mm, 10 * pixel_mm)))


class _Belt:
    """An empty frame, as rays: a pixel at depth d sees origin + d · direction."""

    def __init__(self, frame: DepthFrame | HeightMap, scene: Scene) -> None:
        self._frame = frame
        if isinstance(frame, DepthFrame):
            self._directions = np.dstack([frame.camera.rays(), np.ones(frame.depth.shape)])
            self._origins_mm = np.zeros_like(self._directions)
        else:
            self._origins_mm = np.dstack([*np.meshgrid(*frame.camera.axes_mm(frame.heights.shape)), 0 * frame.valid()])
            self._directions = np.broadcast_to((0.0, 0.0, -frame.camera.sensor_side), self._origins_mm.shape)
        points_mm = frame.points_mm().reshape(self._directions.shape)
        self._depth_mm = points_mm[..., 2] / self._directions[..., 2]
        floor = np.array(scene.floor)
        heights_mm = points_mm @ floor[:3] + floor[3]
        wanted = scene.keep_points(points_mm.reshape(-1, 3).T).reshape(heights_mm.shape) & np.isfinite(heights_mm)
        self.noise_mm = max(1.4826 * float(np.median(np.abs(heights_mm[wanted]))), 1e-4)
        on_belt = wanted & (np.abs(heights_mm) < 5 * self.noise_mm)
        rows, columns = np.nonzero(on_belt)
        self._noise_mm = np.where(on_belt, heights_mm, 0)[
            rows.min() : rows.max() + 1, columns.min() : columns.max() + 1
        ]
        middle_mm = np.median(points_mm[on_belt], axis=0)
        self._T_scan_belt = transform(
            frame_along(floor[:3]), middle_mm - floor[:3] * (floor[:3] @ middle_mm + floor[3])
        )
        steps = np.diff(self._pixels(np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0]])), axis=0)
        self.pixel_mm = 1 / math.sqrt(abs(np.linalg.det(steps)))

    def holds(self, triangles: Array) -> bool:
        corners = triangles.reshape(-1, 3)
        pixels = self._pixels(corners)
        in_front = isinstance(self._frame, HeightMap) or apply(self._T_scan_belt, corners)[:, 2].min() > 0
        last = np.array(self._depth_mm.shape[::-1]) - _MARGIN_PIXELS
        return bool(in_front and (pixels > _MARGIN_PIXELS).all() and (pixels < last).all())

    def with_part(self, triangles: Array, quarter_turns: int, rng: np.random.Generator) -> DepthFrame | HeightMap:
        """`quarter_turns` sets the side on which shadows fall."""
        depth_mm, cosine = self._cast(triangles)
        pixels = np.indices(depth_mm.shape)
        aims = np.rint(pixels + rng.normal(0, _JITTER_PIXELS, pixels.shape)).astype(int)
        aimed_mm = depth_mm.take(np.ravel_multi_index(tuple(aims), depth_mm.shape, "clip"))
        depth_mm = np.where(np.isclose(aimed_mm, depth_mm, 0, 3 * self.pixel_mm), depth_mm, aimed_mm)  # across edges
        on_part = np.isfinite(depth_mm)
        T_belt_scan = np.linalg.inv(self._T_scan_belt)
        floor_mm = -(self._origins_mm @ T_belt_scan[2, :3] + T_belt_scan[2, 3]) / (
            self._directions @ T_belt_scan[2, :3]
        )
        sensor = Sensor(
            Pinhole(steps_mm=(self.pixel_mm, self.pixel_mm)),
            noise_mm=0.0,
            shadow_deg=_SHADOW_DEG * rng.random(),
            edge_bias_mm=_EDGE_BIAS_SIGMAS * self.noise_mm * rng.random(),
            flying_share=_FLYING_SHARE,
        )
        images = np.nan_to_num(np.where(on_part, depth_mm, floor_mm)), cosine, on_part
        true_mm, *others = (np.rot90(image, quarter_turns).copy() for image in images)
        measured_mm = np.rot90(sensor.measure(true_mm, others[0], others[1], rng), -quarter_turns)
        noise_mm = np.roll(self._noise_mm, rng.integers(self._noise_mm.shape), (0, 1))
        noise_mm = np.pad(noise_mm, [(0, more) for more in np.subtract(depth_mm.shape, noise_mm.shape)], "wrap")
        measured_mm = measured_mm + np.where(on_part, noise_mm / np.maximum(cosine, 0.1), self._depth_mm - floor_mm)
        if isinstance(self._frame, HeightMap):
            return HeightMap.from_mm(measured_mm * self._directions[..., 2], self._frame.camera)
        return DepthFrame(np.nan_to_num(measured_mm / self._frame.mm_per_count).astype(np.float32), self._frame.camera)

    def _pixels(self, belt_mm: Array) -> Array:
        return self._frame.camera.project(apply(self._T_scan_belt, belt_mm.astype(float)))

    def _cast(self, triangles: Array) -> tuple[Array, Array]:
        """Each pixel's depth on the part, or infinity, and the cosine of its incidence."""
        height, width = self._depth_mm.shape
        pixels, faces = covered(self._pixels(triangles.reshape(-1, 3)), width, height)
        a, b, c = apply(self._T_scan_belt, triangles).transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)[faces]
        origins_mm, directions = (each[np.divmod(pixels, width)] for each in (self._origins_mm, self._directions))
        facing = (normals * directions).sum(axis=1)
        with np.errstate(all="ignore"):
            depths_mm = np.nan_to_num(
                (normals * (a[faces] - origins_mm)).sum(axis=1) / facing, nan=np.inf, neginf=np.inf
            )
            cosines = np.abs(facing) / np.linalg.norm(normals, axis=1) / np.linalg.norm(directions, axis=1)
        depth_mm, cosine = np.full(height * width, np.inf), np.ones(height * width)
        np.minimum.at(depth_mm, pixels, depths_mm)
        nearest = (depths_mm == depth_mm[pixels]) & np.isfinite(cosines)
        cosine[pixels[nearest]] = cosines[nearest]
        return depth_mm.reshape(height, width), cosine.reshape(height, width)
