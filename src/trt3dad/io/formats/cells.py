"""The cells of a text table, and the numbers in them as people and spreadsheets write them."""

import csv
import re
import unicodedata

import numpy as np

from trt3dad.errors import ScanError

NO_DATA = re.compile(r"[-+]?(nan(\(\w*\))?|inf(inity)?|1[.,]#\w+)|#?n/?a|null|none|#[\w/]+[!?]|", re.IGNORECASE)
MM_PER_HEADER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001, "µm": 0.001, "μm": 0.001, "inch": 25.4}

_NUMBER = re.compile(r"[-+−]?(\d{1,3}([ '\u2019\xa0\u202f]\d{3})+|\d+|(?=[.,]\d))([.,]\d+)*\.?([ed][-+]?\d+)?", re.I)
_GROUPED = {mark: re.compile(rf"[-+−]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
SUMMARY = re.compile(r"[\s,;\"]*((grand |sub)?totals?|sum|mean|average|median|min|max|std)\b", re.IGNORECASE)
_PLAIN_DIGITS = str.maketrans("−dD", "-ee", " '\u2019\xa0\u202f")


def split(line: str, delimiter: str | None) -> list[str]:
    line = unicodedata.normalize("NFKC", line)
    if delimiter is None:
        return [cell.strip('"') for cell in line.split()]
    quoted = '"' in line
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if quoted else line.split(delimiter)
    return [cell.strip() for cell in cells]


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "%", "!")) and not re.match(r"\s*#(N/A|[A-Z/0]+[!?])", line)


def _is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether it is a number, or stands for none."""
    return _is_number(cell) or bool(NO_DATA.fullmatch(cell))


def parse(cell: str, mark: str) -> float:
    grouping = "." if mark == "," else ","
    try:
        if grouping in cell and not re.fullmatch(rf"\D?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{mark}]\d*)?", cell):
            raise ValueError(cell)
        return float(cell.translate(_PLAIN_DIGITS).replace(grouping, "").replace(",", "."))
    except ValueError:
        if NO_DATA.fullmatch(cell):
            return np.nan
        raise


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"[(\[]in[)\]]", " inch", name.lower()))


def shared_unit(words_by_column: list[list[str]]) -> str | None:
    units = {word for column in words_by_column for word in column if word in MM_PER_HEADER_UNIT}
    if len(units) > 1:
        raise ScanError(f"its columns are in different units ({', '.join(sorted(units))}); export x, y and z in one")
    return units.pop() if units else None


def refuse_split_decimals(body: list[list[str]]) -> None:
    """In `0,012,1,5,2,25` every second cell is a fraction, which a leading zero or a "-0" gives away."""
    whole = all(cell.lstrip("-").isdecimal() for row in body for cell in row if cell)
    if whole and len(body[0]) > 3 and any(re.fullmatch(r"0\d+|-0", cell) for row in body for cell in row[1:]):
        raise commas_twice()


def commas_twice() -> ScanError:
    return ScanError("commas seem to mark both columns and decimals; save it with semicolons or with decimal points")


def decimal_mark(cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell]
    if not with_comma:
        return "."
    for cell in with_comma:
        if "." in cell:
            return max(".,", key=cell.rfind)
    if not all(_GROUPED[","].fullmatch(cell) for cell in with_comma):
        return ","
    if any("." in cell or cell.count(",") > 1 for cell in cells):
        return "."
    if sum(cell.lstrip("-").isdecimal() and cell != "0" for cell in cells) > len(cells) // 10:
        raise ScanError(f"the comma in '{with_comma[0]}' may mark decimals or thousands; save it with decimal points")
    return ","
