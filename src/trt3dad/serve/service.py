"""A station with everything around it: source, history, HTTP, MQTT and Modbus."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from trt3dad.errors import Trt3dadError
from trt3dad.io.cameras import read_camera
from trt3dad.io.scans import printable
from trt3dad.serve.banks import Banks
from trt3dad.serve.health import Health
from trt3dad.serve.history import Recorder, claiming_history
from trt3dad.serve.losses import reporting_losses
from trt3dad.serve.memory import Sweeper
from trt3dad.serve.pictures import PartPictures
from trt3dad.serve.publisher import Publisher
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.sources import Source, open_source
from trt3dad.serve.sources.judged import JudgedFiles
from trt3dad.serve.station import Station
from trt3dad.serve.tally import Tally
from trt3dad.serve.teaching.teacher import Teacher
from trt3dad.serve.web.app import build_app
from trt3dad.serve.web.server import HttpServer
from trt3dad.serve.web.stream import Streams


@dataclass(frozen=True)
class Service:
    station: Station
    tally: Tally
    url: str


@contextmanager
def open_service(settings: StationSettings, source: Source | None = None) -> Iterator[Service]:
    """Call `service.station.run()` inside, on the same thread. A `source` replaces the one that the settings name."""
    if source is None and settings.source == "http" and settings.mode in ("part", "trigger"):
        raise Trt3dadError(f"{settings.mode} mode needs a source; name the camera with --source")
    with reporting_losses() as losses, ExitStack() as stack:
        http = HttpServer(settings.http)
        stack.callback(http.close)
        settings = stack.enter_context(claiming_history(settings))
        health, banks = Health(), Banks(settings.banks, settings.engines, settings.device, settings.mixed)
        stack.callback(banks.close)
        camera = read_camera(settings.camera) if settings.camera else None
        judged = JudgedFiles(settings)
        source = source or open_source(
            settings.source,
            camera=camera,
            bank_camera=lambda: banks.active.bank.camera,
            topic=settings.topic,
            realtime=settings.realtime,
            once=settings.once,
            memory=None if settings.once else judged,
        )
        # These close after the publisher, which first gives them its last verdicts. Modbus is not among them.
        outputs = stack.enter_context(ExitStack())
        history, name = settings.history, "\n".join(printable(path.resolve()) for path in settings.banks)
        recorder = (
            Recorder(history.folder, history.cap_mb, name, health, history.recent_scans) if history.enabled else None
        )
        for what, count in recorder.losses().items() if recorder else ():
            losses[f"{what} that the history could not store"] = count
        publisher = Publisher(recorder)
        stack.callback(publisher.close)
        station = Station(settings, banks, source, publisher, health)
        station.open()
        station.listeners.append(judged.publish)
        judged.report_to(station.feed.report)
        if settings.modbus:
            from trt3dad.serve.outputs.modbus import ModbusOutput

            modbus = ModbusOutput(settings.modbus, station)
            stack.callback(modbus.close)  # before the publisher, which must announce each pass that it takes back
            station.listeners.append(modbus.handshake.publish)
        if settings.mqtt:
            from trt3dad.serve.outputs.mqtt import MqttOutput

            mqtt = MqttOutput(settings.mqtt, health, f"{name} {settings.source} {settings.http.port}")
            losses["results that the MQTT broker never took"] = lambda: mqtt.lost
            outputs.callback(mqtt.close)
            station.listeners.append(mqtt.publish)
        tally, streams, sweeper = Tally(station.feed), Streams(health), Sweeper(station)
        outputs.callback(sweeper.close)
        outputs.callback(streams.close)
        station.listeners.extend([tally.publish, sweeper.publish])
        teacher, pictures = Teacher(settings, station, recorder), PartPictures(banks, recorder)
        stack.callback(teacher.close)
        stack.callback(pictures.close)
        station.listeners.append(pictures.publish)
        http.start(build_app(settings, station, camera, tally, streams, teacher, pictures))
        yield Service(station, tally, http.url)


class StopSignals:
    """While entered, SIGTERM and Ctrl-C let the station finish its part and stop. A second one is not caught."""

    def __init__(self) -> None:
        self.received = False
        self._station: Station | None = None

    def attach(self, station: Station) -> None:
        self._station = station
        if self.received:
            station.stop()

    def __enter__(self) -> "StopSignals":
        self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _frame: object) -> None:
        self.received = True
        signal.signal(number, signal.SIG_DFL)
        if self._station:
            self._station.stop()
