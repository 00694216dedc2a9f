"""A line on which everything happens, in any order, to a real station with a Modbus client as its PLC.

Two rules hold: a pass is only given to the part whose scan earned it, and every part ends with a verdict or with a
fault that the PLC can see. Each part is a block whose height is its serial number, and the inspection's stand-in
returns that number as the score. So the PLC can tell whose scan a result came from. TRT3DAD_LINES sets how many
seeds each kind of line runs, and TRT3DAD_FIRST_SEED the first.
"""

import itertools
import os
import queue
import random
import threading
import time
from collections import deque
from contextlib import ExitStack

import numpy as np
import pytest

from tests.serve.harness import until
from tests.serve.plc import BUSY, FAULT, PASS, READY, VALID, wired
from trt3dad import Bank, Camera, DepthFrame, Detector, Result
from trt3dad.calib.scene import teach_scene
from trt3dad.errors import ScanError
from trt3dad.io.scans import encode_scan, read_scan
from trt3dad.serve.archive import read_records
from trt3dad.serve.sources import Source

CAMERA = Camera(width=128, height=64, fx=100, fy=100, cx=64, cy=32, depth_scale=1e-4)
BELT, LOWEST_PART, SIDE, STEP = 5000, 4000, 24, 16
TIMEOUT_S = 0.3
SOME_PARTS = [[True], [False], [True, False], [False, True, True]]
EVENTS = 20
LINES, FIRST_SEED = int(os.environ.get("TRT3DAD_LINES", 1)), int(os.environ.get("TRT3DAD_FIRST_SEED", 0))
_RNG = np.random.default_rng(0)


def picture(parts=()):
    """Of (serial, column) pairs."""
    depth = _RNG.integers(BELT - 2, BELT + 3, (64, 128), np.uint16)
    for serial, column in parts:
        depth[20 : 20 + SIDE, max(column, 0) : max(column + SIDE, 0)] = LOWEST_PART - serial
    return DepthFrame(depth, CAMERA)


def serial_of(frame):
    return LOWEST_PART - int(frame.depth.min())


def good_for(serial):
    """The part type that it is a good part of, or 0."""
    return serial % 3


@pytest.fixture
def banks(bank, tmp_path, monkeypatch):
    taught, types = Bank.load(bank), {}
    scene = teach_scene(taught.settings.scene, "m", [picture(), picture()], [picture([(0, 50)])])
    for number in (1, 2):
        typed = taught.changed(camera=CAMERA, background={**scene.learned, "type": np.full(1, number)})
        typed.save(tmp_path / f"{number}.bank")
        types[typed.id] = number

    def inspect(self, scan, **_):
        try:
            depths = np.unique(self.bank.scene.isolate(scan).depth)[1:]
        except ScanError as error:
            return Result(verdict="invalid", reason=str(error))
        if len(depths) != 1:
            return Result(verdict="reject" if len(depths) else "empty")
        serial = LOWEST_PART - int(depths[0])
        return Result(verdict="pass" if good_for(serial) == types[self.bank.id] else "reject", score=serial / 1000)

    monkeypatch.setattr(Detector, "inspect", inspect)
    return [tmp_path / "1.bank", tmp_path / "2.bank"]


def event(weight=1, **choices):
    """Marks a method that may happen next, and gives the values that its arguments are drawn from."""

    def mark(method):
        method.weight, method.choices = weight, choices
        return method

    return mark


class Line:
    mode = None

    def __init__(self, banks, root):
        self.banks, self.root, self.passes, self.type, self.counter = banks, root, [], 1, itertools.count(1)
        self.folder, self.stack = self.root / "scans", ExitStack()
        self.folder.mkdir()
        self.start()

    def source(self):
        return {"source": None, "name": str(self.folder)}

    def start(self):
        options = {"mode": self.mode, "trigger_timeout_s": TIMEOUT_S, "history": {"folder": self.root}}
        self.served, self.plc = self.stack.enter_context(wired(self.banks, **self.source(), **options))

    def finish(self):
        self.stack.close()

    def new_part(self, good):
        return 3 * next(self.counter) + self.type * good

    def write(self, *serials, name=None):
        for serial in serials:
            (self.folder / f".{serial}").write_bytes(encode_scan(picture([(serial, 50)])))
        for serial in serials:
            (self.folder / f".{serial}").replace(self.folder / f"{name or serial:04}.npz")

    def change_type(self):
        self.type = 3 - self.type
        self.plc.modbus.write_register(2, self.type)
        until(lambda: self.plc.read()[2] == self.type)


