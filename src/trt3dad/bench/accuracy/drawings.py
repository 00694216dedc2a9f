"""How well named features are found, measured and held to a drawing, on simulated parts whose truth is known."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh

from trt3dad.bench.tables import Table, percent
from trt3dad.calib.calibrate import apply_spec, calibrate
from trt3dad.calib.spec_file import spec_from
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.spec import PART, Spec
from trt3dad.runtime.result import Result
from trt3dad.runtime.settings import Settings
from trt3dad.sim.catalogue import SCREW_PIXELS, scattered
from trt3dad.sim.flaws import Flaw
from trt3dad.sim.machined import Feature, MachinedPart
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import Sensor

TOLERANCES_MM = {"position": 0.3, "height": 0.3, "flatness": 0.4, "length": 0.5, "dent": 0.3}
_REFERENCES, _SURE_PIXELS, _SERIAL_MM, _DENT_PIXELS = 8, 10, 9.0, 20


@dataclass
class Tally:
    """For one sensor."""

    counts: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


class Bench:
    """One part under one sensor. Each trial adds to the tally, and tells of every wrong result."""

    def __init__(
        self,
        part: MachinedPart,
        sensor: Sensor,
        seed: int,
        settings: Settings,
        tally: Tally,
        tell: Callable[[str], None],
    ) -> None:
        self._part, self._sensor, self._settings, self._tally, self._tell = part, sensor, settings, tally, tell
        self._scanner, self._rng = Scanner(part, sensor), np.random.default_rng(seed)
        self._seeds = ((seed, number) for number in itertools.count())
        self._belt = [self._scanner.empty_belt(next(self._seeds)) for _ in range(3)]
        good = [self._scanner.sample(next(self._seeds)).scan for _ in range(_REFERENCES)]
        self._bank = calibrate(good, background=self._belt, settings=settings)
        self._T_drawing_part = self._true_frame()
        self._names = self._named()

    def measure(self, repeats: int) -> None:
        assert self._bank.drawing
        for feature in self._part.features:
            if feature.kind in ("hole", "pin") and feature.width_mm > (_SURE_PIXELS - 0.01) * self._sensor.pixel_mm:
                self._count("holes and pins found", feature.name in self._names, feature.name)
        for name in self._bank.drawing.callouts.keys() - {PART}:
            self._count("found features that exist", name in self._names.values(), name)
        truths_mm = {f"{PART}.{key}": getattr(self._part, f"{key}_mm") for key in ("length", "width", "height")}
        for own, name in self._names.items():
            feature = self._part.feature(own)
            sizes = {"diameter": feature.width_mm, "height": feature.height_mm} if feature.kind != "slot" else {}
            if feature.width_mm > (_SURE_PIXELS - 0.01) * self._sensor.pixel_mm:
                truths_mm |= {f"{name}.{key}": size_mm for key, size_mm in sizes.items() if size_mm}
        with Detector(self._bank) as detector:
            results = [self._inspect(detector, self._part) for _ in range(repeats)]
            for key, truth_mm in truths_mm.items():
                errors = np.array([_value_mm(result, key) - truth_mm for result in results]) / self._sensor.pixel_mm
                what = {"width": "length"}.get(dimension := key.partition(".")[2], dimension)
                self._tally.figures[f"{what}: mean error, pixels"].append(abs(errors.mean()))
                self._tally.figures[f"{what}: repeatability, pixels"].append(errors.std(ddof=1))
            for feature in self._features("hole", "pin"):
                result = self._inspect(detector, self._shifted(feature, 1.0))
                shift_mm = _value_mm(result, f"{self._names[feature.name]}.position")
                self._tally.figures["1 mm shift: error, mm"].append(abs(shift_mm - 1))
                self._count("1 mm shift read within 15%", abs(shift_mm - 1) <= 0.15, f"{feature.name} {shift_mm:.2f}")

    def hold_to_drawing(self, repeats: int) -> None:
        serial = scattered(self._part, "hole", _SERIAL_MM, self._rng).features[-1]
        with Detector(apply_spec(self._bank, self._drawing(serial))) as detector:
            for _, share in itertools.product(range(repeats), (0.7, 1.3)):
                for key, part, flaws, words in self._deviant(share, serial):
                    result = self._inspect(detector, part, flaws)
                    self._expect(f"{key} at {share:.0%}", result, words if share > 1 else None)
            for _ in range(2 * repeats):
                strokes = [
                    Flaw((serial.x_mm + x, serial.y_mm + y, self._part.thickness_mm), 1.5, -1.0, (0.0, 1.5, 0.0))
                    for x, y in self._rng.uniform((-2.5, -1), (2.5, 1), (4, 2))
                ]
                self._expect("deep serial number", self._inspect(detector, self._part, strokes), None)

    def screws(self, good: int) -> None:
        """With the learned tolerances alone."""
        with Detector(self._bank) as detector:
            for _ in range(good):
                self._expect("good housing", self._inspect(detector, self._part.varied(self._rng)), None)
            for screw in self._features("pin"):
                part, name = self._part.varied(self._rng), self._names[screw.name]
                self._expect("absent screw", self._inspect(detector, part.without(screw.name)), f"{name} missing")
                proud = part.changed(screw.name, height_mm=screw.height_mm + 0.5)
                self._expect("screw proud by 0.5 mm", self._inspect(detector, proud), name)
                more = scattered(part, "pin", SCREW_PIXELS * self._sensor.pixel_mm, self._rng)
                more = more.changed(more.features[-1].name, height_mm=screw.height_mm)
                self._expect("extra screw", self._inspect(detector, more), "extra pin")

    def from_cad(self, good: int) -> None:
        with TemporaryDirectory() as folder:
            mesh, path = self._part.mesh(), Path(folder) / "part.stl"
            trimesh.Trimesh(mesh.vertices, mesh.faces).export(path)
            bank = calibrate([], cad=path, background=self._belt, settings=self._settings)
        with Detector(bank) as detector:
            for _ in range(good):
                self._expect("CAD alone: good", self._inspect(detector, self._part.varied(self._rng)), None)
            for feature in self._part.features:
                if feature.kind in ("hole", "pin"):
                    result = self._inspect(detector, self._part.varied(self._rng).without(feature.name))
                    self._expect("CAD alone: absent hole or pin", result, "")

    def _drawing(self, serial: Feature) -> Spec:
        def stated(key: str, nominal_mm: float) -> dict[str, dict[str, float]]:
            return {key: {"nominal_mm": nominal_mm, "tolerance_mm": TOLERANCES_MM[key]}}

        features: dict[str, object] = {PART: stated("length", self._part.length_mm) | stated("flatness", 0.0)}
        for feature in self._features("hole", "pin"):
            numbers = stated("position", 0.0) if feature.kind == "hole" else stated("height", feature.height_mm)
            features[self._names[feature.name]] = {"at_mm": self._place_mm(feature).tolist(), **numbers}
        reach_mm = np.array([0.6 * _SERIAL_MM, 0.6 * _SERIAL_MM, 5.0])
        whole = {"box_mm": [-1e3] * 3 + [1e3] * 3, "defect_depth_mm": TOLERANCES_MM["dent"]}
        box_mm = [*self._place_mm(serial) - reach_mm, *self._place_mm(serial) + reach_mm]
        return spec_from({"features": features, "zones": {"serial": {"box_mm": box_mm, "ignore": True}, "all": whole}})

    def _deviant(self, share: float, serial: Feature) -> Iterator[tuple[str, MachinedPart, list[Flaw], str]]:
        """Parts that use this share of one tolerance each, with the words that a reject must hold."""
        part, by_mm = self._part, {key: share * tolerance_mm for key, tolerance_mm in TOLERANCES_MM.items()}
        sign = self._rng.choice([-1, 1])
        hole, pin = ((found := self._features(kind))[self._rng.integers(len(found))] for kind in ("hole", "pin"))
        yield "position", self._shifted(hole, by_mm["position"]), [], f"{self._names[hole.name]} is"
        higher = part.changed(pin.name, height_mm=pin.height_mm + sign * by_mm["height"])
        yield "height", higher, [], f"{self._names[pin.name]} is"
        yield "flatness", part.resized(bow_mm=by_mm["flatness"]), [], "out of flat"
        yield "length", part.resized(longer_mm=sign * by_mm["length"]), [], "too long" if sign > 0 else "too short"
        width_mm = _DENT_PIXELS * self._sensor.pixel_mm
        spot = scattered(part.adding(serial), "hole", width_mm, self._rng).features[-1]
        yield "dent", part, [Flaw((spot.x_mm, spot.y_mm, part.thickness_mm), width_mm, -by_mm["dent"])], "dent"

    def _true_frame(self) -> Array:
        """From the simulator's frame of the part to the bank's, by the mean pose of some exact parts."""
        assert self._bank.drawing
        poses = []
        with Detector(self._bank) as detector:
            for _ in range(_REFERENCES):
                shot = self._scanner.scan(self._part, next(self._seeds))
                if pose := detector.inspect(shot.scan).pose:
                    poses.append(self._bank.drawing.T_drawing_template @ pose.T_template_scan @ shot.T_scan_part)
        return np.asarray(np.median(poses, axis=0))

    def _named(self) -> dict[str, str]:
        """The bank's name for each true feature that it found."""
        drawing = self._bank.drawing
        assert drawing
        return {
            feature.name: name
            for feature, (name, callout) in itertools.product(self._part.features, drawing.callouts.items())
            if callout.at_mm
            and drawing.feature(name).kind == feature.kind
            and math.dist(callout.at_mm[:2], self._place_mm(feature)[:2]) < 2 * self._sensor.pixel_mm
        }

    def _place_mm(self, feature: Feature) -> Array:
        return apply(self._T_drawing_part, np.array([feature.x_mm, feature.y_mm, self._part.thickness_mm]))

    def _features(self, *kinds: str) -> list[Feature]:
        return [feature for feature in self._part.features if feature.kind in kinds and feature.name in self._names]

    def _shifted(self, feature: Feature, by_mm: float) -> MachinedPart:
        step = by_mm * np.exp(2j * np.pi * self._rng.random())
        return self._part.changed(feature.name, x_mm=feature.x_mm + step.real, y_mm=feature.y_mm + step.imag)

    def _inspect(self, detector: Detector, part: MachinedPart, flaws: Sequence[Flaw] = ()) -> Result:
        return detector.inspect(self._scanner.scan(part, next(self._seeds), flaws).scan)

    def _expect(self, title: str, result: Result, words: str | None) -> None:
        """A pass, or else a reject whose reason holds these words."""
        right = result.verdict == "pass" if words is None else result.verdict == "reject" and words in result.reason
        outcome = "passes" if words is None else "is named" if words else "is rejected"
        self._count(f"{title} {outcome}", right, f"{result.verdict} {result.reason}")

    def _count(self, title: str, right: bool, detail: str) -> None:
        self._tally.counts[title].append(right)
        if not right:
            self._tell(f"  {title}: no ({detail})")


