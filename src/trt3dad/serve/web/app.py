"""The HTTP routes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timezone
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, FastAPI, HTTPException, Path, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field

from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.scans import decode_scan
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.result import Verdict
from trt3dad.runtime.scan import Scan
from trt3dad.serve.archive import find_record, read_scan_bytes
from trt3dad.serve.banks import UnknownBankError
from trt3dad.serve.health import HealthReport
from trt3dad.serve.inbox import UnavailableError
from trt3dad.serve.records import Record
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.station import Station
from trt3dad.serve.tally import Figures, Tally
from trt3dad.serve.web.board import Board
from trt3dad.serve.web.guard import Guard
from trt3dad.serve.web.metrics import Metrics
from trt3dad.serve.web.stream import Streams

RecordId = Annotated[int, Path(ge=0, lt=2**62)]
_PAGE = {
    "/": ("page.html", "text/html"),
    "/static/page.css": ("page.css", "text/css"),
    "/static/page.js": ("page.js", "text/javascript"),
}
_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"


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


class PageState(BaseModel):
    health: HealthReport
    figures: Figures
    source: str
    mode: str
    device: str
    time: datetime
    shown: Record | None
    rejects: list[Record]
    scores: Sequence[tuple[Verdict, float | None]]


def build_app(
    settings: StationSettings, station: Station, camera: AnyCamera | None, tally: Tally, streams: Streams
) -> FastAPI:
    board, metrics = Board(station), Metrics(station)
    station.wants_maps = board.wants_maps
    station.listeners.extend([board.publish, metrics.publish, streams.publish])
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="trt3dad", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, settings=settings.http, health=station.health)
    app.include_router(_commands(station, camera))
    app.include_router(_results(settings, board, streams))
    app.include_router(_page(station, board, tally))

    @app.exception_handler(Trt3dadError)
    async def refuse(_: Request, error: Trt3dadError) -> Response:
        status = 503 if isinstance(error, UnavailableError) else 404 if isinstance(error, UnknownBankError) else 409
        return JSONResponse({"detail": str(error)}, status)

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


def _results(settings: StationSettings, board: Board, streams: Streams) -> APIRouter:
    router, history = APIRouter(prefix="/v1"), settings.history

    @router.get("/results")
    async def results(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100, verdict: Verdict | None = None
    ) -> list[Record]:
        """Among this run's last thousand results, the newest first."""
        return [record for record in reversed(board.recent.copy()) if verdict in (None, record.verdict)][:limit]

    @router.get("/results/{record_id}")
    def result(record_id: RecordId) -> Record:
        """A result of this run, or of the history."""
        found = next((record for record in board.recent.copy() if record.id == record_id), None)
        if found is None and history.enabled:
            found = find_record(history.folder, record_id)
        if found is None:
            raise HTTPException(404, f"there is no result {record_id}")
        return found

    @router.get("/results/{record_id}/scan.npz", response_class=Response)
    def scan(record_id: RecordId) -> Response:
        """A reject's scan, from the history."""
        if not (history.enabled and (npz := read_scan_bytes(history.folder, record_id))):
            raise HTTPException(404, "the history keeps only the scans of the newest rejects")
        return Response(npz, media_type="application/octet-stream")

    @router.get("/results/{record_id}/heatmap.jpg", response_class=Response)
    async def heatmap(record_id: RecordId) -> Response:
        if (jpeg := await asyncio.wrap_future(board.picture(record_id))) is None:
            raise HTTPException(404, "only the part on the page and the newest rejects have a picture")
        return Response(jpeg, media_type="image/jpeg")

    @router.get("/stream", response_class=StreamingResponse)
    async def stream() -> Response:
        """Each result from now on, as a server-sent event."""
        if streams.full:
            raise UnavailableError("too many clients are streaming")
        return StreamingResponse(
            streams.events(), media_type="text/event-stream", headers={"Cache-Control": "no-store"}
        )

    return router


def _page(station: Station, board: Board, tally: Tally) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def asset(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
        content = (files("trt3dad.serve.web") / name).read_bytes()

        async def send() -> Response:
            return Response(content, media_type=media_type, headers={"Content-Security-Policy": _POLICY})

        return send

    for path, (name, media_type) in _PAGE.items():
        router.get(path)(asset(name, media_type))

    @router.get("/page/state")
    async def state() -> Response:
        page = PageState(
            health=station.report(),
            figures=tally.figures(),
            source=station.feed.source.name,
            mode=station.mode,
            device=station.description,
            time=datetime.now(timezone.utc),
            shown=board.shown(),
            rejects=[judged.record for judged in reversed(board.rejects.copy())],
            scores=[(r.verdict, r.score) for r in list(board.recent)[-200:] if r.verdict != "empty"][-50:],
        )
        return Response(page.model_dump_json(), media_type="application/json", headers={"Cache-Control": "no-store"})

    return router
