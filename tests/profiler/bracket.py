"""A cast bracket on a belt, as heights that any sensor model can sample."""

import numpy as np

from trt3dad.runtime.camera import Camera, OrthographicCamera
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud

FLAW_AT_MM, FLAW_MM, FLAW_RADIUS_MM = (2.0, 5.0), 0.7, 4.0
NOISE_MM = 0.015


def flaw(x, y, depth_mm, at_mm=FLAW_AT_MM, radius_mm=FLAW_RADIUS_MM):
    return depth_mm * np.cos(np.pi / 2 * np.minimum(np.hypot(x - at_mm[0], y - at_mm[1]) / radius_mm, 1)) ** 2


def bracket(x, y, flaw_mm=0.0):
    """44 by 28 mm, with a dome, a step and a hole."""
    body = 5 * np.clip(np.minimum(22 - abs(x), 14 - abs(y)) / 2, 0, 1) * (np.hypot(x - 14, y - 6) > 3)
    step = 2 * np.clip(np.minimum(5 - abs(x - 10), 3 - abs(y + 7)), 0, 1)
    return body + step + flaw(x, y, 4, (-11, -2), 8) + flaw(x, y, flaw_mm)


def placed(x, y, turn, at_mm):
    x, y = x - at_mm[0], y - at_mm[1]
    return x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)


def scene(seed, flaws_mm=(0.0,), places_mm=((0, 0),), most_turn=np.pi):
    """Heights as a function of x and y, and where each part's flaw would be."""
    rng = np.random.default_rng(seed)
    poses = [(rng.uniform(-most_turn, most_turn), np.add(at, rng.uniform(-1.5, 1.5, 2))) for at in places_mm]

    def heights(x, y):
        z = np.zeros(np.shape(x))
        for pose, flaw_mm in zip(poses, flaws_mm, strict=True):
            near = np.hypot(x - pose[1][0], y - pose[1][1]) < 27
            z[near] += bracket(*placed(x[near], y[near], *pose), flaw_mm)
        return z

    return heights, [at + placed(*FLAW_AT_MM, -turn, (0, 0)) for turn, at in poses]


def height_map(seed, heights, steps_mm=(0.1, 0.5), half_mm=(32, 32)):
    (dx, dy), (left, top) = steps_mm, -np.array(half_mm, float)
    camera = OrthographicCamera(
        x_step_mm=dx, y_step_mm=dy, z_step_mm=0.001, x_offset_mm=left, y_offset_mm=top, z_offset_mm=-5
    )
    z = heights(*np.meshgrid(*camera.axes_mm((round(-2 * top / dy), round(-2 * left / dx)))))
    z = z + np.random.default_rng(seed).normal(5, NOISE_MM, z.shape)
    return HeightMap((z * 1000).round().astype(np.uint16), camera)


def cloud(scan, *, belt, side=1, shift_mm=(0, 0, 0), code=None):
    """A height map's points in random order, in a frame that is turned over if the sensor's side is -1."""
    points = scan.points_mm()
    on_part = points[:, 2] > 0.2
    points = points * (1, side, side) + shift_mm
    if code is not None:
        points[~on_part, 2] = code
    points = points if belt or code is not None else points[on_part]
    return PointCloud(np.random.default_rng(0).permutation(points).astype(np.float32), "mm")


def depth_frame(seed, heights, size=(200, 200)):
    """From 1 m above, at 0.33 mm a pixel."""
    camera = Camera(width=size[0], height=size[1], fx=3000, fy=3000, cx=size[0] / 2, cy=size[1] / 2, depth_scale=2e-5)
    (u, v), depth_mm = np.moveaxis(camera.rays().astype(float), 2, 0), 1000.0
    for _ in range(4):
        depth_mm = 1000 - heights(u * depth_mm, v * depth_mm)
    depth_mm = depth_mm + np.random.default_rng(seed).normal(0, 2 * NOISE_MM, u.shape)
    return DepthFrame((depth_mm * 50).round().astype(np.uint16), camera)
