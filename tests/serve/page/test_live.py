import shutil
import time

import pytest

from tests.serve.harness import FakeCamera, free_port, running, until, upload
from trt3dad.io.scans import encode_scan

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP = "<img src=x onerror=alert(1)>.npz"
WATCH_BANNER = """() => {
    window.banners = [];
    const note = () => banners.push(["verdict", "part-name"].map((id) => document.getElementById(id).textContent));
    new MutationObserver(note).observe(document.getElementById("banner"), {childList: true, subtree: true});
}"""


def test_verdicts_pictures_and_rejects(page, bank, frames):
    with running([bank]) as served:
        page.goto(served.url)
        expect(page.locator("#reason")).to_have_text("No part yet")
        reject = upload(served.http, frames.dented, MARKUP).json()
        upload(served.http, frames.good)
        expect(page.locator("#yield")).to_have_text("50.0%")
        expect(page.locator("#verdict")).to_have_text("pass")
        expect(page.locator("#details .check")).to_have_count(2)
        expect(page.locator("#heatmap")).to_have_js_property("naturalWidth", 960)
        expect(page.locator("#rejects b")).to_have_text(MARKUP)
        page.locator("#rejects a").click()
        expect(page.locator("#result-head li").first).to_have_text(reject["reason"].split("; ")[0])
        expect(page.locator("#result-details .defect").first).to_contain_text("dent")
        expect(page.locator("#result-view img")).to_have_js_property("naturalWidth", 960)
        page.get_by_text("Back to live").click()
        expect(page.locator("#rate")).to_have_text("0.0")
    expect(page.locator("#verdict")).to_have_text("offline")
    expect(page.locator("#heatmap")).to_be_hidden()
    expect(page.locator("#rate")).to_have_text("–")
    expect(page.locator("#figures")).to_have_css("opacity", "0.4")


@pytest.mark.slow
def test_a_lost_camera_replaces_the_pass(page, bank, frames):
    camera = FakeCamera(frames.good, period_s=0.2)
    with running([bank], camera.source) as served:
        page.goto(served.url)
        expect(page.locator("#verdict")).to_have_text("pass")
        expect(page.locator("#heatmap")).to_be_visible()
        camera.state = "gone"
        expect(page.locator("#verdict")).to_have_text("fault")
        expect(page.locator("#faults")).to_contain_text("No device connected")
        expect(page.locator("#heatmap")).to_be_hidden()
        camera.state = "working"
        expect(page.locator("#verdict")).to_have_text("pass")


@pytest.mark.slow
def test_the_pass_of_a_file_from_before_the_start_is_not_shown_as_current(page, bank, frames, tmp_path):
    (tmp_path / "old.npz").write_bytes(encode_scan(frames.good))
    with running([bank], name=str(tmp_path)) as served:
        page.goto(served.url)
        expect(page.locator("#part-name")).to_contain_text("old.npz")
        assert page.locator("#verdict").text_content() == "waiting"
        (tmp_path / "new.npz").write_bytes(encode_scan(frames.good))
        expect(page.locator("#verdict")).to_have_text("pass")


def test_a_wrong_token_is_said_to_be_wrong_and_the_right_one_opens_scans_too(page, bank, tell, tmp_path):
    with running([bank], http={"token": "sesame"}, history={"folder": tmp_path}) as served:
        served.http.headers["Authorization"] = "Bearer sesame"
        scan = f"/v1/results/{tell(served, 'reject')['id']}/scan.npz"
        until(lambda: served.http.get(scan).is_success)
        page.goto(served.url)
        for wrong in ("barley", "se–same"):
            page.locator("#token").fill(wrong)
            page.locator("#token").press("Enter")
            expect(page.locator("#login-error")).to_have_text("That token is wrong.")
            expect(page.locator("#live")).to_be_hidden()
        page.reload()
        assert page.request.get(served.url + scan).status == 401
        page.locator("#token").fill("sesame")
        page.locator("#token").press("Enter")
        expect(page.locator("#rejects a")).to_have_count(1)
        with page.expect_download() as download:
            page.evaluate("address => { location.href = address }", scan)
        assert download.value.path().read_bytes() == served.http.get(scan).content
        assert page.request.put(f"{served.url}/v1/bank", data={"bank": 1}).status == 401


@pytest.mark.slow
def test_every_reject_reaches_the_banner_in_order_and_no_pass_follows_a_newer_one(page, bank, tell):
    verdicts = ["pass", "reject", "pass", "pass", "reject", "reject", "pass", "reject", "pass", "pass"] * 2
    with running([bank]) as served:
        page.goto(served.url)
        expect(page.locator("#reason")).to_have_text("No part yet")
        page.evaluate(WATCH_BANNER)
        for number, verdict in enumerate(verdicts):
            tell(served, verdict, f"{number}.npz")
            time.sleep(0.06)  # several parts to each of the page's polls
        expect(page.locator("#part-name")).to_contain_text("19.npz")
        banners = page.evaluate("banners")
    assert {verdict for verdict, _ in banners} == {"pass", "reject"}
    numbers = [int(name.partition(".")[0]) for _, name in banners]
    assert numbers == sorted(numbers)
    assert {number for number, verdict in enumerate(verdicts) if verdict == "reject"} <= set(numbers)


