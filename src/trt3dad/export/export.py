"""Brings an engines folder up to date, doing only what is missing."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from trt3dad.errors import DeviceError, EngineError, needs_extra
from trt3dad.export.plans import has_plan, install_plan
from trt3dad.runtime.devices.cuda import CudaDevice, gpu_present
from trt3dad.runtime.encoders.trt import NoTensorRtError, import_tensorrt
from trt3dad.runtime.engines import (
    DEFAULT_BACKBONE,
    MANIFEST,
    Manifest,
    Precision,
    Tower,
    TowerEntry,
    engines_folder,
    find_tower,
    has_tower,
    read_manifest,
)
from trt3dad.runtime.files import replacing
from trt3dad.runtime.identity.settings import TowerName
from trt3dad.runtime.settings import PresetName, Settings


def export_engines(
    out: Path | None = None,
    preset: PresetName = "default",
    backbone: str | None = None,
    precision: Precision | None = None,
    report: Callable[[str], None] = lambda step: None,
) -> Tower:
    """Exports the preset's tower unless the folder has it, then builds what this machine's GPU needs, if it has one.

    Without `backbone` or `precision`, a tower already there is kept, so a folder copied to a Jetson needs no torch.
    """
    folder, name = engines_folder(out), Settings.preset(preset).identity.tower
    try:
        stored = _usable_manifest(folder).towers.get(name)
        if not (stored and _is_as_asked(stored, backbone, precision) and has_tower(folder, name)):
            _export_tower(
                folder, name, backbone or (stored.backbone if stored else DEFAULT_BACKBONE), precision, report
            )
        if gpu_present():
            _build_for_gpu(folder, report)
    except OSError as error:
        raise EngineError(f"cannot write to {folder} ({error.strerror}); choose another folder with --out") from error
    return find_tower(folder, name)


def _is_as_asked(stored: TowerEntry, backbone: str | None, precision: Precision | None) -> bool:
    # A local file may have changed under the same name.
    is_local = backbone and any(
        Path(part).expanduser().exists() for part in (backbone, backbone.partition(":")[2]) if part
    )
    has_precision = precision in (stored.cpu.precision, stored.gpu.precision)
    if precision == "fp32":
        has_precision = stored.cpu.precision == stored.gpu.precision
    return backbone in (None, stored.backbone) and not is_local and (precision is None or has_precision)


def _usable_manifest(folder: Path) -> Manifest:
    """A damaged or outdated manifest is started afresh. Another program's is not ours to overwrite."""
    try:
        return read_manifest(folder)
    except EngineError:
        content = (folder / MANIFEST).read_bytes()
    if content and b"trt3dad_engines" not in content:
        raise EngineError(
            f"{folder / MANIFEST} is not an engines manifest; move it, or choose another folder with --out"
        )
    return Manifest()


def _export_tower(
    folder: Path, name: TowerName, backbone: str, precision: Precision | None, report: Callable[[str], None]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # fail now rather than after the work
    report("Loading torch and open_clip")
    with needs_extra("export"):
        from trt3dad.export.towers import TowerExport
    export = TowerExport(name, backbone, report)
    entry = export.entry(precision)

    report(f"Writing to {folder}")
    for file_name, content in export.files.items():
        with replacing(folder / file_name) as scratch:
            scratch.write_bytes(content)
    # The manifest changes last and at once. Until then the previous export is whole.
    manifest = _usable_manifest(folder)
    manifest.towers[name] = entry
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    for path in folder.glob(f"{name}-*-{'[0-9a-f]' * 16}.*"):
        if path.name not in export.files:
            path.unlink()


def _build_for_gpu(folder: Path, report: Callable[[str], None]) -> None:
    try:
        gpu = CudaDevice(folder)  # compiles the cubins
    except DeviceError as error:
        report(f"Building nothing for the GPU: {error}")
        return
    with gpu:
        try:
            trt = import_tensorrt()
            for name in read_manifest(folder).towers:
                tower = find_tower(folder, name)
                if not has_plan(tower, gpu):
                    report(f"Building and checking the {name} tower's TensorRT plan for {gpu.description}")
                    install_plan(trt, tower, gpu, report)
        except NoTensorRtError as error:
            report(f"Kernels are built for {gpu.description}, but no plan is: {error}")
