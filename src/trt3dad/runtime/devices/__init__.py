"""The CPU and the GPU behind one interface."""

import logging
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from trt3dad.errors import DeviceError
from trt3dad.runtime.devices.base import Device, Span
from trt3dad.runtime.devices.cpu import CpuDevice
from trt3dad.runtime.devices.cuda import CudaDevice, gpu_present
from trt3dad.runtime.devices.memory import Buffer, Count
from trt3dad.runtime.devices.recording import Rows
from trt3dad.runtime.devices.signatures import kernel_constant, kernel_struct
from trt3dad.runtime.engines import engines_folder

__all__ = [
    "Buffer",
    "Count",
    "CpuDevice",
    "CudaDevice",
    "Device",
    "DeviceName",
    "Rows",
    "Span",
    "kernel_constant",
    "kernel_struct",
    "open_device",
]

DeviceName: TypeAlias = Literal["auto", "cpu", "cuda"]


def open_device(name: DeviceName = "auto", engines: Path | None = None) -> Device:
    """A device asked for by name is used or refused. `auto` takes the GPU if it works, and otherwise says why not."""
    if name not in get_args(DeviceName):
        raise DeviceError(f"there is no device {name!r}; choose auto, cpu or cuda")
    if name == "cuda":
        return CudaDevice(engines_folder(engines))
    if name == "auto" and gpu_present():
        try:
            return CudaDevice(engines_folder(engines))
        except DeviceError as error:
            _warn_once(f"trt3dad: running on the CPU, since {error}")
    return CpuDevice()


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
