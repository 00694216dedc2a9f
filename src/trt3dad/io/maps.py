"""What `--maps` writes for a scan: its scores, a coloured cloud and a picture."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.io.heatmap import point_scores, render_heatmap, score_colours
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.files import FileKind, check_output, replacing
from trt3dad.runtime.resampling import without_codes
from trt3dad.runtime.result import PartResult, Result
from trt3dad.runtime.scan import MM_PER_UNIT, PointCloud, Scan, Unit

# Its comment tells our earlier maps, which may be replaced, from a user's own files, which may not.
_PLY_START = b"ply\nformat binary_little_endian 1.0\ncomment trt3dad heat map: score is 1 at the limit\n"
_MAP_FILE = FileKind("a map", rb"\A" + _PLY_START)
_MAX_STEM_BYTES = 240
_SIZE, _TRAY_SIZE = (960, 720), (1920, 1440)


def write_maps(
    folder: Path,
    stem: str,
    scan: Scan,
    result: Result,
    unit: Unit,
    sensor_side: int | None = None,
    parts: Sequence[PartResult] = (),
) -> None:
    """`<stem>.npy` has a score for every input point. `<stem>.ply` has the points with data, in the same order."""
    ply, npy, png = _replaceable_paths(folder, stem)
    scores = point_scores(scan, result)
    if isinstance(scan, PointCloud):
        scan = without_codes(scan)
        points = scan.points.reshape(-1, 3)
    else:
        points = scan.points_mm() / MM_PER_UNIT[unit]
    has_data = np.isfinite(points).all(axis=1) & points.any(axis=1)
    with _writing(ply) as scratch:
        scratch.write_bytes(_coloured_ply(points[has_data], scores[has_data]))
    with _writing(npy) as scratch, scratch.open("wb") as file:
        np.save(file, scores)
    with _writing(png) as scratch:
        picture = render_heatmap(
            scan, result, unit, _TRAY_SIZE if len(parts) > 4 else _SIZE, sensor_side=sensor_side, parts=parts
        )
        picture.save(scratch, "PNG", compress_level=3)


def remove_maps(folder: Path, stem: str) -> None:
    """For a scan that can no longer be read, so that an earlier run's maps are not taken for its own."""
    for path in reversed(_replaceable_paths(folder, stem)):
        path.unlink(missing_ok=True)


def choose_stems(folder: Path, files: Sequence[Path]) -> list[str]:
    """Each file's stem, lengthened where files share one. Refuses a folder that holds one of the scans."""
    for path in files:
        if folder.resolve() in (path.parent.resolve(), path.resolve().parent):
            raise Trt3dadError(f"maps beside {path} would be taken for scans; give --maps a folder of its own")
    spellings = [_spellings(path.absolute()) for path in files]
    # Letter case is ignored, as some file systems do.
    uses = Counter(name.casefold() for names in spellings for name in set(names))
    stems, numbers = [], count(1)
    for names in spellings:
        unique = (name for name in names if uses[name.casefold()] == 1)
        numbered = (name for number in numbers if (name := f"{names[0]}_{number}").casefold() not in uses)
        stems.append(next(chain(unique, numbered)))
        _replaceable_paths(folder, stems[-1])
    return stems


def _spellings(path: Path) -> list[str]:
    names = (path.stem, f"{path.stem}_{path.suffix[1:]}", f"{path.parent.name}_{path.stem}")
    return [os.fsdecode(os.fsencode(name)[:_MAX_STEM_BYTES]) for name in names]


def _replaceable_paths(folder: Path, stem: str) -> list[Path]:
    paths = [folder / f"{stem}{suffix}" for suffix in (".ply", ".npy", ".png")]
    check_output(paths[0], _MAP_FILE)
    if not paths[0].exists():  # the other two bear no mark, and are known by the cloud beside them
        for path in paths[1:]:
            check_output(path, _MAP_FILE)
    return paths


@contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Trt3dadError(f"maps cannot be written in {folder}: {error.strerror}; choose another folder") from error


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    with _explaining(path.parent), replacing(path) as scratch:
        yield scratch


def _coloured_ply(points: Array, scores: Array) -> bytes:
    name, dtype = ("float", "<f4") if points.dtype == np.float32 else ("double", "<f8")
    rows = np.empty(len(points), [("xyz", dtype, 3), ("rgb", "u1", 3), ("score", "<f4")])
    rows["xyz"], rows["rgb"], rows["score"] = points, score_colours(scores), scores
    properties = [*(f"{name} {axis}" for axis in "xyz"), "uchar red", "uchar green", "uchar blue", "float score"]
    lines = [f"element vertex {len(rows)}", *(f"property {item}" for item in properties), "end_header\n"]
    return _PLY_START + "\n".join(lines).encode() + rows.tobytes()
