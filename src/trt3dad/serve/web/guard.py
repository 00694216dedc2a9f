"""Who may ask, and how much: checked before any route runs or any body is read."""

import asyncio
import hmac
import ipaddress
import re
import time
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trt3dad.serve.health import Health
from trt3dad.serve.settings import HttpSettings

MAX_UPLOADS = 8
SMALL_BODY_BYTES = 65536
BODY_PAUSE_S = 10.0
SLOWEST_BYTES_PER_S = 10_000
_PAGE_PATHS = re.compile(r"/|/static/[\w.-]+")
"""They hold nothing of the station, so a browser may load them without the token and from a link."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def reading_cookie(settings: HttpSettings) -> tuple[str, str]:
    """Its name and value. It lets a signed-in browser follow a link to a scan or a picture, and changes nothing.

    Browsers send a cookie to every port of a host, so it is not the token, and each token's has its own name.
    """
    digest = hmac.new(_token(settings), b"trt3dad page", "sha256").hexdigest()
    return f"trt3dad_{digest[:8]}", digest[8:]


def _token(settings: HttpSettings) -> bytes:
    return settings.token.get_secret_value().encode() if settings.token else b""


@dataclass(eq=False)
class _Body:
    most_bytes: int
    received_bytes: int = 0
    whole: bool = False
    started_s: float = field(default_factory=time.monotonic)

    @property
    def patience_s(self) -> float:
        earned_s = BODY_PAUSE_S + self.received_bytes / SLOWEST_BYTES_PER_S
        return min(self.started_s + earned_s - time.monotonic(), BODY_PAUSE_S)


class Guard:
    def __init__(self, app: ASGIApp, settings: HttpSettings, health: Health) -> None:
        self._app, self._health = app, health
        self._token, self._cookie = _token(settings), reading_cookie(settings)
        self._max_scan_bytes = int(settings.max_body_mb * 1e6)
        self._uploads: set[_Body] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request, reads, is_upload = HTTPConnection(scope), scope["method"] == "GET", scope["path"] == "/v1/inspect"
        body = _Body(self._max_scan_bytes if is_upload else SMALL_BODY_BYTES)
        try:
            if not (reads and _PAGE_PATHS.fullmatch(scope["path"])):
                self._check_caller(request, reads)
            if int(request.headers.get("content-length", 0)) > body.most_bytes:
                raise _too_large(body.most_bytes)
            if is_upload:
                self._check_room()
                self._uploads.add(body)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, send)
            return
        try:
            await self._app(scope, receive if reads else lambda: self._receive(body, receive), send)
        finally:
            self._uploads.discard(body)

    def _check_caller(self, request: HTTPConnection, reads: bool) -> None:
        headers, (name, value) = request.headers, self._cookie
        host = headers.get("host", "")
        own_origin = "origin" not in headers or headers["origin"].partition("://")[2] == host
        if not own_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise HTTPException(403, "pages of other sites may not use this station")
        if not self._token:
            if not is_loopback(re.sub(r":\d+$", "", host)):  # a site can point its own name at 127.0.0.1
                raise HTTPException(403, "without a token, the station answers only as localhost or 127.0.0.1")
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme:
            known = scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1").strip(), self._token)
        else:
            known = reads and hmac.compare_digest(request.cookies.get(name, "").encode(), value.encode())
        if not known:
            raise HTTPException(401, "send the token as 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})

    def _check_room(self) -> None:
        """An upload takes one of the places only once it is whole. Until then it counts by the bytes that it holds."""
        waiting = sum(upload.whole for upload in self._uploads)
        held_bytes = sum(upload.received_bytes for upload in self._uploads)
        if waiting >= MAX_UPLOADS or held_bytes > MAX_UPLOADS * self._max_scan_bytes:
            self._health.dropped["requests"] += 1
            raise HTTPException(503, "too many scans are waiting; try again", {"Retry-After": "1"})

    async def _receive(self, body: _Body, receive: Receive) -> Message:
        """A chunked body declares no length, and a slow one would hold its connection for ever."""
        if body.whole:
            return await receive()
        try:
            message = await asyncio.wait_for(receive(), body.patience_s)
        except asyncio.TimeoutError:
            raise HTTPException(408, "the body arrives too slowly", {"Connection": "close"}) from None
        body.received_bytes += len(message.get("body", b""))
        if body.received_bytes > body.most_bytes:
            raise _too_large(body.most_bytes)
        if body in self._uploads:
            self._check_room()
        body.whole = not message.get("more_body", False)
        return message


def _too_large(most_bytes: int) -> HTTPException:
    return HTTPException(413, f"the body is over the limit of {most_bytes / 1e6:g} MB; see http.max_body_mb")
