"""A station's history on a disk that is small, read-only, emptied or wanted by another station."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.serve.harness import free_port, running, serving, until, upload
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import decode_scan
from trt3dad.serve.archive import read_records

SAMPLES = Path(__file__).parents[1] / "histories"


def own_namespace(*options):
    command = ["unshare", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not allowed here")
    return command


@pytest.fixture
def default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    return tmp_path / "trt3dad/history"


def test_two_stations_keep_their_own_default_histories_in_any_order(bank, frames, default_folder):
    default_folder.mkdir(parents=True)
    shutil.copy(SAMPLES / "version1.sqlite", default_folder / "history.sqlite")
    ports, shots = [free_port(), free_port()], [frames.dented, frames.wrong]
    ids = [[record.id for record in read_records(default_folder)], []]
    for order in ([0, 1], [1, 0]):
        with ExitStack() as stack:
            stations = {
                n: stack.enter_context(running([bank], history={"enabled": True}, http={"port": ports[n]}))
                for n in order
            }
            for n, served in stations.items():
                ids[n].append(upload(served.http, shots[n]).json()["id"])
                path = f"/v1/results/{ids[n][-1]}/scan.npz"
                npz = until(lambda: (answer := served.http.get(path)).is_success and answer.content)  # noqa: B023
                assert (decode_scan(npz, "a.npz").depth == shots[n].depth).all()
                assert stations[1 - n].http.get(path).status_code == 404
    folders = [default_folder, default_folder.with_name("history-2")]
    assert [[record.id for record in read_records(folder)] for folder in folders] == ids


def test_one_station_stays_in_the_default_history_when_its_banks_change(bank, other_bank, default_folder):
    for banks in ([bank], [other_bank]):
        with running(banks, history={"enabled": True}):
            pass
    assert list(default_folder.parent.iterdir()) == [default_folder]


def test_a_named_history_is_refused_to_a_second_station(bank, tmp_path):
    history = {"folder": tmp_path}
    with running([bank], history=history), pytest.raises(Trt3dadError, match="its own --history"):  # noqa: SIM117
        with running([bank], history=history):
            pass


@pytest.mark.slow
def test_scans_give_way_to_verdicts_on_a_small_disk(bank, frames, tmp_path):
    mount = f'mount -t tmpfs -o size=3m small {tmp_path} && exec "$@"'
    with serving(bank, "--history", tmp_path, under=[*own_namespace("-rm"), "sh", "-c", mount, "sh"]) as served:
        ids = [upload(served.http, frames.dented).json()["id"] for _ in range(20)]
        until(lambda: served.http.get(f"/v1/results/{ids[-1]}/scan.npz").is_success)
        assert served.http.get(f"/v1/results/{ids[0]}/scan.npz").status_code == 404
        inside = Path(f"/proc/{served.process.pid}/root{tmp_path}")
        with pytest.raises(OSError, match="No space"):
            (inside / "another program's").write_bytes(bytes(3_000_000))
        ids += [upload(served.http, frames.dented).json()["id"] for _ in range(3)]
        assert served.health()["status"] == "ok"
        copy = shutil.copytree(inside, tmp_path / "copy", ignore=shutil.ignore_patterns("*-scans", "*-shm"))
    assert [record.id for record in read_records(copy)] == ids


@pytest.mark.parametrize("what", ["", "history.sqlite"], ids=["the folder", "the file"])
def test_a_deleted_history_is_a_fault_and_its_verdicts_are_put_back(bank, frames, tmp_path, what):
    folder = tmp_path / "history"
    with running([bank], history={"folder": folder}) as served:
        ids = [upload(served.http, frames.good).json()["id"]]
        until(lambda: served.http.get(f"/v1/results/{ids[0]}/scan.npz").is_success)
        (folder / what).unlink() if what else folder.rename(tmp_path / "bin")
        assert "deleted" in until(lambda: served.health()["faults"].get("history"))
        ids.append(upload(served.http, frames.good).json()["id"])
    assert [record.id for record in read_records(folder)] == ids


@pytest.mark.slow
def test_a_read_only_history_is_a_fault(bank, frames, tmp_path):
    with serving(
        bank, "--history", tmp_path, under=own_namespace("--map-user=1000")
    ) as served:  # root may write anywhere
        tmp_path.chmod(0o555)
        assert "read-only" in until(lambda: served.health()["faults"].get("history"))
        result = upload(served.http, frames.good).json()
        tmp_path.chmod(0o755)
        until(lambda: served.health()["status"] == "ok")
    assert [record.id for record in read_records(tmp_path)] == [result["id"]]
