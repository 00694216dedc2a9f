"""Faults that the CPU build hides, planted in the real kernels: the emulator must expose each."""

import pytest

from tests.gpu.emulator import Emulator

pytestmark = pytest.mark.toolchain


def search_neighbours(cubins):
    from pathlib import Path

    import numpy as np

    from trt3dad.bench.lockstep import LockstepDevice
    from trt3dad.runtime.geometry.grid import Grid

    points = np.random.default_rng(0).random((301, 3))
    with LockstepDevice(Path(cubins)) as device:
        grid = Grid.of(device, points, 20)
        grid.neighbours(grid.points, [8, 20])
        return device.disagreeing


def planted(emulator, right, wrong):
    return Emulator(emulator.cache, {"neighbours.cu": lambda source: source.replace(right, wrong)})


def test_the_kernels_as_they_are_pass(emulator, cubins):
    assert emulator.call(search_neighbours, cubins) == []


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        pytest.param("sync_lanes();\n  return count;", "return count;", "race", id="no sync after writes"),
        pytest.param("sync_lanes();\n    pack(", "pack(", "writes what another lane read", id="no sync after reads"),
        pytest.param("within += count_lanes(", "if (live) within += count_lanes(", "diverge", id="lanes diverge"),
        pytest.param(
            "int k, int* neighbours)", "int k, int* neighbours, int = 0)", "bytes of arguments", id="one argument more"
        ),
        pytest.param("batch_size, query_count)", "batch_size, query_count + 1)", "buffer-overflow", id="one too many"),
    ],
)
def test_a_fault_stops_the_run_and_is_named(emulator, cubins, right, wrong, report):
    done = planted(emulator, right, wrong).start(search_neighbours, cubins)
    assert done.returncode
    assert report in done.stderr
    assert "find_neighbours" in done.stderr


def test_an_argument_of_the_right_size_and_the_wrong_type_shows_in_the_comparison(emulator, cubins):
    faulty = planted(emulator, "find_neighbours(int batches", "find_neighbours(float batches")
    assert faulty.call(search_neighbours, cubins) == ["find_neighbours"]
