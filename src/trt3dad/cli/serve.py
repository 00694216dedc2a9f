from pathlib import Path
from typing import Annotated, Literal

import typer

from trt3dad.cli.options import CameraFile, Engines, Json
from trt3dad.errors import Trt3dadError

_SOURCES = (
    "A folder, a recording, realsense, realsense:SERIAL, ros2:TOPIC, python:FILE.py, sim, sim:frames, or http alone."
)


def command(
    banks: Annotated[
        list[Path] | None, typer.Argument(metavar="BANK...", help="One for each part type, or a station's .toml file.")
    ] = None,
    source: Annotated[str | None, typer.Option("--source", metavar="SOURCE", help=_SOURCES)] = None,
    mode: Annotated[
        Literal["auto", "frame", "part", "trigger"] | None,
        typer.Option(help="What gets a verdict. auto follows parts if it can, and else judges each frame."),
    ] = None,
    mixed: Annotated[bool, typer.Option("--mixed", help="Parts of every bank come in any order.")] = False,
    once: Annotated[bool, typer.Option("--once", help="Stop when the source has nothing more.")] = False,
    realtime: Annotated[
        bool | None, typer.Option("--realtime/--flat-out", help="Default: recordings flat out, sim in real time.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="Of a recording that has several.")] = None,
    camera: CameraFile = None,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1. Any other needs TRT3DAD_TOKEN.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8321. 0 takes a free one.")] = None,
    mqtt: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Publish to this broker.")] = None,
    modbus: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve a PLC on this address.")] = None,
    history: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Default: in the user's data folder.")] = None,
    no_history: Annotated[bool, typer.Option("--no-history", help="Record nothing.")] = False,
    engines: Engines = None,
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, typer.Option(help="Default: auto.")] = None,
    json: Json = False,
) -> None:
    """Judge a camera, a recording or a folder continuously, with a live page, HTTP, MQTT, Modbus and a history."""
    from trt3dad.serve.settings import station_settings
    from trt3dad.serve.terminal import serve_in_terminal

    files = [path for path in banks or [] if path.suffix.lower() == ".toml"]
    if len(files) > 1:
        raise Trt3dadError("give one station file")
    settings = station_settings(
        *files,
        banks=[path for path in banks or [] if path not in files] or None,
        source=source,
        mode=mode,
        mixed=mixed or None,
        once=once or None,
        realtime=realtime,
        topic=topic,
        camera=camera,
        engines=engines,
        device=device,
        http={"host": host, "port": port},
        mqtt=_address(mqtt),
        modbus=_address(modbus),
        history={"folder": history, "enabled": False if no_history else True if history else None},
    )
    serve_in_terminal(settings, json)


def _address(text: str | None) -> dict[str, str | None]:
    """HOST:PORT, or either alone."""
    host, _, port = (text or "").rpartition(":")
    return {"host": host.strip("[]") or None, "port": port} if port.isdigit() else {"host": text}
