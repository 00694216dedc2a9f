"""Scan files to scans, and folders to lists of scan files."""

import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, NamedTuple

import numpy as np

from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.formats import NotAScanError, Stored, UnscaledImage
from trt3dad.io.formats.reading import MAX_FILE_BYTES, bytes_left, check_count, native_floats
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera, Camera, OrthographicCamera, PointMapCamera
from trt3dad.runtime.no_data import is_measured
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan, as_scan

READERS = {
    **{f".{name}": name for name in ("ply", "pcd", "stl", "obj", "off", "npy", "npz", "png", "tiff")},
    **{".exr": "exr", ".pfm": "pfm", ".e57": "e57", ".las": "las", ".laz": "las"},
    ".tif": "tiff",
    **{".glb": "glb", ".3mf": "threemf", ".step": "step", ".stp": "step"},
    **dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".asc", ".pts", ".csv", ".tsv", ".txt"), "table"),
}
"""Each extension's module in `formats`, imported when first used."""
_UNREAD = (
    ".bmp .pgm .jp2 .raw .bin .dat .mat .h5 .hdf5 .ptx .ptg .fls .rcs .rcp .zdf .praw .pmrc .rec .gprec "
    ".sur .srf .x3p .bcrf .tmd .om3 .vk4 .vk6 .vk7 .vtk .vtp .drc .gltf .wrl .fbx .igs .iges .dxf .g3d"
)
SCAN_SUFFIXES = {*READERS, *_UNREAD.split()}
"""Also those of files that may be scans and have no reader, which must not be passed over in silence."""
MESH_SAMPLES = 100_000
_ALSO_OTHER_FILES = (".png", ".tif", ".tiff", ".csv", ".tsv", ".txt")
_NEAREST_PLAUSIBLE_MM = 10.0
_MOST_CODES = 8
_LEAST_NOISE_PIXELS = 5e-4  # sensors have more, and one that is read 1,000 times too small has less


class ScanListing(NamedTuple):
    files: list[Path]
    skipped: list[Path]


def read_scan(path: Path | str, camera: AnyCamera | None = None) -> Scan:
    """Every point of a scan file, as stored. An image that states no steps needs `camera`; a mesh is sampled."""
    stored = read_stored(path)
    with naming(path):
        return to_scan(stored, camera)


def decode_scan(data: bytes, name: str, camera: AnyCamera | None = None) -> Scan:
    """As `read_scan`, for a file's bytes. `name` gives the format."""
    with naming(name):
        return to_scan(_read(io.BytesIO(data), name), camera)


def encode_scan(scan: Scan) -> bytes:
    """A lossless .npz that also holds the camera or the unit."""
    from trt3dad.io.formats.npz import write

    return write(scan)


def read_mesh(path: Path | str) -> Mesh:
    stored = read_stored(path)
    if not isinstance(stored, Mesh):
        raise ScanError(f"{path}: it has no faces; give a STEP, STL, GLB, 3MF, OBJ, OFF or PLY mesh")
    return stored


def read_stored(path: Path | str) -> Stored:
    with naming(path), _open(Path(path)) as file:
        return _read(file, path)


def to_scan(stored: Stored, camera: AnyCamera | None) -> Scan:
    if isinstance(stored, Mesh) and len(stored.faces):
        count = max(MESH_SAMPLES, len(stored.faces) // 2)  # a scanned mesh has two faces for each measured point
        return PointCloud(stored.sample(count, np.random.default_rng(0))[0], stored.unit)
    if isinstance(stored, UnscaledImage):
        return _scaled(stored.counts, camera)
    if isinstance(stored, Mesh) or not len(stored):
        raise ScanError("it is empty: it holds no points; export it again")
    return stored


def is_scan_file(path: Path) -> bool:
    """False only for what is plainly something else. A damaged scan is a scan, so that it gets reported."""
    suffix = path.suffix.lower()
    if (
        suffix not in SCAN_SUFFIXES or path.name.startswith(("._", "~$")) or path.is_dir()
    ):  # macOS's and Excel's side files
        return False
    if suffix not in READERS:  # unless it lies beside its export, as a sensor's own file or a photograph does
        exports = (path.with_suffix(spelling) for known in READERS for spelling in (known, known.upper()))
        return not any(export.is_file() and is_scan_file(export) for export in exports)
    if suffix in _ALSO_OTHER_FILES:
        try:
            with _open(path) as file:
                _reader(path).probe(file)
        except Exception as error:
            return not isinstance(error, NotAScanError)
    return True


def list_scans(paths: Iterable[Path | str]) -> ScanListing:
    """Files in the order given, each folder replaced by its scans in the order of their names."""
    listing = ScanListing([], [])
    for path in map(Path, paths):
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on names that the system refuses)
            listing.files.append(path)
            continue
        try:
            entries = sorted(path.iterdir())
        except OSError as error:
            raise Trt3dadError(f"{path}: {error.strerror}; check the folder's permissions") from error
        found = len(listing.files)
        for entry in entries:
            (listing.files if is_scan_file(entry) else listing.skipped).append(entry)
        if len(listing.files) == found:
            raise Trt3dadError(f"{path} holds no scans (its subfolders are not searched); use {' '.join(READERS)}")
    return listing


