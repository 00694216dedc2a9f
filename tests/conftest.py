import os
from pathlib import Path

import pytest
from hypothesis import settings

from trt3dad.runtime.devices import CpuDevice

SHARED_DATA = Path(__file__).parents[2] / "shared/data"

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.setdefault("TRT3DAD_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """Public scans and meshes that cannot be redistributed with the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public sample data is not beside the checkout, in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def device():
    with CpuDevice() as device:
        yield device


@pytest.fixture(scope="session")
def engines(pytestconfig):
    """An engines folder with both presets' towers, exported once and kept between runs."""
    from tests.exported import exported_engines

    return exported_engines(pytestconfig)
