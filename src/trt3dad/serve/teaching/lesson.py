"""Tries a change on a copy of a bank. It runs as a process of its own, so that it cannot slow or crash the line."""

import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from trt3dad.calib.calibrate import add_scans, add_to_kit, apply_spec
from trt3dad.calib.spec_file import spec_from
from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import read_scan
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import DeviceName
from trt3dad.runtime.result import Result, Verdict
from trt3dad.serve.archive import Selection, find_scan, search
from trt3dad.serve.records import Action

PREVIEWED: dict[Verdict, int] = {"reject": 100, "pass": 50}
"""How many of the newest stored scans are judged again."""


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: Action
    result: int | None = None
    """For `good` and `bad`: the result whose scan is meant."""
    bank: str | None = None
    """For `spec` and `restore`: the part type."""
    bank_id: str | None = None
    """For `spec`: the version that was edited. For `restore`: the version to go back to."""
    spec: dict[str, Any] | None = None


class Lesson(BaseModel):
    request: Request
    bank: str
    bank_path: Path
    history: Path
    versions: Path
    engines: Path | None
    device: DeviceName


class Outcome(BaseModel):
    """A stored scan or a part of the kit, under the present bank and under the new one."""

    name: str
    result: int | None = None
    before: Verdict
    after: Verdict
    reason: str


class Preview(BaseModel):
    before_id: str
    after_id: str
    stored: list[Outcome]
    kit: list[Outcome]
    warnings: list[str]


def version_path(versions: Path, bank_id: str) -> Path:
    return versions / f"{bank_id}.bank"


def try_lesson(lesson: Lesson) -> Preview:
    """Saves both versions among `lesson.versions`, and leaves the bank's own file alone."""
    before = Bank.load(lesson.bank_path)
    after = _changed(before, lesson)
    if after.id == before.id:
        raise Trt3dadError("the bank would stay just as it is")
    for bank in (before, after):
        bank.save(version_path(lesson.versions, bank.id))
    with Detector(before, lesson.engines, lesson.device) as old:
        new = old.with_bank(after)
        stored, kit = _stored_outcomes(lesson, old, new), _kit_outcomes(old, new)
    warnings = [warning for warning in after.report.warnings if warning not in before.report.warnings]
    if gone := {part.name for part in before.kit} - {part.name for part in after.kit}:
        warnings.append(f"that version's kit lacks {', '.join(sorted(gone))}")
    return Preview(before_id=before.id, after_id=after.id, stored=stored, kit=kit, warnings=warnings)


def _changed(bank: Bank, lesson: Lesson) -> Bank:
    request, engines, device = lesson.request, lesson.engines, lesson.device
    if request.action == "restore":
        return Bank.load(version_path(lesson.versions, str(request.bank_id)))
    if request.action == "spec":
        if request.bank_id not in (None, bank.id):
            raise Trt3dadError("the bank's file has changed since these edits began; change over to it, and edit again")
        return apply_spec(bank, spec_from(request.spec or {}), engines=engines, device=device)
    if (scan := find_scan(lesson.history, request.result or 0)) is None:
        raise Trt3dadError("the history has no scan of this part; scan the part again")
    add = add_to_kit if request.action == "bad" else add_scans
    return add(bank, [read_scan(scan)], names=[f"result {request.result}"], engines=engines, device=device)


def _stored_outcomes(lesson: Lesson, old: Detector, new: Detector) -> list[Outcome]:
    records = [
        record
        for verdict, most in PREVIEWED.items()
        for record in search(lesson.history, Selection(verdict=verdict, bank=lesson.bank), most)
    ]
    if lesson.request.result not in (None, *(record.id for record in records)):
        records += search(lesson.history, Selection(), 1, before=(lesson.request.result or 0) + 1)
    outcomes = []
    for record in records:
        try:
            scan = read_scan(path) if (path := find_scan(lesson.history, record.id)) else None
        except Trt3dadError:  # the running line has pushed it out
            continue
        if scan is not None:
            was = record if record.bank_id == old.bank.id else old.inspect(scan)
            outcomes.append(_outcome(record.name, record.id, was, new.inspect(scan)))
    return outcomes


def _kit_outcomes(old: Detector, new: Detector) -> list[Outcome]:
    kit = {part.name: part for part in (*old.bank.kit, *new.bank.kit)}
    return [_outcome(name, None, old.inspect(part.scan()), new.inspect(part.scan())) for name, part in kit.items()]


def _outcome(name: str, result: int | None, was: Result, now: Result) -> Outcome:
    return Outcome(name=name, result=result, before=was.verdict, after=now.verdict, reason=now.reason or was.reason)


def main() -> None:
    """A lesson comes on standard input. The preview goes to standard output, or the refusal to standard error."""
    try:
        print(try_lesson(Lesson.model_validate_json(sys.stdin.buffer.read())).model_dump_json())
    except Trt3dadError as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    main()
