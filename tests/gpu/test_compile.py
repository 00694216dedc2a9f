"""What NVIDIA's compiler makes of the kernels."""

import re

import pytest

from scripts.kernel_resources import ORIN, kernel_resources
from trt3dad.errors import DeviceError
from trt3dad.runtime.devices import cubins
from trt3dad.runtime.devices.cuda import BLOCK_THREADS
from trt3dad.runtime.devices.signatures import KERNELS, signatures

pytestmark = pytest.mark.toolchain
SOURCES = sorted(KERNELS.glob("*.cu"))
PTX_PARAMETER = re.compile(r"\.param (?:\.align (\d+) )?\.[a-z](\d+) [^\n\[]*(?:\[(\d+)\])?")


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
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * len(signatures())


def test_no_kernel_uses_float64(ptx):
    assert ptx.count(".entry ") == len(signatures())
    assert {entry.split("(")[0] for entry in ptx.split(".entry ") if ".f64" in entry} == set()


@pytest.mark.parametrize("kernel", signatures())
def test_python_lays_out_arguments_as_nvcc_does(ptx, kernel):
    declarations, threads = re.search(rf"\.entry {kernel}\(([^)]*)\)\s*\.maxntid (\d+)", ptx).groups()
    offsets, end = [], 0
    for alignment, bits, length in PTX_PARAMETER.findall(declarations):
        offsets.append(end + -end % int(alignment or int(bits) // 8))
        end = offsets[-1] + int(bits) // 8 * int(length or 1)
    block = signatures()[kernel]
    assert (block.offsets, block.nbytes, BLOCK_THREADS) == (offsets, end, int(threads))


def test_a_gpu_that_nvcc_does_not_know_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(DeviceError, match=r"sm_20; install a CUDA toolkit"):
        cubins.build_cubins(tmp_path, (2, 0))
    assert not list(tmp_path.iterdir())
