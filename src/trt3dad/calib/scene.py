"""Learns a station's background, from scans of the empty scene or from the plane that the parts lie on."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np

from trt3dad.calib.belt import Plane, judge_plane
from trt3dad.calib.sides import Viewpoint, settle_side
from trt3dad.errors import BankError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import spread
from trt3dad.runtime.foreground import SOLID_CELL_POINTS
from trt3dad.runtime.relief import TURN_OVER, measure_relief
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan, Unit, image_shape
from trt3dad.runtime.scene import Scene, SceneSettings, grid_cells

CLEARANCE_SIGMAS, LOW_CLEARANCE_SIGMAS = 5.0, 3.0
_SLICED = 0.93  # of a part's points, if the usual clearance leaves no more
MAX_BACKGROUND_SCANS = 32
NOISE_BLOCK_PIXELS = 32
POINTS_PER_CELL = 16
MAX_GRID_SIDE = 1024
SIGMA_PER_MEDIAN = 1.4826
_PRESENT = np.ones(1, np.uint8)


def teach_scene(
    settings: SceneSettings,
    unit: Unit,
    background: Sequence[Scan],
    references: Iterable[Scan],
    viewpoint: Viewpoint = "auto",
) -> Scene:
    """`references` are the good scans as they came. Past the first, they are read only if there is a background."""
    good = iter(references)
    first = list(islice(good, 1))
    sensor = settle_side((first or background)[0], unit, viewpoint) if first or background else {}
    bare = Scene(settings, unit, sensor)
    first = [bare.resample(scan).scan for scan in first]
    rows = np.unique(np.linspace(0, len(background) - 1, MAX_BACKGROUND_SCANS).round()) if background else ()
    empty = [bare.resample(background[int(i)]).scan for i in rows]
    sensor = sensor | _learn_hollows(bare, empty, first)
    if empty:
        learned = _learn_below_the_part(bare, empty, first)
    elif first and settings.remove_plane:
        learned = _learn_plane(settings, unit, first[0])
    elif first and settings == SceneSettings() and "cut_out" not in sensor:
        learned = _learn_unasked(unit, first[0])
    else:
        return Scene(settings, unit, sensor)
    scene = Scene(settings, unit, {**sensor, **learned})
    if scene.floor is None:
        return scene
    learned = {**scene.learned, "whole": _PRESENT}
    for scan in chain(first, (scene.resample(scan).scan for scan in good)):
        foreground = scene.foreground(scan)
        if any(map(foreground.is_cut, foreground.blobs)):
            learned.pop("whole", None)
        if "hollow_mm" in learned and scene.shows_hollow(scan):  # a belt with gaps, or reflections
            del learned["hollow_mm"]
        if not {"whole", "hollow_mm"} & learned.keys():
            break
    return Scene(settings, unit, learned)


def scene_warnings(scene: Scene) -> list[str]:
    """What calibration assumed of the scene, for its report."""
    notes = []
    if "side_assumed" in scene.learned:
        taken, other = ("+z", "-") if scene.sensor_side == 1 else ("-z", "")
        notes.append(
            f"no belt shows which side these scans were seen from, so {taken} was taken; "
            f"if dents are called bumps, calibrate with --viewpoint 0,0,{other}1e6"
        )
    if "panel" in scene.learned:
        notes.append(
            "a plane fills the view and carries only low or scattered features, so it is judged as the part; "
            "if it is a belt, calibrate with --background or --remove-plane"
        )
    if "hanging" in scene.learned:
        notes.append(f"these scans show a hollow in a plane, so the plane is judged as part of it; {TURN_OVER}")
    return notes


def _learn_hollows(bare: Scene, empty: Sequence[Scan], good: Sequence[Scan]) -> dict[str, Array]:
    """Whether a height map's hollows are the scene's own, or a sign that it is upside down."""
    scan = [*empty, *good, None][0]
    if not isinstance(scan, HeightMap) or not (relief := measure_relief(scan, scan.camera.sensor_side)).sunken:
        return {}
    if empty or not relief.is_upside_down or bare.settings.box_mm:
        return {"pitted": _PRESENT}
    return {} if bare.settings.remove_plane or bare.settings.keep_plane else {"hanging": _PRESENT}


def _learn_unasked(unit: Unit, scan: Scan) -> dict[str, Array]:
    """The plane, if an image shows one that is a belt or a table."""
    points_mm = scan.points_mm(unit).reshape(*image_shape(scan), 3)
    valid = np.isfinite(points_mm[..., 0])
    if valid.ndim != 2 or min(valid.shape) < 32 or valid.mean() < 0.3:
        return {}
    axes, origin_mm, sigma_mm = _fit_floor(scan, points_mm[valid])
    plane = judge_plane(points_mm, (points_mm - origin_mm) @ axes[2], sigma_mm)
    if plane in (Plane.NONE, Plane.PANEL):
        return {"panel": _PRESENT} if plane is Plane.PANEL else {}
    learned = _learn_plane(SceneSettings(), unit, scan)
    return learned | ({"hollow_mm": np.array([CLEARANCE_SIGMAS * sigma_mm])} if plane is Plane.DOUBTFUL else {})


def _fit_floor(scan: Scan, points_mm: Array) -> tuple[Array, Array, float]:
    """As `_fit_plane`, with the normal towards the sensor also where that is not at the origin."""
    axes, origin_mm, sigma_mm = _fit_plane(points_mm)
    if isinstance(scan, HeightMap) and axes[2, 2] * scan.camera.sensor_side < 0:
        axes[2] *= -1
    return axes, origin_mm, sigma_mm


def _learn_below_the_part(bare: Scene, empty: Sequence[Scan], good: Sequence[Scan]) -> dict[str, Array]:
    """The usual clearance would slice through the top of a part that is only some ten times as high as the noise."""
    usual, low = (
        _learn_background(bare.settings, bare.unit, empty, good, sigmas)
        for sigmas in (CLEARANCE_SIGMAS, LOW_CLEARANCE_SIGMAS)
    )

    def standing(learned: dict[str, Array], scans: Sequence[Scan]) -> int:
        scene = Scene(bare.settings, bare.unit, {**bare.learned, **learned})
        return sum(blob.points for scan in scans for blob in scene.foreground(scan).blobs)

    return low if standing(usual, good) < _SLICED * standing(low, good) and not standing(low, empty) else usual


def _learn_background(
    settings: SceneSettings, unit: Unit, empty: Sequence[Scan], good: Sequence[Scan], sigmas: float
) -> dict[str, Array]:
    points_mm = _measured_mm(empty[0], unit, "the first background scan")
    axes, origin_mm, sigma_mm = _fit_floor(empty[0], points_mm)
    if good and isinstance(good[0], PointCloud):
        axes[2] *= _parts_side(axes, origin_mm, sigma_mm, good[0].points_mm(unit), points_mm)
    T_grid_scan, shape = _lay_grid(points_mm, axes, origin_mm)
    tops_mm = [_cell_tops_mm(T_grid_scan, shape, scan, unit) for scan in empty[:: 1 + len(empty) // 5]]
    top_mm = np.max(tops_mm, axis=0)
    seen = np.isfinite(top_mm)
    # The highest top around a cell is already some two deviations above the surface.
    clearance_mm = settings.clearance_mm or sigmas * sigma_mm
    floor_mm = np.where(seen, spread(top_mm, np.maximum) + max(clearance_mm - 2 * sigma_mm, sigma_mm), clearance_mm)
    learned = {**_outline(empty[0], T_grid_scan, seen, points_mm), "floor_mm": floor_mm.astype(np.float32)}
    frames = [scan for scan in empty if isinstance(scan, DepthFrame)]
    if len(frames) == len(empty):
        camera = frames[0].camera
        if any(frame.camera != camera for frame in frames):
            raise BankError("the background frames come from different cameras; record them with one")
        learned["far_mm"] = _far_limits_mm(frames, settings.clearance_mm, sigmas, sigma_mm)
        learned["intrinsics"] = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
    return learned


def _cell_tops_mm(T_grid_scan: Array, shape: tuple[int, int], scan: Scan, unit: Unit) -> Array:
    """The height of each cell's third highest point, since one or two may be specks."""
    cells, height_mm = grid_cells(T_grid_scan, shape, _measured_mm(scan, unit, "a background scan").T)
    for _ in range(SOLID_CELL_POINTS):
        top_mm = np.full(shape[0] * shape[1], -np.inf)
        np.maximum.at(top_mm, cells, height_mm)
        lower = height_mm < top_mm[cells]
        lower |= np.bincount(cells, lower, len(top_mm))[cells] == 0
        cells, height_mm = cells[lower], height_mm[lower]
    return top_mm.reshape(shape)


