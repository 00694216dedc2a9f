"""Scans for calibration, straight from a source."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from trt3dad.calib.scene import teach_scene
from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import HeightMap, Scan
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings
from trt3dad.serve.follower import Follower
from trt3dad.serve.sources import Frame, Source, open_source
from trt3dad.sim.line import Line

SETTLING_FRAMES, SETTLING_S = 30, 1.0
"""A live camera's first frames come before its exposure has settled. A profiler's all count."""
SPACING_S = 2.0


def collect_background(
    source: str, count: int = 16, camera: AnyCamera | None = None, *, topic: str | None = None
) -> list[Scan]:
    """Frames of the empty scene."""
    if _is_simulated(source):
        return list(Line().empty_frames(count))
    return first_scans(source, count, camera, topic)


def first_scans(source: str, count: int, camera: AnyCamera | None = None, topic: str | None = None) -> list[Scan]:
    """Consecutive frames as they come, or as many as there are."""
    opened = open_source(source, camera=camera, topic=topic, realtime=False, once=True)
    return _take(source, _scans(opened), count, lambda _: None)


def collect_scans(
    source: str,
    count: int,
    camera: AnyCamera | None = None,
    *,
    topic: str | None = None,
    settings: Settings | None = None,
    background: Sequence[Scan] = (),
    on_scan: Callable[[int], None] = lambda number: None,
) -> list[Scan]:
    """From a camera with a `background`, one scan of each part that passes; without, one every two seconds.

    From files and recordings, the first `count`, or as many as there are.
    """
    if _is_simulated(source):
        return list(Line().references(count))
    opened = open_source(source, camera=camera, topic=topic, once=True)
    scans = _scans(opened)
    settings = settings or Settings()
    scene = teach_scene(settings.scene, settings.unit, background, ()) if opened.parts_move and background else None
    if scene and scene.can_follow:
        scans = _one_a_part(scans, scene)
    elif opened.live:
        scans = _spaced(scans)
    return _take(source, scans, count, on_scan)


def _is_simulated(source: str) -> bool:
    """The simulated belt carries bad parts too, so its good ones are asked for by name."""
    return source.lower() in ("sim", "sim:frames")


def _scans(source: Source) -> Iterator[Scan]:
    unsettled, settled_s = SETTLING_FRAMES * source.live, None
    try:
        for delivery in source.frames():
            settled_s = settled_s or time.monotonic() + SETTLING_S
            if delivery is None:
                continue
            if unsettled and time.monotonic() < settled_s and not isinstance(delivery, HeightMap):
                unsettled -= 1
                continue
            scan = delivery.scan if isinstance(delivery, Frame) else delivery
            if isinstance(scan, ScanError):
                raise scan
            yield scan
    except (RuntimeError, OSError) as error:
        raise Trt3dadError(f"{source.name} failed: {error}") from error


def _one_a_part(scans: Iterator[Scan], scene: Scene) -> Iterator[Scan]:
    follower = Follower()
    for scan in scans:
        yield from (part for part in follower.follow(scene.foreground(scan)) if not isinstance(part, ScanError))


def _spaced(scans: Iterator[Scan]) -> Iterator[Scan]:
    due_s = 0.0
    for scan in scans:
        if time.monotonic() >= due_s or isinstance(scan, HeightMap):
            due_s = time.monotonic() + SPACING_S
            yield scan


def _take(source: str, scans: Iterator[Scan], count: int, on_scan: Callable[[int], None]) -> list[Scan]:
    taken = []
    for scan in islice(scans, count):
        taken.append(scan)
        on_scan(len(taken))
    if not taken:
        raise Trt3dadError(f"{source} gave no scans")
    return taken
