"""The CUDA device, through the real pycuda, on the stand-in driver. Each inner function runs in its own process."""

import pytest

from trt3dad.runtime.devices.cubins import cubin_path

pytestmark = pytest.mark.toolchain


@pytest.fixture(autouse=True)
def default_engines(monkeypatch, cubins):
    monkeypatch.setenv("TRT3DAD_ENGINES", str(cubins))


def test_uploads_queued_together_keep_their_own_data(emulator):
    def scenario():
        import numpy as np

        from trt3dad.runtime.devices import open_device

        with open_device("auto") as device:
            array = np.zeros((3, 2))
            buffers = [device.upload(np.add(array, 1, out=array).T, np.int32) for _ in range(3)]
            device.clear(buffers[1][1:])
            return device.description, [device.download(buffer).tolist() for buffer in buffers]

    description, arrays = emulator.call(scenario)
    assert description == "Emulated GPU (CUDA, sm_87)"
    assert arrays == [[[1] * 3] * 2, [[2] * 3, [0] * 3], [[3] * 3] * 2]


def test_every_item_runs_once_and_nothing_is_launched_for_none(emulator):
    def scenario():
        import numpy as np

        from tests.gpu.emulator.counts import driver_counts
        from trt3dad.runtime.devices import open_device

        sums = []
        with open_device("cuda") as device:
            for count in (0, 1, 127, 128, 129):
                values, totals = device.upload(np.ones(count * 3), np.int32), device.zeros(count, np.int32)
                device.launch("sum_blocks", count, block_size=3, values=values, count=count * 3, sums=totals)
                sums.append(int(device.download(totals).sum()))
        return sums, driver_counts("steps", "copies in", "copies out")

    assert emulator.call(scenario) == [[0, 3, 381, 384, 387], {"steps": 16, "copies in": 4, "copies out": 4}]


@pytest.mark.parametrize("graphs", ["1", "0"], ids=["captured", "capture fails"])
def test_the_work_before_a_wait_is_one_graph_or_else_plain_launches_and_the_sums_are_the_same(emulator, graphs):
    def scenario():
        import numpy as np

        from tests.gpu.emulator.counts import driver_counts
        from trt3dad.runtime.devices import Rows, open_device

        def add_up(device, values):
            sums = device.zeros(2, np.int32)
            device.launch("sum_blocks", 2, block_size=3, values=values, count=6, sums=sums)
            return sums

        with open_device("cuda") as device:
            inputs = [Rows(np.arange(n, 2 * n, dtype=np.int32)) for n in (6, 7, 8)]
            sums = [device.download(device.replay(add_up, values=each)).tolist() for each in inputs]
            counts = driver_counts("graphs", "launches", "uploads", "waits", "graphs held")
        return sums, counts, device.graph_fault, driver_counts("graphs held", "bytes held")

    sums, counts, fault, left = emulator.call(scenario, EMULATED_GRAPHS=graphs)
    assert (sums, left) == ([[21, 30], [24, 33], [27, 36]], {"graphs held": 0, "bytes held": 0})
    if graphs == "1":
        assert (counts, fault) == ({"graphs": 2, "launches": 4, "uploads": 1, "waits": 3, "graphs held": 1}, None)
    else:
        assert counts == {"graphs": 0, "launches": 12, "uploads": 3, "waits": 3, "graphs held": 0}
        assert "CAPTURE_INVALIDATED" in fault


def test_one_graph_serves_other_numbers_addresses_and_sizes(emulator):
    def scenario():
        import numpy as np

        from tests.gpu.emulator.counts import driver_counts
        from trt3dad.runtime.devices import open_device

        def summed(blocks, size):
            values, sums = device.upload(np.arange(blocks * size), np.int32), device.empty(blocks, np.int32)
            device.launch("sum_blocks", blocks, block_size=size, values=values, count=blocks * size, sums=sums)
            fetch = device.download_later(sums)
            device.flush()
            return lambda: bool((fetch() == np.arange(blocks * size).reshape(blocks, size).sum(axis=1)).all())

        with open_device("cuda") as device:
            right = [summed(*shape)() for shape in ((40, 50), (50, 60))]
            before = driver_counts("graphs", "captures")
            right += [summed(*shape)() for shape in ((60, 51), (35, 70), (41, 43))]
            after = driver_counts("graphs", "captures")
            unfetched = [summed(*shape) for shape in ((400, 9), (3, 2), (3, 5), (900, 40))]
            return right + [check() for check in unfetched], {name: after[name] - before[name] for name in after}

    assert emulator.call(scenario) == [[True] * 9, {"graphs": 3, "captures": 0}]


