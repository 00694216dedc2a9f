"""What this machine has, what it lacks, and whether the kernels and encoders give the right answers on it."""

import platform
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from trt3dad.bench.selftest import compare_with_cpu, differences, score_gap, trials
from trt3dad.errors import Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import CpuDevice, CudaDevice, Device, DeviceName
from trt3dad.runtime.devices.cuda import gpu_present, load_driver
from trt3dad.runtime.devices.signatures import KERNELS
from trt3dad.runtime.encoders import open_encoder
from trt3dad.runtime.engines import engines_folder, export_command, read_manifest
from trt3dad.runtime.geometry.cloud import Cloud
from trt3dad.runtime.geometry.ingest import Ingest
from trt3dad.runtime.identity.settings import TowerName
from trt3dad.runtime.scan import PointCloud
from trt3dad.sim.parts import build_part

_PACKAGES = (
    "trt3dad",
    "numpy",
    "onnxruntime",
    "onnxruntime-gpu",
    "pycuda",
    "cuda-bindings",
    "torch",
    "open-clip-torch",
)
_TENSORRT_PACKAGES = ("tensorrt", "tensorrt-cu12", "tensorrt-cu13")
_EXTRAS = {"export": "open_clip", "realsense": "pyrealsense2", "bags": "rosbags", "mqtt": "paho", "modbus": "pymodbus"}
_TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_SELF_TEST_POINTS = 2000


class Finding(BaseModel):
    """A `fault` stops something from working. A `note` is about something optional."""

    topic: str
    state: Literal["ok", "note", "fault"]
    text: str


def examine(engines: Path | None = None, device: DeviceName = "auto", self_test: bool = True) -> Iterator[Finding]:
    folder = engines_folder(engines)
    yield Finding(topic="versions", state="ok", text=_versions())
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        remedy = "run: pip uninstall onnxruntime onnxruntime-gpu, and then install one of them"
        yield Finding(topic="onnxruntime", state="fault", text=f"two builds have overwritten each other; {remedy}")
    if _TEGRA_RELEASE.exists():
        yield jetpack(_TEGRA_RELEASE.read_text(encoding="utf-8"))
    if missing := ",".join(extra for extra, module in _EXTRAS.items() if not find_spec(module)):
        remedy = f"for any that you need, run in the trt3dad checkout: pip install '.[{missing}]'"
        yield Finding(topic="extras", state="note", text=f"not installed: {missing}; {remedy}")

    yield (cpu := _tried("CPU", lambda: CpuDevice().description))
    if device == "cuda" or (device == "auto" and gpu_present()):
        gpu = _tried("GPU", lambda: _describe_gpu(folder))
    else:
        gpu = Finding(topic="GPU", state="note", text="not asked for" if device == "cpu" else "no NVIDIA GPU was found")
    yield gpu
    if cpu.state == "fault":
        return

    towers: list[TowerName] = []
    yield _tried("engines", lambda: _describe_engines(folder, towers))
    with CudaDevice(folder) if gpu.state == "ok" else CpuDevice() as chosen:
        for tower in towers:
            yield _tried("encoder", lambda: _check_encoder(chosen, folder, tower))  # noqa: B023
        if isinstance(chosen, CudaDevice):
            yield _graphs(chosen)
    if self_test:
        yield _tried("self-test", lambda: _test_gpu(folder) if gpu.state == "ok" else _test_cpu(folder))


def jetpack(release: str) -> Finding:
    """From the text of /etc/nv_tegra_release."""
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+)", release)
    if match is None:
        return Finding(topic="JetPack", state="note", text=f"{_TEGRA_RELEASE} names no release")
    major, minor = map(int, match.groups())
    text = f"Jetson Linux {major}.{minor}"
    if (major, minor) < (36, 4):
        return Finding(topic="JetPack", state="fault", text=f"{text} has TensorRT 8; flash JetPack 6.1 or later")
    return Finding(topic="JetPack", state="ok", text=f"{text} (JetPack {6 if major == 36 else '7 or later'})")


