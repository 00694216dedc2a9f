import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io.test_depth import CAMERA
from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.cameras import read_camera
from trt3dad.io.scans import decode_scan
from trt3dad.runtime.camera import OrthographicCamera

PROFILER = OrthographicCamera(x_step_mm=0.5, y_step_mm=0.125, z_step_mm=1)
Z = np.random.default_rng(0).normal(2, 3, (24, 32)).round(3)
GAPPY = np.where(np.random.default_rng(1).random(Z.shape) < 0.3, np.nan, Z)
GAPPY[:2] = GAPPY[:, 0] = GAPPY[7] = np.nan
X, Y = -8 + 0.5 * np.arange(32), 3 + 0.125 * np.arange(24)


def lines(values, delimiter=",", blank=""):
    return "".join(delimiter.join(blank if np.isnan(v) else f"{v:g}" for v in row) + "\n" for row in values)


def with_axes(values, corner="Y\\X", x=X, y=Y):
    return corner + "," + lines([x]) + lines(np.column_stack([y, values]))


def gocator(values, rows=24):
    about = "Info\nCSV Version,Sensor Count\n2,1\nEnd\n\nDeviceInfo\n" + ",".join("abcdefghijklmnopqrst") + "\n"
    return f"{about}{'1,' * 19}1\nEnd\n\nPart\nFrame,Row Count,Column Count\n1,{rows},32\n{with_axes(values)}End\n"


def esri(values, rows=24):
    header = f"NCOLS 32\nNROWS {rows}\nxllcorner 0\nyllcorner 0\ncellsize 0.5\nNODATA_value -77\n"
    return header + lines(values, " ", "-77")


MATRIX_FILES = {
    "bare.csv": lines(GAPPY).encode(),
    "axes.csv": with_axes(GAPPY).encode(),
    "gocator.csv": gocator(GAPPY).encode(),
    "esri.asc": esri(GAPPY).encode(),
}


def read(text, camera=None):
    return decode_scan(text.encode(), "a.csv", camera)


def assert_heights(scan, expected):
    np.testing.assert_allclose(scan.z_mm(), expected, rtol=1e-6)


