"""XYZ, ASC, PTS, CSV and TXT: a point on each line, unless the file is a matrix."""

import io
import re
from array import array
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.io.formats import Stored
from trt3dad.io.formats.cells import MM_PER_HEADER_UNIT, SUMMARY, is_comment, parse, split
from trt3dad.io.formats.matrix import read_matrix
from trt3dad.io.formats.matrix_layout import find_matrix
from trt3dad.io.formats.reading import as_text, bytes_left, check_count, cut_short, load_columns
from trt3dad.io.formats.table_layout import Layout, find_layout
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.scan import MAX_POINTS, PointCloud

_SAMPLE_LINES = 400
_MAX_LINE_CHARACTERS = 4096
_NONZERO = re.compile(r"[1-9]\d*")
_BLOCK_CHARACTERS = 1 << 20


def probe(file: IO[bytes]) -> None:
    text = as_text(file)
    if not find_matrix(text):
        _sample(text)


def read(file: IO[bytes]) -> Stored:
    _check_line_count(file)
    has_summary = _ends_in_summary(file)
    text = as_text(file)
    if matrix := find_matrix(text):
        return read_matrix(text, matrix)
    preamble, layout = _sample(text)
    points, declared = None if has_summary else _read_regular(text, layout), 0
    if points is None:
        points, declared = _read_irregular(text, layout, preamble)
    # A count, as PTS has, is the line just above the points or their names.
    counts = [line.strip(' \t\n,;"') for line in preamble if line.strip()][-2:]
    declared += next((int(count) for count in reversed(counts) if count.isdecimal()), 0)
    if len(points) < declared:
        raise cut_short(declared, len(points))
    if layout.maybe_numbered:
        points = np.ascontiguousarray(points[:, 1:] if (np.diff(points[:, 0]) >= 1).all() else points[:, :3])
    if layout.unit in (None, "m", "mm"):
        return PointCloud(points, layout.unit)  # type: ignore[arg-type]
    return PointCloud(points * MM_PER_HEADER_UNIT[layout.unit], "mm")


def _check_line_count(file: IO[bytes]) -> None:
    if bytes_left(file) > 6 * MAX_POINTS:
        lines = sum(block.count(b"\n") for block in iter(lambda: file.read(_BLOCK_CHARACTERS), b""))
        file.seek(0)
        if lines > MAX_POINTS + _SAMPLE_LINES:
            check_count(lines, "lines")


def _ends_in_summary(file: IO[bytes]) -> bool:
    file.seek(max(bytes_left(file) - 1024, 0))
    tail = file.read().replace(b"\0", b"").decode("latin-1")
    file.seek(0)
    return any(map(SUMMARY.match, tail.splitlines()))


def _sample(text: io.TextIOWrapper) -> tuple[list[str], Layout]:
    """The lines before the first point, and the layout."""
    text.seek(0)
    lines = iter(lambda: text.readline(_MAX_LINE_CHARACTERS), "")
    top = list(islice(lines, _SAMPLE_LINES))
    if any(len(line) == _MAX_LINE_CHARACTERS for line in top):
        raise ScanError(f"it has lines of over {_MAX_LINE_CHARACTERS:,} characters; save one point on each line")
    # An organised scan may begin with thousands of points without data, which say nothing about the layout.
    telling = (line for line in islice(lines, 1 << 20) if len(_NONZERO.findall(line)) >= 3)
    later = [] if sum(len(_NONZERO.findall(line)) >= 3 for line in top) > 100 else list(islice(telling, 100))
    layout = find_layout([line.rstrip("\n") for line in top + later])
    return top[: layout.first_row], replace(layout, first_row=min(layout.first_row, len(top)))


def _read_regular(text: io.TextIOWrapper, layout: Layout) -> Array | None:
    """At numpy's speed, or None at anything but plain numbers."""
    text.seek(0)
    lines: Iterable[str] = text
    if layout.decimal_mark == layout.delimiter:
        return None
    if layout.decimal_mark == ",":  # points then mark thousands, which numpy must not take for decimals
        blocks = iter(lambda: text.read(_BLOCK_CHARACTERS) + text.readline(), "")
        swapped = (block.replace(".", "?").replace(",", ".").removesuffix("\n").split("\n") for block in blocks)
        lines = chain.from_iterable(swapped)
    try:
        return load_columns(lines, layout.columns, delimiter=layout.delimiter, skiprows=layout.first_row, quotechar='"')
    except ValueError:
        return None


def _read_irregular(text: io.TextIOWrapper, layout: Layout, preamble: list[str]) -> tuple[Array, int]:
    """Line by line, past comments, empty rows, repeated headers and a footer. Also sums PTS's further counts."""
    values, declared, repeated = array("d"), 0, {line.strip() for line in preamble}
    footer: ScanError | None = None
    text.seek(0)
    for number, line in islice(enumerate(text, 1), layout.first_row, None):
        cells = split(line, layout.delimiter)
        if not any(cells) or is_comment(line) or SUMMARY.match(line):
            continue
        if len(cells) == 1 and cells[0].isdecimal():
            declared += int(cells[0])
            continue
        try:
            point = [parse(cells[column], layout.decimal_mark) for column in layout.columns]
        except (ValueError, IndexError):
            shown = line.strip()[:60]
            error = ScanError(f"line {number:,} is cut short or not a point: '{shown}'; mend it or export it again")
            if line.strip() in repeated or shown == "\x1a":
                continue
            if not re.match(r"\W*[^\W\d]{2}", shown):
                raise error from None
            footer = footer or error
            continue
        if footer:  # words between points
            raise footer
        values.extend(point)
    return np.array(values).reshape(-1, len(layout.columns)), declared
