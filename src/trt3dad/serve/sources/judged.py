"""Which files a station's history already holds."""

from datetime import datetime
from functools import cached_property
from pathlib import Path, PurePath

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import printable
from trt3dad.serve.archive import judged_files


class JudgedFiles:
    """By name and time of writing, so that it holds wherever the folder is mounted, and whatever its server's clock."""

    def __init__(self, history: Path) -> None:
        self._history = history

    def holds(self, path: Path, file_time: datetime) -> bool:
        name = printable(path.name)
        return (name, file_time) in self._judged_s or self._judged_s.get((name, None), 0) > file_time.timestamp()

    @cached_property
    def _judged_s(self) -> dict[tuple[str, datetime | None], float]:
        """A result of 0.1.0 has no file time, and there the verdict's own time must do."""
        try:
            return {
                (PurePath(source).name, file_time): time_s for source, file_time, time_s in judged_files(self._history)
            }
        except Trt3dadError:  # the recorder reports a history that cannot be read
            return {}
