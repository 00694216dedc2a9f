"""The logic around TensorRT and onnxruntime-gpu, on a GPU that is really the CPU. test_tensorrt.py has the real API."""

import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest

from trt3dad.errors import EngineError
from trt3dad.export import export_engines
from trt3dad.runtime.devices import CpuDevice
from trt3dad.runtime.encoders import open_encoder
from trt3dad.runtime.engines import INPUT, OUTPUT, find_tower


class HostGpu(CpuDevice):
    kind, gpu_name, compute_capability, ordinal, stream_handle = "cuda", "Orin (nvgpu)", (8, 7), 0, 1234

    def captured(self, queue):
        return queue


class HostContext:
    """An execution context whose plan is the ONNX file itself."""

    def __init__(self, plan, spoil):
        self.session, self.spoil, self.addresses = onnxruntime.InferenceSession(plan), spoil, {}

    def set_input_shape(self, name, shape):
        self.shape = shape
        return name == INPUT

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return address % 256 == 0

    def execute_async_v3(self, stream):
        images = np.frombuffer(ctypes.string_at(self.addresses[INPUT], 4 * int(np.prod(self.shape))), np.float32)
        embeddings = self.spoil(self.session.run(None, {INPUT: images.reshape(self.shape)})[0])
        ctypes.memmove(self.addresses[OUTPUT], embeddings.tobytes(), embeddings.nbytes)
        return stream == HostGpu.stream_handle


@pytest.fixture
def trt(monkeypatch):
    """Makes this look like a machine with a GPU and TensorRT."""
    module = MagicMock(__version__="10.3.0", __spec__=MagicMock(), spoil=lambda embeddings: embeddings)
    builder, parser = module.Builder.return_value, module.OnnxParser.return_value
    builder.build_serialized_network.side_effect = lambda *_: Path(parser.parse_from_file.call_args[0][0]).read_bytes()
    builder.create_builder_config().get_timing_cache().serialize.return_value = b"timings"

    def deserialize(plan):
        engine = SimpleNamespace(create_execution_context=lambda: HostContext(plan, module.spoil))
        return engine if len(plan) > 100 else None

    module.Runtime.return_value.deserialize_cuda_engine.side_effect = deserialize
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    monkeypatch.setattr("trt3dad.export.export.gpu_present", lambda: True)
    monkeypatch.setattr("trt3dad.export.export.CudaDevice", lambda engines: HostGpu())
    return module


def plans(folder):
    return list(folder.rglob("*.plan"))


def test_a_copied_folder_gets_its_plan_once_without_torch_or_onnxruntime(trt, tiny, monkeypatch):
    for name in ("torch", "open_clip", "onnx", "onnxruntime", "trt3dad.export.towers"):
        monkeypatch.setitem(sys.modules, name, None)
    export_engines(tiny)
    export_engines(tiny)
    assert trt.Builder.return_value.build_serialized_network.call_count == 1
    encoder = open_encoder(HostGpu(), tiny, "small")
    assert encoder.description == "TensorRT 10.3.0 (small tower, FP16)"
    assert encoder.fingerprint == find_tower(tiny, "small").entry.fingerprint


@pytest.mark.parametrize("change", ["gpu", "tensorrt", "onnx", "damage"])
def test_a_stale_plan_is_refused_and_then_rebuilt_by_the_command(trt, tiny, backbone, monkeypatch, change):
    export_engines(tiny)
    if change == "gpu":
        monkeypatch.setattr(HostGpu, "gpu_name", "Thor")
    elif change == "tensorrt":
        trt.__version__ = "10.16.2"
    elif change == "onnx":
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr("trt3dad.export.export.gpu_present", lambda: False)
            export_engines(tiny, backbone=backbone(seed=1))
    else:
        plans(tiny)[0].write_bytes(b"cut")
    with pytest.raises(EngineError, match="run: trt3dad export --out"):
        open_encoder(HostGpu(), tiny, "small")
    export_engines(tiny)
    assert open_encoder(HostGpu(), tiny, "small").check() > 0.999
    is_same_target = change in ("onnx", "damage")
    assert len(plans(tiny)) == (1 if is_same_target else 2)
    timings = trt.Builder.return_value.create_builder_config().create_timing_cache.call_args[0][0]
    assert timings == (b"timings" if is_same_target else b"")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda embeddings: embeddings[:, ::-1] if len(embeddings) == 10 else embeddings,
        lambda embeddings: embeddings[[0] * len(embeddings)],
        lambda embeddings: embeddings * np.nan,
        lambda embeddings: embeddings * 2,
    ],
    ids=["wrong at one batch size", "wrong in a batch", "overflowed", "too long"],
)
def test_a_wrong_plan_is_never_stored(trt, tiny, spoil):
    trt.spoil = spoil
    with pytest.raises(EngineError, match=r"FP32.*another version"):
        export_engines(tiny)
    assert not plans(tiny)


def test_fp32_takes_over_from_a_wrong_fp16_plan_without_torch(trt, tiny, monkeypatch):
    builds = trt.Builder.return_value.build_serialized_network
    trt.spoil = lambda embeddings: -embeddings if builds.call_count == 1 and len(embeddings) == 4 else embeddings
    monkeypatch.setitem(sys.modules, "trt3dad.export.towers", None)
    export_engines(tiny)
    export_engines(tiny)
    assert (builds.call_count, len(plans(tiny))) == (2, 1)
    assert open_encoder(HostGpu(), tiny, "small").description == "TensorRT 10.3.0 (small tower, FP32)"


def test_a_batch_size_is_checked_before_its_first_use(trt, tiny):
    export_engines(tiny)
    trt.spoil = lambda embeddings: -embeddings if len(embeddings) == 20 else embeddings
    encoder = open_encoder(gpu := HostGpu(), tiny, "small")
    assert encoder.encode(gpu.upload(np.ones((5, 96, 96)))).shape[0] == 5
    with pytest.raises(EngineError, match="does not reproduce"):
        encoder.encode(gpu.upload(np.ones((20, 96, 96))))


def test_a_tensorrt_for_a_newer_driver_is_explained_and_onnxruntime_is_tried(trt, tiny):
    trt.Builder.side_effect = TypeError("pybind11::init(): factory function returned nullptr")
    steps = []
    export_engines(tiny, report=steps.append)
    assert "driver 580" in steps[-1]
    with pytest.raises(EngineError, match=r"tensorrt-cu12.*this onnxruntime is built for the CPU only"):
        open_encoder(HostGpu(), tiny, "small")


def test_an_old_tensorrt_is_refused(trt, tiny):
    trt.__version__ = "8.6.2"
    with pytest.raises(EngineError, match="too old"):
        open_encoder(HostGpu(), tiny, "small")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(("listed", "cause"), [([], "CPU only"), (["CUDAExecutionProvider"], "cannot load its CUDA")])
def test_onnxruntime_never_runs_a_gpus_tower_on_the_cpu(tiny, monkeypatch, listed, cause):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*listed, "CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", preload := MagicMock())
    with pytest.raises(EngineError, match=cause):
        open_encoder(HostGpu(), tiny, "small")
    assert preload.called == bool(listed)


def test_a_gpu_with_neither_library_says_what_to_install(tiny, monkeypatch):
    for name in ("tensorrt", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(EngineError, match="python3-libnvinfer"):
        open_encoder(HostGpu(), tiny, "small")
