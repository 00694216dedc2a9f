"""The simulated line as a source."""

from collections.abc import Iterator

from trt3dad.errors import Trt3dadError
from trt3dad.serve.sources.base import Delivery, Source, paced

FRAMES_PER_S = 30


def open_simulated(variant: str, realtime: bool) -> Source:
    """A moving belt, or with `frames` one part a frame."""
    if variant not in ("", "frames"):
        raise Trt3dadError(f"there is no sim:{variant}; use sim for a moving belt, or sim:frames for one part a frame")

    def frames() -> Iterator[Delivery]:
        from trt3dad.sim.line import Line

        scans = (shot.frame for shot in (Line().single_parts() if variant else Line().belt()))
        yield from paced((number / FRAMES_PER_S, scan) for number, scan in enumerate(scans)) if realtime else scans

    return Source("sim", frames, live=realtime, parts_move=not variant, played=True)
