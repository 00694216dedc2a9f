"""Uvicorn on a thread of its own."""

import asyncio
import socket
import threading
import time

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from trt3dad.errors import Trt3dadError
from trt3dad.serve.settings import HttpSettings
from trt3dad.serve.web.guard import is_loopback

MAX_CONNECTIONS = 256


class _Connection(H11Protocol):
    """At the limit, a newcomer takes the place of the connection that has kept the station waiting longest."""

    heard_s = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.heard_s = time.monotonic()
        if len(self.connections) > MAX_CONNECTIONS:
            idlers = (other for other in self.connections if isinstance(other, _Connection) and other.awaits_client)
            idlest = min(idlers, key=lambda other: other.heard_s)
            self.connections.discard(idlest)
            idlest.transport.abort()

    def data_received(self, data: bytes) -> None:
        self.heard_s = time.monotonic()
        super().data_received(data)

    @property
    def awaits_client(self) -> bool:
        """For a request, for the rest of one, or to read its answer."""
        cycle = self.cycle
        return not cycle or cycle.response_complete or cycle.more_body or self.flow.write_paused


class HttpServer:
    """Takes its port at once, so that a clash shows before the engines load."""

    def __init__(self, settings: HttpSettings) -> None:
        host = settings.host.strip("[]")
        if not (is_loopback(host) or settings.token):
            raise Trt3dadError(f"serving on {host} needs a token; set TRT3DAD_TOKEN, or http.token in the station file")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, settings.port), family=family)
        except OSError as error:
            raise Trt3dadError(
                f"cannot listen on {host}:{settings.port} ({error.strerror}); choose another --port"
            ) from error
        # Connections inherit this. Without it, a response's body waits 40 ms for the acknowledgement of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self._running: tuple[uvicorn.Server, threading.Thread] | None = None

    def start(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            http=_Connection,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        self._running = server, threading.Thread(target=server.run, args=([self._socket],), name="http", daemon=True)
        self._running[1].start()

    def close(self) -> None:
        if self._running:
            self._running[0].should_exit = True
            self._running[1].join()
        self._socket.close()
