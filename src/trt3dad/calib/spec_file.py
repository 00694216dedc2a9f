"""The specification as TOML."""

import bisect
import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from tomlkit.exceptions import ParseError, TOMLKitError

from trt3dad.errors import SpecError
from trt3dad.io.scans import printable
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.measure.spec import Dimension, FeatureSpec, Spec, Zone

_MOST_BYTES = 1 << 17
_HEAD = """\
# Lengths are millimetres in the part's frame. Change a number to state it, then apply this file with:
#   trt3dad calib --add-to BANK --spec THIS_FILE --out BANK
# What is left as it is, or left out, stays learned from the good parts.
"""
_ZONE_HINT = """
# [zones.serial_number]
# box_mm = [10, 20, -1, 40, 30, 4]  # xmin, ymin, zmin, xmax, ymax, zmax
# ignore = true                     # or defect_depth_mm, defect_area_mm2
"""
_SYNTAX = "numbers are written as 0.3, with no unit or ±, and words in straight quotes"
_EXAMPLES = {
    "at_mm": "at_mm = [-50.0, 25.0, 3.0]",
    "box_mm": "box_mm = [10, 20, -1, 40, 30, 4]",
    "kind": 'kind = "hole"',
    "ignore": "ignore = true",
    "features": "[features.hole_1]",
    "zones": "[zones.serial_number]",
}


def read_spec(path: Path | str) -> Spec:
    name = printable(path)
    try:
        if not Path(path).is_file():
            raise SpecError(f"there is no specification at {name}; make one with: trt3dad spec BANK > part.toml")
        with Path(path).open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise SpecError(f"{name}: {error.strerror}; check the path and its permissions") from error
    if len(data) > _MOST_BYTES:
        raise SpecError(f"{name} is over {_MOST_BYTES:,} bytes, so it is no specification; see trt3dad spec")
    return parse_spec(data.decode(json.detect_encoding(data), "replace"), name)  # PowerShell's > writes UTF-16


def parse_spec(text: str, name: str = "the specification") -> Spec:
    text = "\n".join(text.splitlines())
    try:
        values = tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        cause = str(error).partition(" at line ")[0].rstrip(".")
        twice = "already exists" in cause or "Redefinition" in cause
        line = error.line if isinstance(error, ParseError) and not twice else _first_line(text, None)
        raise SpecError(f"{name}, line {line}: {cause}; {'give each name once' if twice else _SYNTAX}") from error
    if not values:
        raise SpecError(f"{name} is empty; make one with: trt3dad spec BANK > part.toml")
    with _pointing_into(name, text):
        spec = spec_from(values)
    spec._source = name, text
    return spec


def spec_from(values: Mapping[str, Any]) -> Spec:
    try:
        return Spec.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = tuple(step for step in fault["loc"] if isinstance(step, str) and step != "[key]")
        raise SpecError(_explained(key, fault), key) from error


@contextmanager
def with_lines(spec: Spec) -> Iterator[None]:
    """Gives a fault that is found while the specification is applied its file and line."""
    with _pointing_into(*spec._source):
        yield


def format_spec(drawing: Drawing) -> str:
    document = tomlkit.document()
    for section, entries in drawing.spec().model_dump(exclude_none=True).items():
        tables = tomlkit.table(is_super_table=True)
        for name, entry in entries.items():
            tables[name] = tomlkit.table()
            for key, value in entry.items():
                if isinstance(value, dict):
                    limit, numbers = drawing.callouts[name].limits[key], tomlkit.inline_table()
                    numbers.update(value)
                    origin = "stated" if limit.stated else "learned"
                    value = numbers.comment(f"{origin}; repeats to {limit.repeatability_mm:.2g}")
                tables[name][key] = value
        if entries:
            document[section] = tables
    return f"{_HEAD}\n{tomlkit.dumps(document)}{'' if drawing.zones else _ZONE_HINT}"


def _explained(key: tuple[str, ...], fault: ErrorDetails) -> str:
    where, last = ".".join(key[1:] or key), key[-1]
    if fault["type"] == "extra_forbidden":
        model = Spec if len(key) == 1 else Zone if key[0] == "zones" else FeatureSpec if len(key) == 3 else Dimension
        close = difflib.get_close_matches(last.lower(), model.model_fields, 1, cutoff=0.65)
        return f"{where} is unknown; " + (f"write {close[0]}" if close else f"use {', '.join(model.model_fields)}")
    if fault["type"] == "value_error":
        return f"{where}: {fault['ctx']['error']}"
    if "[key]" in fault["loc"]:
        return f"the name {last[:70]!r} cannot be used; give it 1 to 64 printable characters"
    if len(key) == 2:
        example = f"[{key[0]}.NAME], with its entries on the lines below"
    else:
        number = "0.3" if last.endswith(("_mm", "_mm2")) else "{ tolerance_mm = 0.3 }"
        example = _EXAMPLES.get(last, f"{last} = {number}")
    cause = "Input should be a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
    return f"{where}: {cause[0].lower()}{cause[1:]}; write it as in {example}"


@contextmanager
def _pointing_into(name: str, text: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        if not text:
            raise
        raise SpecError(f"{name}, line {_first_line(text, error.key)}: {error}", error.key) from error


def _first_line(text: str, key: Sequence[str] | None) -> int:
    """The line that completes as much of the key as the text has; with no key, the line that spoils the text.

    tomlkit keeps no line numbers, so this bisects on the number of lines that it is given.
    """
    lines = text.split("\n")

    def depth(count: int) -> int:
        for end in range(count, min(count + 12, len(lines) + 1)):  # an array may run over several lines
            try:
                node = tomlkit.parse("\n".join(lines[:end])).unwrap()
            except TOMLKitError:
                continue
            found = 0
            while key and found < len(key) and isinstance(node, dict) and key[found] in node:
                node, found = node[key[found]], found + 1
            return found
        return 1

    return max(bisect.bisect_left(range(len(lines)), depth(len(lines)), key=depth), 1)
