"""Works out, from the top of a text table, how it is written and where its x, y and z are."""

import re
from collections import Counter
from dataclasses import dataclass

from trt3dad.errors import ScanError
from trt3dad.io.formats import NotAScanError
from trt3dad.io.formats.cells import (
    MM_PER_HEADER_UNIT,
    commas_twice,
    decimal_mark,
    is_comment,
    is_value,
    refuse_split_decimals,
    shared_unit,
    split,
    words,
)

_DELIMITERS = (";", "\t", "|", ",", None)  # None is any white space
_AXIS = re.compile(r"(?:p|pt|pos|point|coord|position|vertex)?([xyz])(?:pos|coord|coordinate)?")
_AXIS_SYNONYMS = {"easting": "x", "northing": "y", "elevation": "z", "points0": "x", "points1": "y", "points2": "z"}
_FILLERS = {"axis", "value", "in", "field", *MM_PER_HEADER_UNIT}


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    decimal_mark: str
    first_row: int
    """How many lines come before the first point."""
    columns: tuple[int, ...]
    """Of x, y and z."""
    unit: str | None
    maybe_numbered: bool
    """The columns have no names, and the first one counts the rows so far."""


def find_layout(lines: list[str]) -> Layout:
    filled = [line for line in lines if line.strip(" \t,;")]
    delimiter = max(_DELIMITERS, key=lambda candidate: _rows_of_numbers(filled[-40:], candidate))
    rows = [[] if is_comment(line) else split(line, delimiter) for line in lines]
    numeric = [_numeric_columns(cells) for cells in rows]
    shapes = Counter(columns for columns in reversed(numeric) if len(columns) >= 3)
    if not shapes:
        raise _no_table(filled)
    usual = shapes.most_common(1)[0][0]
    body = [cells for cells, columns in zip(rows, numeric, strict=True) if columns == usual]
    top = numeric.index(usual)
    names, header_row = _find_names(lines[:top], delimiter, body)
    columns = _named_columns(names) if names else usual[:3]
    first_row = next((row for row in range(header_row + 1, top) if _is_point(rows[row], columns)), top)
    if delimiter == "," and not names:
        refuse_split_decimals(body)
    cells = [row[column] for row in rows[first_row:] if _is_point(row, columns) for column in columns]
    units = [[*words(names[column])] for column in columns] if names else []
    unit = shared_unit(units) or shared_unit([words(" ".join(lines[header_row + 1 : first_row]))] if names else [])
    numbered = not names and len(usual) > 3 and _counts_rows([row[usual[0]] for row in body])
    return Layout(delimiter, decimal_mark(cells), first_row, usual[:4] if numbered else columns, unit, numbered)


def _numeric_columns(cells: list[str]) -> tuple[int, ...]:
    return tuple(at for at, cell in enumerate(cells) if cell and is_value(cell))


def _rows_of_numbers(lines: list[str], delimiter: str | None) -> int:
    return sum(
        len(_numeric_columns(split(line, delimiter))) >= 3 for line in lines if delimiter is None or delimiter in line
    )


def _is_point(cells: list[str], columns: tuple[int, ...]) -> bool:
    """Also true of a damaged point, which must be reported rather than passed over as a title."""
    values = [cells[column] for column in columns if column < len(cells)]
    if len(values) < 3 or not any(map(str.isalnum, "".join(values))):
        return len(values) == 3 and cells[0].isdecimal()  # pandas writes a point without data as its number alone
    readable = sum(is_value(cell) for cell in values)
    return readable == 3 or not any(map(str.isalpha, "".join(values))) or sum("." in cell for cell in values) == 3


def axis_named(name: str) -> str | None:
    core = "".join(word for word in words(name) if word not in _FILLERS)
    return match[1] if (match := _AXIS.fullmatch(core)) else _AXIS_SYNONYMS.get(core)


def _find_names(preamble: list[str], delimiter: str | None, body: list[list[str]]) -> tuple[list[str], int]:
    """The name of each column and the line that gives them, or no names and -1."""
    width = len(body[0])
    for row in reversed(range(len(preamble))):
        line = re.sub(r"^\s*(#|//|%|!)+ *", "", preamble[row])
        own_delimiter = next((mark for mark in (delimiter, ",", ";") if mark and mark in line), None)
        names = split(line if own_delimiter else re.sub(r"\s(?=[(\[])", "_", line), own_delimiter)
        axes = [axis_named(name) for name in names]
        if len(set(axes) - {None}) < 2:
            continue
        if len(names) > width and not axes[0] and not own_delimiter:  # as in "FIELDS x y z"
            names = names[-width:]
        elif len(names) == width - 1 and _counts_rows([cells[0] for cells in body]):  # as R writes row names
            names = ["", *names]
        elif delimiter == "," and len(names) < sum(map(bool, body[0])) and not any("." in cell for cell in body[0]):
            raise commas_twice()
        return names, row
    last = next((split(line, delimiter) for line in reversed(preamble) if line.strip()), [])
    is_header = delimiter and len(last) == width and all(last[1:]) and not _numeric_columns(last)
    if is_header and len(_numeric_columns(body[0])) > 3:
        raise NotAScanError(f"none of its columns ({', '.join(last)[:200]}) is named x, y or z; name them so")
    return [], -1


def _named_columns(names: list[str]) -> tuple[int, ...]:
    axes = [axis_named(name) for name in names]
    if any(axes.count(axis) != 1 for axis in "xyz"):
        raise ScanError(f"it needs one column each named x, y and z, and has: {', '.join(names)[:200]}; rename them")
    return tuple(axes.index(axis) for axis in "xyz")


def _counts_rows(cells: list[str]) -> bool:
    return len(cells) > 3 and cells[0].isdecimal() and cells == [str(int(cells[0]) + at) for at in range(len(cells))]


def _no_table(lines: list[str]) -> ScanError:
    """Prose is some other file. Anything else may be a scan that went wrong, and must not be passed over."""
    text = "\n".join(lines)
    if not text.strip():
        return ScanError("it is empty; export it again")
    message = "it has no rows of x, y and z; save three numbers a line"
    is_prose = "\0" not in text and sum(map(str.isalpha, text)) > max(sum(map(str.isdigit, text)), text.count("\ufffd"))
    has_header = any(
        {"x", "y"} <= set(map(axis_named, re.split(r"[\s,;|]+", line)[:16])) for line in lines[-1:] + lines[:1]
    )
    return NotAScanError(message) if is_prose and not has_header else ScanError(message)
