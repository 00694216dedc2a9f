"""CUDA graphs, through NVIDIA's own bindings, since PyCUDA has none."""

import weakref
from collections.abc import Callable
from typing import Any

from trt3dad.errors import DeviceError, needs_extra


class Graph:
    def __init__(self, stream_handle: int, queue: Callable[[], None]) -> None:
        """Captures what `queue` puts on the stream, without running it."""
        with needs_extra("gpu"):
            from cuda.bindings import driver
        self._driver: Any = driver
        self._stream = self._driver.CUstream(stream_handle)
        # Other threads may go on using CUDA, as a camera's may.
        self._call("cuStreamBeginCapture", self._stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            queue()
        finally:
            (captured,) = self._call("cuStreamEndCapture", self._stream)
        try:
            (self._executable,) = self._call("cuGraphInstantiate", captured, 0)
        finally:
            driver.cuGraphDestroy(captured)
        self.destroy = weakref.finalize(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self) -> None:
        self._call("cuGraphLaunch", self._executable, self._stream)

    def _call(self, function: str, *arguments: Any) -> list[Any]:
        try:
            status, *results = getattr(self._driver, function)(*arguments)
        except Exception as error:  # the bindings' own, for a driver that they cannot load or that lacks the function
            raise DeviceError(f"cuda-bindings cannot call {function} ({error})") from error
        if status:
            raise DeviceError(f"the GPU failed ({function}: {status.name})")
        return list(results)
