import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.serve.harness import running, until, upload
from trt3dad import Bank, Settings, calibrate
from trt3dad.runtime.scan import PointCloud
from trt3dad.sim.catalogue import draw_part
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS

expect = pytest.importorskip("playwright.sync_api").expect
DENT_ON_THE_PICTURE = re.compile(r'viewBox="0 0 (\S+) 100"[^>]*>\s*<image.*?cx="(\S+)" cy="(\S+)"', re.DOTALL)


@pytest.mark.slow
def test_a_part_is_taught_while_the_line_runs_and_the_earlier_bank_is_restored(page, bank, frames, tmp_path):
    path, first_id = shutil.copy(bank, tmp_path), Bank.load(bank).id
    with running([path], history={"folder": tmp_path}, allow_teaching=True) as served:
        good, _ = (upload(served.http, frame, "a<b>.npz").json() for frame in (frames.good, frames.dented))
        page.goto(f"{served.url}/#/results/{good['id']}")
        page.get_by_text("This part is good").click()
        expect(page.locator("#preview")).to_contain_text("The line keeps running")
        assert upload(served.http, frames.good).json()["bank_id"] == first_id
        expect(page.locator("#preview section").first).to_contain_text("0 of 1 would change")
        assert Bank.load(path).id == first_id
        page.reload()
        page.get_by_role("button", name="Review").click()
        page.locator("#apply").click()
        expect(page.locator("#message")).to_contain_text("Applied: a<b>.npz taught as a good part")
        taught = Bank.load(path)
        assert len(taught.references) == len(Bank.load(bank).references) + 1
        assert upload(served.http, frames.good).json()["bank_id"] == taught.id != first_id
    with running([path], history={"folder": tmp_path}, allow_teaching=True) as served:
        page.goto(f"{served.url}/#/part")
        page.get_by_text("Restore the bank before this").click()
        page.locator("#apply").click()
        expect(page.locator(".version")).to_have_count(2)
        assert Bank.load(path).id == served.health()["bank_id"] == first_id
        until(lambda: f"version {first_id[:8]} restored" in served.http.get("/v1/report.html").text)


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    """A plate's bank, and scans of a good one and of one with a dent."""
    sensor = SENSORS["fine"]
    scanner = Scanner(draw_part("plate", 3, sensor.pixel_mm), sensor)
    good, belt = [scanner.sample(seed).scan for seed in range(6)], [scanner.empty_belt(seed) for seed in range(3)]
    bank = calibrate(good[:5], settings=Settings(checks=("shape",)), background=belt, device="cpu")
    bank.save(path := tmp_path_factory.mktemp("plate") / "plate.bank")
    return SimpleNamespace(path=path, drawing=bank.drawing, good=good[5], dented=scanner.sample(7, "dent").scan)


@pytest.mark.slow
def test_a_tolerance_is_edited_and_a_zone_is_drawn_over_a_dent(page, plate, tmp_path):
    path, zone_name = shutil.copy(plate.path, tmp_path), '<i>"stamp'
    with running([path], history={"folder": tmp_path}, allow_teaching=True) as served:
        for scan, verdict in ((plate.good, "pass"), (plate.dented, "reject")):
            assert upload(served.http, scan).json()["verdict"] == verdict
        dent = until(lambda: DENT_ON_THE_PICTURE.search(served.http.get("/v1/report.html").text))
        across, down = float(dent[2]) / float(dent[1]), float(dent[3]) / 100
        page.goto(f"{served.url}/#/part")
        page.locator("#marks > *", has_text="hole_1").click()
        expect(page.get_by_label("hole_1.diameter nominal")).to_be_focused()
        assert {"part", *page.locator("#marks > *").all_text_contents()} == plate.drawing.callouts.keys()
        page.get_by_label("hole_1.diameter tolerance").fill("0.75")
        page.locator("#draw-zone").click()
        box = page.locator("#sheet img").bounding_box()
        x, y, reach = box["x"] + across * box["width"], box["y"] + down * box["height"], 0.08 * box["width"]
        page.mouse.move(x - reach, y - reach)
        page.mouse.down()
        page.mouse.move(x + reach, y + reach)
        page.mouse.up()
        page.locator("#zones").get_by_label("Name").fill(zone_name)
        page.locator("#spec-preview").click()
        expect(page.locator(".outcome > :nth-child(2)")).to_have_text(["reject → pass"])
        page.locator("#apply").click()
        expect(page.locator(".version")).to_contain_text(f"hole_1.diameter set to ± 0.75; zone {zone_name} added")
        page.reload()
        expect(page.locator("#marks .zone")).to_have_text(zone_name)
        assert page.locator("#marks .zone").bounding_box()["x"] == pytest.approx(x - reach, abs=3)
        until(lambda: "zone &lt;i&gt;&#34;stamp added" in served.http.get("/v1/report.html").text)
        result = upload(served.http, plate.dented).json()
    assert (result["verdict"], result["measurements"]["hole_1.diameter"]["tolerance_mm"]) == ("pass", 0.75)


