"""Where the good views saw nothing but air."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_struct
from trt3dad.runtime.projection import Projection
from trt3dad.runtime.view import free_space


@dataclass(frozen=True)
class DepthMap:
    """What one good view measured, with its part laid onto the template."""

    projection: Projection
    heights_mm: Array
    whole: bool
    """Whether all of the part was in the picture, so that what lies outside it is air."""


@dataclass(frozen=True)
class Sight:
    """When a sensor can be said to have seen through a point."""

    radius: int
    """Everything within so many pixels must lie farther, which allows for the sensor's bias at edges."""
    clear_mm: float
    """By this much."""
    shadow_slope: float
    """A shadow is at most so many times as long as the step that casts it is high."""


class FreeSpace:
    def __init__(self, device: Device, depth_maps: Sequence[DepthMap], sight: Sight) -> None:
        self._device, self.sight, images = device, sight, [np.zeros(1, np.float32)]
        for each in depth_maps:
            heights = device.upload(each.heights_mm)
            images.append(
                device.download(free_space(device, heights, each.projection, sight.radius, sight.shadow_slope))
            )
        firsts = np.cumsum([len(image) for image in images])
        self._struct = kernel_struct(
            "DepthMaps",
            matrices=device.upload(np.reshape([each.projection.matrix for each in depth_maps], -1)),
            layouts=device.upload(
                np.reshape(
                    [
                        (first, each.projection.shape[0], each.projection.columns, each.projection.shape[1], each.whole)
                        for first, each in zip(firsts, depth_maps, strict=False)
                    ],
                    -1,
                ),
                np.int32,
            ),
            heights=device.upload(np.concatenate(images)),
            count=len(depth_maps),
            radius=sight.radius,
            clear_mm=sight.clear_mm,
        )

    def clearances(
        self, placed: Buffer, distances: Buffer | None = None, bins: Buffer | None = None, cells: Buffer | None = None
    ) -> Buffer:
        """How far each point stands out into what most good views saw through, or 0.

        Given their `distances` from the template, the points that lie on it are not looked up. Their `bins`
        say which lie so far from the scan's edges that they need no window.
        """
        clearances = self._device.empty(len(placed))
        self._device.launch(
            "measure_clearances",
            placed.count,
            placed=placed,
            distances=distances,
            bins=bins,
            maps=self._struct,
            clearances=clearances,
            cells=cells,
        )
        return clearances
