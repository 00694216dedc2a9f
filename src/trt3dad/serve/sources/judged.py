"""Which of a folder's files are left alone, since the history answers for them."""

from collections import OrderedDict
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from math import inf
from pathlib import Path, PurePath

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import printable
from trt3dad.serve.archive import judged_files, pruned_until_s
from trt3dad.serve.records import Judged
from trt3dad.serve.settings import StationSettings
from trt3dad.serve.sources.listing import Memory

MAX_RECENT_FILES = 100_000


class JudgedFiles(Memory):
    """By name and time of writing, so that it holds wherever the folder is mounted, and whatever its server's clock."""

    def __init__(self, settings: StationSettings) -> None:
        self._settings = settings
        self._recent: OrderedDict[tuple[str, datetime], None] = OrderedDict()
        """What the history has taken since it was read."""
        self._doubts: list[str] = []
        self._report: Callable[[str], None] = self._doubts.append

    def report_to(self, report: Callable[[str], None]) -> None:
        """It is told of files that are left alone on a doubt, so far and from now on."""
        self._report = report
        for doubt in self._doubts:
            report(doubt)

    def publish(self, judged: Judged) -> None:
        if (file_time := judged.record.file_time) and self._settings.history.enabled:
            self._recent[PurePath(judged.record.source).name, file_time] = None
            if len(self._recent) > MAX_RECENT_FILES:
                self._recent.popitem(last=False)

    def holds(self, path: Path, file_time: datetime) -> bool:
        key = printable(path.name), file_time
        return key in self._recent or key in self._history[0]

    def leaves_alone(self, found: dict[Path, datetime]) -> set[Path]:
        """Also what the history may once have held: new parts must not wait while a folder is judged all over again."""
        judged_s, forgotten_s = self._history  # read at the start, so that no part waits for it
        if self._settings.mode == "trigger":  # their triggers are past
            return set(found)
        held = {
            path
            for path, time in found.items()
            if self.holds(path, time) or judged_s.get((printable(path.name), None), 0) > time.timestamp()
        }
        if doubted := {path for path in found.keys() - held if found[path].timestamp() < forgotten_s}:
            self._report(
                f"no history tells whether {len(doubted)} of the folder's files have been judged, so they are left "
                "alone; move them away, or judge them with --once"
            )
        return held | doubted

    @cached_property
    def _history(self) -> tuple[dict[tuple[str, datetime | None], float], float]:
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