def _open(path: Path) -> IO[bytes]:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
        raise ScanError("it is not a file; give a scan file")
    return path.open("rb")


def _reader(name: Path | str) -> ModuleType:
    suffix = Path(name).suffix.lower()
    if suffix not in READERS:
        raise ScanError(f"trt3dad reads no scans with this extension; save it as one of {' '.join(READERS)}")
    try:
        return import_module(f"trt3dad.io.formats.{READERS[suffix]}")
    except Trt3dadError as error:  # a missing extra stops this file, not the others
        raise ScanError(str(error)) from error


def _read(file: IO[bytes], name: Path | str) -> Stored:
    reader, size_bytes = _reader(name), bytes_left(file)
    if not size_bytes:
        raise ScanError("it is empty (0 bytes); copy or export it again")
    check_count(size_bytes, "bytes", MAX_FILE_BYTES)
    try:
        with np.errstate(all="ignore"):
            stored: Stored = reader.read(file)
    except ScanError:
        raise
    except Exception as error:  # the libraries raise nearly every type at a damaged file
        kind, cause = Path(name).suffix[1:].upper(), " ".join(str(error).split())[:160]
        raise ScanError(f"it is damaged, cut short or not {kind} ({cause}); copy or export it again") from error
    return stored


def _scaled(counts: Array, camera: AnyCamera | None) -> Scan:
    if counts.ndim == 3:
        if isinstance(camera, PointMapCamera):
            return as_scan(counts, camera)
        if counts.dtype.kind == "i":  # whole millimetres, as some cameras give
            return PointCloud(native_floats(counts))
        raise ScanError(
            "it has three channels of 16-bit counts; if it is a point map, with 65535 for no data, give its scales "
            'and offsets in a --camera file with "projection": "point_map"'
        )
    if isinstance(camera, OrthographicCamera):
        return _height_map(counts, camera)
    if isinstance(camera, Camera):
        return _depth_frame(counts, camera)
    raise ScanError(
        "it is an image or matrix of heights or depths; give --camera FILE, with a height map's steps "
        "(x_step_mm, y_step_mm, z_step_mm) or a depth camera's intrinsics and depth scale"
    )


def _height_map(heights: Array, camera: OrthographicCamera) -> HeightMap:
    """Float exports are mostly in mm, even from a sensor of counts. Scaled as counts, every part is flat and alike."""
    scan = HeightMap(heights, camera)
    if heights.dtype.kind != "f":
        return scan
    rows = heights[:: len(heights) // 64 + 1]
    values = rows[is_measured(rows, camera.no_data)].astype(np.float64)
    if not (values % 1).any():
        return scan
    steps, pixel = np.abs(np.diff(values)), min(abs(camera.x_step_mm), abs(camera.y_step_mm)) / abs(camera.z_step_mm)
    if 0 < (span := np.ptp(values)) < pixel and np.median(steps[steps > 0]) < _LEAST_NOISE_PIXELS * pixel:
        raise ScanError(
            f"its heights span {span:.3g}, which z_step_mm {camera.z_step_mm:g} makes "
            f"{span * abs(camera.z_step_mm):.3g} mm; give a camera file with z_step_mm 1 if they are millimetres, "
            "or 1000 if they are metres"
        )
    return scan


def _depth_frame(depth: Array, camera: Camera) -> DepthFrame:
    frame = DepthFrame(depth, camera)
    if depth.dtype.kind != "u" and len(np.unique(depth.flat[:: depth.size // 1000 + 1].clip(max=0))) > _MOST_CODES:
        raise ScanError(
            'it has negative depths; if they are heights, give a camera file with "projection": "orthographic"'
        )
    if depth.dtype.kind == "f":
        # Float images are mostly in metres, even from a camera whose 16-bit images are not.
        farthest = float(depth.max(initial=0, where=frame.valid()))
        if 0 < farthest * frame.mm_per_count < _NEAREST_PLAUSIBLE_MM:
            raise ScanError(
                f"its depths reach {farthest:.3g}, which depth_scale {camera.depth_scale:g} makes "
                f"{farthest * frame.mm_per_count:.3g} mm; if they are metres, give a camera file with depth_scale 1"
            )
    return frame


@contextmanager
def naming(name: Path | str) -> Iterator[None]:
    try:
        yield
    except ScanError as error:
        raise ScanError(f"{printable(name)}: {error}") from error
    except OSError as error:
        raise ScanError(f"{printable(name)}: {error.strerror}; check the path and its permissions") from error


def printable(name: Path | str) -> str:
    """A path that JSON and terminals can carry, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