def _learn_plane(settings: SceneSettings, unit: Unit, reference: Scan) -> dict[str, Array]:
    points_mm = _measured_mm(reference, unit, "the first good scan")
    wanted = Scene(settings, unit).keep_points(points_mm.T)
    if wanted.sum() < 100:
        raise BankError("no plane is left to fit inside the box and depth limit; widen them or drop --remove-plane")
    axes, origin_mm, sigma_mm = _fit_floor(reference, points_mm[wanted])
    if isinstance(reference, PointCloud):
        axes[2] *= _parts_side(axes, origin_mm, sigma_mm, points_mm[wanted], points_mm[:0])
    clearance_mm = settings.clearance_mm or CLEARANCE_SIGMAS * sigma_mm
    T_grid_scan, shape = _lay_grid(points_mm, axes, origin_mm)
    seen = np.zeros(shape, bool)
    seen.reshape(-1)[grid_cells(T_grid_scan, shape, points_mm.T)[0]] = True
    return {
        **_outline(reference, T_grid_scan, seen, points_mm),
        "floor_mm": np.full(shape, clearance_mm, np.float32),
        "plane": T_grid_scan[2] - (0, 0, 0, clearance_mm),
    }


def _measured_mm(scan: Scan, unit: Unit, name: str) -> Array:
    points_mm = scan.points_mm(unit)
    points_mm = points_mm[np.isfinite(points_mm[:, 0])]
    if len(points_mm) < 100:
        raise BankError(
            f"{name} has only {len(points_mm)} points, too few to learn the background from; "
            "a belt that gives no data needs neither --background nor --remove-plane"
        )
    return np.asarray(points_mm, np.float64)


