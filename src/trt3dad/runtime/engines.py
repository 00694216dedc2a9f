"""The engines folder: where it is, what its manifest says, and whether its files are the ones that export wrote."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from platformdirs import user_cache_path
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from trt3dad.errors import EngineError
from trt3dad.runtime.identity.settings import TowerName

Precision: TypeAlias = Literal["fp32", "fp16", "int8"]

FORMAT = 2
MANIFEST = "manifest.json"
DEFAULT_BACKBONE = "ViT-B-32-quickgelu:openai"
INPUT, OUTPUT = "images", "embeddings"


class StoredFile(BaseModel):
    name: str = Field(pattern=r"^\w[\w.-]*$")
    size: int
    sha256: str


class Graph(StoredFile):
    precision: Precision
    cosine: float
    """The worst agreement with the tower in torch that export measured."""


class TowerEntry(BaseModel):
    backbone: str
    fingerprint: str
    """Of the weights and the preprocessing. Precision and machine leave it unchanged."""
    image_size: PositiveInt
    width: PositiveInt
    cpu: Graph
    gpu: Graph
    fp32: Graph
    """Takes the place of either where that gives wrong embeddings. A Jetson has no torch to make it with."""
    probes: StoredFile
    """Images, and torch's embeddings of them."""
    cohort: StoredFile | None
    """Embeddings of random solids, which stand for wrong objects."""

    @property
    def files(self) -> list[StoredFile]:
        return [file for file in (self.cpu, self.gpu, self.fp32, self.probes, self.cohort) if file]


class Manifest(BaseModel):
    trt3dad_engines: int = FORMAT
    towers: dict[TowerName, TowerEntry] = {}


@dataclass(frozen=True)
class Tower:
    """One tower of an engines folder."""

    folder: Path
    name: TowerName
    entry: TowerEntry

    def refusal(self, cause: str) -> EngineError:
        return EngineError(f"{cause}; run: {export_command(self.folder, self.name)}")

    def verified(self, file: StoredFile) -> Path:
        path = self.folder / file.name
        try:
            if (size := path.stat().st_size) != file.size:
                raise self.refusal(f"{path} is cut short or damaged: it has {size} bytes, not {file.size}")
            if _sha256(path) != file.sha256:
                raise self.refusal(f"{path} is corrupt: its checksum is not the manifest's")
        except OSError as error:
            raise self.refusal(f"{path} cannot be read ({error.strerror})") from error
        return path


def engines_folder(chosen: Path | str | None = None) -> Path:
    return Path(chosen or os.environ.get("TRT3DAD_ENGINES") or user_cache_path("trt3dad") / "engines").expanduser()


def export_command(folder: Path, tower: TowerName, backbone: str | None = None) -> str:
    words = ["trt3dad", "export"]
    words += ["--preset", "paper"] if tower == "paper" else []
    words += ["--backbone", backbone] if backbone else []
    words += ["--out", str(folder)] if folder != engines_folder() else []
    return shlex.join(words)


def read_manifest(folder: Path, tower: TowerName = "small") -> Manifest:
    """Empty where nothing was exported. `tower` is the one that an error's remedy should make."""
    path, remedy = folder / MANIFEST, f"run: {export_command(folder, tower)}"
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields["trt3dad_engines"]) > FORMAT:
            raise EngineError(f"{folder} was exported by a newer trt3dad (format {found}); upgrade, or {remedy}")
        if found < FORMAT:
            raise EngineError(f"{folder} was exported by an older trt3dad (format {found}); {remedy}")
        return Manifest.model_validate(fields)
    except FileNotFoundError:
        return Manifest()
    except OSError as error:
        raise EngineError(f"{path} cannot be read ({error.strerror}); name a readable engines folder") from error
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise EngineError(f"{path} is damaged, or is not an engines manifest; remove it and {remedy}") from error


def find_tower(engines: Path | None, name: TowerName) -> Tower:
    folder = engines_folder(engines)
    entry = read_manifest(folder, name).towers.get(name)
    if entry is None:
        raise EngineError(f"{folder} has no {name} image tower; run: {export_command(folder, name)}")
    return Tower(folder, name, entry)


def has_tower(engines: Path | None, name: TowerName) -> bool:
    """Whether the tower is there and whole."""
    try:
        tower = find_tower(engines, name)
        for file in tower.entry.files:
            tower.verified(file)
    except EngineError:
        return False
    return True


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.hexdigest()
