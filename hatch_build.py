"""Compiles the CUDA C kernels for the CPU, once for each instruction set.

Runs as the wheel's build hook. After editing a kernel in a checkout, run `python hatch_build.py`.
"""

import os
import platform
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = Path(__file__).parent / "src/trt3dad/runtime/kernels"
FLAGS = [
    "-std=c++17",
    "-O3",
    "-fno-math-errno",
    "-ffp-contract=fast",
    "-fPIC",
    "-shared",
    "-pthread",
    "-Wall",
    "-Wno-unknown-pragmas",
]
X86_LEVELS = {
    "avx2": ["-mavx2", "-mfma", "-mbmi2", "-mpopcnt"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma", "-mbmi2", "-mpopcnt"],
}
LEVELS = {"baseline": [], **(X86_LEVELS if platform.machine() == "x86_64" else {})}


def compile_kernels(library: Path, flags: list[str], compiler: str = os.environ.get("CXX", "c++")) -> Path:
    """Builds every kernel as one translation unit."""
    unit = '#include "steps.h"\nPACKED(copy)\n'
    for source in sorted(KERNELS.glob("*.cu")):
        kernels = re.findall(r"^\w+_KERNEL (\w+)", source.read_text(encoding="utf-8"), re.MULTILINE)
        unit += f'#include "{source.name}"\n' + "".join(f"PACKED({kernel})\n" for kernel in kernels)
    command = [*shlex.split(compiler), *FLAGS, *flags, "-I", str(KERNELS), "-x", "c++", "-", "-o", str(library)]
    try:
        subprocess.run(command, input=unit, text=True, check=True)
    except FileNotFoundError:
        sys.exit(f"Building trt3dad needs a C++17 compiler, and '{compiler}' was not found. Install g++ or set CXX.")
    return library


def compile_levels(levels: list[str]) -> list[Path]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda level: compile_kernels(KERNELS / f"cpu_{level}.so", LEVELS[level]), levels))


class KernelBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from packaging.tags import platform_tags

        libraries = compile_levels(list(LEVELS))
        build_data["artifacts"] += [library.relative_to(self.root).as_posix() for library in libraries]
        build_data["pure_python"] = False
        # ctypes loads the libraries, so one wheel serves every Python version.
        build_data["tag"] = f"py3-none-{next(tag for tag in platform_tags() if not tag.startswith(('many', 'musl')))}"


if __name__ == "__main__":
    compile_levels(sys.argv[1:] or list(LEVELS))
