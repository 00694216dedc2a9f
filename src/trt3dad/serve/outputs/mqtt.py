"""Results and the station's status, published to an MQTT broker."""

import hashlib
import json
import math
import socket
import ssl
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trt3dad.errors import Trt3dadError, needs_extra
from trt3dad.serve.health import Health
from trt3dad.serve.records import Judged
from trt3dad.serve.settings import MqttSettings

with needs_extra("mqtt"):
    from paho.mqtt.client import Client, MQTTMessage
    from paho.mqtt.enums import CallbackAPIVersion

MAX_HELD = 20_000
BATCH = 20
"""As many as paho sends without waiting, so that none grows old in its queue."""
CURRENT_S = 2.0
KEEPALIVE_S = 5
RETRY_S = 1.0
CLOSING_S = 10.0
STATUS_POLL_S = 0.1
_OFFLINE = json.dumps({"status": "offline", "faults": {}})


class _LinkError(Exception):
    """Its text follows the broker's name."""


class _Link:
    """One connection. paho would send its unanswered messages again on the next, as if they were current."""

    def __init__(self, settings: MqttSettings, client_id: str, tls: ssl.SSLContext | None, status_topic: str) -> None:
        self._status = ""
        """What the broker holds, as far as is known."""
        self._settings, self._status_topic = settings, status_topic
        self._changed = threading.Condition()
        self._answered: set[int] = set()
        self._failure: str | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.will_set(status_topic, _OFFLINE, qos=1, retain=True)
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.username, password)
        if tls:
            client.tls_set_context(tls)
        client.on_connect, client.on_message = self._on_connect, self._on_status
        client.on_disconnect = lambda *_: self._note(failure="cannot be reached")
        client.on_publish = client.on_unsubscribe = lambda _, __, message_id, *___: self._note(message_id)

    def open(self) -> None:
        try:
            self._client.connect(self._settings.host, self._settings.port, KEEPALIVE_S)
        except (OSError, ValueError) as error:
            raise _LinkError(f"cannot be reached ({error})") from error
        self._client.loop_start()
        self._await(self._client.is_connected)
        self._client.subscribe(self._status_topic)

    def check(self) -> None:
        if self._failure:
            raise _LinkError(self._failure)

    def probe(self) -> None:
        """A round trip that changes nothing. What is written to a broker that hangs cannot be taken back."""
        self._await_answers([self._client.unsubscribe(f"{self._status_topic}/probe")[1]])

    def publish(self, messages: list[tuple[str, str]]) -> None:
        self._await_answers([self._client.publish(topic, text, qos=1).mid for topic, text in messages])

    def set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._await_answers([self._client.publish(self._status_topic, status, qos=1, retain=True).mid])

    def close(self) -> None:
        """Unless the broker has been told `offline`, the line is cut, so that it sends the will."""
        if self._status == _OFFLINE:
            self._client.disconnect()
        elif isinstance(connection := self._client.socket(), socket.socket):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._client.loop_stop()

    def _await_answers(self, message_ids: list[int | None]) -> None:
        self._await(lambda: self._answered.issuperset(message_ids))
        self._answered.clear()

    def _await(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._failure or condition(), KEEPALIVE_S)
            if not condition():
                raise _LinkError(self._failure or "does not answer")

    def _note(self, message_id: int | None = None, failure: str | None = None) -> None:
        with self._changed:
            self._answered.update([] if message_id is None else [message_id])
            self._failure = self._failure or failure
            self._changed.notify_all()

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._note(failure=f"refuses the connection: {reason}" if reason.is_failure else None)

    def _on_status(self, _client: Any, _data: Any, message: MQTTMessage) -> None:
        if message.payload == _OFFLINE.encode():  # the will of an earlier run, or of a station that shares the topic
            self._status = _OFFLINE


class MqttOutput:
    """Results are never retained, and those that had to wait go to `late`: neither can be taken for current."""

    def __init__(self, settings: MqttSettings, health: Health, station: str) -> None:
        """`station` tells this station from others on the machine, and stays the same when it restarts."""
        self._settings, self._health, self._topic = settings, health, settings.topic.rstrip("/")
        self._broker = f"the broker at {settings.host}:{settings.port}"
        # With the same id, a new connection ends the old one, whose will then cannot come later.
        digest = hashlib.sha256(repr((socket.gethostname(), uuid.getnode(), self._topic, station)).encode())
        self._client_id = settings.client_id or f"trt3dad{digest.hexdigest()[:16]}"
        try:
            self._tls = (
                ssl.create_default_context(cafile=settings.ca_file) if settings.tls or settings.ca_file else None
            )
        except OSError as error:
            raise Trt3dadError(f"mqtt.ca_file {settings.ca_file} cannot be used: {error}") from error
        self._held: deque[tuple[float, str]] = deque()
        self._arrived, self._closing = threading.Event(), threading.Event()
        health.fail("mqtt", f"connecting to {self._broker}")
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> int:
        """Once closed: the results that the broker never took."""
        return len(self._held) + self._health.dropped["mqtt"]

    def publish(self, judged: Judged) -> None:
        if judged.idle:
            return
        if len(self._held) < MAX_HELD:
            self._held.append((-math.inf if judged.record.late else time.monotonic(), judged.json))
            self._arrived.set()
        else:
            self._health.dropped["mqtt"] += 1

    def close(self) -> None:
        self._closing.set()
        self._arrived.set()
        self._thread.join(CLOSING_S)

    def _run(self) -> None:
        last_try = False
        while not last_try:
            last_try = self._closing.is_set()
            link = _Link(self._settings, self._client_id, self._tls, f"{self._topic}/status")
            try:
                self._serve(link)
                return
            except _LinkError as error:
                self._health.fail("mqtt", f"{self._broker} {error}; results are held for it")
            finally:
                link.close()
            self._closing.wait(RETRY_S)

    def _serve(self, link: _Link) -> None:
        link.open()
        linked_s = time.monotonic()
        self._health.clear("mqtt")
        while not self._closing.is_set() or self._held:
            self._arrived.clear()
            link.check()
            status = json.dumps({"status": self._health.status, "faults": self._health.faults()})
            link.set_status(status)
            if self._held:
                self._send(link, linked_s)
            else:
                self._arrived.wait(STATUS_POLL_S)
        link.set_status(_OFFLINE)

    def _send(self, link: _Link, linked_s: float) -> None:
        link.probe()
        since_s = max(linked_s, time.monotonic() - CURRENT_S)
        batch = [self._held[index] for index in range(min(len(self._held), BATCH))]
        link.publish([(f"{self._topic}/{'result' if time_s > since_s else 'late'}", text) for time_s, text in batch])
        for _ in batch:
            self._held.popleft()
