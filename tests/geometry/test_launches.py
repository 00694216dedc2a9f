import weakref

import numpy as np
import pytest

from trt3dad.runtime.devices import CpuDevice, Rows, kernel_constant, recording, signatures
from trt3dad.runtime.geometry.cloud import sample_about
from trt3dad.runtime.geometry.compact import prefix_sum


def test_arguments_go_by_name_in_any_order():
    with CpuDevice() as device:
        values, sums = device.upload(np.arange(10), np.int32), device.empty(2, np.int32)
        device.launch("sum_blocks", 2, sums=sums, count=10, values=values, block_size=5)
        assert device.download(sums).tolist() == [10, 35]


@pytest.mark.parametrize(
    ("changed", "message"),
    [({"extra": 1}, "it takes blocks, block_size"), ({"count": 1.5}, "integer"), ({"sums": 0}, "buffer of int")],
)
def test_wrong_arguments_are_refused(changed, message):
    arguments = {"block_size": 5, "values": None, "count": 0, "sums": None} | changed
    with CpuDevice() as device, pytest.raises(TypeError, match=message):
        device.launch("sum_blocks", 0, **arguments)


def test_constants_and_enums_are_read_as_c_reads_them(tmp_path, monkeypatch):
    source = tmp_path / "sample.cu"
    source.write_text(
        "constexpr int SAMPLE_SIDE = 7;  // SAMPLE_SIDE = 9;\n"
        "constexpr int SAMPLE_HALF = (SAMPLE_SIDE / 2) * 2 + 0x10;\n"
        "enum Sample {\n  SAMPLE_A,  // first, of four\n  SAMPLE_B = 1 << 2,\n  SAMPLE_C,\n};\n"
    )
    monkeypatch.setattr(signatures, "_sources", lambda: [source])
    monkeypatch.setattr(signatures, "_constants", signatures._constants.__wrapped__)
    assert [kernel_constant(f"SAMPLE_{name}") for name in ("HALF", "A", "B", "C")] == [22, 0, 4, 5]


def low_lots(device, points, wanted):
    low_lots.calls += 1
    return sample_about(device, points, wanted, room=40)


@pytest.fixture
def sampled():
    """What a recorded `low_lots` keeps of some points, beside what numpy does."""
    low_lots.calls = 0
    with CpuDevice() as device:

        def sample(count, wanted=20, on_device=False):
            points = np.random.default_rng(count).random((count, 4), np.float32)
            given = device.upload(points) if on_device else points
            found = device.replay(low_lots, points=Rows(given), wanted=wanted)
            return found, points[points[:, 3] < wanted / max(count, 1)][:40]

        sample.matches = lambda found, expected: np.array_equal(
            device.download(found)[: device.download(found.used)[0]], expected
        )
        sample.device = device
        yield sample


@pytest.mark.parametrize("on_device", [False, True])
def test_one_recording_serves_inputs_of_about_one_length(sampled, on_device):
    assert all(sampled.matches(*sampled(count, on_device=on_device)) for count in (1270, 1030, 1100))
    assert low_lots.calls == 1
    assert all(sampled.matches(*sampled(*other, on_device)) for other in ((0, 20), (5000, 20), (1100, 80)))
    assert low_lots.calls == 4


def test_outputs_that_are_still_held_are_never_overwritten(sampled):
    first, second = sampled(1100), sampled(1200)
    rows = first[0][:5]
    expected = first[1][:5]
    del first
    assert sampled.matches(*sampled(1250))
    sampled.device.release_unused()
    assert sampled.matches(*sampled(1260))
    assert sampled.matches(*second)
    assert np.array_equal(sampled.device.download(rows), expected)


def test_recordings_give_way_when_they_hold_too_much(sampled, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_BYTES", 100_000)
    assert all(sampled.matches(*sampled(count)) for count in (1100, 50_000, 1100, 1100))
    assert low_lots.calls == 3


def test_a_recording_keeps_no_object_alive():
    class Template:
        wanted = 20

    def work(device, points, template):
        return sample_about(device, points, template.wanted, room=40)

    with CpuDevice() as device:
        gone = weakref.ref(template := Template())
        device.replay(work, points=np.zeros((100, 4), np.float32), template=template)
        del template
        assert gone() is None


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_work_aside_gives_its_result_or_its_error_while_other_work_goes_on(threads):
    values = np.random.default_rng(0).integers(0, 9, 100_000, np.int32)
    expected = np.cumsum(values) - values

    def summed(device, values):
        return prefix_sum(device, values)

    with CpuDevice(threads) as device:
        for step in range(20):
            fetch = device.replay_aside(summed, values=values + step)
            assert (device.download(prefix_sum(device, device.upload(values, np.int32))) == expected).all()
            assert (fetch() == expected + step * np.arange(len(values))).all()
            del fetch
            device.rejoin()
        fetch = device.aside(lambda: 1 / 0, device.empty(1))
        with pytest.raises(ZeroDivisionError):
            fetch()
    CpuDevice()  # the threads are the process's
