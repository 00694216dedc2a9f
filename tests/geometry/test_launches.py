import numpy as np
import pytest

from trt3dad.runtime.devices import CpuDevice, kernel_constant, signatures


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
