"""Holds the one change that is being tried or previewed, and applies it."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trt3dad.calib.spec_file import spec_from
from trt3dad.errors import Trt3dadError
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.files import replacing
from trt3dad.runtime.measure.spec import Spec
from trt3dad.serve.archive import find_record
from trt3dad.serve.history import Recorder, reading
from trt3dad.serve.records import Change
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.station import Station
from trt3dad.serve.teaching.edits import describe_edits
from trt3dad.serve.teaching.lesson import Lesson, Preview, Request, version_path
from trt3dad.serve.trends.summary import read_changes

KEPT_VERSIONS = 10
"""For each part type."""
NICENESS = 10
"""Beside a line that fills every core, teaching then gets a tenth of one. Any lower, it would never finish."""


class NotAllowedError(Trt3dadError):
    """The station file does not let the banks be changed."""


class Proposal(BaseModel):
    id: int
    bank: str
    request: Request
    summary: str
    state: Literal["working", "ready", "refused"] = "working"
    preview: Preview | None = None
    refusal: str | None = None


class Version(Change):
    restorable: bool
    """Whether the bank as it was before this change is still kept."""


class Teacher:
    def __init__(self, settings: StationSettings, station: Station, recorder: Recorder | None) -> None:
        self.allowed = settings.allow_teaching and recorder is not None
        self.proposal: Proposal | None = None
        self._settings, self._station, self._recorder = settings, station, recorder
        self._versions = settings.history.folder / "history-banks"
        self._ids = itertools.count(int(time.time() * 1000))
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._changes: list[Change] | None = None

    def changes(self) -> list[Version]:
        """The newest first."""
        return [
            Version(**dict(change), restorable=version_path(self._versions, change.before_id).is_file())
            for change in self._known_changes()
        ]

    def propose(self, request: Request) -> Proposal:
        """Returns at once. The proposal is `working` until it has its preview."""
        self._check_allowed()
        name, summary = self._describe(request)
        part_type, settings = self._station.banks.find(name), self._settings
        lesson = Lesson(
            request=request,
            bank=part_type.name,
            bank_path=part_type.path,
            history=settings.history.folder,
            versions=self._versions,
            engines=settings.engines,
            device=settings.device,
        )
        with self._lock:
            if self.proposal and self.proposal.state != "refused":
                raise Trt3dadError(f"another change is open ({self.proposal.summary}); apply or discard it first")
            self.proposal = proposal = Proposal(
                id=next(self._ids), bank=part_type.name, request=request, summary=summary
            )
            command = [sys.executable, "-m", Lesson.__module__]
            pipe = subprocess.PIPE
            self._process = process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
            os.setpriority(os.PRIO_PROCESS, process.pid, max(os.nice(0), NICENESS))
        threading.Thread(target=self._await, args=(proposal, process, lesson), name="teacher", daemon=True).start()
        return proposal

    def apply(self, proposal_id: int) -> Change:
        self._check_allowed()
        with self._lock:
            proposal = self.proposal
            if not (proposal and proposal.id == proposal_id and (preview := proposal.preview)):
                raise Trt3dadError("that change is not ready, or is no longer open")
            path = self._station.banks.find(proposal.bank).path
            if Bank.load(path).id != preview.before_id:
                raise Trt3dadError(f"{path.name} has changed since this preview; discard it, and ask again")
            self._install(preview.after_id, path)
            try:
                self._station.reload_bank(proposal.bank).result()
            except BaseException:
                self._install(preview.before_id, path)
                raise
            change = Change(
                time=datetime.now(timezone.utc),
                bank=proposal.bank,
                action=proposal.request.action,
                result=proposal.request.result,
                summary=proposal.summary,
                before_id=preview.before_id,
                after_id=preview.after_id,
            )
            self._record(change)
            self._end()
        return change

    def discard(self, proposal_id: int) -> None:
        self._check_allowed()
        with self._lock:
            if self.proposal and self.proposal.id == proposal_id:
                self._end()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _check_allowed(self) -> None:
        if not self.allowed:
            raise NotAllowedError(
                "to change banks from here, set allow_teaching = true in the station file, with a history"
            )

    def _describe(self, request: Request) -> tuple[str, str]:
        """The part type that it concerns, and what it does."""
        if request.action in ("good", "bad"):
            if request.result is None or not (record := find_record(self._settings.history.folder, request.result)):
                raise Trt3dadError(f"there is no result {request.result}; give the id of one that has its scan")
            done = "taught as a good part" if request.action == "good" else "added to the kit of bad parts"
            return record.bank, f"{record.name} {done}"
        if request.bank is None:
            raise Trt3dadError("name the bank")
        if request.action == "spec":
            drawing = self._station.banks.find(request.bank).bank.drawing
            return request.bank, describe_edits(drawing.spec() if drawing else Spec(), spec_from(request.spec or {}))
        kept = {v.before_id for v in self.changes() if v.restorable and v.bank == request.bank}
        if request.bank_id not in kept:
            raise Trt3dadError(
                f"version {request.bank_id} of {request.bank} is not kept; /v1/changes lists those that are"
            )
        return request.bank, f"version {request.bank_id[:8]} restored"

    def _await(self, proposal: Proposal, process: "subprocess.Popen[bytes]", lesson: Lesson) -> None:
        output, errors = process.communicate(lesson.model_dump_json().encode())
        try:
            proposal.preview, proposal.state = Preview.model_validate_json(output.splitlines()[-1]), "ready"
        except (IndexError, ValueError):
            last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
            proposal.refusal, proposal.state = last_words or "teaching was ended, perhaps for lack of memory", "refused"

    def _install(self, bank_id: str, path: Path) -> None:
        try:
            with replacing(path.resolve()) as scratch:
                shutil.copyfile(version_path(self._versions, bank_id), scratch)
        except OSError as error:
            raise Trt3dadError(f"cannot write {path} ({error.strerror}); let the station's user write there") from error

    def _known_changes(self) -> list[Change]:
        if self._changes is None and self._recorder:
            with reading(self._settings.history.folder) as database:
                self._changes = read_changes(database)
        return self._changes or []

    def _record(self, change: Change) -> None:
        assert self._recorder
        self._changes = [change, *self._known_changes()]
        self._recorder.record_change(change)

    def _end(self) -> None:
        """Closes the proposal, and deletes the versions that no recent change goes back to."""
        self.close()
        self.proposal, changes = None, self._known_changes()
        kept = {
            change.before_id
            for bank in {change.bank for change in changes}
            for change in [change for change in changes if change.bank == bank][:KEPT_VERSIONS]
        }
        for path in self._versions.glob("*.bank"):
            if path.stem not in kept:
                path.unlink(missing_ok=True)
