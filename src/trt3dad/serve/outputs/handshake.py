"""The PLC's side of a station: trigger, result and acknowledge, as 16-bit registers."""

import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from enum import IntFlag

from trt3dad.errors import Trt3dadError
from trt3dad.serve.outputs.registers import NO_RESULT, invalid_registers, result_registers
from trt3dad.serve.records import Judged, Record
from trt3dad.serve.station import Station

CONTROL_REGISTERS, STATUS_ADDRESS, STATUS_REGISTERS = 3, 100, 4 + len(NO_RESULT)
MAX_HELD_RESULTS = 64
AWAY_S = 10.0
"""A PLC that has left a pass unread for this long no longer has the part before it."""


class Control(IntFlag):
    TRIGGER = 1
    ACKNOWLEDGE = 2


class Status(IntFlag):
    READY = 1
    BUSY = 2
    RESULT_VALID = 4
    PASS = 8
    FAIL = 16
    INVALID = 32
    FAULT = 64
    OVERRUN = 128
    TRIGGER_SEEN = 256
    WARNING = 512


class Handshake:
    """Results wait in order, each shown until it is acknowledged. A trigger starts clean."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._lock = threading.RLock()
        self._held: deque[Record | int] = deque()
        """A bare number is a trigger or part whose verdict is `invalid`."""
        self._control, self._asked_bank = Control(0), 0
        self._reconnected = False
        """Since the control register was last written, whose bits may therefore be left from before a reboot."""
        self._reads, self._unread_since_s = 0, float("inf")
        self._awaited: Future[Record] | None = None
        self._overrun = self._late = False
        self._changer = ThreadPoolExecutor(1, "changeover")
        self._change: Future[None] | None = None

    def connect(self) -> None:
        """Without triggers, only a new connection shows a reboot. Some clients make one for every request."""
        with self._lock:
            if self._reads > 1 and self._station.mode != "trigger":
                self._withdraw_passes("the link was made anew")
            self._reconnected, self._reads = True, 0

    def write(self, control: int | None, trigger_id: int, bank_number: int) -> None:
        """`control` is None if only the other registers were written."""
        with self._lock:
            rising = Control(0)
            if control is not None:
                before = self._control & ~Control.TRIGGER if self._reconnected else self._control
                self._control, self._reconnected = Control(control & 3), False
                rising = self._control & ~before
            if Control.ACKNOWLEDGE in rising and self._held:
                self._held.popleft()
                if not self._held:
                    self._overrun = False
                    self._station.health.clear("modbus")
            if bank_number != self._asked_bank:
                self._asked_bank = bank_number
                if bank_number and not self._station.banks.mixed:
                    self._change = self._changer.submit(self._change_bank, bank_number)
            if Control.TRIGGER in rising:
                self._trigger(trigger_id)

    def publish(self, judged: Judged) -> None:
        record = judged.record
        with self._lock:
            if record.origin == "fault":
                self._withdraw_passes("a fault came")
            # Without triggers, a fault is a result too: its bit may fall again before the PLC has looked.
            if record.origin in ("part", "frame", "fault") and self._station.mode != "trigger":
                if not (record.late and self._late):  # old files are of no part that the PLC has: one word for all
                    self._hold(0 if record.late else record)
                self._late = record.late

    def read(self) -> list[int]:
        health = self._station.health
        with self._lock:
            if time.monotonic() - self._unread_since_s > AWAY_S:
                self._withdraw_passes(f"{AWAY_S:.0f} s went by")
            self._reads, self._unread_since_s = self._reads + 1, float("inf")
            shown = self._shown()
            verdict = None if shown is None else "invalid" if isinstance(shown, int) else shown.verdict
            busy = self._awaited is not None or self._changing
            triggering = Control.TRIGGER in self._control
            bits = {
                Status.READY: health.can_judge and not busy and (self._reconnected or not triggering),
                Status.BUSY: busy,
                Status.RESULT_VALID: verdict is not None,
                Status.PASS: verdict == "pass",
                Status.FAIL: verdict == "reject",
                Status.INVALID: verdict in ("invalid", "empty"),
                Status.FAULT: not health.can_judge,
                Status.OVERRUN: self._overrun,
                Status.TRIGGER_SEEN: triggering,
                Status.WARNING: health.status == "degraded",
            }
            status = sum(bit for bit, is_set in bits.items() if is_set)
            chosen = self._station.banks.chosen
            registers = [status, int(health.beat_s * 2) & 0xFFFF, chosen.number if chosen else 0, len(self._held)]
        if shown is None:
            return registers + NO_RESULT
        return registers + (invalid_registers(shown) if isinstance(shown, int) else result_registers(shown))

    def close(self) -> None:
        self._changer.shutdown()

    @property
    def _changing(self) -> bool:
        return self._change is not None and not self._change.done()

    def _shown(self) -> Record | int | None:
        if not self._held or Control.ACKNOWLEDGE in self._control:
            return None
        station, first = self._station, self._held[0]
        chosen = station.banks.chosen
        other_type = chosen and isinstance(first, Record) and first.part_type != chosen.number
        if other_type or self._changing:
            self._held[0] = self._without_pass(first, "the part type was changed")
        elif not station.health.can_judge:
            self._held[0] = self._without_pass(first, "the station stopped judging")
        return self._held[0]

    def _trigger(self, trigger_id: int) -> None:
        """An earlier result could only be taken for this part's, or put every later one behind."""
        if self._station.mode == "trigger" and (unread := len(self._held) + (self._awaited is not None)):
            self._station.health.dropped["modbus"] += unread
            self._held.clear()
            self._awaited, self._overrun = None, True
        try:
            refusal = "the bank is being changed" if self._changing else None
            self._awaited = self._station.feed.trigger("plc", trigger_id, refusal)
            self._awaited.add_done_callback(self._answer)
        except Trt3dadError:
            self._hold(trigger_id)

    def _answer(self, answer: Future[Record]) -> None:
        with self._lock:
            if answer is self._awaited:
                self._awaited = None
                self._hold(answer.result())

    def _withdraw_passes(self, cause: str) -> None:
        self._held = deque(self._without_pass(held, cause) for held in self._held)

    def _without_pass(self, held: Record | int, cause: str) -> Record | int:
        """A pass must not outlast a fault, a changeover or the PLC that it was meant for."""
        if not (isinstance(held, Record) and held.verdict == "pass"):
            return held
        self._station.withdraw(held, cause)
        return held.part or 0

    def _hold(self, result: Record | int) -> None:
        self._unread_since_s = min(self._unread_since_s, time.monotonic())
        if len(self._held) < MAX_HELD_RESULTS:
            self._held.append(result)
        else:
            self._overrun = True
            self._station.health.dropped["modbus"] += 1
            self._station.health.fail("modbus", "the PLC does not acknowledge results")

    def _change_bank(self, number: int) -> None:
        try:
            self._station.change_bank(number).result()
        except Exception as error:  # the line now runs a part type that the station does not have
            self._station.health.fail("changeover", f"the PLC asked for bank {number}: {error}")
