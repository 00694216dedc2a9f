import shutil

import pytest

from tests.serve.harness import running, until, upload
from trt3dad import Bank, DepthFrame
from trt3dad.errors import Trt3dadError
from trt3dad.serve.teaching.lesson import Lesson, Request, try_lesson

CHANGING = [("POST", "/v1/proposal"), ("POST", "/v1/proposal/1/apply"), ("DELETE", "/v1/proposal/1")]
RESTORE = {"action": "restore", "bank": "bracket", "bank_id": "../bracket"}


def settled(served, **request):
    assert served.http.post("/v1/proposal", json=request).status_code == 202
    return until(lambda: (proposal := served.http.get("/v1/proposal").json())["state"] != "working" and proposal)


def test_teaching_is_off_unless_the_station_file_allows_it(bank, tmp_path):
    with running([bank], history={"folder": tmp_path}) as served:
        for method, path in CHANGING:
            refusal = served.http.request(method, path, json=RESTORE)
            assert (refusal.status_code, "allow_teaching" in refusal.text) == (403, True)


def test_no_route_that_changes_anything_is_open_to_another_site_or_without_the_token(bank, tmp_path):
    token = {"Authorization": "Bearer sesame"}
    with running([bank], history={"folder": tmp_path}, http={"token": "sesame"}, allow_teaching=True) as served:
        served.http.post("/page/session", headers=token)
        paths = served.http.get("/openapi.json").json()["paths"]  # by the cookie, which every request now carries
        routes = [(m.upper(), path.replace("{proposal_id}", "1")) for path in paths for m in paths[path] if m != "get"]
        assert set(CHANGING) < set(routes)
        for method, path in [*routes, ("POST", "/page/session"), ("POST", "/")]:
            assert served.http.request(method, path).status_code == 401
            assert served.http.request(method, path, headers={**token, "Origin": "http://a.example"}).status_code == 403
        assert "is not kept" in served.http.post("/v1/proposal", json=RESTORE, headers=token).text


def test_a_change_leaves_the_running_type_alone_and_never_overwrites_a_newer_bank(bank, other_bank, frames, tmp_path):
    path = shutil.copy(bank, tmp_path)
    with running([path, other_bank], history={"folder": tmp_path}, allow_teaching=True) as served:
        record = upload(served.http, frames.dented).json()
        until(lambda: served.http.get(f"/v1/results/{record['id']}/scan.npz").is_success)
        served.http.put("/v1/bank", json={"bank": 2})
        proposal = settled(served, action="bad", result=record["id"])
        assert "another change is open" in served.http.post("/v1/proposal", json=proposal["request"]).text
        apply = f"/v1/proposal/{proposal['id']}/apply"
        shutil.copy(other_bank, path)
        assert "has changed since" in served.http.post(apply).text
        shutil.copy(bank, path)
        change = served.http.post(apply).json()
        assert (change["before_id"], change["after_id"]) == (record["bank_id"], Bank.load(path).id)
        first, second = served.http.get("/v1/banks").json()
        assert (first["bank_id"], second["active"]) == (change["after_id"], True)
        assert served.http.post(apply).status_code == 409


@pytest.mark.parametrize("told_in", ["a refusal", pytest.param("a warning", marks=pytest.mark.slow)])
def test_a_lesson_calls_its_scan_by_the_result_and_not_by_the_historys_file(bank, frames, tmp_path, told_in):
    scan = frames.dented if told_in == "a warning" else DepthFrame(0 * frames.good.depth, frames.good.camera)
    with running([bank], history={"folder": tmp_path}) as served:
        request = Request(action="good", result=upload(served.http, scan).json()["id"])
    places = {"bank_path": bank, "history": tmp_path, "versions": tmp_path / "versions", "engines": None}
    try:
        told = " ".join(try_lesson(Lesson(request=request, bank="bracket", device="cpu", **places)).warnings)
    except Trt3dadError as error:
        told = str(error)
    assert f"result {request.result}" in told
    assert str(tmp_path) not in told
