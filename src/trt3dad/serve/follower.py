"""Follows parts through the view, and picks for each the one frame on which it is judged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.foreground import Foreground
from trt3dad.runtime.scan import Scan

COAST_FRAMES = 3
"""A part may go unseen for this long, as when the sensor drops a frame's data, and still be the same part."""
STEADY_SIZE = 0.8
STILL_TILES = 0.25
SAME_PLACE_TILES = 2


@dataclass
class _Track:
    box: Array
    """[[top, left], [bottom, right]] in tiles."""
    step: Array
    """Its motion in a frame."""
    points: int
    whole: bool
    seen: int = 1
    unseen: int = 0
    judged: bool = False
    last_whole: Callable[[], Scan] | None = None

    @property
    def expected_box(self) -> Array:
        return np.asarray(self.box + self.step * (self.unseen + 1))

    def is_plainly(self, box: Array, cut: bool) -> bool:
        """Whether a blob lies just where this part was expected, or is leaving the view ahead of where it was."""
        leaving = cut and bool(((box - self.box) @ self.step >= 0).all())
        return leaving or bool(np.abs(self.expected_box - box).max() <= SAME_PLACE_TILES)


class Follower:
    """A part is judged once: when it is whole, and has stopped or come as near the view's middle as it will."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._belt_step: Array = np.zeros(2)
        self._shortest_tiles = np.inf
        """The shortest side of any part that has been followed. Infinite while the belt's speed is unknown."""

    def follow(self, foreground: Foreground, after_stall: bool = False) -> list[Scan | ScanError]:
        """The parts whose moment this frame is, each alone in its scan, and those that left without one."""
        middle = np.array(foreground.grid_shape) / 2
        lineage = self._match([blob.box for blob in foreground.blobs])
        tracks, due = [], []
        for blob, indices in zip(foreground.blobs, lineage, strict=True):
            parents = [self._tracks[index] for index in indices]
            # A blob that a new part has run into is judged again, so that no part leaves without a verdict.
            judged = bool(parents) and all(parent.judged or self._is_crumb(parent, blob.points) for parent in parents)
            judged &= any(parent.judged for parent in parents)
            if after_stall and judged:  # the next part may have taken its place
                judged = any(parent.is_plainly(blob.box, foreground.is_cut(blob)) for parent in parents)
            track = _Track(blob.box, self._belt_step, blob.points, not foreground.is_cut(blob), judged=judged)
            settled = bool(parents) and self._continue(track, max(parents, key=lambda parent: parent.points))
            if track.whole and not track.judged:
                track.last_whole = partial(foreground.alone, blob)
                offset = track.box.mean(axis=0) - middle
                if settled and (np.abs(track.step).max() < STILL_TILES or (offset + track.step / 2) @ track.step >= 0):
                    due.append(track)
            tracks.append(track)
        for track in tracks:
            if not track.whole and np.abs(self._belt_step).max() >= STILL_TILES:
                track.step = self._belt_step  # which a whole part shows better than a cut one's changing outline
        continued = {index for indices in lineage for index in indices}
        gone: list[_Track] = []
        for index, track in enumerate(self._tracks):
            if index not in continued:
                track.unseen += 1
                (tracks if track.unseen <= COAST_FRAMES else gone).append(track)
        self._tracks = tracks
        # A single sighting at the edge is a flicker there, not a part.
        gone = [track for track in gone if not track.judged and (track.seen > 1 or track.whole)]
        due.sort(key=lambda track: -float(track.box.mean(axis=0) @ track.step))
        return [self._conclude(track, "the part was never wholly in view") for track in gone + due]

    def coast(self) -> None:
        """For a frame that shows nothing of the belt."""
        for track in self._tracks:
            track.unseen += 1

    def may_miss_a_part(self, frames: float) -> bool:
        """Whether, in this many frames, a part could pass unseen or take the place of another."""
        speed = float(np.abs(self._belt_step).max())
        return speed < STILL_TILES or speed * frames > self._shortest_tiles / 2

    def abandon(self, reason: str) -> list[Scan | ScanError]:
        """Ends every track, for when the next frame will not follow on from the last."""
        tracks, self._tracks = self._tracks, []
        return [self._conclude(track, reason) for track in tracks if not track.judged]

    def _match(self, boxes: list[Array]) -> list[list[int]]:
        """For each box, the tracks that it continues: several where blobs merge, a shared one where a blob splits."""
        expected = [track.expected_box for track in self._tracks]
        lineage = [[i for i, other in enumerate(expected) if _holds(box, other) or _holds(other, box)] for box in boxes]
        # A loose track is taken if it overlaps. Until the belt's speed is known, a small part may jump clear of it.
        loose = set(range(len(expected))).difference(*lineage)
        pairs = list(product(loose, (box for box, indices in enumerate(lineage) if not indices)))
        pairs.sort(key=lambda pair: float(np.abs(expected[pair[0]] - boxes[pair[1]]).sum()))
        for index, box in pairs:
            overlaps = (boxes[box][0] < expected[index][1]).all() and (expected[index][0] < boxes[box][1]).all()
            jumped = self._shortest_tiles == np.inf and not self._tracks[index].unseen
            if index in loose and not lineage[box] and (overlaps or jumped):
                lineage[box].append(index)
                loose.remove(index)
        return lineage

    def _continue(self, track: _Track, parent: _Track) -> bool:
        """Carries a track on, and says whether the part looks as it did a frame ago."""
        track.seen = parent.seen + 1
        track.last_whole = None if track.judged else parent.last_whole
        moves = (track.box - parent.box) / (parent.unseen + 1)
        steady = min(track.points, parent.points) > STEADY_SIZE * max(track.points, parent.points)
        if track.whole and parent.whole and steady:
            track.step = self._belt_step = moves.mean(axis=0)
            self._shortest_tiles = min(self._shortest_tiles, float(np.ptp(track.box, axis=0).min()))
            return True
        # The side of a cut part that lies on the view's edge stands still; the other one moves with the part.
        track.step = np.where(np.abs(moves[0]) > np.abs(moves[1]), moves[0], moves[1])
        return False

    @staticmethod
    def _is_crumb(track: _Track, points: int) -> bool:
        """A sliver of a part that an occlusion had parted from the rest for a moment."""
        return track.seen == 1 and track.points < 0.05 * points

    @staticmethod
    def _conclude(track: _Track, reason: str) -> Scan | ScanError:
        extract, track.last_whole, track.judged = track.last_whole, None, True
        return extract() if extract else ScanError(reason)


def _holds(box: Array, other: Array) -> bool:
    centre = other.mean(axis=0)
    return bool((box[0] <= centre).all() and (centre <= box[1]).all())