def measuring_time(part: MachinedPart, sensor: Sensor, settings: Settings, features: int, frames: int) -> Table:
    """With holes and pins added to the part until it has so many features."""
    rng = np.random.default_rng(0)
    while sum(feature.kind != "notch" for feature in part.features) < features:
        part = scattered(part, "hole" if len(part.features) % 2 else "pin", _SURE_PIXELS * sensor.pixel_mm, rng)
    scanner = Scanner(part, sensor)
    scans = [scanner.sample(seed).scan for seed in range(_REFERENCES + frames)]
    bank = calibrate(scans[:_REFERENCES], background=[scanner.empty_belt(0)], settings=settings)
    with Detector(bank) as detector:
        results = [detector.inspect(scan) for scan in scans[_REFERENCES:]]
    measure_ms, frame_ms = np.median([(each.stage_ms["measure"], each.latency_ms) for each in results], axis=0)
    found = len({key.partition(".")[0] for key in results[0].measurements} - {PART})
    row = [str(found), f"{measure_ms:.2f}", f"{frame_ms:.1f}", percent(measure_ms / (frame_ms - measure_ms))]
    return Table("Time to measure", ["Features", "Measuring, ms", "Frame, ms", "Added, %"], [row], "Medians.")


def drawing_table(tallies: dict[str, Tally]) -> Table:
    first = next(iter(tallies.values()))
    rows = [
        [
            title,
            *(f"{_rms(each.figures[title]):.2f}, at most {max(each.figures[title]):.2f}" for each in tallies.values()),
        ]
        for title in first.figures
    ]
    rows += [
        [title, *(f"{sum(each.counts[title])} of {len(each.counts[title])}" for each in tallies.values())]
        for title in first.counts
    ]
    return Table("Against a drawing", ["", *tallies], rows, "Errors are the rms over features, and then the worst one.")


def _rms(values: Sequence[float]) -> float:
    return math.sqrt(np.mean(np.square(values)))


def _value_mm(result: Result, key: str) -> float:
    measurement = result.measurements.get(key)
    return math.nan if measurement is None or measurement.value_mm is None else measurement.value_mm
