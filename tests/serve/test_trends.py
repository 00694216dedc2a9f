import asyncio
import shutil
import statistics
import time
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.serve.harness import running, upload
from tests.serve.test_history import SAMPLES, history_command, judged, recorded
from trt3dad.errors import Trt3dadError
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.result import Defect, Measurement, Pose, Result
from trt3dad.serve.archive import Selection, search
from trt3dad.serve.history.schema import cause
from trt3dad.serve.trends.capability import control_chart
from trt3dad.serve.trends.summary import summarise
from trt3dad.serve.web.pacer import Pacer

START = datetime(2027, 1, 4, 6, tzinfo=timezone(timedelta(hours=5, minutes=30)))


def sized(value_mm, tolerance_mm=0.3):
    return {"hole_1.diameter": Measurement(value_mm=value_mm, nominal_mm=5, tolerance_mm=tolerance_mm)}


@pytest.fixture(scope="module")
def shift(tmp_path_factory):
    """A part a minute, of two types in turn, and a tolerance that is widened half way."""
    rng, results = np.random.default_rng(0), []
    for number in range(300):
        verdict = rng.choice(["pass", "reject", "invalid"], p=[0.7, 0.2, 0.1])
        fields = {"time": START + timedelta(minutes=number), "bank": "ab"[number % 2], "part": number % 7}
        if verdict != "invalid":
            fields |= {"score": 1, "measurements": sized(rng.normal(5.05, 0.04), 0.3 if number < 150 else 0.4)}
        if verdict == "reject":
            defect = Defect(kind=rng.choice(["dent", "bump"]), center_mm=(0, 0, 0), depth_mm=1, area_mm2=1)
            fields |= {"reason": rng.choice(["100% Bad", "it's_odd"]), "defects": [defect]}
        results.append(judged(number, verdict, **fields))
    recorded(folder := tmp_path_factory.mktemp("shift"), results)
    return folder, [result.record for result in results]


minutes = st.none() | st.integers(0, 300).map(lambda count: START + timedelta(minutes=count))


@given(
    st.builds(
        Selection,
        since=minutes,
        until=minutes,
        verdict=st.sampled_from([None, "pass", "reject"]),
        bank=st.sampled_from([None, "a"]),
        part=st.sampled_from([None, None, 0]),
        reason=st.sampled_from([None, None, "bad", "%", "'s_", "dent"]),
    ),
    st.none() | st.integers(0, 300),
)
def test_a_search_finds_what_a_plain_filter_does(shift, selection, before):
    folder, records = shift
    assert search(folder, selection, 20, before) == list(filter(selection.holds, records[:before]))[::-1][:20]


def test_trends_agree_with_the_records(shift):
    folder, records = shift
    trends = summarise(folder, START + timedelta(minutes=20), START + timedelta(minutes=250), "a")
    records = records[20:250:2]
    for start, counts in trends.slots:
        within = [r.verdict for r in records if start <= r.time < start + timedelta(hours=1)]
        assert (start.minute, counts) == (0, tuple(map(within.count, ("pass", "reject", "invalid"))))
    assert sum(trends.counts) == sum(sum(counts) for _, counts in trends.slots) == len(records)
    (part,) = trends.parts
    kinds = [defect.kind for record in records for defect in record.defects]
    assert dict(part.causes) == {kind: kinds.count(kind) for kind in kinds}
    values_mm = [measurement.value_mm for record in records for measurement in record.measurements.values()]
    margin_mm, (chart,) = 5.4 - statistics.mean(values_mm), part.charts
    moving_range_mm = statistics.mean(abs(a - b) for a, b in pairwise(values_mm))
    assert chart.cpk == pytest.approx(margin_mm / (3 * moving_range_mm / 1.128), rel=1e-4)
    assert chart.ppk == pytest.approx(margin_mm / (3 * statistics.stdev(values_mm)), rel=1e-4)


