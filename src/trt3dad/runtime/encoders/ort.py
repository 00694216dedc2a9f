"""The tower on onnxruntime, reading and writing the device's own buffers."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from trt3dad.errors import EngineError, needs_extra
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, CpuDevice, CudaDevice, Device
from trt3dad.runtime.encoders.base import Encoder
from trt3dad.runtime.engines import INPUT, OUTPUT, Graph, Tower

_ERRORS_ONLY = 3
_LIGHT_BYTES = 50e6  # so small a tower gains little from more threads, and runs beside the other checks instead


class OrtEncoder(Encoder):
    def __init__(self, device: Device, tower: Tower, graph: Graph) -> None:
        with needs_extra("cpu"):
            import onnxruntime
        super().__init__(device, tower, graph, f"onnxruntime {onnxruntime.__version__}")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        # Its idle threads would otherwise spin on the cores that the kernels need next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        provider: tuple[str, dict[str, str]]
        self._runs_aside = device.kind == "cpu" and graph.size < _LIGHT_BYTES
        if device.kind == "cpu":
            threads = cast(CpuDevice, device).threads
            self._ordinal, options.intra_op_num_threads = 0, max(threads // 2, 1) if self._runs_aside else threads
            provider = "CPUExecutionProvider", {}
        else:
            gpu = cast(CudaDevice, device)
            self._ordinal, options.intra_op_num_threads = gpu.ordinal, 1
            provider = (
                "CUDAExecutionProvider",
                {"device_id": str(gpu.ordinal), "user_compute_stream": str(gpu.stream_handle)},
            )
        if provider[0] not in onnxruntime.get_available_providers():
            raise _no_cuda("is built for the CPU only")
        if device.kind == "cuda":
            onnxruntime.preload_dlls()  # CUDA and cuDNN from their pip packages, which the loader does not search

        path = tower.verified(self.graph)
        try:
            self._session: Any = onnxruntime.InferenceSession(str(path), options, [provider], enable_fallback=False)
        except Exception as error:  # its errors share no narrower base
            raise EngineError(f"{self.description} cannot load {path}: {error}") from error
        # Asked for CUDA and unable to load it, a session only warns, and runs on the CPU.
        if provider[0] not in self._session.get_providers():
            raise _no_cuda("cannot load its CUDA and cuDNN libraries")
        self._session.disable_fallback()

    def _start(self, images: Buffer) -> Callable[[], Array]:
        embeddings = self.device.empty((len(images), self.tower.entry.width))
        place = self.device.kind, self._ordinal, np.float32
        session, binding = self._session, self._session.io_binding()

        def run() -> None:
            binding.bind_input(INPUT, *place, images.shape, images.address)
            binding.bind_output(OUTPUT, *place, embeddings.shape, embeddings.address)
            session.run_with_iobinding(binding)

        if self._runs_aside:
            return self.device.aside(run, embeddings)
        self.device.flush()
        run()
        return self.device.download_later(embeddings)

    def close(self) -> None:
        self._session = None


def _no_cuda(cause: str) -> EngineError:
    return EngineError(
        f"this onnxruntime {cause}; use --device cpu, or run: pip uninstall onnxruntime onnxruntime-gpu && "
        "pip install 'onnxruntime-gpu[cuda,cudnn]>=1.21,<1.27'"  # the releases for CUDA 12
    )
