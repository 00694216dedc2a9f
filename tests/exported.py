import fcntl
import os
from pathlib import Path

import pytest

from trt3dad.export import export_engines, has_tower


def exported_engines(pytestconfig):
    """TRT3DAD_ENGINES if set. Otherwise both towers, exported once into .cache/engines."""
    if chosen := os.environ.get("TRT3DAD_ENGINES"):
        return Path(chosen)
    folder = pytestconfig.rootpath / ".cache/engines"
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one worker exports, and the others wait for it
        for preset, tower in (("default", "small"), ("paper", "paper")):
            if not has_tower(folder, tower):
                pytest.importorskip("open_clip", reason="export needs torch and open_clip; or set TRT3DAD_ENGINES")
                export_engines(folder, preset)
    return folder
