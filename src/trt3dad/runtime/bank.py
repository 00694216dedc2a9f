"""Everything that calibration learned of one part type, and its file."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from trt3dad.errors import BankError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import AnyCamera, ImageCamera
from trt3dad.runtime.files import FileKind, check_output, replacing
from trt3dad.runtime.finding import MeasureName, Measures
from trt3dad.runtime.identity.check import IdentityReference
from trt3dad.runtime.kit import KitPart
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.result import CheckName
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.sensor import SensorModel
from trt3dad.runtime.settings import Settings
from trt3dad.runtime.shape.template import Template

FORMAT_VERSION = 2
BANK_FILE = FileKind("a bank", rb'"trt3dad_bank"')
_TENSOR = "$tensor"


@dataclass(frozen=True)
class Reference:
    """A good scan. The bank keeps it, so that more can be added later."""

    name: str
    points_mm: Array
    """float32, around the origin."""
    origin_mm: Array
    camera: ImageCamera | None = None
    """Set if it was a depth frame or a height map."""
    is_cad: bool = False
    """The first such reference is the CAD file's surface, and any others are frames rendered from it."""
    picture: tuple[int, int] | None = None
    """That image's rows and columns."""
    backdrop_mm: Array = field(default_factory=lambda: np.zeros((0, 3), np.float32))
    """What the sensor measured around the part and through its holes, around the same origin."""


class Report(BaseModel):
    """What calibration can say of the bank."""

    distinct_parts: int
    """Good scans behind the limits, near-identical ones counted once."""
    trial_scans: int = 0
    trial_rejects: int = 0
    """Of the good scans that were judged by the finished bank before they could move its limits."""
    smallest_dent_mm: float | None = None
    dent_width_mm: float | None = None
    smallest_mm: dict[str, float | None] = {}
    """The smallest `hole`, `pin` and `shift` that were caught in a held-out scan. None where no size was."""
    warnings: list[str] = []


class Bank(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    settings: Settings
    camera: AnyCamera | None
    background: dict[str, Array]
    sensor: SensorModel
    identity: IdentityReference | None
    prototypes: Array | None
    templates: list[Template]
    good_measures: dict[MeasureName, list[float]]
    """What good scans scored while they were held out. The limits follow from these."""
    limits: Measures
    drawing: Drawing | None
    """None without the shape check."""
    references: list[Reference]
    trial_digests: list[str] = []
    """Of the trial's scans, so that none counts twice."""
    kit: list[KitPart]
    report: Report

    @property
    def size_mm(self) -> float:
        return self.sensor.size_mm

    @property
    def checks(self) -> tuple[CheckName, ...]:
        """Those of the settings that can run. A CAD mesh alone teaches only shape."""
        scanned = not all(reference.is_cad for reference in self.references)
        return self.settings.checks if scanned else ("shape",)

    @cached_property
    def scene(self) -> Scene:
        return Scene(self.settings.scene, self.settings.unit, self.background)

    @cached_property
    def id(self) -> str:
        """Changes whenever anything in the bank does."""
        return _digest(*self._flattened())

    def changed(self, **fields: Any) -> "Bank":
        return Bank(**{**{name: getattr(self, name) for name in Bank.model_fields}, **fields})

    def save(self, path: Path | str) -> None:
        check_output(Path(path), BANK_FILE)
        header, tensors = self._flattened()
        metadata = {"trt3dad_bank": str(FORMAT_VERSION), "header": header, "digest": _digest(header, tensors)}
        try:
            with replacing(Path(path)) as scratch:
                scratch.write_bytes(save(tensors, metadata))
        except OSError as error:
            raise BankError(f"cannot write {path}: {error.strerror}; choose another --out") from error

    @classmethod
    def load(cls, path: Path | str) -> "Bank":
        remedy = "restore it from a copy, or run trt3dad calib again"
        if not Path(path).is_file():
            raise BankError(f"there is no bank file at {path}; make one with: trt3dad calib SCANS --out BANK")
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                version = int(metadata["trt3dad_bank"])
                if version > FORMAT_VERSION:
                    raise BankError(
                        f"{path} has bank format {version}, from a newer release; this one reads up to "
                        f"{FORMAT_VERSION}, so upgrade trt3dad"
                    )
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
            if _digest(metadata["header"], tensors) != metadata["digest"]:
                raise BankError(f"{path} is corrupt: its checksum does not match; {remedy}")
            fields = json.loads(
                metadata["header"], object_hook=lambda node: tensors[node[_TENSOR]] if _TENSOR in node else node
            )
            bank = cls.model_validate(fields) if version == FORMAT_VERSION else None
        except (SafetensorError, OSError, KeyError, ValueError, TypeError, ValidationError) as error:
            cause = " ".join(str(error).split())[:120]
            raise BankError(f"{path} is cut short, corrupt or not a bank ({cause}); {remedy}") from error
        if bank is None:
            from trt3dad.calib.migration import from_format_1

            bank = from_format_1(fields, path)
        bank.__dict__["id"] = metadata["digest"]
        return bank

    def _flattened(self) -> tuple[str, dict[str, Array]]:
        """The fields as JSON, with each array moved out to a numbered tensor."""
        tensors: dict[str, Array] = {}

        def move_out(array: Array) -> dict[str, str]:
            name = f"{len(tensors):04}"
            tensors[name] = np.ascontiguousarray(array)
            return {_TENSOR: name}

        return json.dumps(self.model_dump(), default=move_out, allow_nan=False), tensors


def _digest(header: str, tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode())
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()[:16]
