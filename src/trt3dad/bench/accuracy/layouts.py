"""Folders of labelled scans: the plain layout, and those of five published data sets."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from trt3dad.bench.accuracy.cases import Case, Part
from trt3dad.errors import Trt3dadError, needs_extra
from trt3dad.io.cameras import read_camera
from trt3dad.io.scans import is_scan_file, read_mesh, read_scan
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import PointCloud
from trt3dad.sim.defects import LEVELS
from trt3dad.sim.samples import Sample

_BORROWED_REFERENCES = 5


@dataclass(frozen=True)
class Reading:
    camera: AnyCamera | None = None
    references: int | None = None
    """How many to use: all of them by default, and 0 when there is a bank already."""


def find_parts(root: Path, reading: Reading, names: Sequence[str] = ()) -> Iterator[Part]:
    """`root` is one part's folder, or holds one folder a part."""
    if not root.is_dir():
        raise Trt3dadError(f"{root} is not a folder; give a data set's folder, or an .npz of shapes by class")
    folders = [root] if _layout(root) else [folder for folder in sorted(root.iterdir()) if _layout(folder)]
    if not folders:
        raise Trt3dadError(f"{root} has no good/ and bad/ folders, nor a published layout; see docs/evaluation.md")
    found = {folder.resolve().name: folder for folder in folders}
    if missing := set(names) - found.keys():
        raise Trt3dadError(f"{root} has no part {min(missing)!r}; choose from {', '.join(found)}")
    for name, folder in found.items():
        if (layout := _layout(folder)) and (name in names or not names):
            part = layout(folder, reading)
            if not part.cases or not (part.references or reading.references == 0):
                raise Trt3dadError(f"{folder} needs both references and scans to test; see docs/evaluation.md")
            yield replace(part, name=name)


def _layout(folder: Path) -> Callable[[Path, Reading], Part] | None:
    marks = {
        "pointcloud/train": _mulsen,
        "train/good/xyz": _mvtec,
        "train/good": _minishift,
        "good": _plain,
        "bad": _plain,
        "train": _real3d,
    }
    return next((layout for mark, layout in marks.items() if _at(folder, mark).is_dir()), None)


def _plain(folder: Path, reading: Reading) -> Part:
    """references/, good/, bad/[kind/][level/], and optionally background/, camera.json and truth/<same path>.npz."""
    camera_file = _at(folder, "camera.json")
    camera = reading.camera or (read_camera(camera_file) if camera_file.is_file() else None)
    references, good = _scans(_at(folder, "references")) or _scans(_at(folder, "train")), _scans(_at(folder, "good"))
    if not references:
        count = _BORROWED_REFERENCES if reading.references is None else reading.references
        if count and len(good) <= count:
            raise Trt3dadError(f"{folder} has {len(good)} good scans, too few to spare {count}; lower --references")
        references, good = good[:count], good[count:]

    def load(path: Path, is_good: bool) -> Sample:
        scan, truth_file = read_scan(path, camera), folder / "truth" / path.relative_to(folder).with_suffix(".npz")
        if is_good or not truth_file.is_file():
            return Sample(scan, mask=np.zeros(len(scan), bool) if is_good else None)
        with _truth(truth_file), np.load(truth_file) as truth:
            mask = truth["mask"].ravel() > 0 if "mask" in truth else None
            return Sample(scan, mask=mask, depth_mm=float(truth["depth_mm"]) if "depth_mm" in truth else None)

    cases = [Case(_name(path, folder), "good", None, partial(load, path, True)) for path in good]
    for path in _scans(bad := _at(folder, "bad")):
        kind, level = _kind_and_level(path, bad)
        cases.append(Case(_name(path, folder), "bad" if kind == "good" else kind, level, partial(load, path, False)))
    return Part("", references[: reading.references], cases, camera, _scans(_at(folder, "background")))


def _minishift(folder: Path, reading: Reading) -> Part:
    """train/good/, test/good/ and test/<kind>/<level>/, with one label a point under gt/."""
    test = _at(folder, "test")

    def load(path: Path, kind: str) -> Sample:
        scan = read_scan(path, reading.camera)
        if kind == "good":
            return Sample(scan, mask=np.zeros(len(scan), bool))
        return Sample(scan, mask=_numbers(_at(folder, "gt") / path.relative_to(test), columns=1)[:, 0] > 0.5)

    labelled = [(path, *_kind_and_level(path, test)) for path in _scans(test)]
    cases = [Case(_name(path, test), kind, level, partial(load, path, kind)) for path, kind, level in labelled]
    return Part("", _scans(_at(folder, "train/good"))[: reading.references], cases, reading.camera)


