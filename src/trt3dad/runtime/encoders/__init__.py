"""The image tower on TensorRT, or on onnxruntime for CUDA or the CPU, behind one interface."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from trt3dad.errors import EngineError, Trt3dadError
from trt3dad.runtime.devices import Device
from trt3dad.runtime.encoders.base import Encoder, WrongEngineError
from trt3dad.runtime.encoders.ort import OrtEncoder
from trt3dad.runtime.encoders.trt import NoTensorRtError, open_plan
from trt3dad.runtime.engines import Graph, Tower, find_tower
from trt3dad.runtime.identity.settings import TowerName

__all__ = ["Encoder", "open_encoder"]
_log = logging.getLogger(__name__)


def open_encoder(device: Device, engines: Path | None, tower: TowerName) -> Encoder:
    """An encoder that runs on `device` and nowhere else, and has just reproduced the stored embeddings there."""
    found = find_tower(engines, tower)
    if device.kind == "cpu":
        return _quick_or_fp32(partial(OrtEncoder, device, found), found, found.entry.cpu)
    try:
        return open_plan(device, found).checked()
    except NoTensorRtError as no_tensorrt:
        try:
            encoder = _quick_or_fp32(partial(OrtEncoder, device, found), found, found.entry.gpu)
        except Trt3dadError as error:
            raise EngineError(f"{no_tensorrt}. Nor can onnxruntime take its place: {error}") from error
        _log.warning("trt3dad: using %s, since %s", encoder.description, no_tensorrt)
        return encoder


def _quick_or_fp32(load: Callable[[Graph], Encoder], tower: Tower, quick: Graph) -> Encoder:
    try:
        return load(quick).checked()
    except WrongEngineError as error:
        if quick == tower.entry.fp32:
            raise
        _log.warning("trt3dad: using FP32, since %s", error)
        return load(tower.entry.fp32).checked()