def _fit_plane(points_mm: Array) -> tuple[Array, Array, float]:
    """The dominant plane's axes as rows, the last its normal towards the origin; a point on it; and its noise."""
    rng = np.random.default_rng(0)
    sample = points_mm[rng.choice(len(points_mm), min(len(points_mm), 4000), replace=False)]
    a, b, c = sample[rng.integers(len(sample), size=(3, 400))]
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1)
    if not lengths.any():
        raise BankError("the background's points lie on a line, so no plane fits them")
    normals, a = normals[lengths > 0] / lengths[lengths > 0, None], a[lengths > 0]
    distances_mm = np.abs(normals @ sample.T - (normals * a).sum(axis=1, keepdims=True))
    # Least quantile of distances needs no threshold, and finds a plane that holds as little as a third of the scene.
    distance_mm = distances_mm[np.quantile(distances_mm, 0.3, axis=1).argmin()]
    finest_mm = 2e-4 * float(np.ptp(sample, axis=0).max())
    sigma_mm = max(float(np.quantile(distance_mm, 0.3)) * 2.6, finest_mm)
    for _ in range(6):
        near = distance_mm < 3 * sigma_mm
        origin_mm = sample[near].mean(axis=0)
        axes = np.linalg.svd(sample[near] - origin_mm, full_matrices=False)[2]
        height_mm = (sample - origin_mm) @ axes[2]
        distance_mm = np.abs(height_mm)
        sigma_mm = max(float(np.sqrt(np.mean(height_mm[near] ** 2))), finest_mm)
    axes[2] *= -1 if origin_mm @ axes[2] > 0 else 1
    return axes, origin_mm, sigma_mm


def _parts_side(axes: Array, origin_mm: Array, sigma_mm: float, good_mm: Array, empty_mm: Array) -> float:
    """1 if parts stand towards the frame's origin, as they do in a sensor's frame, and -1 if away from it."""

    def standing(points_mm: Array) -> Array:
        height_mm = (points_mm - origin_mm) @ axes[2]
        return np.array([(side * height_mm > 2 * CLEARANCE_SIGMAS * sigma_mm).sum() for side in (1, -1)])

    towards, away = standing(good_mm) - standing(empty_mm)
    return -1.0 if away > max(20 * towards, 100) else 1.0


