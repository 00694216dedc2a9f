"""What every encoder does, whichever library runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
from safetensors.numpy import load_file

from trt3dad.errors import EngineError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device
from trt3dad.runtime.engines import INPUT, OUTPUT, Graph, Precision, Tower
from trt3dad.runtime.identity.settings import usual_views

LEAST_COSINE: dict[Precision, float] = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.98}


class WrongEngineError(EngineError):
    """The library cannot run this graph, or runs it wrongly. It may run the FP32 graph rightly."""


class Encoder(ABC):
    def __init__(self, device: Device, tower: Tower, graph: Graph, library: str) -> None:
        self.device = device
        self.tower = tower
        self.graph = graph
        self._checked: set[int] = set()
        self.fingerprint = tower.entry.fingerprint
        self.backbone = tower.entry.backbone
        self.image_size = tower.entry.image_size
        self.description = f"{library} ({tower.name} tower, {self.graph.precision.upper()})"

    @abstractmethod
    def _start(self, images: Buffer) -> Callable[[], Array]:
        """Starts the tower behind the device's other work, and returns what fetches the embeddings."""

    @abstractmethod
    def close(self) -> None:
        """Call it before closing the device."""

    @cached_property
    def cohort(self) -> Array | None:
        """Embeddings of wrong objects: (solids, views, width)."""
        file = self.tower.entry.cohort
        return load_file(self.tower.verified(file))[OUTPUT].astype(np.float32) if file else None

    def encode(self, images: Buffer) -> Array:
        """From (views, size, size) float32 on the device to (views, width) unit vectors on the host."""
        return self.begin(images)()

    def begin(self, images: Buffer) -> Callable[[], Array]:
        """`encode`, in the manner of `Device.aside`."""
        if images.shape[1:] != (self.image_size, self.image_size) or images.dtype != np.float32:
            raise ValueError(f"the tower takes float32 images of {self.image_size} pixels a side, not {images!r}")
        if self.device.kind == "cuda" and len(images) not in self._checked:
            self.check([len(images)])
        fetch = self._start(images)
        return lambda: self._finite(fetch())

    def _embed(self, images: Array) -> Array:
        return self._finite(self._start(self.device.upload(images))())

    def _finite(self, embeddings: Array) -> Array:
        if not np.isfinite(embeddings).all():
            raise self._wrong("gave embeddings that are not finite")
        return embeddings

    def check(self, batch_sizes: Collection[int] = ()) -> float:
        """The worst cosine with the stored embeddings. GPU engines have been wrong at one batch size only."""
        probes = load_file(self.tower.verified(self.tower.entry.probes))
        images, expected = probes[INPUT], probes[OUTPUT]
        sizes = batch_sizes or [usual_views(self.tower.name) if self.device.kind == "cuda" else 4]
        batches = [np.arange(size) % len(images) for size in sizes]
        cosine = min(worst_cosine(self._embed(images[rows]), expected[rows]) for rows in batches)
        # A GPU multiplies FP32 matrices as TF32, which has FP16's mantissa.
        least = LEAST_COSINE[self.graph.precision if self.device.kind == "cpu" else "fp16"]
        if not cosine >= least:
            raise self._wrong(f"does not reproduce the reference embeddings (cosine {cosine:.5f}, under {least})")
        self._checked.update(sizes)
        return cosine

    def checked(self, batch_sizes: Collection[int] = ()) -> "Encoder":
        """Itself; or it is closed, and the check's error raised."""
        try:
            self.check(batch_sizes)
        except BaseException:
            self.close()
            raise
        return self

    def _wrong(self, fault: str) -> WrongEngineError:
        cause = f"{self.description} on {self.device.description} {fault}"
        return WrongEngineError(f"{cause}; use another version of that library")


def worst_cosine(embeddings: Array, expected: Array) -> float:
    """For unit vectors. Taken from their distance, so that a wrong length counts as well."""
    return float(1 - np.square(embeddings.astype(np.float64) - expected).sum(axis=1).max() / 2)
