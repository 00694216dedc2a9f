"""One reader for each kind of scan file: `read(file) -> Stored`, with every point as stored and in order."""

from dataclasses import dataclass
from typing import TypeAlias

from trt3dad.errors import ScanError
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.scan import Scan

MAX_CHANNELS = 16
"""x, y and z, then normals, colours and labels. A longer axis is an image's side."""


@dataclass(frozen=True)
class UnscaledImage:
    """Counts that still need a camera file: depths or heights as (H, W), or a point map as (H, W, 3)."""

    counts: Array


Stored: TypeAlias = Scan | Mesh | UnscaledImage


class NotAScanError(ScanError):
    """A sound file of something else, such as a photograph or notes. Folder listings pass over these."""
