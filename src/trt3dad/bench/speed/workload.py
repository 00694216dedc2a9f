"""What the benchmark runs on, and how it times one call."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from trt3dad.bench.accuracy.synth import open_sampler
from trt3dad.bench.profile.report import describe_machine
from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import DeviceName, open_device
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import PointCloud, Scan
from trt3dad.runtime.settings import Settings
from trt3dad.sim.samples import Conditions, Sampler

_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")
REFERENCES = 5
_STREAMS = ("references", "good", "dented", "wrong")
_WRONG_PART = "other_bracket"


@dataclass(frozen=True)
class Recording:
    """Real depth frames of one good part."""

    folder: Path
    camera: AnyCamera | None
    max_depth_mm: float | None


@dataclass(frozen=True)
class Workload:
    part: str
    sizes: tuple[int, ...]
    scans: int
    seed: int
    engines: Path | None = None
    device: DeviceName = "auto"
    recording: Recording | None = None

    def description(self) -> str:
        with open_device(self.device, self.engines) as device:
            hardware = f"{device.description}, on {describe_machine()}"
        return (
            f"Measured with the {hardware}. Clouds are of the part '{Path(self.part).stem}', with seed {self.seed}. "
            "Times are medians over different scans in different poses. Compare only figures from one run."
        )

    def clouds(self, stream: str, points: int, count: int) -> list[Array]:
        """Whole surfaces in metres: each a different copy of the part, sampled afresh, in a different pose."""
        sampler = open_sampler(_WRONG_PART if stream == "wrong" else self.part, Conditions(points=points))
        if not isinstance(sampler, Sampler):
            raise Trt3dadError(f"{self.part} has no faces to sample at each size; give --part a mesh")
        kinds = ("areal", "striate") if stream == "dented" else ("good", "good")
        scans = [sampler.sample((self.seed, _STREAMS.index(stream), n), kinds[n % 2]).scan for n in range(count)]
        return [scan.points for scan in scans if isinstance(scan, PointCloud)]

    def teach(self, references: Iterable[Scan | Array], settings: Settings | None = None, **more: Any) -> Bank:
        return calibrate(list(references), settings=settings, engines=self.engines, device=self.device, **more)

    def inspect(self, bank: Bank, scans: Sequence[Scan | Array]) -> tuple[list[Result], float]:
        """The results, and the median time of one in ms, after one scan of warm-up."""
        with Detector(bank, self.engines, self.device) as detector:
            detector.inspect(scans[-1])
            return timed(detector.inspect, scans)


def timed(work: Callable[[_Item], _Outcome], items: Iterable[_Item]) -> tuple[list[_Outcome], float]:
    """What the work gave for each item, and the median time that it took, in ms."""
    outcomes, times_s = [], []
    for item in items:
        start_s = time.perf_counter()
        outcomes.append(work(item))
        times_s.append(time.perf_counter() - start_s)
    return outcomes, 1000 * float(np.median(times_s))


def passing(results: Sequence[Result]) -> str:
    return f"{sum(result.verdict == 'pass' for result in results)}/{len(results)}"


def ms(time_ms: float) -> str:
    return f"{time_ms:,.1f}" if time_ms < 100 else f"{time_ms:,.0f}"
