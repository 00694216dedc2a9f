"""A station's settings, and the TOML file that holds them."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, SecretStr, ValidationError

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.devices import DeviceName

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Port: TypeAlias = Annotated[int, Field(ge=0, le=65535)]
_NAMED_SOURCES = ("http", "sim", "realsense", "ros2")


def default_history_folder() -> Path:
    return user_data_path("trt3dad") / "history"


def _from_environment(name: str) -> SecretStr | None:
    return SecretStr(os.environ[name]) if os.environ.get(name) else None


class _Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class HttpSettings(_Group):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: Port = 8321
    token: SecretStr | None = Field(default_factory=lambda: _from_environment("TRT3DAD_TOKEN"))
    max_body_mb: PositiveFloat = 128


class HistorySettings(_Group):
    enabled: bool = True
    folder: Path = Field(default_factory=default_history_folder)
    cap_mb: float = Field(default=2000, ge=1)
    recent_scans: int = Field(default=200, ge=0)
    """How many passes keep their scans, and how many invalid parts."""


class MqttSettings(_Group):
    host: str = Field(min_length=1)
    port: int = Field(default=1883, ge=1, le=65535)
    topic: str = Field(default="trt3dad", pattern=r"^[^#+]+$")
    client_id: str | None = None
    username: str | None = None
    password: SecretStr | None = Field(default_factory=lambda: _from_environment("TRT3DAD_MQTT_PASSWORD"))
    tls: bool = False
    ca_file: Path | None = None


class ModbusSettings(_Group):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: Port = 5020


class StationSettings(_Group):
    banks: tuple[Path, ...] = Field(min_length=1)
    source: str = Field(default="http", min_length=1)
    mode: Literal["auto", "frame", "part", "trigger"] = "auto"
    mixed: bool = False
    camera: Path | None = None
    topic: str | None = None
    realtime: bool | None = None
    once: bool = False
    camera_timeout_s: PositiveFloat = 2.0
    trigger_timeout_s: PositiveFloat = 2.0
    allow_teaching: bool = False
    """Whether the page and the API may change the banks."""
    engines: Path | None = None
    device: DeviceName = "auto"
    http: HttpSettings = Field(default_factory=HttpSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    mqtt: MqttSettings | None = None
    modbus: ModbusSettings | None = None


def station_settings(file: Path | None = None, **options: Any) -> StationSettings:
    """The file's settings, overridden by each option that is not None. A dict changes single settings of a table."""
    values = _read(file) if file else {}
    for key, option in options.items():
        if not isinstance(option, dict):
            values |= {} if option is None else {key: option}
        elif given := {name: value for name, value in option.items() if value is not None}:
            values[key] = {**values[key], **given} if isinstance(values.get(key), dict) else given
    if not values.get("banks"):
        raise Trt3dadError(
            f'{file} names no bank; add banks = ["part.bank"] above its first table'
            if file
            else "name a bank or a station file, as in: trt3dad serve part.bank --source scans/"
        )
    try:
        return StationSettings.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {_explain(e['type'], e['msg'])}" for e in error.errors())
        raise Trt3dadError(f"{file}: {problems}" if file else problems) from None


def _explain(kind: str, message: str) -> str:
    return "there is no such setting" if kind == "extra_forbidden" else message


def _read(file: Path) -> dict[str, Any]:
    try:
        values: dict[str, Any] = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Trt3dadError(f"{file} cannot be read as TOML in UTF-8: {error}") from error

    def beside(path: Any) -> Any:
        """A service starts in any folder, so paths count from the file."""
        return str(file.parent / Path(path).expanduser()) if isinstance(path, str) and path else path

    banks = values.get("banks")
    values["banks"] = [beside(bank) for bank in (banks if isinstance(banks, list) else [banks] if banks else [])]
    for table, key in (
        (values, "camera"),
        (values, "engines"),
        (values.get("history"), "folder"),
        (values.get("mqtt"), "ca_file"),
    ):
        if isinstance(table, dict) and key in table:
            table[key] = beside(table[key])
    if isinstance(source := values.get("source"), str):
        kind, _, detail = source.partition(":")
        if kind.lower() in ("python", "realsense") and Path(detail).suffix:
            values["source"] = f"{kind}:{beside(detail)}"
        elif kind.lower() not in _NAMED_SOURCES:
            values["source"] = beside(source)
    return values