def _tried(topic: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(topic=topic, state="ok", text=check())
    except Trt3dadError as error:
        return Finding(topic=topic, state="fault", text=str(error))


def _installed(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _versions() -> str:
    installed = [f"{name} {version}" for name in _PACKAGES + _TENSORRT_PACKAGES if (version := _installed(name))]
    return f"Python {platform.python_version()} on {platform.system()} {platform.machine()}; {', '.join(installed)}"


def _describe_gpu(folder: Path) -> str:
    with CudaDevice(folder) as gpu:
        major, rest = divmod(load_driver().get_driver_version(), 1000)
        return f"{gpu.description}, driver for CUDA {major}.{rest // 10}, kernels built"


def _describe_engines(folder: Path, towers: list[TowerName]) -> str:
    exported = read_manifest(folder).towers
    if not exported:
        remedy = f"run {export_command(folder, 'small')}, or copy the folder from a machine that has"
        raise Trt3dadError(f"{folder} has no image tower, which the identity check needs; {remedy}")
    towers += exported
    return f"{folder} has " + " and ".join(f"the {name} tower ({entry.backbone})" for name, entry in exported.items())


def _check_encoder(device: Device, folder: Path, tower: TowerName) -> str:
    with closing(open_encoder(device, folder, tower)) as encoder:
        return f"{encoder.description} on {device.description}: cosine {encoder.check():.5f} with the stored embeddings"


def _graphs(gpu: CudaDevice) -> Finding:
    """The encoder's check has tried its own graph by now."""
    points = build_part("bracket").sample(_SELF_TEST_POINTS, np.random.default_rng(0))[0]

    def cleaned(scale: float) -> Array:
        raw = Ingest(gpu, "m", drop_flying_pixels=False)(PointCloud(points * scale))
        assert raw is not None
        return gpu.download(Cloud.clean(gpu, raw, None).grid.points)

    def compare() -> str:
        replayed = [cleaned(scale) for scale in (3, 1, 2)][1:]  # the first is not captured yet
        gpu.records = False
        if not all(np.array_equal(found, cleaned(scale)) for found, scale in zip(replayed, (1, 2), strict=True)):
            _refuse(["a replayed graph differs from plain launches"], "use --device cpu")
        return "recorded stages replay as CUDA graphs, and match plain launches"

    found = _tried("graphs", compare)
    if found.state == "ok" and gpu.graph_fault:
        text = f"kernels are launched one by one, which is slower, since capture failed: {gpu.graph_fault}"
        return Finding(topic="graphs", state="note", text=text)
    return found


def _test_gpu(folder: Path) -> str:
    comparison = compare_with_cpu(folder, _SELF_TEST_POINTS)
    _refuse(comparison.faults, "use --device cpu")
    return f"all {len(comparison.kernels)} kernels and {len(comparison.inspections)} inspections match the CPU"


def _test_cpu(folder: Path) -> str:
    """With no GPU, the build for this CPU's widest vectors is held against the plainest build."""
    trial = next(trials(_SELF_TEST_POINTS))
    with CpuDevice() as widest, CpuDevice(1, KERNELS / "cpu_baseline.so") as plainest:
        bank = trial.bank(folder, widest)
        pairs = list(
            zip(
                trial.results(Detector(bank, folder, plainest)),
                trial.results(Detector(bank, folder, widest)),
                strict=True,
            )
        )
    _refuse(differences(pairs), "reinstall trt3dad")
    gap = max(score_gap(*pair) for pair in pairs)
    return f"{len(pairs)} inspections match the one-thread baseline build to {gap:.1%} of the limit"


def _refuse(faults: list[str], remedy: str) -> None:
    if faults:
        raise Trt3dadError("; ".join([*faults, f"{remedy}, and report this"]))
