import shutil

import pytest

from tests.serve.harness import running, until, upload
from trt3dad.runtime.bank import Bank

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_part_is_taught_while_the_line_runs_and_the_earlier_bank_is_restored(page, bank, frames, tmp_path):
    path, first_id = shutil.copy(bank, tmp_path), Bank.load(bank).id
    with running([path], history={"folder": tmp_path}, allow_teaching=True) as served:
        good, _ = (upload(served.http, frame, "a<b>.npz").json() for frame in (frames.good, frames.dented))
        page.goto(f"{served.url}/#/results/{good['id']}")
        page.get_by_text("This part is good").click()
        expect(page.locator("#preview")).to_contain_text("The line keeps running")
        assert upload(served.http, frames.good).json()["bank_id"] == first_id
        expect(page.locator("#preview")).to_contain_text("all stay rejected: 1")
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
