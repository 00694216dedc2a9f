"""Builds the stand-in for NVIDIA's driver, and runs Python on it. docs/gpu.md says what that shows."""

import hashlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from pathlib import Path

from trt3dad.runtime.devices.cubins import find_tool
from trt3dad.runtime.devices.signatures import KERNELS, signatures
from trt3dad.runtime.files import replacing

HERE = Path(__file__).parent
_COMPILE = ["g++", "-std=c++17", "-O2", "-g1", "-fPIC", "-fcf-protection=none", "-fno-semantic-interposition"]
_SANITIZE = [
    "-fsanitize=address,alignment,bounds",
    "-fno-sanitize-address-use-after-scope",
    "-fno-sanitize-recover=all",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-use-after-return=0",
]
_PRELUDE = '#include "cuda_builtins.h"\n#include "steps.h"\n'
_WRAP = [f"-Wl,--wrap=__asan_{access}{size}" for access in ("load", "store") for size in (1, 2, 4, 8, 16, "N")]


def _output(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def toolkit_headers():
    dependencies = _output(find_tool("nvcc"), "-M", "-x", "cu", os.devnull)
    return Path(re.search(r"\S+/cuda_runtime\.h", dependencies)[0]).parent


class Emulator:
    """`edits` maps a kernel file's name to a function that changes its text, to plant a fault."""

    def __init__(self, cache, edits=None):
        self.cache = cache
        units = [
            ((HERE / "driver.cpp").read_text(), ["-I", str(toolkit_headers()), "-Wno-deprecated-declarations"]),
            ((HERE / "warps.cpp").read_text(), ["-fvisibility=hidden"]),
            (_unsupported_calls(), []),
            (f"{_PRELUDE}REGISTER(copy, 0, 24)", _SANITIZE),
            *((_kernel_unit(source, edits or {}), _SANITIZE) for source in sorted(KERNELS.glob("*.cu"))),
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda unit: self._compile(*unit), units))
        self.folder = cache / _digest(*objects)
        if not (library := self.folder / "libcuda.so.1").exists():
            with replacing(library) as scratch:
                _output("g++", "-shared", *_SANITIZE, *_WRAP, "-Wl,-soname,libcuda.so.1", *objects, "-o", scratch)

    def _compile(self, text, flags):
        headers = [header.read_text() for header in sorted([*HERE.glob("*.h"), *KERNELS.glob("*.h")])]
        path = self.cache / f"{_digest(text, _COMPILE, flags, headers)}.o"
        if not path.exists():
            with replacing(path) as scratch:
                _output(*_COMPILE, *flags, "-I", HERE, "-I", KERNELS, "-c", "-x", "c++", "-", "-o", scratch, text=text)
        return path

    def python(self, *arguments, **variables):
        """A Python process whose pycuda finds this driver."""
        runtimes = [_output("g++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
        environment = {
            **os.environ,
            "LD_PRELOAD": " ".join(runtimes),
            "LD_LIBRARY_PATH": str(self.folder),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:print_legend=0",
            "PYTHONPATH": os.pathsep.join([str(HERE / "modules"), str(HERE.parents[2]), *sys.path]),
            **variables,
        }
        return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)

    def start(self, function, *arguments, **variables):
        """Runs a function that imports what it needs in a new process. Arguments are passed as text."""
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            call = f"{function.__name__}(*{list(map(str, arguments))})"
            script.write(f"{textwrap.dedent(inspect.getsource(function))}\nimport json\nprint(json.dumps({call}))")
            script.flush()
            return self.python(script.name, **variables)

    def call(self, function, *arguments, **variables):
        """What the function returns. It must exit cleanly and silently."""
        done = self.start(function, *arguments, **variables)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return json.loads(done.stdout)


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _kernel_unit(source, edits):
    text = source.read_text()
    if source.name in edits:
        text, original = edits[source.name](text), text
        assert text != original, f"the fault to plant no longer fits {source.name}"
    kernels = [kernel for kernel in signatures().values() if kernel.source == source]
    table = "".join(f"REGISTER({kernel.name}, {int(kernel.is_group)}, {kernel.nbytes})\n" for kernel in kernels)
    return f'{_PRELUDE}#line 1 "{source.name}"\n{text}\n{table}'


def _unsupported_calls():
    """pycuda links to much of the driver. Whatever driver.cpp does not define is a fault to call."""
    package = PathFinder.find_spec("pycuda")
    assert package, "pycuda is not installed; run .ci/gpu.sh"
    extension = PathFinder.find_spec("_driver", package.submodule_search_locations).origin
    names = re.findall(r"U (cu[A-Z]\w+)", _output("nm", "--dynamic", "--undefined-only", extension))
    stubs = [f'extern "C" __attribute__((weak)) void {name}() {{ fault("{name} is not emulated"); }}' for name in names]
    return "\n".join(['#include "emulator.h"', *stubs])
