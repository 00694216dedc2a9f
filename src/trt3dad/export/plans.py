"""TensorRT plans, through one path for 10.3, 10.16 and 11. This needs no torch, no onnx package and no network."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trt3dad.errors import EngineError
from trt3dad.runtime.devices import CudaDevice
from trt3dad.runtime.encoders.base import WrongEngineError
from trt3dad.runtime.encoders.trt import TensorRtEncoder, open_plan, plan_path, shared_logger, started
from trt3dad.runtime.engines import INPUT, Graph, Tower
from trt3dad.runtime.files import replacing
from trt3dad.runtime.identity.settings import usual_views
from trt3dad.runtime.identity.viewpoints import VIEW_ROTATIONS

_WORKSPACE_BYTES = 1 << 30  # a Jetson's GPU shares its memory with everything else


def build_plan(trt: Any, tower: Tower, graph: Graph, timings: bytes = b"") -> tuple[bytes, bytes]:
    """The plan, and the timing cache with what this build added to `timings`."""
    onnx_path, logger = tower.verified(graph), shared_logger(trt)
    builder = started(trt, trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(onnx_path)):
        causes = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EngineError(f"TensorRT {trt.__version__} cannot read {onnx_path} ({causes}); choose another backbone")

    size = tower.entry.image_size
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT, (1, size, size), (usual_views(tower.name), size, size), (max(VIEW_ROTATIONS), size, size))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, False):  # damaged, or from another device
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise WrongEngineError(f"TensorRT {trt.__version__} failed to build {onnx_path}; its messages above say why")
    return bytes(plan), bytes(config.get_timing_cache().serialize())


def install_plan(trt: Any, tower: Tower, gpu: CudaDevice, report: Callable[[str], None]) -> None:
    """FP16 vision transformers have come out wrong in some releases of TensorRT, so FP32 may have to take over."""
    try:
        _install(trt, tower, tower.entry.gpu, gpu)
    except WrongEngineError as error:
        if tower.entry.gpu == tower.entry.fp32:
            raise
        report(f"Building the FP32 graph, since {error}")
        _install(trt, tower, tower.entry.fp32, gpu)


def has_plan(tower: Tower, gpu: CudaDevice) -> bool:
    try:
        open_plan(gpu, tower).checked(VIEW_ROTATIONS).close()
    except EngineError:
        return False
    return True


def _install(trt: Any, tower: Tower, graph: Graph, gpu: CudaDevice) -> None:
    """Builds a plan, and stores it only once it has given the reference embeddings on this GPU."""
    path = plan_path(tower, graph, gpu, trt)
    timings_path = path.with_name("timing.cache")
    plan, timings = build_plan(trt, tower, graph, timings_path.read_bytes() if timings_path.exists() else b"")
    TensorRtEncoder(gpu, tower, graph, trt, plan).checked(VIEW_ROTATIONS).close()
    _write(path, plan)
    _write(timings_path, timings)
    for stale in set(path.parent.glob(f"{tower.name}-*.plan")) - {path}:
        stale.unlink()


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