def test_exact_stages_are_timed_by_the_stream_without_waiting_for_it(emulator):
    def scenario():
        from tests.gpu.emulator.counts import driver_counts
        from trt3dad.runtime.devices import open_device

        with open_device("cuda") as device:
            device.exact_stages = True
            for name in ("first", "second"):
                with device.stage(name):
                    device.zeros(1000)
            return driver_counts("waits"), device.take_spans(), device.take_spans()

    counts, (first, second), later = emulator.call(scenario)
    assert (counts, first[0], second[0], later) == ({"waits": 0}, "first", "second", [])
    assert first[2] > 0
    assert second[1] > first[1]


def test_another_thread_and_a_closed_device_get_a_clear_error(emulator):
    def scenario():
        from concurrent.futures import ThreadPoolExecutor

        from trt3dad.runtime.devices import open_device

        device = open_device("cuda")
        buffer = device.zeros(4)
        with ThreadPoolExecutor(1) as pool:
            errors = [pool.submit(*call).exception() for call in [(device.download, buffer), (device.close,)]]
        device.close()
        device.close()
        try:
            device.clear(buffer)
        except Exception as error:
            errors.append(error)
        return [f"{type(error).__name__}: {error}".split(";")[0] for error in errors]

    foreign = "DeviceError: the GPU device belongs to another thread"
    assert emulator.call(scenario) == [foreign, foreign, "DeviceError: the GPU device is closed"]


@pytest.mark.parametrize("ending", ["closed", "closed out of order", "thread ends", "process ends"])
def test_the_exit_is_clean_however_the_device_is_left(emulator, ending):
    def scenario(ending):
        import threading

        from tests.gpu.emulator.counts import driver_counts
        from trt3dad.runtime.devices import open_device

        global kept
        kept = []

        def use():
            device = open_device("cuda")
            with device.stage("work"):
                kept.append(device.zeros(10))
                device.download(kept[-1])
            return device

        if ending == "thread ends":
            thread = threading.Thread(target=use)
            thread.start(), thread.join()
        elif ending == "closed out of order":
            first, second = use(), use()
            first.close(), second.download(second.zeros(1000)), second.close()
        elif ending == "closed":
            use().close(), use().close()
        else:
            use()
        return driver_counts("context references", "bytes held")

    held = emulator.call(scenario, ending)
    assert [bool(count) for count in held.values()] == [ending == "process ends"] * 2


def test_a_full_gpu_first_gives_back_spare_blocks_and_then_says_so(emulator):
    def scenario():
        from trt3dad.errors import DeviceError
        from trt3dad.runtime.devices import open_device

        with open_device("cuda") as device:
            device.zeros(400_000, "uint8")
            held = device.zeros(900_000, "uint8")
            try:
                device.zeros(900_000, "uint8")
            except DeviceError as error:
                return held.nbytes, str(error)

    nbytes, message = emulator.call(scenario, EMULATED_BYTES="1400000")
    assert nbytes == 900_000
    assert message.startswith("the GPU cannot allocate 1 MB")


def test_work_that_could_not_be_sent_is_not_lost(emulator):
    def scenario():
        from unittest.mock import patch

        import numpy as np

        from trt3dad.errors import DeviceError
        from trt3dad.runtime.devices import open_device

        with open_device("cuda") as device:
            kept = device.upload(np.arange(3))
            with patch.object(device._staging, "lease", side_effect=DeviceError("cannot pin")):
                try:
                    device.flush()
                except DeviceError:
                    pass
                else:
                    return None
            return device.download(kept).tolist()

    assert emulator.call(scenario) == [0, 1, 2]


def test_a_gpu_that_fails_in_mid_frame_raises_our_error_and_still_closes(emulator):
    def scenario():
        from trt3dad.errors import DeviceError
        from trt3dad.runtime.devices import open_device

        try:
            with open_device("cuda") as device, device.stage("work"):
                values = device.zeros(4, "int32")
                device.launch("scan_blocks", 1, block_size=4, values=values, count=4, offsets=None)
                device.download(values)
        except DeviceError as error:
            return str(error)

    done = emulator.start(scenario, EMULATED_LAUNCHES="0")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith('"the GPU failed')


@pytest.mark.parametrize(("gpus", "cause"), [("0", "CUDA finds no usable GPU"), ("1", "delete that file")])
def test_an_unusable_gpu_is_refused_by_name_and_explained_by_auto(emulator, tmp_path, gpus, cause):
    def scenario():
        from trt3dad.runtime.devices import open_device

        print(open_device("auto").kind, open_device("auto").kind)
        open_device("cuda")

    cubin_path(tmp_path, (8, 7)).write_text("not a cubin")
    done = emulator.start(scenario, EMULATED_GPUS=gpus, TRT3DAD_ENGINES=str(tmp_path))
    assert (done.returncode, done.stdout, done.stderr.count("running on the CPU")) == (1, "cpu cpu\n", 1)
    assert cause in done.stderr.splitlines()[0]
    assert cause in done.stderr.splitlines()[-1]
