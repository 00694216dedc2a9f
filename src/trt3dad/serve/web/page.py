"""The page's files, and the state that it polls."""

from datetime import datetime, timezone
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel

from trt3dad.serve.health import HealthReport
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.station import Station
from trt3dad.serve.tally import Figures, Tally
from trt3dad.serve.teaching.teacher import Teacher
from trt3dad.serve.web.board import Board, Live
from trt3dad.serve.web.guard import reading_cookie

_COOKIE_S = 30 * 86400
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Cache-Control": "no-cache",
}


class PageState(BaseModel):
    time: datetime
    health: HealthReport
    figures: Figures
    live: Live
    source: str
    mode: str
    device: str
    banks: dict[str, str]
    """Each part type's name, with its bank's version."""
    mixed: bool
    has_history: bool
    may_teach: bool
    proposal: tuple[int, str] | None
    """The open one's id and state."""


def page_routes(settings: StationSettings, station: Station, board: Board, tally: Tally, teacher: Teacher) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    assets = {file.name: file.read_bytes() for file in (files("trt3dad.serve.web") / "static").iterdir()}

    @router.get("/static/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], media_type=_MEDIA_TYPES[PurePath(name).suffix], headers=_HEADERS)

    @router.get("/")
    async def index() -> Response:
        return await asset("index.html")

    @router.post("/page/session", status_code=204)
    async def sign_in(response: Response) -> None:
        if settings.http.token:
            response.set_cookie(*reading_cookie(settings.http), max_age=_COOKIE_S, httponly=True, samesite="strict")

    @router.get("/page/state")
    async def state(after: int = 0, watching: bool = True) -> Response:
        proposal = teacher.proposal
        page = PageState(
            time=datetime.now(timezone.utc),
            health=station.report(),
            figures=tally.figures(),
            live=board.live(after, watching),
            source=station.feed.source.name,
            mode=station.mode,
            device=station.description,
            banks={part_type.name: part_type.bank_id for part_type in station.banks.types},
            mixed=station.banks.mixed,
            has_history=settings.history.enabled,
            may_teach=teacher.allowed,
            proposal=(proposal.id, proposal.state) if proposal else None,
        )
        return Response(page.model_dump_json(), media_type="application/json", headers={"Cache-Control": "no-store"})

    return router
