"""Whether a source's frames still show the line."""

import hashlib
from collections.abc import Callable

import numpy as np

from trt3dad.errors import BackgroundError, ScanError
from trt3dad.runtime.foreground import Foreground
from trt3dad.runtime.scan import DepthFrame, HeightMap, Scan
from trt3dad.runtime.scene import Scene
from trt3dad.serve.follower import COAST_FRAMES
from trt3dad.serve.sources import Frame

REMEMBERED_FRAMES = 4096
"""Far more than any driver has buffers."""


class RepeatError(ScanError):
    """No sensor measures the same twice, so a frame that equals an earlier one is that one again."""


class Sight:
    def __init__(self, scene: Callable[[], Scene] | None, is_camera: bool) -> None:
        """Without a `scene`, the background is left to the inspection."""
        self.fault: ScanError | None = None
        """Set once more frames in a row were blind than a part is followed through."""
        self._scene, self._is_camera = scene, is_camera
        self._digests: dict[bytes, None] = {}
        self._blind_frames = 0

    def look(self, frame: Frame) -> tuple[Frame, Foreground | None]:
        """A blind frame comes back with the cause in place of its scan."""
        if isinstance(frame.scan, ScanError):
            return frame, None
        blindness: ScanError | None = None
        foreground = None
        if self._is_camera and self._repeats(frame.scan):
            blindness = RepeatError("the camera repeats an earlier frame; check its driver and cable")
        try:
            if self._scene and (scene := self._scene()).separates_parts:
                foreground = scene.foreground(frame.scan)
        except ScanError as error:
            blindness = RepeatError(error) if blindness else BackgroundError(error)
        self._blind_frames = self._blind_frames + 1 if blindness else 0
        self.fault = blindness if self._blind_frames > COAST_FRAMES else None
        return (frame._replace(scan=blindness), None) if blindness else (frame, foreground)

    def _repeats(self, scan: Scan) -> bool:
        """By a digest, since a driver refills its arrays. Among so many frames, 32 bits would match by chance."""
        data = (
            scan.depth if isinstance(scan, DepthFrame) else scan.heights if isinstance(scan, HeightMap) else scan.points
        )
        if (digest := hashlib.sha256(np.ascontiguousarray(data).data).digest()) in self._digests:
            return True
        self._digests[digest] = None
        if len(self._digests) > REMEMBERED_FRAMES:
            del self._digests[next(iter(self._digests))]
        return False
