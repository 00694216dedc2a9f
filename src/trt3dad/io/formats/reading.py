"""What all readers share: the limits, and taking no memory on a header's word alone."""

import io
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.scan import MAX_POINTS

MAX_FILE_BYTES = 2 << 30
MAX_FACES = 2 * MAX_POINTS
MAX_HEADER_BYTES = 1 << 20


def check_count(count: int, what: str = "points", limit: int = MAX_POINTS) -> None:
    if count < 0:
        raise ScanError(f"it declares {count:,} {what}; export it again")
    if count > limit:
        raise ScanError(f"it has {count:,} {what} and the limit is {limit:,}; crop or subsample it")


def cut_short(declared: int, found: int | None, what: str = "points") -> ScanError:
    held = "is too small to hold them" if found is None else f"ends after {found:,}"
    return ScanError(f"it is cut short: it declares {declared:,} {what} and {held}; copy or export it again")


def bytes_left(file: IO[bytes]) -> int:
    here = file.tell()
    end = file.seek(0, io.SEEK_END)
    file.seek(here)
    return end - here


def header_lines(file: IO[bytes]) -> Iterator[list[str]]:
    """The words of each line that has any, leaving the file just after that line."""
    while file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES)).endswith(b"\n"):
        if words := line.decode("utf-8-sig", "replace").split():
            yield words
    raise ScanError("it is cut short or of another format: its header never ends; copy or export it again")


def read_records(file: IO[bytes], dtype: np.dtype[Any], count: int, what: str = "points") -> Array:
    if count * dtype.itemsize > (left := bytes_left(file)):
        raise cut_short(count, left // dtype.itemsize, what)
    raw = np.empty(count * dtype.itemsize, np.uint8)
    if (read := file.readinto(raw.data)) < len(raw):  # type: ignore[attr-defined]
        raise cut_short(count, read // dtype.itemsize, what)
    return raw.view(dtype)


def as_text(file: IO[bytes]) -> io.TextIOWrapper:
    """The rest of the file, decoded by its byte-order mark. Closing or dropping the result closes the file."""
    here = file.tell()
    encoding = json.detect_encoding(file.read(4))
    file.seek(here)
    return io.TextIOWrapper(file, encoding, errors="replace")


def load_columns(lines: Iterable[str], columns: Sequence[int] | None, **options: Any) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about blank rows
        return np.loadtxt(lines, usecols=columns, ndmin=2, comments=None, **options)


def read_text_points(text: io.TextIOWrapper, count: int, columns: Sequence[int], size_bytes: int) -> Array:
    """Rows that a header has announced. They are read as float64, whatever type it declares."""
    if count * 6 > size_bytes + 1:
        raise cut_short(count, None)
    try:
        points = load_columns(text, columns, max_rows=count)
    except ValueError as error:
        cause = "it is cut short in its last row" if not text.read(1) else "a row of points is damaged"
        raise ScanError(f"{cause} ({error}); copy or export it again") from error
    if len(points) < count:
        raise cut_short(count, len(points))
    return points


def axis_columns(names: Sequence[str]) -> list[int]:
    lowered = [name.lower() for name in names]
    if any(lowered.count(axis) != 1 for axis in "xyz"):
        raise ScanError(f"its points need one x, y and z each, and have: {' '.join(names)[:200]}; export it with them")
    return [lowered.index(axis) for axis in "xyz"]


def record_points(records: Array) -> Array:
    """The x, y and z fields of a structured array, as (..., 3)."""
    names = records.dtype.names or ()
    fields = [records[names[column]] for column in axis_columns(names)]
    if len(names) == 3 and records.dtype == np.dtype([(axis, fields[0].dtype) for axis in "xyz"]):
        return native_floats(records[..., None].view(fields[0].dtype))
    return native_floats(np.stack(fields, axis=-1))


def native_floats(points: Array) -> Array:
    """float32 where that holds the values exactly, and otherwise float64."""
    if points.dtype.kind not in "fiu":
        raise ScanError(f"its coordinates are {points.dtype}, not real numbers; save them as floats")
    return np.ascontiguousarray(points, np.float32 if np.can_cast(points.dtype, np.float32) else np.float64)
