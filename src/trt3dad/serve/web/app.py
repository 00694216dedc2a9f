"""The HTTP application, and the routes that command the station."""

import asyncio
import time

from fastapi import APIRouter, FastAPI, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.formparsers import MultiPartParser

from trt3dad.errors import ScanError, Trt3dadError, confined_to_scan
from trt3dad.io.scans import decode_scan
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import Scan
from trt3dad.serve.banks import UnknownBankError
from trt3dad.serve.health import HealthReport
from trt3dad.serve.inbox import UnavailableError
from trt3dad.serve.pictures import PartPictures
from trt3dad.serve.records import Record
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.station import Station
from trt3dad.serve.tally import Tally
from trt3dad.serve.teaching.teacher import NotAllowedError, Teacher
from trt3dad.serve.web.board import Board
from trt3dad.serve.web.drawings import drawing_routes
from trt3dad.serve.web.guard import Guard
from trt3dad.serve.web.metrics import Metrics
from trt3dad.serve.web.pacer import Pacer
from trt3dad.serve.web.page import page_routes
from trt3dad.serve.web.painter import Painter
from trt3dad.serve.web.results import result_routes
from trt3dad.serve.web.stream import Streams
from trt3dad.serve.web.teaching import teaching_routes

LIVE_SHARE = BROWSING_SHARE = 0.035
"""Of a busy line's time, for live pictures and for everything else that the page asks of it."""
MultiPartParser.spool_max_size = 16 << 20
"""A larger upload goes through a file on the disk, and through another thread for each piece of it."""
_STATUSES = {NotAllowedError: 403, UnknownBankError: 404, UnavailableError: 503}


class Trigger(BaseModel):
    model_config = ConfigDict(extra="forbid")

    part: int | None = Field(default=None, ge=0, lt=2**53)
    """Comes back as the result's `part`. By default the station counts."""


class BankChoice(BaseModel):
    bank: int | str
    """A name, or a number counted from 1 in the order given to `serve`."""


class BankEntry(BaseModel):
    number: int
    name: str
    bank_id: str
    active: bool


def build_app(
    settings: StationSettings,
    station: Station,
    camera: AnyCamera | None,
    tally: Tally,
    streams: Streams,
    teacher: Teacher,
    pictures: PartPictures,
) -> FastAPI:
    board, metrics = Board(station), Metrics(station)
    live, browsing = Pacer(tally, LIVE_SHARE, burst_s=0.2), Pacer(tally, BROWSING_SHARE, burst_s=0.5)
    painter = Painter(station, board, settings.history, live, browsing)
    station.wants_maps = board.wants_maps
    station.listeners.extend([board.publish, metrics.publish, streams.publish])
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="trt3dad", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, settings=settings.http, health=station.health)
    app.include_router(_commands(station, camera))
    app.include_router(result_routes(settings.history, station.health, board, painter, browsing, streams))
    app.include_router(drawing_routes(station.banks, pictures))
    app.include_router(teaching_routes(teacher))
    app.include_router(page_routes(settings, station, board, tally, teacher))

    @app.exception_handler(Trt3dadError)
    async def refuse(_: Request, error: Trt3dadError) -> Response:
        return JSONResponse({"detail": str(error)}, _STATUSES.get(type(error), 409))

    @app.get("/healthz", responses={503: {"model": HealthReport}})
    async def health(response: Response) -> HealthReport:
        """200 while nothing fails, and 503 otherwise."""
        report = station.report()
        response.status_code = 200 if report.status == "ok" else 503
        return report

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _commands(station: Station, camera: AnyCamera | None) -> APIRouter:
    router = APIRouter(prefix="/v1")

    def decode(file: UploadFile) -> Scan | ScanError:
        try:
            with confined_to_scan():
                return decode_scan(file.file.read(), file.filename or "", camera or station.banks.active.bank.camera)
        except ScanError as error:
            return error

    @router.post("/inspect")
    async def inspect(file: UploadFile) -> Record:
        """Judges one scan file. One that cannot be read gets the verdict `invalid`."""
        arrived_s = time.perf_counter()
        scan = await asyncio.to_thread(decode, file)
        return await asyncio.wrap_future(station.inspect(file.filename or "", scan, arrived_s))

    @router.post("/trigger")
    async def trigger(body: Trigger | None = None) -> Record:
        """Judges the part in view, on the first frame from now in which it is whole."""
        answer = await asyncio.to_thread(station.feed.trigger, "trigger", body.part if body else None)
        return await asyncio.wrap_future(answer)

    @router.get("/banks")
    async def banks() -> list[BankEntry]:
        active = station.banks.active
        return [
            BankEntry(number=t.number, name=t.name, bank_id=t.bank_id, active=t is active) for t in station.banks.types
        ]

    @router.put("/bank")
    async def change_bank(choice: BankChoice) -> BankEntry:
        """Changes the part type, reading the bank's file anew. After a refusal the old one stays."""
        chosen = await asyncio.wrap_future(await asyncio.to_thread(station.change_bank, choice.bank))
        return BankEntry(number=chosen.number, name=chosen.name, bank_id=chosen.bank_id, active=True)

    return router
