"""The routes that read results: this run's, the history's, and their trends."""

from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import AfterValidator

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.result import Verdict
from trt3dad.serve.archive import Selection, check_time, find_record, find_scan, read_scan_bytes, search
from trt3dad.serve.health import Health
from trt3dad.serve.inbox import UnavailableError
from trt3dad.serve.records import Record
from trt3dad.serve.settings import HistorySettings
from trt3dad.serve.trends.report import render_report, render_trends
from trt3dad.serve.trends.summary import Trends, summarise
from trt3dad.serve.web.board import Board
from trt3dad.serve.web.pacer import Pacer
from trt3dad.serve.web.painter import Painter
from trt3dad.serve.web.stream import Streams


def _zoned(time: datetime | None) -> datetime | None:
    check_time(time)
    return time.astimezone() if time and not time.tzinfo else time


RecordId = Annotated[int, Path(ge=0, lt=2**62)]
Number = Annotated[int | None, Query(ge=0, lt=2**62)]
Time = Annotated[datetime | None, AfterValidator(_zoned)]


def result_routes(
    history: HistorySettings, health: Health, board: Board, painter: Painter, pacer: Pacer, streams: Streams
) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/results")
    async def results(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        verdict: Verdict | None = None,
        since: Time = None,
        until: Time = None,
        bank: str | None = None,
        part: Number = None,
        reason: str | None = None,
        before: Number = None,
    ) -> list[Record]:
        """The newest first. For the next page, give the last one's id as `before`."""
        selection = Selection(since, until, verdict, bank, part, reason or None)
        # This run's last results include those that no history has: empty frames, and any held for a failing disk.
        recent = (record for record in board.recent.copy() if before is None or record.id < before)
        found = {record.id: record for record in recent if selection.holds(record)}
        if history.enabled and len(found) < limit:
            with _unless_failing(health):
                stored = await pacer.run(lambda: search(history.folder, selection, limit, before))
                found |= {record.id: record for record in stored}
        return [found[record_id] for record_id in sorted(found, reverse=True)[:limit]]

    @router.get("/results/{record_id}")
    def result(record_id: RecordId, response: Response) -> Record:
        """A result of this run, or of the history. If its scan is kept, a `Link` header names it."""
        found = board.find(record_id)
        if history.enabled:
            with _unless_failing(health):
                found = found or find_record(history.folder, record_id)
                if find_scan(history.folder, record_id):
                    response.headers["Link"] = f'<{record_id}/scan.npz>; rel="enclosure"'
        if found is None:
            raise HTTPException(404, f"there is no result {record_id}")
        return found

    @router.get("/results/{record_id}/scan.npz", response_class=Response)
    def scan(record_id: RecordId) -> Response:
        if not (history.enabled and (npz := read_scan_bytes(history.folder, record_id))):
            raise HTTPException(404, "the history keeps only the scans of the newest results")
        return Response(npz, media_type="application/octet-stream", headers=_saved_as(f"{record_id}.npz"))

    @router.get("/results/{record_id}/heatmap.jpg", response_class=Response)
    async def heatmap(record_id: RecordId, live: Annotated[bool, Query(include_in_schema=False)] = False) -> Response:
        if (jpeg := await painter.picture(record_id, live)) is None:
            raise HTTPException(404, "only a result whose scan is kept has a picture")
        return Response(jpeg, media_type="image/jpeg")

    def trends(since: datetime | None, until: datetime | None, bank: str | None) -> Trends:
        if not history.enabled:
            raise HTTPException(404, "trends come from the history, and this station keeps none")
        return summarise(history.folder, since, until, bank)

    @router.get("/report.html", response_class=HTMLResponse)
    async def report(since: Time = None, until: Time = None, bank: str | None = None) -> Response:
        """Trends as one file. By default, those of the last eight hours."""
        html = await pacer.run(lambda: render_report(trends(since, until, bank)))
        return HTMLResponse(html, headers=_saved_as(f"report-{until or datetime.now():%Y-%m-%d-%H%M}.html"))

    @router.get("/trends", include_in_schema=False)
    async def trends_for_the_page(since: Time = None, until: Time = None, bank: str | None = None) -> str:
        return await pacer.run(lambda: render_trends(trends(since, until, bank)))

    @router.get("/stream", response_class=StreamingResponse)
    async def stream() -> Response:
        """Each result from now on, as a server-sent event."""
        if streams.full:
            raise UnavailableError("too many clients are streaming")
        return StreamingResponse(
            streams.events(), media_type="text/event-stream", headers={"Cache-Control": "no-store"}
        )

    return router


def _unless_failing(health: Health) -> AbstractContextManager[None]:
    """A history that is known to be failing must not hide the results in memory."""
    return suppress(Trt3dadError) if "history" in health.faults() else nullcontext()


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
