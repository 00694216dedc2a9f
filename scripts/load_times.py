"""Times reading each format beside its library, and how time and memory grow from 500,000 to 5 million points."""

import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import trimesh
from PIL import Image
from pypcd4 import pypcd4

from trt3dad.bench.tables import Table
from trt3dad.io.scans import read_scan
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import OrthographicCamera

POINTS, GROWTH = 500_000, 10


def save_ply(path: Path, points: Array) -> None:
    trimesh.PointCloud(points).export(path)  # type: ignore[no-untyped-call]


def save_pcd(encoding: str) -> Callable[[Path, Array], object]:
    return lambda path, points: pypcd4.PointCloud.from_xyz_points(points).save(path, pypcd4.Encoding(encoding))


def load_pcd(path: Path) -> object:
    return pypcd4.PointCloud.from_path(path).numpy(("x", "y", "z"))


def save_text(header: str = "", delimiter: str = " ", decimal_mark: str = ".") -> Callable[[Path, Array], object]:
    def save(path: Path, points: Array) -> None:
        rows = (delimiter.join(["%.6f"] * 3) + "\n") * len(points) % tuple(points.ravel().tolist())
        path.write_text(header.format(len(points)) + rows.replace(".", decimal_mark))

    return save


def load_plain_text(path: Path) -> object:
    """The same numbers without the header or the decimal commas, which numpy could not read."""
    return np.loadtxt(path.with_name("plain.xyz"))


PLY_HEADER = (
    "ply\nformat ascii 1.0\nelement vertex {}\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
)
FORMATS: dict[str, tuple[Callable[[Path, Array], object], str, Callable[[Path], object]]] = {
    "binary.ply": (save_ply, "trimesh", trimesh.load),
    "binary.pcd": (save_pcd("binary"), "pypcd4", load_pcd),
    "compressed.pcd": (save_pcd("binary_compressed"), "pypcd4", load_pcd),
    "points.npy": (np.save, "numpy.load", np.load),
    "points.npz": (lambda path, points: np.savez(path, points), "numpy.load", lambda path: np.load(path)["arr_0"]),
    "xyz.tiff": (
        lambda path, points: tifffile.imwrite(path, points.reshape(-1, 1000, 3), photometric="rgb"),
        "tifffile",
        tifffile.imread,
    ),
    "plain.xyz": (save_text(), "numpy.loadtxt", load_plain_text),
    "decimal commas.csv": (save_text("X;Y;Z\n", ";", ","), "numpy.loadtxt", load_plain_text),
    "text.ply": (save_text(PLY_HEADER), "numpy.loadtxt", load_plain_text),
}


def save_heights(path: Path, rows: int) -> None:
    """2,000 counts a profile."""
    heights = np.random.default_rng(0).normal(20_000, 30, (rows, 2000)).astype(np.uint16)
    if path.suffix == ".csv":
        np.savetxt(path, heights / 1000, "%.3f", ",")
    elif path.suffix == ".npy":
        np.save(path, heights)
    else:
        Image.fromarray(heights).save(path)


HEIGHT_FORMATS: dict[str, tuple[str, Callable[[Path], object]]] = {
    "heights.png": ("Pillow", lambda path: np.asarray(Image.open(path))),
    "heights.tiff": ("tifffile", tifffile.imread),
    "heights.npy": ("numpy.load", np.load),
    "heights.csv": ("numpy.loadtxt", lambda path: np.loadtxt(path, delimiter=",")),
}


PROFILER = OrthographicCamera(x_step_mm=0.1, y_step_mm=0.1, z_step_mm=0.001)


def read(path: Path) -> object:
    return read_scan(path, PROFILER)


def median_ms(loads: Sequence[Callable[[Path], object]], path: Path, fewest_rounds: int) -> list[float]:
    """In turns, for half a second at least: a load of under a millisecond depends on what the cache holds."""
    rounds_s, end_s = list[list[float]](), time.perf_counter() + 0.5
    while len(rounds_s) < fewest_rounds or time.perf_counter() < end_s:
        rounds_s.append([timeit.timeit(partial(load, path), number=1) for load in loads])
    return list(1000 * np.median(rounds_s, axis=0))


def peak_bytes(path: Path) -> int:
    tracemalloc.start()
    read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(small: Path, large: Path, library: str, load: Callable[[Path], object]) -> list[str]:
    ours_ms, theirs_ms = median_ms([read, load], small, 7)
    ours_large_ms, theirs_large_ms = median_ms([read, load], large, 2)
    ratios = (
        ours_ms / theirs_ms,
        ours_large_ms / ours_ms,
        theirs_large_ms / theirs_ms if load is not load_plain_text else None,
        peak_bytes(large) / peak_bytes(small),
    )
    large.unlink()
    cells = [f"{ratio:.2f}×" if ratio else "–" for ratio in ratios]
    return [small.name, f"{ours_ms:.1f}", library, f"{theirs_ms:.1f}", *cells]


def main() -> None:
    points = np.random.default_rng(0).normal(size=(GROWTH * POINTS, 3)).round(3).astype(np.float32)
    clouds, height_maps = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name, (save, library, load) in FORMATS.items():
            small, large = Path(scratch, name), Path(scratch, f"large {name}")
            save(small, points[:POINTS])
            save(large, points)
            clouds.append(compare(small, large, library, load))
        for name, (library, load) in HEIGHT_FORMATS.items():
            small, large = Path(scratch, name), Path(scratch, f"large {name}")
            save_heights(small, 4000)
            save_heights(large, 8000)
            height_maps.append(compare(small, large, library, load))
    header = ["File", "ms", "Library", "Its ms", "Ratio", "Time growth", "Its growth", "Memory growth"]
    print(Table(f"Reading {POINTS:,} points, and {GROWTH} times as many", header, clouds).markdown())
    print(Table("Reading a height map of 2,000 by 4,000, and one twice as long", header, height_maps).markdown())


if __name__ == "__main__":
    main()
