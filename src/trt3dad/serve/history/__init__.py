"""Writing a station's history: every verdict in one SQLite file, and scans beside it, under a size cap."""

from trt3dad.serve.history.folders import claiming_history
from trt3dad.serve.history.recorder import Recorder
from trt3dad.serve.history.schema import reading

__all__ = ["Recorder", "claiming_history", "reading"]
