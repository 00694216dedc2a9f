"""The kernels' arguments, structs and constants, read from their source so that Python and CUDA C cannot disagree."""

import ctypes
import operator
import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trt3dad.runtime.devices.memory import Buffer, Count

KERNELS = Path(__file__).parent.parent / "kernels"

ARGUMENT_ALIGNMENT = 16

_KERNEL = re.compile(r"^(ITEM|GROUP)_KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_STRUCT = re.compile(r"^struct (\w+) \{([^{}]*)\};", re.MULTILINE)
_CONSTANT = re.compile(r"^constexpr int (\w+) = ([^;]+);", re.MULTILINE)
_ENUM = re.compile(r"^enum\b[^{;]*\{([^}]*)\}", re.MULTILINE)
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (\w+)(?:\[(\w+)\])?")
_SCALARS: dict[str, Any] = {"int": ctypes.c_int, "float": ctypes.c_float}
_ELEMENTS = {"int": "int32", "float": "float32", "Point": "float32", "uint8_t": "uint8", "uint16_t": "uint16"}
_COUNT = struct.Struct("Pi0P")


class Parameter(NamedTuple):
    ctype: Any
    code: str
    """For the `struct` module."""
    convert: Callable[[Any], Any]
    """Checks a Python value and gives what the code takes."""
    points_to: np.dtype[Any] | None = None


class Layout:
    """A struct's fields or a kernel's arguments as both devices take them: each at its natural alignment."""

    def __init__(self, name: str, parameters: dict[str, Parameter]) -> None:
        self.name, self.parameters = name, parameters
        fields = [(field, parameter.ctype) for field, parameter in parameters.items()]
        self.ctype: Any = type(name, (ctypes.Structure,), {"_fields_": fields})
        self.offsets: list[int] = [getattr(self.ctype, field).offset for field in parameters]
        codes, self.nbytes = "=", 0
        for offset, parameter in zip(self.offsets, parameters.values(), strict=True):
            codes += f"{offset - self.nbytes}x{parameter.code}"
            self.nbytes = offset + ctypes.sizeof(parameter.ctype)
        self._pack = struct.Struct(f"{codes}{-self.nbytes % ARGUMENT_ALIGNMENT}x").pack
        # Most values are buffers and whole numbers, and a frame packs hundreds: so those take no call of their own.
        numbered = list(enumerate(parameters.values()))
        self._pointers = [(n, each.points_to, each.convert) for n, each in numbered if each.points_to is not None]
        self._others = [(n, each.convert) for n, each in numbered if each.points_to is None and each.code != "i"]

    def pack(self, values: dict[str, Any]) -> bytes:
        """Padded, so that another block can follow."""
        try:
            if len(values) != len(self.parameters):
                raise TypeError(f"it takes {', '.join(self.parameters)}")
            row = list(map(values.__getitem__, self.parameters))
            for n, dtype, convert in self._pointers:
                row[n] = row[n].address if type(row[n]) is Buffer and row[n].dtype is dtype else convert(row[n])
            for n, convert in self._others:
                row[n] = convert(row[n])
            return self._pack(*row)
        except KeyError as error:
            raise TypeError(f"wrong arguments for {self.name}: {error} is missing") from error
        except (TypeError, ValueError, struct.error) as error:
            raise TypeError(f"wrong arguments for {self.name}: {error}") from error


class Signature(Layout):
    def __init__(self, name: str, source: Path, is_group: bool, parameters: dict[str, Parameter]) -> None:
        super().__init__(name, parameters)
        self.source, self.is_group = source, is_group
        self.count_name = next(iter(parameters))


@cache
def signatures() -> dict[str, Signature]:
    return {
        name: Signature(name, source, shape == "GROUP", _parameters(declarations.split(",")))
        for source in sorted(KERNELS.glob("*.cu"))
        for shape, name, declarations in _KERNEL.findall(_code(source))
    }


def kernel_struct(name: str, /, **values: Any) -> ctypes.Structure:
    """A struct of the kernels' source, to pass by value. It keeps the buffers that it points to alive."""
    layout = _struct(name)
    packed: ctypes.Structure = layout.ctype.from_buffer_copy(layout.pack(values))
    packed.values = values
    return packed


@cache
def kernel_constant(name: str) -> int:
    """A `constexpr int` or an enum's member, from the kernels' source."""
    expression = re.sub(r"\b[A-Z]\w*", lambda other: str(kernel_constant(other[0])), _constants()[name])
    return int(eval(expression.replace("/", "//"), {"__builtins__": {}}))  # C's integer arithmetic reads as Python's


@cache
def _constants() -> dict[str, str]:
    """Each constant's expression. LANES is the GPU's."""
    code = "\n".join(_code(source) for source in _sources() if source.name != "portable_cpu.h")
    expressions = dict(_CONSTANT.findall(code), INT32_MAX=str(2**31 - 1))
    for members in _ENUM.findall(code):
        following = "0"
        for member in filter(str.strip, members.split(",")):
            name, _, expression = map(str.strip, member.partition("="))
            expressions[name], following = expression or following, f"{name} + 1"
    return expressions


def _sources() -> list[Path]:
    return [*KERNELS.glob("*.h"), *KERNELS.glob("*.cu")]


@cache
def _code(source: Path) -> str:
    return re.sub(r"//.*", "", source.read_text(encoding="utf-8"))


@cache
def _struct(name: str) -> Layout:
    bodies = dict(found for source in _sources() for found in _STRUCT.findall(_code(source)))
    return Layout(name, _parameters(bodies[name].split(";")[:-1]))


def _parameters(declarations: list[str]) -> dict[str, Parameter]:
    parameters = {}
    for declaration in declarations:
        match = _DECLARATION.fullmatch(" ".join(declaration.split()))
        if match is None:
            raise SyntaxError(f"kernel parameters are written 'type name', one at a time, not {declaration!r}")
        c_type, pointer, name, length = match.groups()
        elements = kernel_constant(length) if length and not length.isdecimal() else int(length or 0)
        parameters[name] = _pointer(name, c_type) if pointer else _value(name, c_type, elements)
    return parameters


def _pointer(name: str, c_type: str) -> Parameter:
    dtype, is_point = np.dtype(_ELEMENTS.get(c_type, "uint8")), c_type == "Point"  # a struct lies in bytes

    def address(buffer: Any) -> int:
        if type(buffer) is Buffer and buffer.dtype == dtype and (not is_point or buffer.shape[-1] == 4):
            return buffer.address
        if buffer is None:
            return 0
        raise TypeError(f"{name} takes a buffer of {c_type}, not {buffer!r}")

    return Parameter(ctypes.c_void_p, "Q", address, None if is_point else dtype)


def _value(name: str, c_type: str, length: int) -> Parameter:
    if length:
        dtype = np.dtype(_ELEMENTS[c_type])
        return Parameter(
            _SCALARS[c_type] * length, f"{4 * length}s", lambda each: np.asarray(each, dtype).reshape(length).tobytes()
        )
    if c_type == "float":
        return Parameter(ctypes.c_float, "f", lambda value: ctypes.c_float(value).value)  # too large is infinite
    if c_type == "int":
        return Parameter(ctypes.c_int, "i", operator.index)
    if c_type == "Count":
        fields = [("known", ctypes.c_void_p), ("most", ctypes.c_int)]
        return Parameter(type("Count", (ctypes.Structure,), {"_fields_": fields}), f"{_COUNT.size}s", _count)
    ctype = _struct(c_type).ctype

    def checked(value: Any) -> bytes:
        if type(value) is not ctype:
            raise TypeError(f"{name} takes a {c_type}, not {value!r}")
        return bytes(value)

    return Parameter(ctype, f"{ctypes.sizeof(ctype)}s", checked)


def _count(count: int | Count) -> bytes:
    return _COUNT.pack(count.known.address, count.most) if isinstance(count, Count) else _COUNT.pack(0, count)
