"""Cameras, recordings, folders and the simulated line, behind one interface."""

import re
import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from trt3dad.errors import Trt3dadError
from trt3dad.io.recordings import is_recording, read_recording
from trt3dad.runtime.camera import AnyCamera, Camera
from trt3dad.serve.sources.base import Delivery, Frame, Source, paced
from trt3dad.serve.sources.folder import WatchedFolder
from trt3dad.serve.sources.listing import Listing, Memory
from trt3dad.serve.sources.realsense import open_realsense
from trt3dad.serve.sources.ros2 import open_ros2
from trt3dad.serve.sources.simulated import open_simulated

__all__ = ["Frame", "Source", "open_source"]

SOURCES = "a folder, a recording, realsense[:SERIAL][@FPS], ros2:TOPIC, python:FILE.py, sim, sim:frames or http"


def open_source(
    name: str,
    *,
    camera: AnyCamera | None = None,
    bank_camera: Callable[[], AnyCamera | None] = lambda: None,
    topic: str | None = None,
    realtime: bool | None = None,
    once: bool = False,
    memory: Memory | None = None,
) -> Source:
    """`camera` overrides what the source says of itself. `bank_camera` serves for depth images that say nothing."""
    kind, _, detail = re.sub(r"(?i)^realsense@", "realsense:@", name).partition(":")
    match kind.lower():
        case "http" if not detail:
            return Source(name, lambda: iter(()), live=False, parts_move=False)
        case "sim":
            return open_simulated(detail, realtime is not False)
        case "realsense":
            return open_realsense(detail, camera if isinstance(camera, Camera) else None)
        case "ros2":
            return open_ros2(detail or topic or "", camera)
        case "python":
            return Source(name, _users_frames(Path(detail)))
    path = Path(name)
    if not path.exists():
        raise Trt3dadError(f"there is no {name}; a source is {SOURCES}")
    if is_recording(path):
        frames = partial(_recorded_frames, path, topic, camera, bool(realtime))
        return Source(name, frames, live=bool(realtime), reopens=False, parts_move=False, played=True)
    listing = Listing(path, memory or Memory())
    folder = WatchedFolder(listing, lambda: camera or bank_camera(), once)
    return Source(name, folder.frames, live=False, parts_move=False, arrivals=None if once else listing)


def _recorded_frames(path: Path, topic: str | None, camera: AnyCamera | None, realtime: bool) -> Iterator[Delivery]:
    recording = enumerate(read_recording(path, topic, camera), start=1)
    timed = ((time_s, Frame(f"{path}#{number}", scan)) for number, (time_s, scan) in recording)
    yield from paced(timed) if realtime else (frame for _, frame in timed)


def _users_frames(path: Path) -> Callable[[], Iterator[Delivery]]:
    if not path.is_file():
        raise Trt3dadError(f"there is no file {path}; write python:FILE.py, where FILE.py defines a generator frames()")
    frames: Callable[[], Iterator[Delivery]] | None = runpy.run_path(str(path)).get("frames")
    if not callable(frames):
        raise Trt3dadError(f"{path} must define a generator frames() that yields a DepthFrame, HeightMap or PointCloud")
    return frames
