import platform
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.identity.plain import lumpy_cloud, uploaded
from trt3dad.errors import EngineError
from trt3dad.runtime.encoders import open_encoder
from trt3dad.runtime.encoders.base import LEAST_COSINE, worst_cosine
from trt3dad.runtime.engines import INPUT, OUTPUT, find_tower
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.views import begin_views

onnx = pytest.importorskip("onnx")


def true_fp16(path):
    """Rounds every tensor to the graph's own type, which onnxruntime's CPU does not.

    Running sums are rounded too, after every 16 products, as by tensor cores that accumulate in FP16.
    """
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    def product(a, b):
        total = 0
        for k in range(0, a.shape[-1], 16):
            total = (total + a[..., k : k + 16].astype("f4") @ b[..., k : k + 16, :].astype("f4")).astype(a.dtype)
        return total

    class Gemm(OpRun):
        def _run(self, x, weight, bias, **attributes):
            assert attributes["transB"]
            return (product(x, weight.T) + bias,)

    class MatMul(OpRun):
        def _run(self, a, b):
            return (product(a, b),)

    class Sigmoid(OpRun):
        def _run(self, x):
            return ((0.5 + 0.5 * np.tanh(x.astype("f4") / 2)).astype(x.dtype),)

    evaluator = ReferenceEvaluator(str(path), new_ops=[Gemm, MatMul, Sigmoid])
    return lambda images: evaluator.run(None, {INPUT: images})[0]


def test_a_cpu_bank_scores_the_same_in_true_fp16(device, engines):
    """`pytest -s` shows the margin."""
    settings, tower = IdentitySettings(), find_tower(engines, "small")
    encoder, shown = open_encoder(device, engines, "small"), []
    begin, encoder.begin = encoder.begin, lambda images: shown.append(device.download(images)) or begin(images)
    clouds = [*np.split(lumpy_cloud(0, 56_000), 7), *(lumpy_cloud(seed, 8000) for seed in range(1, 5))]
    on_cpu = [begin_views(device, encoder, uploaded(device, cloud), settings, None)() for cloud in clouds]
    run_fp16 = true_fp16(tower.folder / tower.entry.gpu.name)
    in_fp16 = run_fp16(np.concatenate(shown[3:])).reshape(8, settings.views, -1)

    model = IdentityModel.from_appearances(on_cpu[:3], settings)
    cpu = np.array([model.distance(each) for each in on_cpu[3:]])
    gpu = np.array([model.distance(each._replace(features=f)) for each, f in zip(on_cpu[3:], in_fp16, strict=True)])
    print(f"\nfour rescans, four other shapes\nCPU  {cpu.round(3)}\nFP16 {gpu.round(3)}")
    probes = load_file(tower.folder / tower.entry.probes.name)
    print(f"cosine {(cosine := worst_cosine(run_fp16(probes[INPUT]), probes[OUTPUT])):.5f}")
    assert cosine > LEAST_COSINE["fp16"]
    assert np.abs(gpu - cpu).max() < 0.01
    assert 10 * max(*cpu[:4], *gpu[:4]) < min(*cpu[4:], *gpu[4:])


def test_the_fp16_graph_is_opset_17_with_layer_norm_whole_and_in_fp32(tiny):
    model = onnx.shape_inference.infer_shapes(onnx.load(tiny / find_tower(tiny, "small").entry.gpu.name))
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    for operator, element in (("LayerNormalization", onnx.TensorProto.FLOAT), ("Gemm", onnx.TensorProto.FLOAT16)):
        assert {types[node.input[0]] for node in model.graph.node if node.op_type == operator} == {element}


def test_an_overflow_that_onnxruntime_hides_is_found():
    from trt3dad.export.fp16 import to_fp16

    def root_of_square(scale):
        return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
            g (float[n, 2, 2] images) => (float[n, 2, 2] root) <float scale = {{{scale}}}> {{
                scaled = Mul(images, scale)
                square = Mul(scaled, scaled)
                root = Sqrt(square)
            }}""")

    dim = np.full((1, 2, 2), 0.1, np.float32)  # the overflow needs a brighter image than the one given
    assert to_fp16(root_of_square(30), dim).graph.initializer[0].data_type == onnx.TensorProto.FLOAT16
    with pytest.raises(EngineError, match="square reaches 90000"):
        to_fp16(root_of_square(300), dim)


def test_int8_weights_cannot_saturate_without_vnni(tiny):
    graph = onnx.load(tiny / find_tower(tiny, "small").entry.cpu.name).graph
    levels = [onnx.numpy_helper.to_array(each) for each in graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert len(levels) == 8
    assert 2 * 255 * max(np.abs(each.astype(int)).max() for each in levels) < 2**15


@pytest.mark.toolchain
@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs this Python under QEMU")
def test_int8_is_right_on_a_cpu_with_only_avx2(engines):
    script = (
        "import sys; from trt3dad.runtime.devices import CpuDevice; from trt3dad.runtime.encoders import open_encoder;"
        "encoder = open_encoder(CpuDevice(1), sys.argv[1], 'small');"
        "print(encoder.device.description, encoder.description, encoder.check())"
    )
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script, engines]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "avx2" in printed
    assert "INT8" in printed
    assert float(printed.split()[-1]) > LEAST_COSINE["int8"]
