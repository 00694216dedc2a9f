"""What NVIDIA's compiler makes of the kernels."""

import re

import pytest

from scripts.kernel_resources import ORIN, kernel_resources
from trt3dad.errors import DeviceError
from trt3dad.runtime.devices import cubins
from trt3dad.runtime.devices.batches import BLOCK_THREADS
from trt3dad.runtime.devices.signatures import KERNELS, signatures

pytestmark = pytest.mark.toolchain
SOURCES = sorted(KERNELS.glob("*.cu"))


@pytest.fixture(scope="module")
def ptx():
    return cubins.run_nvcc(SOURCES, ORIN, "-ptx")[0].decode()


@pytest.mark.parametrize("compute_capability", [ORIN, (9, 0), (11, 0), (12, 0)], ids=cubins.architecture)
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_each_file_compiles_alone_without_warnings_spills_or_a_stack(source, compute_capability):
    spills = {
        each.kernel: each.spilled_bytes + each.stack_bytes for each in kernel_resources(source, compute_capability)
    }
    assert spills == {kernel.name: 0 for kernel in signatures().values() if kernel.source == source}


def test_jetpack_6s_compiler_takes_them_without_spills(toolchains, monkeypatch):
    monkeypatch.setattr(cubins, "find_tool", lambda name: str(toolchains / "cuda-12.6/bin" / name))
    _, log = cubins.run_nvcc(SOURCES, ORIN, "-cubin", "-Xptxas=-v", "--Werror=all-warnings")
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * (len(signatures()) + 1)  # with `copy`


def test_no_kernel_uses_float64(ptx):
    assert ptx.count(".entry ") == len(signatures()) + 1
    assert {entry.split("(")[0] for entry in ptx.split(".entry ") if ".f64" in entry} == set()


def test_blocks_are_as_large_as_python_launches_them(ptx):
    assert set(re.findall(r"\.maxntid (\d+)", ptx)) == {str(BLOCK_THREADS)}


def test_nvcc_refuses_arguments_that_python_lays_out_otherwise(monkeypatch):
    kernel = signatures()["keep_points"]
    monkeypatch.setattr(kernel, "offsets", [*kernel.offsets[:-1], kernel.offsets[-1] - 4])
    with pytest.raises(DeviceError, match="the arguments of keep_points"):
        cubins.run_nvcc([kernel.source], ORIN, "-ptx")


def test_a_gpu_that_nvcc_does_not_know_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(DeviceError, match=r"sm_20; install a CUDA toolkit"):
        cubins.build_cubins(tmp_path, (2, 0))
    assert not list(tmp_path.iterdir())