@given(
    delimiter=st.sampled_from([" ", "\t", ",", ", ", ";", "|"]),
    decimal=st.sampled_from(".,"),
    blank=st.sampled_from(["", "NaN", "#N/A", "-99.9999", "-32768"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Prüfteil 12, Linie 3\n", "# 1 2 3\n\n"]),
    footer=st.sampled_from(["", "\n\n", "End\n"]),
)
@pytest.mark.parametrize("_round", range(3))
def test_a_bare_matrix_in_any_habit(_round, delimiter, decimal, blank, encoding, line_end, title, footer):
    blank = blank or ("nan" if delimiter == " " else "")
    text = title + lines(GAPPY, delimiter, blank).replace(".", "." if decimal in delimiter else decimal) + footer
    assert_heights(decode_scan(text.replace("\n", line_end).encode(encoding), "a.txt", PROFILER), GAPPY)


def test_a_bare_matrix_asks_for_its_steps():
    with pytest.raises(ScanError, match="x_step_mm"):
        read(lines(Z))


def test_with_a_pinhole_camera_a_matrix_is_depths():
    depths = (Z * 100 + 4000).round()
    np.testing.assert_array_equal(read(lines(depths), CAMERA).depth, depths)


@pytest.mark.parametrize(
    "text",
    [
        with_axes(GAPPY),
        with_axes(GAPPY, ""),
        with_axes(GAPPY, "y / x [cm]", X / 10, Y / 10),
        with_axes(GAPPY).replace("\n", ",\n"),
        with_axes(GAPPY).replace(",", ";").replace(".", ","),
        gocator(GAPPY),
        gocator(GAPPY).replace("Y\\X", ""),
        gocator(GAPPY).replace("Y\\X", "Y"),
        gocator(GAPPY).removesuffix("End\n") + "Intensity\n" + with_axes(Z) + "End\n",
    ],
    ids=range(9),
)
def test_stated_positions_outrank_the_camera_file(text):
    scan = read(text, PROFILER.model_copy(update={"x_step_mm": 9.0}))
    assert_heights(scan, GAPPY * (10 if "[cm]" in text else 1))
    np.testing.assert_allclose(np.r_[scan.camera.axes_mm(Z.shape)], np.r_[X, Y], atol=1e-6)


def test_esri_states_its_step_and_its_code():
    scan = read(esri(GAPPY))
    assert_heights(scan, GAPPY)
    assert (scan.camera.x_step_mm, scan.camera.y_step_mm) == (0.5, 0.5)


@pytest.mark.parametrize(
    "text",
    [
        with_axes(Z, "", np.arange(32), np.arange(24)),
        lines([np.arange(32)]) + lines(Z),
        lines(np.column_stack([Y, Z])),
        ",".join(f"V{at}" for at in range(32)) + "\n" + lines(Z),
    ],
    ids=["pandas", "numbered columns", "placed rows", "R"],
)
def test_labels_are_not_heights(text):
    assert_heights(read(text, PROFILER), Z)


def test_a_wide_table_with_names_is_still_points():
    names = ["x", "y", "z", *(f"f{at}" for at in range(29))]
    assert read(",".join(names) + "\n" + lines(Z), PROFILER).points.tolist() == Z[:, :3].tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines(Z)[:-40], "line 24 is cut short"),
        (lines(Z[:20]) + "sensor lost\n" + lines(Z[20:]), "line 21 stands between"),
        (lines(Z[:20]) + "1.5," * 31 + "(2)\n", "line 21 has a cell"),
        ("1.5," * 31 + "about 2\n" + lines(Z), "line 1 has a cell"),
        (lines(Z) + "about " + lines(Z[:1]), "line 25 has a cell"),
        (lines(Z).replace(".", ","), "both columns and decimals"),
        (lines(Z[:3]), "matrix of 3 by 32"),
        (gocator(Z, rows=25), "declares 25 rows and ends after 24"),
        (esri(Z, rows=25), "declares 25 rows and ends after 24"),
        (esri(Z, rows=10**6), "limit is"),
        ("Profile\nFrame Count,Column Count\n24,32\n" + with_axes(Z, "Axis"), "Surface mode"),
        (gocator(Z) + gocator(Z), "second matrix"),
        (with_axes(Z, y=Y**2), "y positions are not evenly spaced"),
        ("1," * 600_000, "lines of over"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_ambiguous_or_damaged_is_refused_with_the_cause(text, cause):
    with pytest.raises(ScanError, match=cause):
        read(text, PROFILER)


@pytest.mark.parametrize(("mm_per_number", "wrong_step_mm"), [(1, 0.001), (1000, 1)])
def test_heights_that_the_step_would_flatten_are_refused(mm_per_number, wrong_step_mm):
    z_mm = np.random.default_rng(2).normal(0, 0.02, Z.shape)
    z_mm[8:16, 8:24] += 4
    z_mm[0, :3] = np.nan
    data = lines(z_mm / mm_per_number, blank="-9999").encode()
    with pytest.raises(ScanError, match="z_step_mm 1 if they are millimetres"):
        decode_scan(data, "a.csv", PROFILER.model_copy(update={"z_step_mm": wrong_step_mm}))
    scan = decode_scan(data, "a.csv", PROFILER.model_copy(update={"z_step_mm": mm_per_number}))
    assert np.allclose(scan.points_mm().reshape(*Z.shape, 3)[..., 2], z_mm, atol=1e-4, equal_nan=True)


def test_an_empty_belt_in_decimal_micrometres_is_read():
    z_um = np.random.default_rng(2).normal(0, 0.5, Z.shape)
    scan = decode_scan(lines(z_um).encode(), "a.csv", PROFILER.model_copy(update={"z_step_mm": 0.001}))
    assert np.allclose(scan.heights, z_um, atol=1e-4)


def test_a_cell_that_is_no_number_is_quoted_with_its_column():
    data = lines(Z[:20]) + "1," * 29 + "ERR,1,1\n" + lines(Z[20:])
    with pytest.raises(ScanError, match="line 21 has a cell that is no number, in column 30: 'ERR'"):
        decode_scan(data.encode(), "a.csv", PROFILER)


def test_a_misspelt_camera_key_is_corrected(tmp_path):
    (tmp_path / "a.json").write_text('{"x_step_mm": 1, "y_step_mm": 1, "z_step_mm": 1, "nodata": 0}')
    with pytest.raises(Trt3dadError, match="'nodata' is not understood; write no_data"):
        read_camera(tmp_path / "a.json")
