"""Which of the files that a folder holds at the start are left alone."""

from datetime import datetime
from functools import cached_property
from math import inf
from pathlib import Path, PurePath

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import printable
from trt3dad.serve.archive import judged_files, pruned_until_s
from trt3dad.serve.settings import StationSettings


class JudgedFiles:
    """By name and time of writing, so that it holds wherever the folder is mounted, and whatever its server's clock."""

    def __init__(self, settings: StationSettings) -> None:
        self._settings = settings
        self._doubted = 0

    def holds(self, path: Path, file_time: datetime) -> bool:
        """Or may once have held: new parts must not wait behind a folder that is judged all over again."""
        if self._settings.once:
            return False
        if self._settings.mode == "trigger":  # their triggers are past
            return True
        name, (judged_s, forgotten_s) = printable(path.name), self._memory
        if (name, file_time) in judged_s or judged_s.get((name, None), 0) > file_time.timestamp():
            return True
        forgotten = file_time.timestamp() < forgotten_s
        self._doubted += forgotten
        return forgotten

    @property
    def doubt(self) -> str | None:
        if not self._doubted:
            return None
        return (
            f"no history tells whether {self._doubted} of the folder's files have been judged, so they are left "
            "alone; move them away, or judge them with --once"
        )

    @cached_property
    def _memory(self) -> tuple[dict[tuple[str, datetime | None], float], float]:
        """When each file was judged, and the time before which nothing is known.

        A result of 0.1.0 has no file time, and there the verdict's own time must do.
        """
        settings, folder = self._settings, self._settings.history.folder
        if not settings.history.enabled:  # with no line to serve, the user has come for what the folder holds
            return {}, inf if settings.modbus or settings.mqtt else -inf
        try:
            judged_s = {(PurePath(source).name, time): time_s for source, time, time_s in judged_files(folder)}
            return judged_s, pruned_until_s(folder)
        except Trt3dadError:  # the recorder reports it
            return {}, inf