def test_a_zone_is_drawn_with_a_finger_and_a_second_one_does_not_move_it(page, bank, tmp_path):
    screen = page.context.new_cdp_session(page)

    def touch(phase, *shares):
        box = page.locator("#sheet img").bounding_box()
        points = [
            {"id": finger, "x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
            for finger, (x, y) in enumerate(shares)
        ]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{phase}", "touchPoints": points})

    with running([bank], history={"folder": tmp_path}, allow_teaching=True) as served:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(f"{served.url}/#/part")
        page.locator("#draw-zone").tap()
        touch("Start", (0.2, 0.8))
        touch("Move", (0.3, 0.5))  # upwards, as if to scroll
        touch("Start", (0.3, 0.5), (0.9, 0.9))
        touch("Move", (0.6, 0.3), (0.95, 0.95))
        touch("End")
        expect(page.locator("#zones").get_by_label("Name")).to_have_value("zone_1")
        zone, sheet = (page.locator(name).bounding_box() for name in ("#marks .zone", "#sheet img"))
        corner = [(zone[axis] - sheet[axis]) / sheet[size] for axis, size in (("x", "width"), ("y", "height"))]
        assert corner + [zone[size] / sheet[size] for size in ("width", "height")] == pytest.approx(
            [0.2, 0.3, 0.4, 0.5], abs=0.02
        )
        expect(page.locator("#sheet")).to_have_css("touch-action", "auto")


@pytest.mark.slow
def test_a_bad_part_joins_the_kit_and_then_bars_a_change_that_would_pass_it(page, plate, tmp_path):
    path = shutil.copy(plate.path, tmp_path)
    with running([path], history={"folder": tmp_path}, allow_teaching=True) as served:
        record = upload(served.http, plate.dented).json()
        page.goto(f"{served.url}/#/results/{record['id']}")
        page.get_by_text("This part is bad").click()
        expect(page.locator("#preview section").last).to_contain_text("0 of 1 would change")
        page.locator("#apply").click()
        expect(page.locator("#proposal")).to_be_hidden()
        kit_id, lenient = Bank.load(path).id, {"all": {"box_mm": [-500] * 3 + [500] * 3, "defect_depth_mm": 20}}
        served.http.post("/v1/proposal", json={"action": "spec", "bank": "plate", "spec": {"zones": lenient}})
        expect(page.locator("#proposal-error")).to_contain_text(f"result {record['id']}")
        expect(page.locator("#apply")).to_be_disabled()
        assert Bank.load(path).id == served.health()["bank_id"] == kit_id != record["bank_id"]


def test_the_drawing_is_only_shown_where_teaching_is_not_allowed(page, bank):
    with running([bank]) as served:
        page.goto(f"{served.url}/#/part")
        expect(page.get_by_label("hole_1.diameter tolerance")).to_be_disabled()
        expect(page.locator("#spec-note")).to_contain_text("allow_teaching")
        expect(page.locator("#draw-zone")).to_be_hidden()


def three_holes(seed, view_end_mm=99):
    rng = np.random.default_rng(seed)
    grid = np.mgrid[-40:40:0.45, -32:32:0.45].reshape(2, -1).T + rng.uniform(-0.2, 0.2, 2)
    place = (grid @ [1, 1j]) * np.exp(1j * rng.uniform(-0.5, 0.5))
    seen = (abs(place.real) < 30) & (abs(place.imag) < 18) & (grid[:, 0] < view_end_mm)
    for centre in (-20 - 8j, 18 + 9j, -18 + 10j):
        seen &= abs(place - centre) > 3.5
    depth_mm = 200 - 3 * (abs(place - (8 - 6j)) < 6) + rng.normal(0, 0.02, len(place))
    return PointCloud(np.c_[grid, depth_mm][seen] / 1000)


@pytest.mark.slow
def test_half_a_part_is_not_taught_at_the_cost_of_a_hole(tmp_path):
    bank = calibrate(map(three_holes, range(6)), settings=Settings(checks=("shape",)), device="cpu")
    bank.save(path := tmp_path / "plate.bank")
    with running([path], history={"folder": tmp_path}, allow_teaching=True) as served:
        half = upload(served.http, three_holes(51, view_end_mm=12)).json()
        until(lambda: served.http.get(f"/v1/results/{half['id']}/scan.npz").is_success)
        served.http.post("/v1/proposal", json={"action": "good", "result": half["id"]})
        until(lambda: served.http.get("/v1/proposal").json()["state"] != "working")
        assert re.search(r"hole_\d.diameter.* no longer be measured", served.http.get("/v1/proposal").json()["refusal"])
