"""DMP-3DAD's protocol for the identity check: each class in turn is the good one, taught by a few of its shapes."""

import json
import zipfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from trt3dad.bench.accuracy.metrics import auroc
from trt3dad.bench.progress import Advance, quietly
from trt3dad.bench.tables import Table, percent
from trt3dad.calib.references import Preparer, make_reference
from trt3dad.calib.sensor import survey_sensor
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import read_scan
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import DeviceName
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.identity.check import appearance_of
from trt3dad.runtime.identity.limit import identity_limit, wrong_distance
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.identity.views import Appearance
from trt3dad.runtime.scan import PointCloud
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings
from trt3dad.sim.poses import moved, random_turn

SHOTS = (1, 3, 5)
_SHAPENET_CLASSES = "synsetoffset2category.txt"
_SHAPENET_POINTS = 2048


@dataclass(frozen=True)
class Shape:
    label: str
    load: Callable[[], Array]
    teaches: bool = True
    tests: bool = True


class FewShot(BaseModel):
    turned: bool
    shapes: int
    aurocs: dict[int, dict[str, list[float]]]
    """By number of references, then by class, for each seed."""
    rejected: dict[int, dict[str, list[float]]] = {}
    """Likewise by class: the mean shares of wrong and of right shapes that lie above calibration's limit."""

    def table(self) -> Table:
        by_shots = [np.array(list(classes.values())) for classes in self.aurocs.values()]
        labels = next(iter(self.aurocs.values()))
        rows = [[label, *(percent(each[row].mean()) for each in by_shots)] for row, label in enumerate(labels)]
        rows.append(["mean", *(f"{percent(each.mean())} ± {percent(each.mean(axis=0).std())}" for each in by_shots)])
        for column, name in enumerate(("wrong shapes rejected", "right shapes rejected") if self.rejected else ()):
            rows.append([name, *(percent(np.mean([*by.values()], axis=0)[column]) for by in self.rejected.values())])
        note = (
            f"{self.shapes} shapes, {'randomly turned' if self.turned else 'as stored'}. A reference is never tested. "
            f"± is the standard deviation over {by_shots[0].shape[1]} draws of references."
        )
        return Table("Identity AUROC by number of references", ["Class", *map(str, self.aurocs)], rows, note)


def holds_shapes(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or (path / _SHAPENET_CLASSES).is_file()


def read_shapes(path: Path) -> list[Shape]:
    try:
        return _shapenet_part(path) if path.is_dir() else _arrays(path)
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise Trt3dadError(
            f"{path}: cannot read its shapes ({error}); see docs/evaluation.md for the layout"
        ) from error


def _arrays(path: Path) -> list[Shape]:
    with np.load(path) as archive:
        classes = {label: archive[label].astype(np.float64) for label in archive}
    for label, shapes in classes.items():
        if shapes.ndim != 3 or shapes.shape[2] != 3 or not shapes.size or not np.isfinite(shapes).all():
            raise ValueError(f"{label!r} is not finite numbers of shape (shapes, points, 3)")
    return [Shape(label, points.copy) for label, shapes in classes.items() for points in shapes]


def _shapenet_part(root: Path) -> list[Shape]:
    """Both releases: <synset>/points/<id>.pts, and <synset>/<id>.txt with normals."""
    words = (root / _SHAPENET_CLASSES).read_text("utf-8").split()
    labels = dict(zip(words[1::2], words[::2], strict=True))

    def load(synset: str, name: str) -> Array:
        with_normals = root / synset / f"{name}.txt"
        scan = read_scan(with_normals if with_normals.is_file() else root / synset / "points" / f"{name}.pts")
        points = scan.points_mm("mm")
        return np.random.default_rng(0).permutation(points[np.isfinite(points[:, 0])])[:_SHAPENET_POINTS]

    shapes = []
    for split in ("train", "test"):
        for entry in json.loads((root / f"train_test_split/shuffled_{split}_file_list.json").read_bytes()):
            _, synset, name = entry.split("/")
            shapes.append(Shape(labels[synset], partial(load, synset, name), split == "train", split == "test"))
    return shapes


def few_shot(
    shapes: Sequence[Shape],
    settings: Settings,
    seeds: Sequence[int],
    shots: Sequence[int] = SHOTS,
    turned: bool = False,
    engines: Path | None = None,
    device: DeviceName = "auto",
    progress: Advance = quietly,
) -> FewShot:
    labels = np.array([shape.label for shape in shapes])
    teachers, tested = np.array([shape.teaches for shape in shapes]), np.flatnonzero([shape.tests for shape in shapes])
    classes = sorted(set(labels.tolist()))
    if len(classes) < 2:
        raise Trt3dadError("telling classes apart needs at least two; give more")
    for label in classes:
        if (teachers & (labels == label)).sum() < max(shots) or (labels == label).sum() <= max(shots):
            raise Trt3dadError(f"class {label!r} has too few shapes for {max(shots)} references; lower --references")

    with closing(Hardware(device, engines)) as hardware:

        @cache
        def appearance(index: int) -> Appearance:
            points = shapes[index].load()
            if turned:
                points = moved(random_turn(np.random.default_rng([seeds[0], index])), points)
            return _appearance(hardware, f"shape {index + 1}, a {labels[index]}", points, settings)

        def trial(label: str, count: int, seed: int) -> tuple[float, float, float]:
            rng = np.random.default_rng([seed, classes.index(label)])
            references = rng.permutation(np.flatnonzero(teachers & (labels == label)))[:count]
            taught = [appearance(index) for index in references.tolist()]
            model = IdentityModel.from_appearances(taught, settings.identity)
            wrong = wrong_distance(model, hardware.encoder(settings.identity.tower).cohort)
            limit = identity_limit(model.held_out_distances(), count, wrong)
            others = np.setdiff1d(tested, references)
            distances = np.array([model.distance(appearance(index)) for index in others.tolist()])
            own, foreign = distances[labels[others] == label], distances[labels[others] != label]
            return auroc(own, foreign), float((foreign > limit).mean()), float((own > limit).mean())

        for done, index in enumerate(tested.tolist(), 1):
            appearance(index)
            progress(done, len(tested))
        trials = {n: np.array([[trial(label, n, seed) for seed in seeds] for label in classes]) for n in shots}
    aurocs = {n: dict(zip(classes, found[..., 0].tolist(), strict=True)) for n, found in trials.items()}
    rejected = {n: dict(zip(classes, found[..., 1:].mean(axis=1).tolist(), strict=True)) for n, found in trials.items()}
    return FewShot(turned=turned, shapes=len(tested), aurocs=aurocs, rejected=rejected)


def _appearance(hardware: Hardware, name: str, points: Array, settings: Settings) -> Appearance:
    """By calibration's own steps. The shape is cleaned at its own point spacing, so that every bank can share it."""
    device, settings = hardware.device, settings.changed(viewpoint="all")
    reference = make_reference(device, name, PointCloud(points), Scene(settings.scene, settings.unit), settings)
    part = Preparer(
        device, survey_sensor(device, [reference], Scene(settings.scene, settings.unit), settings), settings
    ).part(reference)
    return appearance_of(part, hardware.encoder(settings.identity.tower))
