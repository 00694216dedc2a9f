r"""Recognises a text matrix, one profile a line: bare, under a `Y\X` line, or under ESRI's header."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from trt3dad.errors import ScanError
from trt3dad.io.formats import MAX_CHANNELS
from trt3dad.io.formats.cells import decimal_mark, is_comment, is_value, refuse_split_decimals, split
from trt3dad.io.formats.table_layout import axis_named

MAX_LINE_CHARACTERS = 1 << 20
CORNER = re.compile(r'[\s"]*y\s*[\\/]\s*x\b', re.IGNORECASE)
BLANK = ' \t\n,;|"\x1a'
_TOP_LINES, _TOP_CHARACTERS, _SAMPLE_CELLS = 400, 1 << 19, 1000
_ESRI_LINE = re.compile(r'[\s"]*(ncols|nrows|cellsize|dx|dy|nodata_value)[\s,;"]+([-+]?[\d.,]*\d(e[-+]?\d+)?)\W*$')
_GOCATOR_KEYS = {"row count": "nrows", "column count": "ncols"}


@dataclass(frozen=True)
class Matrix:
    delimiter: str | None
    decimal_mark: str
    first_line: int
    """Counted from 1. It may hold the columns' positions."""
    corner: str | None
    """The words in its first cell, if it has any."""
    stated: dict[str, float]
    """What the lines above it declare, under ESRI's names."""


def find_matrix(text: io.TextIOWrapper) -> Matrix | None:
    r"""A matrix begins at `Y\X`, or has more than `MAX_CHANNELS` columns of numbers that no names explain."""
    top, characters = [], 0
    for number, line in islice(((n, line) for n, line in numbered_lines(text) if line.strip(BLANK)), _TOP_LINES):
        top.append((number, line))
        if (characters := characters + len(line)) > _TOP_CHARACTERS:
            break
    lines = [line for _, line in top]
    start = next((at for at, line in enumerate(lines) if CORNER.match(line)), None)
    start = _gocator_start(lines) if start is None else start
    if start is None:
        start = next((at for at, line in enumerate(lines) if is_wide_row(line)), None)
        if start is None or any(map(_names_columns, lines[:start])):
            return None
    delimiter = _delimiter(lines[start])
    cells = (cell for line in reversed(lines[start:]) if not is_comment(line) for cell in split(line, delimiter))
    sample = list(islice((cell for cell in cells if cell and is_value(cell)), _SAMPLE_CELLS))
    if delimiter == ",":
        refuse_split_decimals([sample])
    first_cell = split(lines[start], delimiter)[0]
    corner = None if is_value(first_cell) or re.search(r"\d", first_cell) else first_cell
    first_line = top[start][0] if corner else top[start - 1][0] + 1 if start else 1  # empty profiles may come first
    return Matrix(delimiter, decimal_mark(sample), first_line, corner, _stated(lines[:start], delimiter))


def _gocator_start(lines: list[str]) -> int | None:
    """A surface's rows follow its counts, whatever stands in their corner."""
    for at, line in enumerate(lines[:-2]):
        keys = line[:_SAMPLE_CELLS].lower()
        if "column count" in keys and "frame count" in keys:
            raise ScanError("it is a Gocator export of single profiles; export in Surface mode, with uniform spacing")
        if all(key in keys for key in _GOCATOR_KEYS) and is_wide_row(lines[at + 2]):
            return at + 2
    return None


def numbered_lines(text: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    text.seek(0)
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise ScanError(f"it has lines of over {MAX_LINE_CHARACTERS:,} characters; save one profile on each line")
        yield number, line


def _delimiter(line: str) -> str | None:
    """None is any white space. Commas come last, since they may be decimal marks."""
    for mark in ";\t|":
        if mark in line:
            return mark
    return None if "," not in line or re.search(r'[\d"] +[-+\d".]', line) else ","


def is_wide_row(line: str) -> bool:
    """Also true of a damaged row, which must be reported. Empty cells at its end do not make a row wide."""
    delimiter = _delimiter(line)
    if is_comment(line) or len(line.rstrip(BLANK).split(delimiter, MAX_CHANNELS)) <= MAX_CHANNELS:
        return False
    filled = [cell for cell in split(line, delimiter) if cell][:_SAMPLE_CELLS]
    return 2 * sum(is_value(cell.strip("()-")) for cell in filled) > len(filled)


def _names_columns(line: str) -> bool:
    """Whether a line is a table's names. `V1 V2 V3` only numbers a matrix's columns."""
    names = [cell for cell in split(line.lstrip("#/ "), _delimiter(line))[:_SAMPLE_CELLS] if not is_value(cell)]
    many = len(names) > MAX_CHANNELS and len({re.sub(r"[-\d.,]+", "", name) for name in names[1:]}) > 1
    return many or set(map(axis_named, names[:MAX_CHANNELS])) >= set("xyz")


def _stated(above: list[str], delimiter: str | None) -> dict[str, float]:
    """ESRI has a key and a value on each line. Gocator has a line of keys, and one of values, just above the matrix."""
    entries = {match[1]: match[2].replace(",", ".") for line in above if (match := _ESRI_LINE.match(line.lower()))}
    if len(above) > 1:
        keyed = zip(split(above[-2].lower(), delimiter), split(above[-1], delimiter), strict=False)
        entries |= {_GOCATOR_KEYS[key]: value for key, value in keyed if key in _GOCATOR_KEYS}
    return {key: float(value) for key, value in entries.items()}