def _real3d(folder: Path, reading: Reading) -> Part:
    """Real3D-AD and Anomaly-ShapeNet: the kind is in the file's name, and gt/<name>.txt has rows of x y z label."""

    def load(path: Path, kind: str) -> Sample:
        truth_file = _at(folder, "gt") / f"{path.stem}.txt"
        if kind != "good" and truth_file.is_file():
            rows = _numbers(truth_file, columns=4)
            return Sample(PointCloud(rows[:, :3]), mask=rows[:, 3] > 0.5)
        scan = read_scan(path)
        return Sample(scan, mask=np.zeros(len(scan), bool) if kind == "good" else None)

    cases = []
    for path in _scans(_at(folder, "test")):
        words = re.findall("[a-z]+", path.stem.removeprefix(folder.resolve().name).lower()) or ["bad"]
        kind = "good" if {"good", "positive"} & set(words) else words[0]
        if "temp" not in path.stem:  # Real3D-AD's own loader leaves these out
            cases.append(Case(path.name, kind, None, partial(load, path, kind)))
    return Part("", _scans(_at(folder, "train"))[: reading.references], cases)


def _mulsen(folder: Path, reading: Reading) -> Part:
    """The scans are STL vertices. A flaw counts where RGB/GT/<kind>/data.csv says that the point cloud shows it."""
    with needs_extra("bench"):
        from scipy.spatial import KDTree
    clouds = _at(folder, "pointcloud")

    def vertices(path: Path) -> PointCloud:
        return PointCloud(np.unique(read_mesh(path).vertices, axis=0))

    def load(path: Path, flawed: bool) -> Sample:
        scan = vertices(path)
        mask = np.zeros(len(scan), bool)
        if flawed:
            marked = _numbers(_at(clouds, "gt") / path.parent.name / f"{path.stem}.txt", columns=3)
            mask[KDTree(scan.points).query(marked[:, :3])[1]] = True
        return Sample(scan, mask=mask)

    cases = []
    for group in _subfolders(_at(clouds, "test")):
        flawed = dict.fromkeys(_scans(group), False)
        if group.name.lower() != "good":
            table = _at(folder, "rgb/gt") / group.name / "data.csv"
            with _truth(table):
                rows = list(filter(any, csv.reader(table.read_text("utf-8").splitlines())))[1:]
                flawed = {path: int(row[3]) == 1 for path, row in zip(flawed, rows, strict=True)}
        for path, flag in flawed.items():
            cases.append(
                Case(_name(path, group.parent), group.name if flag else "good", None, partial(load, path, flag))
            )
    return Part("", [vertices(path) for path in _scans(_at(clouds, "train"))[: reading.references]], cases)


def _mvtec(folder: Path, reading: Reading) -> Part:
    """<split>/<kind>/xyz/*.tiff, organised, with masks in gt/*.png. The parts lie on a plane, which is removed."""
    with needs_extra("bench"):
        from scipy.ndimage import label

    def load(path: Path, kind: str) -> Sample:
        scan = read_scan(path)
        if kind == "good":
            return Sample(scan, mask=np.zeros(len(scan), bool))
        with _truth(picture := path.parent.parent / "gt" / f"{path.stem}.png"), Image.open(picture) as image:
            return Sample(scan, mask=label(np.asarray(image.convert("L")) > 0, np.ones((3, 3)))[0].ravel())

    cases = [
        Case(f"{group.name}/{path.name}", group.name, None, partial(load, path, group.name))
        for group in _subfolders(_at(folder, "test"))
        for path in _scans(_at(group, "xyz"))
    ]
    references = _scans(_at(folder, "train/good/xyz"))[: reading.references]
    return Part("", references, cases, settings={"scene": {"remove_plane": True}})


def _at(folder: Path, route: str) -> Path:
    """A path below `folder`, in whatever letter case it exists."""
    for step in route.split("/"):
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
        folder = next((entry for entry in entries if entry.name.lower() == step), folder / step)
    return folder


def _subfolders(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.glob("*") if entry.is_dir())


def _scans(folder: Path) -> list[Path]:
    """At any depth, with 2 before 10."""
    paths = [path for path in folder.rglob("*") if is_scan_file(path)]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()


def _kind_and_level(path: Path, folder: Path) -> tuple[str, str | None]:
    steps = [step.lower() for step in path.relative_to(folder).parts[:-1]]
    return next((step for step in steps if step not in LEVELS), "bad"), next((s for s in steps if s in LEVELS), None)


def _numbers(path: Path, columns: int) -> Array:
    with _truth(path):
        return np.loadtxt(path.read_text("utf-8-sig").replace(",", " ").splitlines(), usecols=range(columns), ndmin=2)


@contextmanager
def _truth(path: Path) -> Iterator[None]:
    """A scan that cannot be read is an outcome. Truth that cannot be read stops the evaluation."""
    try:
        yield
    except (OSError, EOFError, ValueError, IndexError, TypeError, zipfile.BadZipFile) as error:
        raise Trt3dadError(f"{path}: cannot read this truth ({error}); restore it from the data set") from error
