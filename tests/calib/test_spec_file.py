import pytest

from trt3dad.calib.spec_file import parse_spec, read_spec
from trt3dad.errors import SpecError

SPEC = """# Maße
[features.part]
length = { nominal_mm = 120.0, tolerance_mm = 0.5 }

[features.hole_1]
kind = "hole"
at_mm = [
    -50.0, 25.0, 3,
]
diameter = { nominal_mm = 6.5, tolerance_mm = 0.2 }
position = { tolerance_mm = 0.3 }

[zones.serial_number]
box_mm = [10, 20, -1, 40, 30, 4]
ignore = true
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_alike_however_windows_saved_it(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes(SPEC.replace("\n", "\r\n").encode(encoding))
    spec = read_spec(tmp_path / "a.toml")
    assert spec.model_dump() == parse_spec(SPEC).model_dump()
    assert spec.features["hole_1"].position.tolerance_mm == 0.3


@pytest.mark.parametrize(
    ("right", "slip", "line", "remedy"),
    [
        ("tolerance_mm = 0.3", "tolerance = 0.3", 11, "write tolerance_mm"),
        ("tolerance_mm = 0.3", "tolerance_mm = 0,3", 11, "written as 0.3"),
        ("tolerance_mm = 0.3", "tolerance_mm = ±0.3", 11, "no unit or ±"),
        ("tolerance_mm = 0.3", "tolerance_mm = -0.3", 11, "greater than 0"),
        ("tolerance_mm = 0.3", "tolerance_mm = nan", 11, "finite"),
        ("tolerance_mm = 0.3", "tolerance_mm = true", 11, "tolerance_mm = 0.3"),
        ("{ tolerance_mm = 0.3 }", "0.3", 11, "position = { tolerance_mm = 0.3 }"),
        ("diameter", "diamter", 10, "write diameter"),
        ('"hole"', "“hole”", 6, "straight quotes"),
        ('"hole"', '"bore"', 6, "'hole', 'slot' or 'pin'"),
        ("25.0, 3,", "25.0,", 7, "at_mm = [-50.0, 25.0, 3.0]"),
        ("[zones.", "[zone.", 13, "write zones"),
        ("10, 20, -1, 40", "50, 20, -1, 40", 14, "each minimum below its maximum"),
        ("ignore = true", "", 13, "either ignore = true"),
        ("[zones.serial_number]", "[features.hole_1]", 13, "give each name once"),
        ("position", "diameter", 11, "give each name once"),
    ],
)
def test_a_slip_gets_its_line_and_the_remedy(right, slip, line, remedy):
    with pytest.raises(SpecError) as caught:
        parse_spec(SPEC.replace(right, slip), "a.toml")
    assert str(caught.value).startswith(f"a.toml, line {line}: ")
    assert remedy in str(caught.value)