class Triggered(Line):
    """The PLC follows the manual's handshake, but may leave it at any step."""

    mode, part, asked = "trigger", None, 0

    def a_good_start(self):
        self.plc.wait(READY)
        self.trigger(True, False, "acknowledge")

    @event(
        weight=6,
        good=[True, True, False],
        same_id=[True, False],
        ending=["acknowledge"] * 4 + ["no acknowledge", "trigger left set", "other things first"],
    )
    def trigger(self, good, same_id, ending):
        self.collect()
        until(lambda: (status := self.plc.read()[0]) & (READY | FAULT) and not status & BUSY)
        self.asked += 1
        self.part = serial, part_id = self.new_part(good), 7 if same_id else self.asked
        self.present(serial)
        self.plc.modbus.write_registers(0, [1, part_id])
        self.scan(serial)
        if ending == "trigger left set":
            self.reboot_plc()
            return
        self.plc.modbus.write_register(0, 0)
        if ending != "other things first":
            self.collect(ending == "acknowledge")

    def collect(self, acknowledge=True):
        if self.part:
            (serial, part_id), self.part = self.part, None
            result = self.plc.wait(VALID)
            assert result[4] == part_id
            if result[0] & PASS:
                assert (result[6], good_for(serial)) == (serial, self.type)
                self.passes.append(serial)
            if acknowledge:
                self.plc.acknowledge()

    @event()
    def reboot_plc(self):
        self.part = None
        self.plc.reboot()

    @event()
    def changeover(self):
        self.change_type()

    @event()
    def restart(self):
        self.part = None
        self.stack.close()
        self.start()

    def finish(self):
        if self.part:
            self.plc.wait(VALID)
        super().finish()
        assert sum(record.origin == "plc" for record in read_records(self.root)) == self.asked

    def present(self, serial):
        pass

    def scan(self, serial):
        pass


class TriggeredCamera(Triggered):
    in_view, state = (), "working"

    def source(self):
        return {"source": Source("camera", self.frames), "camera_timeout_s": 0.5}

    def frames(self):
        buffers = deque(maxlen=3)
        while self.state != "gone":
            stale = {"frozen": -1, "cycling": 0}.get(self.state)
            buffers.append(frame := buffers[stale] if buffers and stale is not None else picture(self.in_view))
            time.sleep(0.005)
            while self.state == "stalled":
                time.sleep(0.005)
            yield frame
        raise OSError("the camera is gone")

    def present(self, serial):
        self.in_view = [(serial, 50)]

    @event(state=["frozen", "cycling", "stalled", "gone"], for_s=[0.05, 0.2, 0.7])
    def camera_fails(self, state, for_s):
        self.state = state
        threading.Timer(for_s, setattr, [self, "state", "working"]).start()


class TriggeredFolder(Triggered):
    """The scanner writes in order. A stray file comes at any time but in place of a trigger's own scan."""

    behind, next_scan = (), "in time"

    def scan(self, serial):
        fate, self.next_scan = self.next_scan, "in time"
        if fate == "late":
            self.behind = (*self.behind, serial)
        elif fate != "never":
            self.write(*self.behind, *[self.new_part(True)] * (fate == "after a stray"), serial)
            self.behind = ()

    @event(fate=["late", "never", "after a stray"])
    def scanner_fails(self, fate):
        self.next_scan = fate

    @event(stray=[True, False])
    def files_come_between_triggers(self, stray):
        self.plc.wait(BUSY, False)
        self.write(*self.behind, *[self.new_part(True)] * stray)
        self.behind = ()


class Untriggered(Line):
    """The PLC takes results as they come, or lets them wait."""

    def __init__(self, *arguments):
        self.made, self.open = [], []  # every part, and those that the PLC still expects a word on
        self.forgotten = set()  # those that the PLC can no longer place
        super().__init__(*arguments)

    def new_part(self, good):
        self.made.append(serial := super().new_part(good))
        self.open.append(serial)
        return serial

    def take_result(self):
        if (result := self.plc.read())[0] & VALID:
            serial = result[6]
            if result[0] & PASS:
                assert (good_for(serial), serial in self.forgotten) == (self.type, False)
                self.passes.append(serial)
            self.told(serial)
            self.plc.acknowledge()

    @event()
    def take_results(self):
        until(lambda: self.take_result() or not self.open, f"a word on {self.open}")

    @event()
    def reboot_plc(self):
        waiting = [round(1000 * (record.score or 0)) for record in self.served.records[:-1]]
        self.plc.read(), self.plc.read()
        self.plc.reboot()
        self.forgotten.update(waiting)

    @event()
    def changeover(self):
        self.change_type()

    def finish(self):
        self.take_results()
        super().finish()


