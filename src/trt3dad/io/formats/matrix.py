"""Reads a text matrix of heights or depths, with the steps that it states."""

import io
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from trt3dad.errors import ScanError
from trt3dad.io.formats import MAX_CHANNELS, Stored, UnscaledImage
from trt3dad.io.formats.cells import MM_PER_HEADER_UNIT, SUMMARY, is_comment, is_value, parse, shared_unit, split, words
from trt3dad.io.formats.matrix_layout import BLANK, CORNER, Matrix, is_wide_row, numbered_lines
from trt3dad.io.formats.reading import check_count, cut_short, load_columns
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import OrthographicCamera
from trt3dad.runtime.scan import HeightMap

_BLOCK_CHARACTERS = 1 << 20
_WORD = re.compile(r"\W*[^\W\d]{2}")
_UNEVEN = 0.2  # in steps; text rounds its positions


def read_matrix(text: io.TextIOWrapper, matrix: Matrix) -> Stored:
    stated = matrix.stated
    check_count(int(stated.get("nrows", 0) * stated.get("ncols", 0)), "cells")
    x, y, values = _split_axes(_read_values(text, matrix), matrix)
    if len(values) < stated.get("nrows", 0):
        raise cut_short(int(stated["nrows"]), len(values), "rows")
    if values.shape[1] != stated.get("ncols", values.shape[1]):
        raise ScanError(f"it declares {stated['ncols']:g} columns and has {values.shape[1]}; export it again")
    if min(values.shape) <= MAX_CHANNELS:
        raise ScanError(
            f"its numbers form a matrix of {len(values)} by {values.shape[1]}; "
            f"save one point on each line, or a matrix of over {MAX_CHANNELS} each way"
        )
    heights = np.ascontiguousarray(values, np.float32)
    if "cellsize" in stated or "dx" in stated:
        grid = {f"{axis}_step_mm": stated.get(f"d{axis}", stated.get("cellsize")) for axis in "xy"}
        grid |= {"z_step_mm": 1, "no_data": stated.get("nodata_value")}
    elif x is not None and y is not None:
        mm = MM_PER_HEADER_UNIT[shared_unit([words(matrix.corner or "")]) or "mm"]
        grid = {**_steps("x", x * mm), **_steps("y", y * mm), "z_step_mm": mm}
    else:
        return UnscaledImage(heights)
    return HeightMap(heights, OrthographicCamera.model_validate(grid))


def _split_axes(values: Array, matrix: Matrix) -> tuple[Array | None, Array | None, Array]:
    """x and y if it gives both, and the heights. A first row or column that steps evenly is no measurement."""
    if matrix.corner and CORNER.match(matrix.corner):
        width = len(np.trim_zeros(np.isfinite(values[0]), "b"))
        return values[0, 1:width], values[1:, 0], values[1:, 1:width]
    if _is_even(values[first := np.isfinite(values).any(axis=1).argmax(), 1:]):
        values = values[first:]
    if min(values.shape) <= MAX_CHANNELS:
        return None, None, values
    has_corner = np.isnan(values[0, 0])
    top = int(_is_even(values[0, 1:]) and (has_corner or not _is_even(values[1, 1:])))
    left = int(_is_even(values[1:, 0]) and (has_corner or not _is_even(values[1:, 1])))
    x, y, values = values[0, 1:], values[1:, 0], values[top:, left:]
    only_numbered = (np.diff(x) == 1).all() and (np.diff(y) == 1).all()
    return (x, y, values) if top and left and not only_numbered else (None, None, values)


def _is_even(values: Array) -> bool:
    if len(values) < 2:
        return False
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return bool(np.abs(values - even).max() < _UNEVEN * abs(step))


def _steps(name: str, positions_mm: Array) -> dict[str, float]:
    if not _is_even(positions_mm):
        raise ScanError(f"its {name} positions are not evenly spaced; export it with uniform spacing, or as points")
    step_mm, offset_mm = np.polyfit(np.arange(len(positions_mm)), positions_mm, 1).tolist()
    return {f"{name}_step_mm": float(f"{step_mm:.7g}"), f"{name}_offset_mm": round(offset_mm, 6)}


