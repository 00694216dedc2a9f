import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt3dad.errors import ScanError
from trt3dad.io.scans import decode_scan

POINTS = [[1.5, -2.25, 1003.125], [0.5, 4.0, -6.75], [7.25, 8.5, 9.0]]
NAN = float("nan")


def read(text):
    return decode_scan(text.encode(), "a.csv")


@given(
    delimiter=st.sampled_from([" ", "   ", "\t", ",", ", ", ";", "; ", "|"]),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Prüfteil 12, Linie 3\n", "# 1 2 3\n\n", "Scan 12 3 2024\n", "3\n"]),
    names=st.none() | st.permutations(["x", "y", "z", "nx", "intensity"]),
    upper=st.booleans(),
    blank=st.sampled_from([None, "", "  "]),
    quoted=st.booleans(),
)
@pytest.mark.parametrize("_round", range(6))
def test_any_mix_of_habits(_round, delimiter, decimal, encoding, line_end, title, names, upper, blank, quoted):
    quoted |= decimal in delimiter
    rows = [[name.upper() if upper else name for name in names]] if names else []
    for x, y, z in POINTS:
        values = {"x": x, "y": y, "z": z, "nx": 0.5, "intensity": 17}
        cells = [str(values[name]).replace(".", decimal) for name in names or list(values)[: 3 + _round % 3]]
        rows += [[f'"{cell}"' if quoted else cell for cell in cells]] + ([] if blank is None else [[blank]])
    text = title + "\n".join(delimiter.join(row) for row in rows) + "\n" * (_round // 3)
    assert decode_scan(text.replace("\n", line_end).encode(encoding), "a.txt").points.tolist() == POINTS


@pytest.mark.parametrize(
    "text",
    [
        ",x,y,z\n0,1.5,-2.25,1003.125\n1,.5,4,-6.75\n2,7.25,8.5,9\n",
        "Points:0,Points:1,Points:2\n1.5,-2.25,1003.125\n,,\n.5,4,-6.75\n7.25,8.5,9\nTotal,10.25,1005\n",
        "id,Position Z,pos_x,Y coordinate\n,-,-,-\nA,1003.125,1.5,-2.25\nB,-6.75,.5,4\nC,9,7.25,8.5\nTotal,1,2,3\n",
        "P1 1.5 -2.25 1003.125\nP2 +.5 4. -6.75\n# note\nP3 7.25 8.5 0.9D1\nEND\n",
        "# columns: x y z\n1.5 -2.25 1003.125\n0.5 4 -6.75 255\n7.25 8.5 9",
        "sep=;\n1,5;−2,25;1.003,125\n0,5;4;-6,75\n7,25;8,5;9\n",
        "1,5;-2,25;1\xa0003,125;\n0,5;4;-6,75;\n7,25;8,5;9;\n",
        '1.5,-2.25,"1,003.125"\n0.5,4,-6.75\n7.25,8.5,9\n',
        "2\n1.5 -2.25 1003.125\n0.5 4 -6.75\n1\n7.25 8.5 9\n",
        "x,y,z\n1.5,-2.25,1003.125\nx,y,z\n0.5,4,-6.75\n7.25,8.5,9\n\x1a",
    ],
)
def test_particular_exporters(text):
    assert read(text).points.tolist() == POINTS


def test_a_column_that_numbers_the_rows_is_not_x():
    points = np.random.default_rng(0).normal(size=(500, 3))
    assert (
        read("".join(f"{at} {x} {y} {z}\n" for at, (x, y, z) in enumerate(points, 1))).points.tolist()
        == points.tolist()
    )


def test_x_on_a_grid_is_not_taken_for_row_numbers():
    rows = [[x, y, 0.5, 200] for y in range(2) for x in range(600)]
    assert read("\n".join(" ".join(map(str, row)) for row in rows)).points.tolist() == [row[:3] for row in rows]


@pytest.mark.parametrize("missing", ["", "NaN", "n/a", "#N/A", "#DIV/0!", "-nan(ind)", "1.#QNAN"])
def test_missing_values_keep_their_row(missing):
    scan = read(f"x,y,z\n{missing},2,3\n4,5,6\n7,8,{missing}\n")
    np.testing.assert_array_equal(scan.points, [[NAN, 2, 3], [4, 5, 6], [7, 8, NAN]])


@pytest.mark.parametrize("no_data", ["0;0;0", ";;"])
def test_a_long_run_without_data_does_not_hide_the_layout(no_data):
    points = read(";x;y;z\n" + "".join(f"{at};{no_data}\n" for at in range(900)) + "900;1,234;0,5;3,25\n").points
    assert (len(points), points[-1].tolist()) == (901, [1.234, 0.5, 3.25])


@pytest.mark.parametrize(
    ("header", "unit", "z"),
    [("x y z", None, 3), ("X [mm] Y [mm] Z [mm]", "mm", 3), ("x_m y_m z_m", "m", 3), ("x y z\ncm cm cm", "mm", 30)],
)
def test_a_header_may_declare_the_unit(header, unit, z):
    scan = read(f"{header}\n1 2 3\n")
    assert (scan.unit, scan.points[0, 2]) == (unit, z)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,5,2,25,3,5\n", "both columns and decimals"),
        ("1,5,2,025,3,5\n4,5,6,5,7,5\n", "both columns and decimals"),
        ("1,234;12;7\n2,345;15;9\n", "decimals or thousands"),
        ("x,y,intensity\n1,2,3\n", "named x, y and z"),
        ("x,y,z,X\n1,2,3,4\n", "one column each"),
        ("x (m),y (m),z (mm)\n1,2,3\n", "different units"),
        ("1 2 3\n4 5 6\n7 8", "line 3 is cut short"),
        ("1 2 3\nsensor lost\n7 8 9\n", "line 2"),
        ("1.5,(2.5),3.5\n4.5,5.5,6.5\n", "line 1"),
        ("1.5;2.5;3.5\n" * 500 + "1,5;2,5;3,5\n", "line 501"),
        ("5\n1 2 3\n", "declares 5 points and ends after 1"),
        ("x,y,z\n", "no rows"),
        ("\n \n", "is empty"),
        ("a " * 5000, "lines of over"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_ambiguous_or_damaged_is_refused_with_the_cause(text, cause):
    with pytest.raises(ScanError, match=cause):
        read(text)
