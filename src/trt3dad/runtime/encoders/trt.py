"""The tower as a TensorRT plan. Only names that 10.3, 10.16 and 11 share are used."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, cast

from trt3dad.errors import EngineError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, CudaDevice, Device
from trt3dad.runtime.encoders.base import Encoder
from trt3dad.runtime.engines import INPUT, OUTPUT, Graph, Tower

_OLDEST = (10, 3)


class NoTensorRtError(EngineError):
    """It is not installed, or cannot start with this driver."""


class _Batch(NamedTuple):
    run: Callable[[], None]
    images: Buffer
    embeddings: Buffer
    context: Any


class TensorRtEncoder(Encoder):
    def __init__(self, device: Device, tower: Tower, graph: Graph, trt: Any, plan: bytes) -> None:
        super().__init__(device, tower, graph, f"TensorRT {trt.__version__}")
        self._runtime = started(trt, trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise tower.refusal(f"TensorRT cannot load the {tower.name} tower's plan, which may be damaged")
        self._batches: dict[int, _Batch] = {}

    def _start(self, images: Buffer) -> Callable[[], Array]:
        batch = self._batches.get(len(images)) or self._prepare(images)
        self.device.copy(images, batch.images)
        batch.run()
        return self.device.download_later(batch.embeddings)

    def _prepare(self, like: Buffer) -> _Batch:
        """A graph fixes its context's shape and addresses, so each batch size has a context and buffers of its own."""
        gpu, context = cast(CudaDevice, self.device), self._engine.create_execution_context()
        if context is None:
            raise EngineError("TensorRT cannot make an execution context; free some GPU memory")
        images, embeddings = gpu.zeros(like.shape), gpu.empty((len(like), self.tower.entry.width))
        _require(context.set_input_shape(INPUT, images.shape), f"take {len(images)} images at once")
        _require(context.set_tensor_address(INPUT, images.address), "bind its input")
        _require(context.set_tensor_address(OUTPUT, embeddings.address), "bind its output")

        def queue() -> None:
            _require(context.execute_async_v3(gpu.stream_handle), "run the tower")

        gpu.flush()
        queue()  # the first run at a new shape does work that cannot be captured
        self._batches[len(like)] = batch = _Batch(gpu.captured(queue), images, embeddings, context)
        return batch

    def close(self) -> None:
        self._batches.clear()  # each must go before the one that made it
        self._engine = None
        self._runtime = None


def open_plan(device: Device, tower: Tower) -> TensorRtEncoder:
    """Export stores one plan for this GPU: the first of the tower's graphs that came out right."""
    trt, gpu = import_tensorrt(), cast(CudaDevice, device)
    for graph in (tower.entry.gpu, tower.entry.fp32):
        with suppress(OSError):
            return TensorRtEncoder(gpu, tower, graph, trt, plan_path(tower, graph, gpu, trt).read_bytes())
    started(trt, trt.Builder)  # if it cannot build, export is no remedy
    raise tower.refusal(f"{tower.folder} has no current plan for {gpu.gpu_name} and TensorRT {trt.__version__}")


def import_tensorrt() -> Any:
    if not find_spec("tensorrt"):
        raise NoTensorRtError(
            "TensorRT is not installed; in the trt3dad checkout, run: pip install '.[gpu]' "
            "(on a Jetson: apt install python3-libnvinfer, and make the venv with --system-site-packages)"
        )
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        remedy = (
            "on the Jetson itself, run: apt install nvidia-l4t-dla-compiler" if "dla" in str(error) else "reinstall it"
        )
        raise NoTensorRtError(f"TensorRT is installed but does not load ({error}); {remedy}") from error
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < _OLDEST:
        raise NoTensorRtError(
            f"TensorRT {tensorrt.__version__} is too old; install 10.3 or later (JetPack 6.1 or later)"
        )
    return tensorrt


def started(trt: Any, factory: Any) -> Any:
    """A `Builder` or a `Runtime`. Where CUDA refuses it, the bindings raise a TypeError about a null pointer."""
    try:
        return factory(shared_logger(trt))
    except TypeError as error:
        raise NoTensorRtError(
            f"TensorRT {trt.__version__} cannot start CUDA; its CUDA 13 build needs driver 580 or later, so update the "
            "driver, or uninstall tensorrt and its tensorrt-cu13 packages and run: pip install tensorrt-cu12"
        ) from error


@cache
def shared_logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    return trt.Logger(trt.Logger.WARNING)


def target_folder(engines: Path, gpu: CudaDevice, trt: Any) -> Path:
    """Holds what is valid for one model of GPU and one version of TensorRT."""
    major, minor = gpu.compute_capability
    return engines / "plans" / re.sub(r"[^\w.]+", "-", f"{gpu.gpu_name} sm{major}{minor} trt{trt.__version__}")


def plan_path(tower: Tower, graph: Graph, gpu: CudaDevice, trt: Any) -> Path:
    return target_folder(tower.folder, gpu, trt) / f"{tower.name}-{graph.sha256[:16]}.plan"


def _require(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise EngineError(f"TensorRT failed to {action}; run: trt3dad doctor")
