"""Few-shot 3D inspection: `calibrate` on a few good scans, then judge with a `Detector`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trt3dad.calib.calibrate import add_scans, add_to_kit, apply_spec, calibrate, reset_limits
    from trt3dad.errors import Trt3dadError
    from trt3dad.io.cameras import read_camera
    from trt3dad.io.scans import read_scan
    from trt3dad.mixed.detector import MixedDetector
    from trt3dad.runtime.bank import Bank
    from trt3dad.runtime.camera import Camera, OrthographicCamera, PointMapCamera
    from trt3dad.runtime.detector import Detector
    from trt3dad.runtime.each_part import inspect_each_part
    from trt3dad.runtime.result import Result
    from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud
    from trt3dad.runtime.settings import Settings

__all__ = [
    "Bank",
    "Camera",
    "DepthFrame",
    "Detector",
    "HeightMap",
    "MixedDetector",
    "OrthographicCamera",
    "PointCloud",
    "PointMapCamera",
    "Result",
    "Settings",
    "Trt3dadError",
    "add_scans",
    "add_to_kit",
    "apply_spec",
    "calibrate",
    "inspect_each_part",
    "read_camera",
    "read_scan",
    "reset_limits",
]

# Both report to their makers by default, and read these once, when they load.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

# Imported on first use, so that the command line starts without numpy.
_MODULES = {
    "Bank": "runtime.bank",
    "Camera": "runtime.camera",
    "DepthFrame": "runtime.scan",
    "Detector": "runtime.detector",
    "HeightMap": "runtime.scan",
    "MixedDetector": "mixed.detector",
    "OrthographicCamera": "runtime.camera",
    "PointCloud": "runtime.scan",
    "PointMapCamera": "runtime.camera",
    "Result": "runtime.result",
    "Settings": "runtime.settings",
    "Trt3dadError": "errors",
    "add_scans": "calib.calibrate",
    "add_to_kit": "calib.calibrate",
    "apply_spec": "calib.calibrate",
    "calibrate": "calib.calibrate",
    "inspect_each_part": "runtime.each_part",
    "read_camera": "io.cameras",
    "read_scan": "io.scans",
    "reset_limits": "calib.calibrate",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'trt3dad' has no attribute {name!r}")
    return getattr(import_module(f"trt3dad.{_MODULES[name]}"), name)
