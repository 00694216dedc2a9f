import shutil
from datetime import datetime, timedelta

import pytest

from tests.serve.harness import running, until, upload
from trt3dad.io.scans import encode_scan

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP = '"><img src=x onerror=alert(1)>'


@pytest.mark.slow
def test_the_history_is_filtered_and_paged_across_a_restart(page, bank, tell, tmp_path):
    banks, history = [bank, shutil.copy(bank, tmp_path / "other.bank")], {"folder": tmp_path}
    with running(banks, history=history) as served:
        tell(served, "reject", "first.npz", reason=f"a Dent {MARKUP}")
        for _ in range(50):
            tell(served, "pass")
    with running(banks, history=history) as served:
        served.http.put("/v1/bank", json={"bank": "other"})
        tell(served, "reject", "second.npz", reason="a bump")
        page.goto(f"{served.url}/#/history")
        names, filters = page.locator("#rows b"), page.locator("#filters")
        expect(names).to_have_count(50)
        page.locator("#older").click()
        expect(names).to_have_count(52)
        filters.get_by_label("Verdict").select_option("reject")
        expect(names).to_have_text(["second.npz", "first.npz"])
        filters.get_by_label("Part type").select_option("other")
        expect(names).to_have_text(["second.npz"])
        page.go_back()
        expect(names).to_have_count(2)
        filters.get_by_label("Reason").fill("dent")
        filters.get_by_label("Reason").press("Enter")
        expect(page.locator("#rows .why")).to_have_text([f"a Dent {MARKUP}"])
        filters.get_by_label("To", exact=True).fill(f"{datetime.now() - timedelta(hours=1):%Y-%m-%dT%H:%M}")
        filters.get_by_role("button").click()
        expect(page.locator("#rows-note")).to_have_text("No result matches.")


def test_a_pass_of_an_earlier_run_has_an_address_a_picture_and_a_scan(page, bank, frames, tmp_path):
    with running([bank], history={"folder": tmp_path}) as served:
        record = upload(served.http, frames.good).json()
    with running([bank], history={"folder": tmp_path}) as served:
        assert served.http.get("/v1/results").json() == [record]
        page.goto(f"{served.url}/#/results/{record['id']}")
        expect(page.locator("#facts")).to_contain_text(str(record["id"]))
        expect(page.locator("#result-view img")).to_have_js_property("naturalWidth", 960)
        with page.expect_download() as download:
            page.get_by_text("Save scan").click()
        assert download.value.path().read_bytes() == encode_scan(frames.good)
        expect(page.get_by_text("This part is good")).to_have_count(0)
        page.goto(f"{served.url}/#/results/1")
        expect(page.locator("#result-note")).to_have_text("there is no result 1")


def test_a_dropped_or_chosen_file_is_judged(page, bank, frames, tmp_path):
    drop = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        for (const type of ["dragover", "drop"]) dispatchEvent(new DragEvent(type, {dataTransfer}));
    }"""
    (tmp_path / "dented.npz").write_bytes(encode_scan(frames.dented))
    with running([bank], http={"max_body_mb": 1}) as served:
        page.goto(served.url)
        with page.expect_file_chooser() as chooser:
            page.get_by_text("Judge a file").click()
        chooser.value.set_files(tmp_path / "dented.npz")
        expect(page.locator("#result-head h1")).to_have_text("rejectdented.npz")
        page.evaluate(drop, ["cut.ply", "ply\n"])
        expect(page.locator("#result-head li")).to_contain_text("cut short")
        page.evaluate(drop, ["large.ply", "x" * 1_100_000])
        expect(page.locator("#message")).to_contain_text("large.ply was not judged")


def test_trends_lead_to_their_rejects_and_to_a_report(page, bank, tell, tmp_path):
    def sized(value_mm):
        return {MARKUP: {"value_mm": value_mm, "nominal_mm": 5, "tolerance_mm": 0.3}}

    with running([bank], history={"folder": tmp_path}) as served:
        for value_mm in (5.0, 5.1, 5.0):
            tell(served, "pass", measurements=sized(value_mm))
        tell(served, "reject", "wide.npz", reason="too wide", measurements=sized(5.4))
        until(lambda: len(served.http.get("/v1/results").json()) == 4)
        page.goto(f"{served.url}/#/trends")
        expect(page.locator("#total-yield")).to_have_text("75.0%")
        expect(page.locator(".measurement h4")).to_contain_text(MARKUP)
        expect(page.locator(".cpk")).to_have_text("Cpk 0.33")  # 0.175 / (3 * 0.2 / 1.128)
        with page.expect_download() as download:
            page.locator("#report").click()
        report = download.value.path().read_text()
        page.locator(".cause", has_text=MARKUP).click()
        expect(page.locator("#rows b")).to_have_text(["wide.npz"])
        page.goto(f"{served.url}/#/results/{served.records[-1].id}")
        expect(page.locator("#result-details .measure.over")).to_have_text(f"{MARKUP}5.405 ± 0.3")
    page.goto("about:blank")
    page.set_content(report)
    expect(page.locator(".measurement h4")).to_contain_text(MARKUP)
    expect(page.locator("img, script, a[href]")).to_have_count(0)


@pytest.mark.slow
def test_a_refused_trigger_without_a_number_has_a_name(page, bank, tmp_path):
    with running([bank], history={"folder": tmp_path}) as served:
        assert served.http.post("/v1/trigger").is_error
        until(lambda: served.http.get("/v1/results").json())
        page.goto(f"{served.url}/#/history")
        expect(page.locator("#rows b")).to_have_text(["Trigger"])
