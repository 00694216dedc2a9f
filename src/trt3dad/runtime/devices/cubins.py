"""The kernels compiled for one GPU architecture, cached in the engines folder."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from trt3dad.errors import DeviceError
from trt3dad.runtime.devices.signatures import KERNELS, signatures
from trt3dad.runtime.files import replacing

_FLAGS = ("-std=c++17", "-lineinfo")


def cubin_path(engines: Path, compute_capability: tuple[int, int]) -> Path:
    """The name changes with the kernels' source, so a stale cubin is never found."""
    sources = sorted([*KERNELS.glob("*.cu"), *KERNELS.glob("*.h")])
    digest = hashlib.sha256(" ".join(_FLAGS).encode() + b"".join(source.read_bytes() for source in sources))
    return engines / f"kernels-{architecture(compute_capability)}-{digest.hexdigest()[:16]}.cubin"


def build_cubins(engines: Path, compute_capability: tuple[int, int]) -> Path:
    """Compiles every kernel into one cubin, unless the folder already has the current one."""
    path = cubin_path(engines, compute_capability)
    if not path.is_file():
        cubin, _ = run_nvcc(sorted(KERNELS.glob("*.cu")), compute_capability, "-cubin")
        try:
            with replacing(path) as scratch:
                scratch.write_bytes(cubin)
        except OSError as error:
            raise DeviceError(
                f"the GPU kernels cannot be stored in {engines} ({error.strerror}); "
                "choose a writable folder with --engines, or run `trt3dad export` as this one's owner"
            ) from error
    return path


def run_nvcc(sources: Sequence[Path], compute_capability: tuple[int, int], *flags: str) -> tuple[bytes, str]:
    """Compiles the sources as one translation unit. Returns the output and what the compiler printed."""
    nvcc, target = find_tool("nvcc"), architecture(compute_capability)
    if nvcc is None:
        raise DeviceError(
            f"the GPU kernels are not built for {target}, and nvcc was not found; "
            "install the CUDA toolkit, put its bin folder on PATH, and run: trt3dad export"
        )
    with tempfile.TemporaryDirectory() as folder:
        unit, output = Path(folder, "kernels.cu"), Path(folder, "output")
        unit.write_text(_unit(sources), encoding="utf-8")
        command = [nvcc, *_FLAGS, *flags, f"-arch={target}", str(unit), "-o", str(output)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if done.returncode:
            raise DeviceError(
                f"{nvcc} cannot compile the kernels for {target}; "
                f"install a CUDA toolkit (12 or later) that supports this GPU. It printed:\n{done.stdout.strip()}"
            )
        return output.read_bytes(), done.stdout


def _unit(sources: Sequence[Path]) -> str:
    """The sources, and each kernel's entry point. The compiler checks that Python lays its arguments out rightly."""
    lines = [f'#include "{source}"' for source in (KERNELS / "steps.h", *sources)] + ["PACKED(copy)"]
    for name, signature in signatures().items():
        if signature.source in sources:
            offsets = enumerate([*signature.offsets, signature.nbytes])
            checks = " && ".join(f"Arguments<decltype({name})>::offset({n}) == {at}" for n, at in offsets)
            lines += [f"PACKED({name})", f'static_assert({checks}, "the arguments of {name}");']
    return "\n".join([*lines, ""])


def find_tool(name: str) -> str | None:
    """JetPack and NVIDIA's installers leave the CUDA toolkit off PATH."""
    return shutil.which(name) or shutil.which(name, path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"))


def architecture(compute_capability: tuple[int, int]) -> str:
    return "sm_{}{}".format(*compute_capability)
