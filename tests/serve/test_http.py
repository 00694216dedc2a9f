import json
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.serve.harness import running, serving, until, upload
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import decode_scan, encode_scan
from trt3dad.runtime.scan import PointCloud
from trt3dad.serve.web import guard, server


@pytest.fixture(scope="module")
def served(bank, tmp_path_factory):
    history = {"folder": tmp_path_factory.mktemp("history")}
    with running([bank], history=history, http={"max_body_mb": 2, "token": ""}) as served:
        yield served


def test_plain_curl(served, frames, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    (tmp_path / "part.npz").write_bytes(encode_scan(frames.good))
    command = ["curl", "-sS", "--noproxy", "*", "-F", "file=@part.npz", f"{served.url}/v1/inspect"]
    result = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert (result["source"], result["verdict"], result["bank"]) == ("part.npz", "pass", "bracket")


def test_a_reject_can_be_followed_up(served, frames):
    with served.http.stream("GET", "/v1/stream") as stream:
        lines = stream.iter_lines()
        next(lines)
        result = upload(served.http, frames.dented).json()
        assert json.loads(next(line for line in lines if line.startswith("data: "))[6:]) == result
    assert result["verdict"] == "reject"
    assert served.http.get("/v1/results?verdict=reject&limit=1").json() == [result]
    assert served.http.get(f"/v1/results/{result['id']}").json() == result
    assert served.http.get(f"/v1/results/{result['id']}/heatmap.jpg").content[:2] == b"\xff\xd8"
    npz = until(lambda: (r := served.http.get(f"/v1/results/{result['id']}/scan.npz")).is_success and r.content)
    assert (decode_scan(npz, "a.npz").depth == frames.dented.depth).all()
    assert served.http.get("/v1/results/1").status_code == 404


def test_an_unreadable_upload_is_invalid(served):
    result = served.http.post("/v1/inspect", files={"file": ("a.ply", b"ply\nformat")}).json()
    assert (result["verdict"], result["score"]) == ("invalid", None)
    assert "a.ply" in result["reason"]


def test_metrics_and_openapi(served, frames):
    upload(served.http, frames.good)
    samples = [s for family in text_string_to_metric_families(served.http.get("/metrics").text) for s in family.samples]
    passes = sum(s.value for s in samples if s.name == "trt3dad_verdicts_total" and s.labels["verdict"] == "pass")
    assert passes == sum(record.verdict == "pass" for record in served.records)
    assert len({s.labels["stage"] for s in samples if s.name == "trt3dad_stage_seconds_count"}) > 2
    assert {s.labels["check"] for s in samples if s.name == "trt3dad_score_drift"} == {"surface", "shape"}
    assert {"/v1/inspect", "/v1/trigger", "/v1/bank", "/healthz"} <= served.http.get("/openapi.json").json()[
        "paths"
    ].keys()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "elsewhere.example"},
    ],
)
def test_other_sites_pages_are_refused(served, headers):
    assert served.http.put("/v1/bank", json={"bank": 1}, headers=headers).status_code == 403
    assert served.http.get("/v1/results", headers=headers).status_code == 403


def test_bodies_are_capped(served):
    assert served.http.post("/v1/inspect", files={"file": ("a.npy", bytes(2_100_000))}).status_code == 413
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.npy"\r\n\r\n'
    chunks, kind = iter([head, *[bytes(100_000)] * 21]), {"Content-Type": "multipart/form-data; boundary=b"}
    assert served.http.post("/v1/inspect", content=chunks, headers=kind).status_code == 413


def test_refusals_name_the_remedy(served, bank):
    assert "--mode trigger" in served.http.post("/v1/trigger").json()["detail"]
    assert "has 1 bracket" in served.http.put("/v1/bank", json={"bank": "flange"}).json()["detail"]
    with pytest.raises(Trt3dadError, match="another --port"), running([bank], http={"port": urlsplit(served.url).port}):
        pass


