"""The history's scans. Each is a file, so that deleting one makes room even on a disk that takes no more writes."""

import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trt3dad.runtime.result import Verdict

FOLDER_NAME = "history-scans"
KEPT: tuple[Verdict, ...] = ("reject", "pass", "invalid")
_NAME = re.compile(r"\d+-(\d+)\.npz")


def scan_path(folder: Path, verdict: str, record_id: int, row: int) -> Path:
    return folder / FOLDER_NAME / verdict / f"{record_id}-{row}.npz"


class _File(NamedTuple):
    row: int
    path: Path
    nbytes: int


class ScanStore:
    """Keeps every reject's scan, and the last `recent` of passes and of invalid parts."""

    def __init__(self, folder: Path, recent: int) -> None:
        self._folder, self._recent = folder, recent
        self._files = {verdict: deque(sorted(_list(folder / FOLDER_NAME / verdict))) for verdict in KEPT}
        self._unsynced: list[Path] = []
        self.nbytes = sum(file.nbytes for files in self._files.values() for file in files)

    def add(self, verdict: Verdict, record_id: int, row: int, npz: bytes) -> None:
        path, files = scan_path(self._folder, verdict, record_id, row), self._files[verdict]
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(".part")
        try:
            scratch.write_bytes(npz)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
        files.append(_File(row, path, len(npz)))
        self.nbytes += len(npz)
        if verdict == "reject":
            self._unsynced.append(path)
        while verdict != "reject" and len(files) > self._recent:
            self._drop(files)

    def free(self, nbytes: float) -> bool:
        """Deletes this much, the oldest first; rejects last while the others take a tenth. False if none was left."""
        before = self.nbytes
        while self.nbytes and before - self.nbytes < nbytes:
            others = [files for verdict, files in self._files.items() if files and verdict != "reject"]
            crowding = sum(file.nbytes for files in others for file in files) > self.nbytes / 10
            self._drop(min(others if crowding else filter(None, self._files.values()), key=lambda files: files[0].row))
        return self.nbytes < before

    def forget(self, last_row: int) -> None:
        for files in self._files.values():
            while files and files[0].row <= last_row:
                self._drop(files)

    def sync(self) -> None:
        """Only rejects are flushed. On a fast line a pass is deleted before the system writes it, sparing the flash."""
        while self._unsynced:
            with suppress(FileNotFoundError), self._unsynced.pop().open("rb") as file:
                os.fsync(file.fileno())

    def _drop(self, files: deque[_File]) -> None:
        files[0].path.unlink(missing_ok=True)
        self.nbytes -= files.popleft().nbytes


def _list(folder: Path) -> list[_File]:
    named = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*.npz"))
    return [_File(int(name[1]), path, path.stat().st_size) for name, path in named if name]
