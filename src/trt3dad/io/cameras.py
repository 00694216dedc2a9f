"""Camera files: ours, Open3D's JSON and ROS's YAML."""

import difflib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import ValidationError

from trt3dad.errors import Trt3dadError
from trt3dad.io.formats.reading import MAX_HEADER_BYTES, as_text
from trt3dad.io.ros_messages import ROI_FIELDS, binned_window
from trt3dad.runtime.camera import AnyCamera, Camera, OrthographicCamera, PointMapCamera
from trt3dad.runtime.files import FileKind, check_output, replacing
from trt3dad.runtime.scan import MAX_POINTS

_SYNONYMS = {
    "width": ("image_width",),
    "height": ("image_height",),
    "cx": ("ppx",),
    "cy": ("ppy",),
    "depth_scale": ("depthscale", "depth_units"),
    "lens": ("distortion_model",),
    "distortion": ("distortion_coefficients", "dist_coeffs", "coeffs", "d"),
    "matrix": ("camera_matrix", "intrinsic_matrix", "k"),
}
_KEYS = {synonym: key for key, synonyms in _SYNONYMS.items() for synonym in synonyms}
_LENSES = {
    **dict.fromkeys(("", "none", "plumb_bob", "rational_polynomial", "brown_conrady", "radtan"), "brown"),
    **dict.fromkeys(("equidistant", "kannala_brandt4"), "fisheye"),
}
_COEFFICIENTS = {"brown": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"), "fisheye": ("k1", "k2", "k3", "k4")}


def read_camera(path: Path | str, depth_scale: float | None = None) -> AnyCamera:
    """`depth_scale`, in metres per count, replaces the file's own. ROS's and Open3D's files have none."""
    needed = "width, height, fx, fy, cx, cy, depth_scale"
    try:
        entries = _read_entries(Path(path))
        if entries.get("projection") in ("orthographic", "point_map") or "x_step_mm" in entries:
            needed = "x_step_mm, y_step_mm, z_step_mm"
            return _to_steps(entries)
        if depth_scale is not None:
            entries["depth_scale"] = depth_scale
        return _to_camera(entries)
    except OSError as error:
        raise Trt3dadError(f"{path}: {error.strerror}; check the camera file's path") from error
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}" for fault in error.errors())
        raise Trt3dadError(f"{path}: {faults}. This camera needs {needed}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise Trt3dadError(f"{path}: it is neither JSON nor YAML; mend it: {' '.join(str(error).split())}") from error
    except (ValueError, TypeError) as error:
        raise Trt3dadError(f"{path}: {error}") from error


def write_camera(path: Path | str, camera: AnyCamera) -> None:
    fields = camera.model_dump(exclude_defaults=True)
    if not isinstance(camera, Camera):
        fields = {"projection": camera.projection, **fields}
    check_output(Path(path), FileKind("a camera file", rb'\A\{[^{}]*"(fx|x_step_mm)"'))
    with replacing(Path(path)) as scratch:
        scratch.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


class _Loader(yaml.BaseLoader):
    """Reads JSON too. Values stay strings, since YAML's own rules would not take 1e-3 for a number."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for name, value in self.construct_pairs(node, deep):
            key = re.sub(r"[\s-]+", "_", str(name).strip().lower())
            if entries.setdefault(_KEYS.get(key, key), value) != value:
                raise ValueError(f"it gives '{name}' twice, with different values; remove one")
        return entries

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise ValueError("it uses YAML aliases, which can expand without limit; write the values out")
        return super().compose_node(parent, index)


def _read_entries(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        text = as_text(file).read(MAX_HEADER_BYTES // 16)
    # Neither comments in JSON nor OpenCV's first line are YAML.
    text = re.sub(
        r"^%YAML:.*|(?<!\S)//[^\n\"]*$|^ *//.*|/\*[^*]*\*/",
        "",
        text.replace("\xa0", " ").expandtabs(2),
        flags=re.MULTILINE,
    )
    document = next(yaml.load_all(text, _Loader), None)  # `ros2 topic echo` ends each message with ---
    if not isinstance(document, dict):
        raise ValueError("it is not a camera file; give JSON with width, height, fx, fy, cx, cy and depth_scale")
    nested = document.get("intrinsic")  # Open3D's PinholeCameraParameters
    return {**document, **nested} if isinstance(nested, dict) else document


def _to_steps(entries: dict[str, Any]) -> OrthographicCamera | PointMapCamera:
    values = {key: value for key, value in entries.items() if str(value).lower() not in ("null", "nan")}
    model = PointMapCamera if values.get("projection") == "point_map" else OrthographicCamera
    for key in sorted(values.keys() - model.model_fields.keys()):
        close = difflib.get_close_matches(key, model.model_fields, 1)
        remedy = f"write {close[0]}" if close else f"use only {', '.join(model.model_fields)}"
        raise ValueError(f"'{key}' is not understood; {remedy}")
    if "sensor_side" in values:
        values["sensor_side"] = int(values["sensor_side"])
    return model.model_validate(values)


def _to_camera(entries: dict[str, Any]) -> Camera:
    values = {key: entries[key] for key in Camera.model_fields if entries.get(key) not in (None, "null")}
    if "matrix" in entries:
        values |= _pinhole(_numbers(entries["matrix"]))
    lens = str(values.get("lens", "")).lower()
    values["lens"] = _LENSES.get(lens, lens)
    named = [entries.get(name, 0) for name in _COEFFICIENTS.get(values["lens"], ())]
    values["distortion"] = _numbers(values.get("distortion", named))
    for key in entries.keys() - values.keys() - set(Camera.model_fields):
        if difflib.get_close_matches(key, ["distortion", "distortion_coefficients"], cutoff=0.7):
            raise ValueError(f"'{key}' is not understood; give the lens's coefficients as 'distortion'")
    if "depth_scale" not in values:
        raise ValueError(
            'it does not say what unit depths are in; add "depth_scale" to it, in metres per count '
            "(0.001 for millimetres, as in every 16-bit image from ROS, or 1 for metres)"
        )
    camera = Camera.model_validate(values)
    if camera.width * camera.height > MAX_POINTS:
        raise ValueError(f"{camera.width}x{camera.height} is over the limit of {MAX_POINTS:,} pixels")
    roi = entries["roi"] if isinstance(entries.get("roi"), dict) else {}
    window = [int(roi.get(key, 0)) for key in ROI_FIELDS]
    camera = binned_window(camera, window, int(entries.get("binning_x", 0)), int(entries.get("binning_y", 0)))
    if camera.depth_scale <= 1:
        return camera
    if "device_name" in entries and "matrix" in entries:  # Open3D's recorder writes counts per metre
        return camera.model_copy(update={"depth_scale": 1 / camera.depth_scale})
    raise ValueError(f"depth_scale is metres per count; did you mean {1 / camera.depth_scale:g}?")


def _numbers(entry: Any) -> list[float]:
    values: Any = entry.get("data") if isinstance(entry, dict) else entry
    try:
        return [float(value) for value in np.ravel(values)]
    except (ValueError, TypeError):
        raise ValueError(f"{str(entry)[:80]} is not a list of numbers; write it as [1.0, 2.0, ...]") from None


def _pinhole(matrix: list[float]) -> dict[str, float]:
    match matrix:
        case [fx, 0, cx, 0, fy, cy, 0, 0, 1] | [fx, 0, 0, 0, fy, 0, cx, cy, 1]:  # by rows (ROS) or columns (Open3D)
            return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
    raise ValueError("its matrix is not [fx 0 cx, 0 fy cy, 0 0 1]; calibrate the camera without skew")