def _outline(scan: Scan, T_grid_scan: Array, seen: Array, points_mm: Array) -> dict[str, Array]:
    """Where the view ends: on the plane, and by direction if the points are in a sensor's frame."""
    outline = {"T_grid_scan": T_grid_scan, "rim": _rim(seen)}
    if not isinstance(scan, HeightMap) and T_grid_scan[2, 3] > 0 and (points_mm[:, 2] > 0).all():
        slopes = points_mm[:, :2] / points_mm[:, 2:]
        outline["frustum"] = np.array([slopes.min(axis=0), slopes.max(axis=0)])
    return outline


def _lay_grid(points_mm: Array, axes: Array, origin_mm: Array) -> tuple[Array, tuple[int, int]]:
    """A grid over the plane with a blank border, and about `POINTS_PER_CELL` points to a cell."""
    flat_mm = (points_mm - origin_mm) @ axes[:2].T
    low_mm, high_mm = np.quantile(flat_mm, [0.0005, 0.9995], axis=0)
    finest_mm = float((high_mm - low_mm).max()) / MAX_GRID_SIDE
    cell_mm = max(float(np.sqrt(np.prod(high_mm - low_mm) * POINTS_PER_CELL / len(flat_mm))), finest_mm)
    cells = ((flat_mm.clip(low_mm, high_mm) - low_mm) // cell_mm).astype(np.int64) @ (2 * MAX_GRID_SIDE, 1)
    cell_mm = max(cell_mm * float(np.sqrt(POINTS_PER_CELL / np.median(np.bincount(cells)[cells]))), finest_mm)
    T_grid_scan = np.eye(4)
    T_grid_scan[:3, :3], T_grid_scan[:3, 3] = axes, -axes @ origin_mm
    T_grid_scan[:2, 3] -= low_mm - 2 * cell_mm
    T_grid_scan[:2] /= cell_mm
    rows, columns = np.ceil((high_mm - low_mm) / cell_mm).astype(int) + 4
    return T_grid_scan, (int(rows), int(columns))


def _rim(seen: Array) -> Array:
    """The cells at or beyond the outline of what the sensor sees. Holes inside it do not count."""
    within = np.ones_like(seen)
    for axis in (0, 1):
        within &= np.logical_or.accumulate(seen, axis) & np.flip(
            np.logical_or.accumulate(np.flip(seen, axis), axis), axis
        )
    return spread(~within, np.logical_or).astype(np.uint8)


def _far_limits_mm(
    frames: Sequence[DepthFrame], clearance_mm: float | None, sigmas: float, plane_sigma_mm: float
) -> Array:
    """For each pixel, the depth from which a measurement is background."""
    depths_mm = np.stack([np.where(f.valid(), f.depth * f.mm_per_count, np.nan).astype(np.float32) for f in frames])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # pixels that never see anything stay NaN
        middle = np.isfinite(depths_mm).sum(axis=0, keepdims=True) // 2
        level_mm = np.take_along_axis(np.sort(depths_mm, axis=0), middle, axis=0)[0]
        sigma_mm = np.full(level_mm.shape, plane_sigma_mm)
        if len(frames) > 1:
            # Noise differs from place to place; a few frames tell it only when pooled over a neighbourhood.
            pooled_mm = (
                _block_medians(np.nanmean(np.abs(np.diff(depths_mm, axis=0)), axis=0)) * SIGMA_PER_MEDIAN / 2**0.5
            )
            sigma_mm = np.where(pooled_mm > 0, pooled_mm, sigma_mm)
    margin_mm = clearance_mm or sigmas * np.maximum(sigma_mm, frames[0].mm_per_count / 2)
    # Edges flicker between the surfaces on their two sides, and holes come and go: take the nearest thing around.
    far_mm = spread(level_mm - margin_mm, np.fmin)
    for _ in range(16):
        far_mm = np.where(np.isnan(far_mm), spread(far_mm, np.fmin), far_mm)
    return np.where(np.isnan(far_mm), np.inf, far_mm).astype(np.float32)


def _block_medians(image: Array) -> Array:
    height, width, side = *image.shape, NOISE_BLOCK_PIXELS
    padded = np.pad(image, ((0, -height % side), (0, -width % side)), constant_values=np.nan)
    medians = np.nanmedian(padded.reshape(len(padded) // side, side, -1, side), axis=(1, 3))
    return np.asarray(medians.repeat(side, axis=0).repeat(side, axis=1)[:height, :width])