class UntriggeredFolder(Untriggered):
    mode = "frame"

    def told(self, serial):
        self.open.pop()  # one result for each file, of which an `invalid` one bears no serial

    def a_good_start(self):
        self.files([True])
        self.take_results()

    @event(goods=SOME_PARTS)
    def files(self, goods):
        self.write(*map(self.new_part, goods))

    @event(good=[True, False])
    def same_file_again(self, good):
        self.write(self.new_part(good), name=9999)
        until(lambda: len(self.judged()) == len(self.made))

    @event(good=[True, False], history=["kept", "kept", "deleted"])
    def restart_and_a_file_meanwhile(self, good, history):
        self.stack.close()
        self.write(self.new_part(good))
        self.forgotten.update(self.made)
        self.open = self.made[-1:]  # all that the folder holds gets one word
        if history == "deleted":
            (self.root / "history.sqlite").unlink()
            self.made = sorted(serial_of(read_scan(path)) for path in self.folder.iterdir())
        self.start()
        until(lambda: len(self.judged()) == len(self.made))

    def judged(self):
        return [round(1000 * record.score) for record in read_records(self.root) if record.origin == "frame"]

    def finish(self):
        super().finish()
        assert sorted(self.judged()) == self.made


class Belt(Untriggered):
    mode, faults = "part", 0

    def source(self):
        self.script = queue.SimpleQueue()
        return {"source": Source("camera", lambda script=self.script: self.frames(script)), "camera_timeout_s": 60}

    def frames(self, script):
        while True:
            time.sleep(0.003)
            step = picture() if script.empty() else script.get()
            if step == "stall":
                time.sleep(0.3)
            elif isinstance(step, threading.Event):
                step.set()
            else:
                yield step

    def told(self, serial):
        """An `invalid` result tells the PLC to trust none of the parts that it has no word on."""
        self.open = [other for other in self.open if other != serial] if serial else []

    def a_good_start(self):
        self.parts_pass([True], None, 1, 1)
        self.take_results()

    @event(
        weight=4,
        goods=SOME_PARTS,
        fault=[None, None, "stall", "frozen", "blank", "raised"],
        start=range(1, 10),
        length=range(1, 12),
    )
    def parts_pass(self, goods, fault, start, length):
        self.take_results()
        while self.plc.read()[0] & VALID:
            self.take_result()
        serials = list(map(self.new_part, goods))
        frames = [
            picture([(serial, moved - 4 * STEP * index) for index, serial in enumerate(serials)])
            for moved in range(-SIDE, 128 + 4 * STEP * len(serials) + 3 * STEP, STEP)
        ]
        lost = slice(start, start + length)
        if fault == "stall":
            frames[lost] = ["stall"]
        elif fault:
            depths = {"frozen": frames[start - 1].depth, "blank": 0 * picture().depth, "raised": picture().depth - 900}
            frames[lost] = [DepthFrame(depths[fault], CAMERA)] * len(frames[lost])
        for step in (picture(), *frames, *(picture() for _ in range(5)), done := threading.Event()):
            self.script.put(step)
        until(done.is_set)

    @event()
    def restart(self):
        self.take_results()
        self.stack.close()
        self.start()


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + LINES))
@pytest.mark.parametrize(
    "kind",
    [
        TriggeredCamera,
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in (TriggeredFolder, UntriggeredFolder, Belt)),
    ],
)
def test_a_pass_is_earned_and_no_part_goes_unanswered(banks, tmp_path, kind, seed):
    rng, line = random.Random(seed), kind(banks, tmp_path)
    events = [method for name in dir(kind) if hasattr(method := getattr(kind, name), "weight")]
    with line.stack:
        line.a_good_start()
        for method in rng.choices(events, [method.weight for method in events], k=EVENTS):
            arguments = {name: rng.choice(values) for name, values in method.choices.items()}
            print(method.__name__, arguments)
            method(line, **arguments)
        line.finish()
    assert line.passes, "a station that passes nothing would keep both rules"
