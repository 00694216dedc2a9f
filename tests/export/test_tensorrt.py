"""Our TensorRT code against NVIDIA's own packages, which .ci/tensorrt.sh fetches. Neither needs a GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import trt3dad

pytestmark = pytest.mark.toolchain

PACKAGES = Path(__file__).parents[2] / ".cache/tensorrt" / sys.implementation.cache_tag
# What the bindings link to. They load against libraries that define these and do nothing.
ENTRY_POINTS = (
    *(f"create{what}_INTERNAL" for what in ("InferBuilder", "InferRefitter", "InferRuntime")),
    *(f"create{what}_INTERNAL" for what in ("NvOnnxParser", "NvOnnxParserRefitter")),
    *("getBuilderPluginRegistry", "getPluginRegistry", "getNvOnnxParserVersion", "initLibNvInferPlugins"),
)


def run_with(package, *arguments, **variables):
    assert (PACKAGES / package).is_dir(), "run .ci/tensorrt.sh"
    path = os.pathsep.join([str(PACKAGES / package), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, text=True, check=True)


@pytest.mark.parametrize("tower", ["small", "paper"])
def test_the_real_fp16_graph_builds_into_a_real_plan(engines, tower):
    script = (
        "import sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None); import tensorrt_rtx;"
        "from trt3dad.export.plans import build_plan; from trt3dad.runtime.engines import find_tower;"
        "tower = find_tower(*sys.argv[1:]); plan, _ = build_plan(tensorrt_rtx, tower, tower.entry.gpu);"
        "print(tower.entry.gpu.precision, len(plan) / tower.entry.gpu.size)"
    )
    precision, relative_size = run_with("rtx", "-c", script, engines, tower).stdout.split()[-2:]
    assert precision == "fp16"
    assert 0.9 < float(relative_size) < 1.5  # all the weights are there, and still in FP16


@pytest.mark.parametrize("version", ["10.3", "10.16", "11.4"])
def test_every_call_fits_the_real_bindings(engines, tmp_path, version):
    source = "".join(f"long {name}() {{ return 0; }}" for name in ENTRY_POINTS)
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        name = f"lib{library}.so.{version.partition('.')[0]}"
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-x", "c", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
    done = run_with(version, Path(__file__).with_name("bindings.py"), engines, LD_LIBRARY_PATH=str(tmp_path))
    found = json.loads(done.stdout)
    assert found["version"].startswith(version)

    ours = "".join(
        (Path(trt3dad.__file__).parent / name).read_text() for name in ("export/plans.py", "runtime/encoders/trt.py")
    )
    used = set(
        re.findall(
            r"\b_?(?:builder|parser|profile|config|runtime|engine|context)\.(?!arrays|encoders|engines|devices|files|identity)(\w+)",
            ours,
        )
    )
    assert len(used) > 15
    assert used <= set(found["reached"])
