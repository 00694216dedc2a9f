"""Runs our TensorRT code against a real version's bindings, which cannot run without a GPU but do carry their types.

Every name is looked up on the real class, and every call is held against the signatures in its docstring. Prints the
names that were reached. Usage: python bindings.py ENGINES
"""

import contextlib
import json
import re
import sys

import tensorrt_bindings as real

from trt3dad.errors import EngineError
from trt3dad.export.plans import build_plan
from trt3dad.runtime.devices import CpuDevice
from trt3dad.runtime.encoders.trt import TensorRtEncoder
from trt3dad.runtime.engines import find_tower

PLAIN = {"int": int, "SupportsInt": int, "str": str, "bool": bool, "buffer": bytes, "Buffer": bytes}
PLAIN |= {"tuple": tuple, "Dims": tuple}  # the bindings convert a tuple to Dims
reached, failing = set(), set()


def last_name(c_type):
    return re.split(r"[.:]", c_type.split(" | ")[0].strip())[-1]


def fits(value, c_type):
    name = last_name(c_type)
    held = value.real_class if isinstance(value, Instance) else type(value)
    return issubclass(held, PLAIN.get(name) or getattr(real, name, ()))


def checked_call(function, name, arguments):
    for parameters, result in re.findall(r"\((?:self|arg0): [\w.]+(.*)\) -> (.+)", function.__doc__):
        declared = re.findall(r", \w+: ([\w.:]+)( = )?", parameters)
        needed = sum(not default for _, default in declared)
        types = [c_type for c_type, _ in declared]
        if needed <= len(arguments) <= len(declared) and all(map(fits, arguments, types)):
            reached.add(name)
            plain = {"bool": name not in failing, "int": 1, "None": None, "IHostMemory": b"bytes", "IParserError": ""}
            result = last_name(result)
            return plain[result] if result in plain else Instance(getattr(real, result))
    raise TypeError(f"TensorRT {real.__version__} has no {name} that takes {arguments}")


class Instance:
    def __init__(self, real_class):
        self.real_class = real_class

    def __getattr__(self, name):
        member = getattr(self.real_class, name)
        if isinstance(member, property):
            return checked_call(member.fget, name, ())
        return lambda *arguments: checked_call(member, name, arguments)


class Module:
    def __getattr__(self, name):
        member = getattr(real, name)
        if name not in ("Builder", "OnnxParser", "Runtime"):  # loggers and enums work as they are
            return member
        return lambda *arguments: checked_call(member.__init__, name, arguments) or Instance(member)


def main(engines):
    trt, tower, device = Module(), find_tower(engines, "small"), CpuDevice()
    plan, timings = build_plan(trt, tower, tower.entry.gpu)
    device.stream_handle, device.captured = 1, lambda queue: queue
    encoder = TensorRtEncoder(device, tower, tower.entry.gpu, trt, plan)
    encoder._start(device.empty((4, 96, 96)))
    encoder.close()
    for name in ("set_timing_cache", "parse_from_file"):
        failing.add(name)
        with contextlib.suppress(EngineError):
            build_plan(trt, tower, tower.entry.gpu, timings)
    for wrong in (lambda: trt.Builder("logger"), lambda: Instance(real.IExecutionContext).execute_async_v3(1.0)):
        with contextlib.suppress(TypeError):
            wrong()
            sys.exit("a wrong call went unnoticed")
    print(json.dumps({"version": real.__version__, "reached": sorted(reached)}))


if __name__ == "__main__":
    main(sys.argv[1])
