"""Stations on threads and in processes, and a camera whose faults a test chooses."""

import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import numpy as np

from trt3dad.io.scans import encode_scan
from trt3dad.runtime.scan import DepthFrame
from trt3dad.serve.service import open_service
from trt3dad.serve.settings import station_settings
from trt3dad.serve.sources import Source

PATIENCE_S = 60
_PORTS = itertools.cycle(12_000 + os.getpid() % 200 * 100 + offset for offset in range(100))


def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} never came true"
        time.sleep(0.01)
    return value


def free_port():
    """From this process's own hundred, below those that the system hands out, so that no other takes it meanwhile."""
    for port in itertools.islice(_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def upload(http, scan, name="part.npz"):
    return http.post("/v1/inspect", files={"file": (name, encode_scan(scan))})


@contextmanager
def running(banks, source=None, *, name=None, **options):
    """A station on a thread of its own, without a history unless one is asked for."""
    options = {"history": {"enabled": False}, **options, "http": {"port": 0, **options.get("http", {})}}
    settings = station_settings(banks=banks, source=name, **options)
    opened, records = queue.Queue(), []

    def run():
        try:
            with open_service(settings, source) as service:
                service.station.listeners.append(lambda judged: records.append(judged.record))
                opened.put(service)
                service.station.run()
        except Exception as error:
            opened.put(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    service = opened.get(timeout=PATIENCE_S)
    if isinstance(service, Exception):
        raise service
    with httpx.Client(base_url=service.url, timeout=PATIENCE_S, trust_env=False, verify=False) as http:
        try:
            yield SimpleNamespace(
                station=service.station,
                url=service.url,
                http=http,
                records=records,
                thread=thread,
                health=lambda: http.get("/healthz").json(),
            )
        finally:
            service.station.stop()
            thread.join(PATIENCE_S)
    assert not thread.is_alive()
    if not opened.empty():
        raise opened.get()


@contextmanager
def serving(*arguments, under=()):
    """`trt3dad serve --json` as a process, started by the command `under` if there is one."""
    command = [*under, sys.executable, "-m", "trt3dad", "serve", *map(str, arguments), "--json", "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "TRT3DAD_TOKEN"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            said = ""
            while "Live page: " not in said:
                said += (line := process.stderr.readline())
                assert line, said
            with httpx.Client(base_url=said.split()[-1], timeout=PATIENCE_S, trust_env=False, verify=False) as http:
                yield SimpleNamespace(
                    process=process,
                    http=http,
                    read=lambda: json.loads(process.stdout.readline()),
                    health=lambda: http.get("/healthz").json(),
                )
        finally:
            process.kill()


def afresh(frame, number):
    """No sensor measures the same twice: the frame with a count of noise in its first row."""
    depth = frame.depth.copy()
    depth[0, :32] += (depth[0, :32] > 0) & (number >> np.arange(32) & 1).astype(bool)
    return DepthFrame(depth, frame.camera)


class FakeCamera:
    """Shows one scene, until told to block, to freeze or to vanish. Frozen, it sends its buffers in turn."""

    def __init__(self, frame, period_s=0.02, buffers=1):
        self.frame, self.state, self.opens = frame, "working", 0
        self.released = threading.Event()
        self.source = Source("camera", self._frames, parts_move=False)
        self._period_s, self._numbers = period_s, itertools.count()
        self._buffers = deque(maxlen=buffers)

    def _frames(self):
        self.opens += 1
        try:
            while True:
                if self.state == "blocked":
                    self.released.wait()
                if self.state in ("gone", "stop hangs"):
                    raise RuntimeError("No device connected")
                time.sleep(self._period_s)
                frozen = self.state == "frozen"
                self._buffers.append(self._buffers[0] if frozen else afresh(self.frame, next(self._numbers)))
                yield self._buffers[-1]
        finally:
            if self.state == "stop hangs":
                self.released.wait()