def _read_values(text: io.TextIOWrapper, matrix: Matrix) -> Array:
    rows, blocks, count = _rows(text, matrix), list[Array](), 0
    while first := next(rows, None):
        block = [first, *islice(rows, _BLOCK_CHARACTERS // (len(first[1]) + 1))]
        blocks.append(_parse_rows(block, matrix, blocks[0].shape[1] if blocks else None))
        check_count(count := count + blocks[-1].size, "cells")
    return np.concatenate(blocks)


def _rows(text: io.TextIOWrapper, matrix: Matrix) -> Iterator[tuple[int, str]]:
    """The matrix's own lines, which end at a line of words."""
    delimiter, lines = matrix.delimiter, islice(numbered_lines(text), matrix.first_line - 1, None)
    for number, line in lines:
        line = line.rstrip("\n\x1a")
        first_cell = (line.split(delimiter, 1) or [""])[0]
        if number == matrix.first_line and matrix.corner:
            yield number, line.replace(first_cell, "nan", 1)
        elif not line.strip(BLANK):
            if delimiter and delimiter in line and not matrix.corner:  # a profile without data
                yield number, line
        elif is_comment(line) or SUMMARY.match(line):
            continue
        elif CORNER.match(line):
            raise _second_matrix(number)
        elif _WORD.match(first_cell) and not is_value(first_cell.strip(BLANK)) and not is_wide_row(line):
            _check_rest(number, line, lines)
        else:
            yield number, line


def _check_rest(number: int, closing: str, lines: Iterator[tuple[int, str]]) -> None:
    """Other sections may follow `End`, and intensities their title. More heights may not."""
    is_closed, previous = bool(re.match(r"\W*(end\b|intensit)", closing, re.IGNORECASE)), closing
    for later, line in lines:
        if CORNER.match(line) and "intensit" not in previous.lower():
            raise _second_matrix(later)
        if not is_closed and line.strip(BLANK) and not _WORD.match(line):
            raise _bad_row(number, closing, "stands between rows of numbers")
        previous = line if line.strip(BLANK) else previous


def _parse_rows(rows: list[tuple[int, str]], matrix: Matrix, width: int | None) -> Array:
    """At numpy's speed if the numbers are plain, and otherwise cell by cell."""
    delimiter, mark = matrix.delimiter, matrix.decimal_mark
    try:
        values = load_columns((_plain(line, delimiter, mark) for _, line in rows), None, delimiter=delimiter)
        if width in (None, values.shape[1]):
            return values
    except ValueError:
        pass
    parsed = []
    for number, line in rows:
        cells = split(line, delimiter)
        if len(cells) != (width := width or len(cells)):
            raise _bad_row(number, line, f"is cut short or damaged: it has {len(cells):,} cells, not {width:,}")
        row: list[float] = []
        for cell in cells:
            try:
                row.append(parse(cell, mark))
            except ValueError:
                raise _bad_row(number, cell, f"has a cell that is no number, in column {len(row) + 1:,}") from None
        parsed.append(row)
    return np.array(parsed)


def _plain(line: str, delimiter: str | None, mark: str) -> str:
    """With decimal points, and NaN in empty cells."""
    if mark == ",":  # points then mark thousands, which numpy must not take for decimals
        line = line.replace(".", "?") if delimiter == "," else line.replace(".", "?").replace(",", ".")
    if delimiter is None:
        return line
    empty, filled = 2 * delimiter, f"{delimiter}nan{delimiter}"
    padded = f"{delimiter}{line}{delimiter}"
    return padded.replace(empty, filled).replace(empty, filled)[1:-1] if empty in padded else line


def _bad_row(number: int, line: str, fault: str) -> ScanError:
    return ScanError(f"line {number:,} {fault}: '{line.strip()[:60]}'; mend it or export it again")


def _second_matrix(number: int) -> ScanError:
    return ScanError(f"a second matrix begins at line {number:,}; export one part a file")
