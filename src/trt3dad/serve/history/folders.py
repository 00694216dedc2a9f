"""Gives each running station a history of its own."""

import fcntl
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trt3dad.errors import Trt3dadError
from trt3dad.serve.settings import StationSettings, default_history_folder

_OWNER_FILE = "station.json"


def default_folders() -> list[Path]:
    """The default folder, then those of further stations: `history-2` and so on."""
    first = default_history_folder()
    return [first, *sorted(first.parent.glob(f"{first.name}-[0-9]*"), key=lambda path: (len(path.name), path.name))]


@contextmanager
def claiming_history(settings: StationSettings) -> Iterator[StationSettings]:
    """Locks the station's history, and yields the settings with its folder."""
    history = settings.history
    with ExitStack() as locks:
        if history.enabled and "folder" not in history.model_fields_set:
            history = history.model_copy(update={"folder": _claim_default(settings, locks)})
        elif history.enabled and not _lock(history.folder, locks):
            raise Trt3dadError(f"another station is recording to {history.folder}; give each its own --history folder")
        yield settings.model_copy(update={"history": history})


def _claim_default(settings: StationSettings, locks: ExitStack) -> Path:
    """The free folder whose last station is most like this one, so that the order of starting does not matter."""
    source = Path(settings.source)
    me = {
        "port": settings.http.port,
        "source": str(source.resolve()) if source.exists() else settings.source,
        "banks": [str(path.resolve()) for path in settings.banks],
    }

    def likeness(folder: Path) -> int:
        """2 or more for this station: it has the same port, or else the same source and banks."""
        try:
            owner = json.loads((folder / _OWNER_FILE).read_text())
        except (OSError, ValueError):
            return 2
        return sum(weight for key, weight in (("port", 2), ("source", 1), ("banks", 1)) if owner.get(key) == me[key])

    existing = default_folders()
    own = sorted((folder for folder in existing if likeness(folder) >= 2), key=likeness, reverse=True)
    numbered = (existing[0].with_name(f"{existing[0].name}-{number}") for number in itertools.count(2))
    new = (folder for folder in numbered if folder not in existing)
    folder = next(folder for folder in itertools.chain(own, new) if _lock(folder, locks))
    with suppress(OSError):
        (folder / _OWNER_FILE).write_text(json.dumps(me))
    return folder


def _lock(folder: Path, locks: ExitStack) -> bool:
    """False if another station has it. A folder that cannot be made is the recorder's fault to report."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        locks.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
