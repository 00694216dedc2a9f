"""The kernels' arguments, structs and constants, read from their source so that Python and CUDA C cannot disagree."""

import ctypes
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trt3dad.runtime.devices.memory import Buffer

KERNELS = Path(__file__).parent.parent / "kernels"

_KERNEL = re.compile(r"^(ITEM|GROUP)_KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_STRUCT = re.compile(r"^struct (\w+) \{([^{}]*)\};", re.MULTILINE)
_CONSTANT = re.compile(r"^constexpr int (\w+) = ([^;]+);", re.MULTILINE)
_ENUM = re.compile(r"^enum\b[^{;]*\{([^}]*)\}", re.MULTILINE)
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (\w+)(?:\[(\w+)\])?")
_SCALARS: dict[str, Any] = {"int": ctypes.c_int, "float": ctypes.c_float}
_ELEMENTS = {"int": "int32", "float": "float32", "Point": "float32", "uint8_t": "uint8", "uint16_t": "uint16"}


@dataclass(frozen=True)
class Parameter:
    ctype: Any
    convert: Callable[[Any], Any]
    """Checks a Python value and gives what `ctype` takes."""


@dataclass(frozen=True)
class Signature:
    name: str
    source: Path
    is_group: bool
    parameters: dict[str, Parameter]
    """The first is the count of items."""

    def name_all(self, values: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.parameters, values, strict=False), **named)

    def convert(self, values: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        try:
            if len(values) + len(named) != len(self.parameters):
                raise TypeError(f"it takes {', '.join(self.parameters)}")
            arguments = self.name_all(values, named)
            return [parameter.convert(arguments[name]) for name, parameter in self.parameters.items()]
        except KeyError as error:
            raise TypeError(f"wrong arguments for kernel {self.name}: {error} is missing") from error
        except (TypeError, ValueError) as error:
            raise TypeError(f"wrong arguments for kernel {self.name}: {error}") from error


@cache
def signatures() -> dict[str, Signature]:
    return {
        name: Signature(name, source, shape == "GROUP", _parameters(declarations.split(",")))
        for source in sorted(KERNELS.glob("*.cu"))
        for shape, name, declarations in _KERNEL.findall(_code(source))
    }


def kernel_struct(name: str, /, **values: Any) -> ctypes.Structure:
    """A struct of the kernels' source, to pass by value. It keeps the buffers that it points to alive."""
    struct_type, fields = _struct(name)
    struct = struct_type(*[parameter.convert(values[field]) for field, parameter in fields.items()])
    struct.values = values
    return struct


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
def _struct(name: str) -> tuple[type[ctypes.Structure], dict[str, Parameter]]:
    bodies = dict(struct for source in _sources() for struct in _STRUCT.findall(_code(source)))
    fields = _parameters(bodies[name].split(";")[:-1])
    layout = [(field, parameter.ctype) for field, parameter in fields.items()]
    return type(name, (ctypes.Structure,), {"_fields_": layout}), fields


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
    dtype = np.dtype(_ELEMENTS[c_type])

    def address(buffer: Any) -> int:
        if buffer is None:
            return 0
        if not isinstance(buffer, Buffer) or buffer.dtype != dtype or (c_type == "Point" and buffer.shape[-1] != 4):
            raise TypeError(f"{name} takes a buffer of {c_type}, not {buffer!r}")
        return buffer.address

    return Parameter(ctypes.c_void_p, address)


def _value(name: str, c_type: str, length: int) -> Parameter:
    if length:
        array_type = _SCALARS[c_type] * length
        return Parameter(array_type, lambda values: array_type(*np.asarray(values).reshape(length).tolist()))
    if c_type in _SCALARS:
        return Parameter(_SCALARS[c_type], float if c_type == "float" else operator.index)
    struct_type = _struct(c_type)[0]

    def checked(struct: Any) -> Any:
        if not isinstance(struct, struct_type):
            raise TypeError(f"{name} takes a {c_type}, not {struct!r}")
        return struct

    return Parameter(struct_type, checked)
