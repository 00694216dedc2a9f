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
from trt3dad.io.formats import DepthImage, NotAScanError, Stored
from trt3dad.io.formats.reading import MAX_FILE_BYTES, bytes_left, check_count
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.camera import AnyCamera, OrthographicCamera
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan

READERS = {
    **{f".{name}": name for name in ("ply", "pcd", "stl", "obj", "off", "npy", "npz", "png", "tiff")},
    ".tif": "tiff",
    **{".glb": "glb", ".3mf": "threemf", ".step": "step", ".stp": "step"},
    **dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".asc", ".pts", ".csv", ".tsv", ".txt"), "table"),
}
"""Each extension's module in `formats`, imported when first used."""
MESH_SAMPLES = 100_000
_ALSO_OTHER_FILES = (".png", ".tif", ".tiff", ".csv", ".tsv", ".txt")
_NEAREST_PLAUSIBLE_MM = 10.0


class ScanListing(NamedTuple):
    files: list[Path]
    skipped: list[Path]


def read_scan(path: Path | str, camera: AnyCamera | None = None) -> Scan:
    """Every point of a scan file, as stored. A depth image needs `camera`; a mesh is sampled."""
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


def read_stored(path: Path | str) -> Stored:
    with naming(path), _open(Path(path)) as file:
        return _read(file, path)


def to_scan(stored: Stored, camera: AnyCamera | None) -> Scan:
    if isinstance(stored, Mesh) and len(stored.faces):
        count = max(MESH_SAMPLES, len(stored.faces) // 2)  # a scanned mesh has two faces for each measured point
        return PointCloud(stored.sample(count, np.random.default_rng(0))[0], stored.unit)
    if isinstance(stored, DepthImage):
        return _depth_frame(stored, camera)
    if isinstance(stored, Mesh) or not len(stored):
        raise ScanError("it is empty: it holds no points; export it again")
    return stored


def is_scan_file(path: Path) -> bool:
    """False only for what is plainly something else. A damaged scan is a scan, so that it gets reported."""
    suffix = path.suffix.lower()
    if suffix not in READERS or path.name.startswith(("._", "~$")) or path.is_dir():  # macOS's and Excel's side files
        return False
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
        raise ScanError(f"its extension is not that of a scan; save it as one of {' '.join(READERS)}")
    return import_module(f"trt3dad.io.formats.{READERS[suffix]}")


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


def _depth_frame(image: DepthImage, camera: AnyCamera | None) -> DepthFrame | HeightMap:
    if isinstance(camera, OrthographicCamera):
        return HeightMap(image.depth, camera)
    if camera is None:
        raise ScanError("a depth image needs its intrinsics and depth scale; give --camera FILE")
    frame = DepthFrame(image.depth, camera)
    if image.depth.dtype.kind == "f":
        # Float images are mostly in metres, even from a camera whose 16-bit images are not.
        farthest = float(image.depth.max(initial=0, where=frame.valid()))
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
