"""What an evaluation runs on: parts, each with good references and labelled scans that are made or read on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import Scan
from trt3dad.sim.defects import DEFECT_KINDS, LEVELS, PROTOCOL, Level
from trt3dad.sim.rescan import Rescanner
from trt3dad.sim.samples import Sample, Sampler
from trt3dad.sim.scanner import Scanner

Source: TypeAlias = Sampler | Rescanner | Scanner


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    """`good`, or the name of the flaw."""
    level: str | None
    load: Callable[[], Sample]
    """Gives the scan, with whatever is known of its mask and depth."""


@dataclass(frozen=True)
class Part:
    name: str
    references: Sequence[Scan | Path]
    cases: Sequence[Case]
    camera: AnyCamera | None = None
    background: Sequence[Scan | Path] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    """Changes to the settings that these scans call for."""


@dataclass(frozen=True)
class Plan:
    """How many samples of what to make. Each has a random stream of its own, so counts do not affect each other."""

    seed: int = 0
    references: int = 5
    good: int = 10
    bad: int = 2
    """Of each kind at each level."""
    kinds: Sequence[str] = DEFECT_KINDS
    levels: Sequence[Level] = LEVELS


def synthetic_part(name: str, sampler: Source, plan: Plan) -> Part:
    part_key = int.from_bytes(name.encode(errors="replace"), "little")

    def cases(kind: str, level: Level | None, count: int) -> list[Case]:
        folder = "/".join(filter(None, ["bad" if kind != "good" else None, kind, level]))
        seeds = [(plan.seed, 1, index, part_key) for index in range(count)]
        make = partial(sampler.sample, kind=kind, level=level or "easy")
        return [Case(f"{folder}/{index:03}", kind, level, partial(make, seed)) for index, seed in enumerate(seeds)]

    tests = cases("good", None, plan.good)
    for kind in plan.kinds:
        for level in plan.levels if kind in PROTOCOL else [None]:
            tests += cases(kind, level, plan.bad)
    references = [sampler.sample((plan.seed, 0, index, part_key)).scan for index in range(plan.references)]
    belts: list[Scan] = []
    on_belt = isinstance(sampler, Sampler) and sampler.conditions.background and sampler.conditions.view == "frame"
    if isinstance(sampler, Scanner | Sampler) and (on_belt or isinstance(sampler, Scanner)):
        belts = [sampler.empty_belt((plan.seed, index)) for index in range(plan.references)]
    return Part(name, references, tests, background=belts)