def test_another_address_is_refused_without_a_token_before_anything_listens(bank, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)
    with pytest.raises(Trt3dadError, match="TRT3DAD_TOKEN"), running([bank], http={"host": "0.0.0.0"}):
        pass


def test_a_token_guards_everything_but_the_empty_page(bank):
    with running([bank], http={"token": "sesame"}) as served:
        for path in ("/healthz", "/metrics", "/v1/results", "/page/state"):
            assert served.http.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
            assert served.http.get(path, headers={"Authorization": "Bearer sesame"}).status_code == 200
        assert served.http.get("/").status_code == 200


def test_overload_is_refused_at_once_and_accepted_requests_are_answered_even_when_stopping(bank, frames, stand_in):
    released = threading.Event()
    stand_in.before = lambda scan: released.wait()
    with running([bank]) as served, ThreadPoolExecutor(guard.MAX_UPLOADS + 3) as pool:
        answers = as_completed([pool.submit(upload, served.http, frames.good) for _ in range(guard.MAX_UPLOADS + 3)])
        try:
            assert [next(answers).result().status_code for _ in range(3)] == [503] * 3
            until(lambda: len(served.station._inbox._requests) == guard.MAX_UPLOADS - 1)
            served.station.stop()
            assert served.health()["status"] == "stopping"
        finally:
            released.set()
        assert [answer.result().json()["verdict"] for answer in answers] == ["pass"] * guard.MAX_UPLOADS


def test_a_banks_number_may_be_quoted(bank, other_bank):
    with running([bank, other_bank]) as served:
        assert served.http.put("/v1/bank", json={"bank": "2"}).json()["name"] == "other"


UPLOAD_HEAD = (
    b"POST /v1/inspect HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\n"
    b'Content-Length: 100000\r\n\r\n--b\r\nContent-Disposition: form-data; name="file"; filename="a.npy"\r\n\r\n'
)


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HT", UPLOAD_HEAD], ids=["silent", "half a head", "half a body"])
def test_clients_that_hang_keep_nobody_out(served, frames, sent):
    address = "127.0.0.1", urlsplit(served.url).port
    with ExitStack() as clients:
        for _ in range(server.MAX_CONNECTIONS + 20):
            clients.enter_context(socket.create_connection(address)).sendall(sent)
        # A new connection, since one that was kept alive is the idlest and gives way.
        http = clients.enter_context(httpx.Client(base_url=served.url, timeout=60, trust_env=False))
        assert http.get("/healthz").status_code == 200
        assert upload(http, frames.good).json()["verdict"] == "pass"


def test_an_upload_that_trickles_is_ended(served, monkeypatch):
    monkeypatch.setattr(guard, "BODY_PAUSE_S", 0.5)
    with socket.create_connection(("127.0.0.1", urlsplit(served.url).port), timeout=0.05) as client:
        client.sendall(UPLOAD_HEAD)

        def answer():
            try:
                return client.recv(100)
            except TimeoutError:
                return client.sendall(b"x")

        assert until(answer).startswith(b"HTTP/1.1 408")


@pytest.mark.slow
def test_a_large_upload_leaves_no_memory_behind(tmp_path):
    from trt3dad import Settings, calibrate

    def plate(points):
        xy_mm = np.random.default_rng(points).random((points, 2), np.float32) * 100
        return PointCloud(np.c_[xy_mm, 5 * np.sin(xy_mm[:, 0] / 9)], "mm")

    settings = Settings(checks=("surface",))
    calibrate([plate(5000), plate(5001)], settings=settings, device="cpu").save(tmp_path / "plate.bank")
    np.save(tmp_path / "large.npy", plate(2_000_000).points / 1000)
    with serving(tmp_path / "plate.bank", "--history", tmp_path) as served:
        upload(served.http, plate(5002))
        memory = psutil.Process(served.process.pid).memory_info
        before = memory().rss
        assert served.http.post(
            "/v1/inspect", files={"file": ("a.npy", (tmp_path / "large.npy").read_bytes())}
        ).is_success
        assert memory().rss > before + 60e6
        until(lambda: memory().rss < before + 20e6)
