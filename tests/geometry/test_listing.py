import numpy as np
import pytest

from trt3dad.runtime.devices import CpuDevice, kernel_constant
from trt3dad.runtime.geometry.cloud import rising_order
from trt3dad.runtime.geometry.listing import begin_list


@pytest.mark.parametrize("share", [0, 0.005, 0.5, 1])
def test_a_list_of_any_length_comes_whole_and_in_order(share):
    rng, count = np.random.default_rng(0), 20_001
    clearances = (rng.random(count) < share) * rng.uniform(1, 2, count).astype(np.float32)
    pixels, placed = rng.integers(-1, 50, count), rng.random((count, 4), np.float32)
    with CpuDevice(threads=2) as device:
        numbers, shape = device.upload(pixels, np.int32), (count, kernel_constant("PROUD_COLUMNS"))
        inputs = {"clearances": device.upload(clearances), "placed": device.upload(placed)}
        counts, listed = begin_list(device, "list_proud", count, shape, pixels=numbers, bins=numbers, **inputs)()
    CpuDevice()  # the threads are the process's
    rows = np.flatnonzero((clearances > 0) & (pixels >= 0))
    assert counts[0] == len(rows)
    assert np.array_equal(listed[:, :2], np.c_[rows, pixels[rows]])
    assert np.array_equal(listed.view(np.float32)[:, 3:], np.c_[clearances[rows], placed[rows, :3]])


def test_the_rising_order_is_a_stable_argsort():
    keys = np.random.default_rng(0).integers(0, 3000, 5000).astype(np.float32) / 7
    assert np.array_equal(rising_order(keys), np.argsort(keys, kind="stable"))
