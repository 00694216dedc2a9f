"""Against a real Mosquitto on loopback."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from tests.serve.harness import PATIENCE_S, free_port, running, serving, until, upload
from trt3dad.io.scans import encode_scan

mqtt = pytest.importorskip("paho.mqtt.client")
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed; .ci/system.sh installs it")


@contextmanager
def broker(port):
    """Without a configuration, Mosquitto listens on loopback alone."""
    with subprocess.Popen([MOSQUITTO, "-p", str(port)], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.endswith("running\n") for line in process.stderr)
            yield process
        finally:
            process.kill()


@contextmanager
def subscribed(port):
    heard, granted, client = [], [], mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: heard.append((message.topic, json.loads(message.payload)))
    client.on_subscribe = lambda *_: granted.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe("trt3dad/#", qos=1)
    client.loop_start()
    try:
        until(lambda: granted)
        yield lambda topic: [payload for name, payload in heard if name == f"trt3dad/{topic}"]
    finally:
        client.disconnect()
        client.loop_stop()


def _at(port):
    return {"host": "127.0.0.1", "port": port}


def test_results_are_not_retained_and_the_will_says_offline(bank, frames):
    port = free_port()
    with broker(port), serving(bank, "--mqtt", f"127.0.0.1:{port}", "--no-history") as served:
        with subscribed(port) as heard:
            until(lambda: heard("status")[-1:] == [{"status": "ok", "faults": {}}])
            result = upload(served.http, frames.good).json()
            assert until(lambda: heard("result")) == [result]
            served.process.kill()
            until(lambda: heard("status")[-1]["status"] == "offline")
        with subscribed(port) as heard:
            assert until(lambda: heard("status"))[0]["status"] == "offline"
            assert not heard("result")


@pytest.mark.slow
def test_the_broker_is_down(bank, frames, monkeypatch):
    port, listening = free_port(), []
    with running([bank], mqtt={"host": "127.0.0.1", "port": port}) as served:
        with broker(port):
            until(lambda: served.health()["status"] == "ok")
        assert list(until(lambda: served.health()["faults"])) == ["mqtt"]

        def once_somebody_listens(client, reconnect=mqtt.Client.reconnect):
            if client._will and not listening:
                raise ConnectionRefusedError
            return reconnect(client)

        monkeypatch.setattr(mqtt.Client, "reconnect", once_somebody_listens)
        missed = upload(served.http, frames.good).json()
        assert (missed["verdict"], served.health()["status"]) == ("pass", "degraded")
        with broker(port), subscribed(port) as heard:
            listening.append(True)
            until(lambda: served.health()["status"] == "ok")
            current = upload(served.http, frames.dented).json()
            assert until(lambda: heard("result")) == [current]
            assert heard("late") == [missed]


@pytest.mark.parametrize("past_the_keepalive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_what_waited_for_a_hung_broker_is_late(bank, frames, monkeypatch, past_the_keepalive):
    from trt3dad.serve.outputs import mqtt as output

    monkeypatch.setattr(output, "CURRENT_S", 0.5, raising=False)
    monkeypatch.setattr(output, "KEEPALIVE_S", 1 if past_the_keepalive else 30)
    port = free_port()
    with broker(port) as process, subscribed(port) as heard, running([bank], mqtt=_at(port)) as served:
        until(lambda: heard("status")[-1:] == [{"status": "ok", "faults": {}}])
        process.send_signal(signal.SIGSTOP)
        stale = upload(served.http, frames.good).json()
        until(lambda: served.health()["faults"]) if past_the_keepalive else time.sleep(0.6)
        process.send_signal(signal.SIGCONT)
        until(lambda: heard("late") or heard("result"))
        until(lambda: heard("status")[-1]["status"] == "ok")
        assert (heard("late"), heard("result")) == ([stale], [])


@contextmanager
def flaky_link(port):
    """A relay to the broker. `cut` drops the client's side alone, as a router does, and gives the broker's side."""
    pairs = []

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                pairs.append(pair := (listener.accept()[0], socket.create_connection(("127.0.0.1", port))))
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    def cut():
        near, far = pairs[-1]
        near.shutdown(socket.SHUT_RDWR)
        return far

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], cut
        listener.shutdown(socket.SHUT_RDWR)
    for end in itertools.chain(*pairs):
        end.close()


@pytest.mark.slow
def test_an_old_will_does_not_leave_a_healthy_station_offline(bank, frames):
    port = free_port()
    with (
        broker(port),
        subscribed(port) as heard,
        flaky_link(port) as (relay, cut),
        running([bank], mqtt=_at(relay)) as served,
    ):
        until(lambda: heard("status")[-1:] == [{"status": "ok", "faults": {}}])
        half_open, told = cut(), len(heard("status"))
        until(lambda: heard("status")[told:][-1:] == [{"status": "ok", "faults": {}}])
        with suppress(OSError):
            half_open.shutdown(socket.SHUT_RDWR)
        upload(served.http, frames.good)
        until(lambda: heard("result"))
        assert heard("status")[-1]["status"] == "ok"
        with running([bank], name="sim", mqtt=_at(port)):  # another station on the same topic, which then stops
            told = len(heard("status"))
        until(lambda: {"status": "offline", "faults": {}} in heard("status")[told:])
        until(lambda: heard("status")[-1]["status"] == "ok")


def test_a_file_from_before_the_start_is_late(bank, frames, tmp_path, stand_in):
    (folder := tmp_path / "scans").mkdir()
    (folder / "old.npz").write_bytes(encode_scan(frames.good))
    port, linked = free_port(), threading.Event()
    stand_in.before = lambda scan: linked.wait()
    options = {"name": str(folder), "mqtt": _at(port), "history": {"folder": tmp_path}}
    with broker(port), subscribed(port) as heard, running([bank], **options):
        until(lambda: heard("status"))
        linked.set()
        until(lambda: heard("late") or heard("result"))
        assert ([result["source"][-7:] for result in heard("late")], heard("result")) == (["old.npz"], [])


def test_measurements_and_coverage_are_published(bank, frames, stand_in):
    measurements = {"pin_1.height": {"value_mm": None, "nominal_mm": 4.0, "tolerance_mm": 0.3}}
    stand_in.fields, port = {"coverage": 0.97, "measurements": measurements}, free_port()
    with broker(port), subscribed(port) as heard, running([bank], mqtt=_at(port)) as served:
        until(lambda: served.health()["status"] == "ok")
        upload(served.http, frames.good)
        assert until(lambda: heard("result"))[0].items() >= stand_in.fields.items()


@pytest.mark.slow
def test_results_that_are_still_held_at_a_stop_are_reported(bank, frames):
    with serving(bank, "--mqtt", f"127.0.0.1:{free_port()}", "--no-history") as served:
        for _ in range(3):
            upload(served.http, frames.good)
        served.process.terminate()
        assert served.process.wait(PATIENCE_S) == 2
        assert "lost 3 results that the MQTT broker never took" in served.process.stderr.read()