@pytest.mark.slow
def test_the_list_of_rejects_keeps_moving_keeps_focus_and_scrolls(page, bank, tell):
    with running([bank]) as served:
        page.goto(served.url)
        rows = page.locator("#rejects a")
        for number in range(12):
            tell(served, "reject", f"{number}.npz")
        expect(rows).to_have_count(12)
        rows.first.tap()
        expect(page.locator("#result-head h1")).to_contain_text("11.npz")
        page.go_back()
        rows.first.hover()
        rows.last.focus()
        tell(served, "reject", "new.npz")
        expect(rows.first).to_contain_text("new.npz")
        expect(page.locator(":focus b")).to_have_text("0.npz")
        page.mouse.wheel(0, -2000)
        expect(rows.first).to_be_in_viewport(ratio=0.9)
        expect(rows.last).not_to_be_in_viewport()
        page.mouse.wheel(0, 2000)
        expect(rows.last).to_be_in_viewport(ratio=0.9)


@pytest.mark.slow
def test_a_result_that_is_looked_at_stays_through_a_cut_and_is_not_taken_for_live(page, bank, tell):
    with running([bank]) as served:
        page.clock.install()
        page.goto(f"{served.url}/#/results/{tell(served, 'reject', reason='a dent')['id']}")
        picture = page.locator("#result-view img")
        expect(picture).to_be_visible()
        page.context.set_offline(True)
        expect(page.locator("#now")).to_have_text("Now: offline")
        page.context.set_offline(False)
        page.clock.fast_forward("10:00")
        tell(served, "pass")
        expect(page.locator("#now")).to_have_text("Now: pass")
        expect(picture).to_be_visible()
        expect(page.locator("#result-head")).to_contain_text("Recorded")
        expect(page.locator("#banner")).to_be_hidden()


@pytest.mark.slow
def test_an_old_invalid_result_keeps_its_whole_reason(page, bank, tell):
    reason = "a long story " * 40 + "with an end"

    def a_minute_later(route):
        state = route.fetch().json()
        route.fulfill(json={**state, "time": "2999-01-01T00:00:00Z"})

    with running([bank]) as served:
        tell(served, "invalid", reason=reason)
        page.route("**/page/state*", a_minute_later)
        page.goto(served.url)
        expect(page.locator("#part-name")).to_contain_text("Last: part.npz, invalid")
        expect(page.locator("#verdict")).to_have_text("waiting")
        expect(page.locator("#reason")).to_have_text(reason)
        page.locator("#banner").click()
        told = page.locator("#result-head li")
        expect(told).to_have_text(reason)
        assert told.evaluate("li => li.scrollHeight <= li.clientHeight")
        page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize("by", ["the page", pytest.param("the PLC", marks=pytest.mark.slow)])
def test_a_changeover_starts_the_figures_anew(page, bank, tell, tmp_path, by):
    port = free_port()
    modbus = pytest.importorskip("pymodbus.client").ModbusTcpClient("127.0.0.1", port=port)
    with running([bank, shutil.copy(bank, tmp_path / "<b>copy.bank")], modbus={"port": port}) as served, modbus:
        page.goto(served.url)
        for verdict in ("reject", "pass"):
            tell(served, verdict)
        expect(page.locator("#verdict")).to_have_text("pass")
        expect(page.locator("#since")).to_contain_text("since")
        if by == "the PLC":
            modbus.write_register(2, 2)
        else:
            page.locator("#bank").click()
            page.get_by_label("<b>copy").check()
            page.get_by_role("button", name="Change over").click()
        expect(page.locator("#bank")).to_have_text("<b>copy")
        shown = [page.locator(f"#{name}").text_content() for name in ("verdict", "yield", "rejects")]
        assert shown == ["waiting", "–", ""]
        assert tell(served, "pass")["bank"] == "<b>copy"
        expect(page.locator("#yield")).to_have_text("100.0%")


@pytest.mark.slow
def test_a_refused_changeover_says_why(page, bank, tmp_path):
    with running([bank, other := shutil.copy(bank, tmp_path / "other.bank")]) as served:
        other.write_bytes(b"damaged")
        page.goto(served.url)
        page.locator("#bank").click()
        page.get_by_label("other").check()
        page.get_by_role("button", name="Change over").click()
        expect(page.locator("#changeover [role=alert]")).to_contain_text("corrupt")
        expect(page.locator("#bank")).to_have_text("bracket")


LAYOUT_FAULTS = """() => {
    const faults = document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [];
    for (const node of document.querySelectorAll("body *")) {
        const hasText = [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
        const small = parseFloat(getComputedStyle(node).fontSize) < 12;
        if (hasText && small && node.checkVisibility()) faults.push(node.outerHTML);
    }
    const boxes = [...document.querySelector("header").children].map((node) => node.getBoundingClientRect());
    const cross = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.some((a) => boxes.some((b) => cross(a, b))) ? [...faults, "the header overprints"] : faults;
}"""


@pytest.mark.slow
def test_every_view_fits_a_panel_and_a_phone(page, bank, tell, tmp_path):
    banks = [shutil.copy(bank, tmp_path / "a_bank_with_a_name_of_23_letters_and_more.bank")]
    sizes = {"hole_1.diameter": {"value_mm": 5.3, "nominal_mm": 5, "tolerance_mm": 0.2}}
    with running(banks, history={"folder": tmp_path}) as served:
        record = tell(served, "reject", "x" * 80 + ".npz", reason="y" * 300, measurements=sizes)
        views = {f"results/{record['id']}": "#facts dd", "history": "a.row", "trends": ".cpk", "part": "#changes p"}
        for view, mark in {**views, "": "#details .check"}.items():
            page.goto(f"{served.url}/#/{view}")
            expect(page.locator(mark).first).to_be_attached()
            for width, height in [(1024, 600), (844, 390), (390, 844)]:
                page.set_viewport_size({"width": width, "height": height})
                assert page.evaluate(LAYOUT_FAULTS) == [], (view, width)
                for needed in ("#verdict", "#counts", "#details .check >> nth=2") if not view else ():
                    expect(page.locator(needed)).to_be_in_viewport(ratio=0.99)
