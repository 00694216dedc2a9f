import io
import zlib

import numpy as np
import pytest

from tests.io import writers
from trt3dad.errors import ScanError
from trt3dad.io.formats import deflate
from trt3dad.io.scans import decode_scan, encode_scan
from trt3dad.runtime.scan import PointCloud

NOISE = np.random.default_rng(0).integers(1, 50, (100_000, 3)).astype(np.float32)


@pytest.fixture(autouse=True, params=[deflate.codec, zlib], ids=["installed", "zlib"])
def codec(request, monkeypatch):
    monkeypatch.setattr(deflate, "codec", request.param)


@pytest.mark.parametrize("points", [NOISE, NOISE[:1], np.ones_like(NOISE)], ids=["noise", "one point", "all alike"])
def test_numpy_reads_ours_and_we_read_numpys(points):
    ours = encode_scan(PointCloud(points))
    np.testing.assert_array_equal(np.load(io.BytesIO(ours))["points"], points)
    for npz in (ours, writers.npz(points=points)):
        np.testing.assert_array_equal(decode_scan(npz, "a.npz").points, points)


def test_a_flipped_bit_in_the_packed_points_is_never_read_as_a_scan():
    whole = encode_scan(PointCloud(NOISE))
    assert len(whole) < NOISE.nbytes / 2
    for at in range(1000, len(whole) - 1000, len(whole) // 20):
        with pytest.raises(ScanError, match="damaged"):
            decode_scan(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :], "a.npz")