@pytest.mark.parametrize(
    ("value_mm", "defect", "heading"),
    [
        (None, "", "dent"),  # the part lay on another side
        (5.2, "", "dent"),
        (5.2001, "", "hole_1.diameter"),
        (None, "hole_1 missing", "hole_1 missing"),
    ],
)
def test_a_reject_is_counted_under_a_measurement_only_if_that_failed(value_mm, defect, heading):
    defects = [Defect(kind="dent", name=defect, center_mm=(0, 0, 0), depth_mm=1, area_mm2=1)]
    assert cause(judged(1, "reject", measurements=sized(value_mm, 0.2), defects=defects).record) == heading


def test_a_drift_lowers_ppk_and_leaves_the_control_limits_but_not_cpk():
    count = 20_000
    noise_mm = np.random.default_rng(0).normal(5, 0.05, count)
    noise_mm[7] = np.nan
    steady, drifting = (
        control_chart("a", 5, 0.3, np.arange(count), noise_mm + np.linspace(-drift_mm, drift_mm, count))
        for drift_mm in (0, 0.15)
    )
    assert (steady.cpk, steady.ppk, drifting.cpk, drifting.ppk) == pytest.approx((2, 2, 2, 1), rel=0.03)
    strays = [np.mean(np.abs(chart.means_mm - chart.mean_mm) > chart.control_mm) for chart in (steady, drifting)]
    assert strays[0] < 0.03
    assert strays[1] > 0.8
    assert (steady.count, steady.unmeasured) == (count - 1, 1)


def test_a_defect_falls_on_the_same_place_in_any_pose(tmp_path):
    def dented(number, at_mm, yaw_rad):
        T_template_scan, (cos, sin) = np.eye(4), (np.cos(yaw_rad), np.sin(yaw_rad))
        T_template_scan[:2] = [cos, -sin, 0, 10 * yaw_rad], [sin, cos, 0, 7]
        center_mm = np.linalg.solve(T_template_scan, [*at_mm, 0, 1])[:3].tolist()
        pose = Pose(T_template_scan=T_template_scan.tolist(), template=0, fit=1, rms_mm=0)
        return judged(number, pose=pose, defects=[Defect(kind="dent", center_mm=center_mm, depth_mm=1, area_mm2=1)])

    recorded(tmp_path, [dented(1, (30, 5), 0), dented(2, (30, 5), 2), dented(3, (-30, 0), 1)])
    (defect_map,) = summarise(tmp_path, None, None).parts[0].maps
    assert len(np.unique(defect_map.places.round(6), axis=0)) == 2


def test_the_report_reads_a_history_of_the_first_release_and_replaces_no_other_file(tmp_path):
    path = shutil.copy(SAMPLES / "version1.sqlite", tmp_path / "history.sqlite")
    options = "--history", tmp_path, "--since", "2027-01-01", "--until", "2027-01-09"
    for _ in range(2):
        assert "3 parts" in history_command("report", "--out", tmp_path / "shift.html", *options)[0]
    assert all(text in (tmp_path / "shift.html").read_text() for text in ("50.0%", "dent", "Yield by day"))
    with pytest.raises(Trt3dadError, match="output"):
        history_command("report", "--out", path, *options)
    assert path.read_bytes() == (SAMPLES / "version1.sqlite").read_bytes()


def test_measurements_and_coverage_reach_prometheus(bank, frames, monkeypatch):
    result = Result(verdict="reject", score=2, coverage=0.9, measurements=sized(5.5))
    monkeypatch.setattr(Detector, "inspect", lambda *_, **__: result)
    with running([bank]) as served:
        upload(served.http, frames.good)
        families = text_string_to_metric_families(served.http.get("/metrics").text)
    values = {(s.name, s.labels.get("name")): s.value for family in families for s in family.samples}
    assert values["trt3dad_measurement_mm", "hole_1.diameter"] == 5.5
    assert values["trt3dad_out_of_tolerance_total", "hole_1.diameter"] == 1
    assert values["trt3dad_coverage_ratio", None] == 0.9


@pytest.mark.parametrize("busy", [True, False])
def test_browsing_waits_only_beside_a_busy_line(busy):
    pacer = Pacer(SimpleNamespace(busy=busy), share=0.001, burst_s=0.01)
    asyncio.run(pacer.run(lambda: time.sleep(0.05)))
    assert (pacer.wait_s > 10) == busy
