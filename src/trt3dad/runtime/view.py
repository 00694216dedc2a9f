"""One side of a part as its sensor saw it: an image of heights, with the belt and the gaps left in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Count, Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of, new_flags, prefix_sum
from trt3dad.runtime.projection import Projection

BACKDROP_SAMPLE = 256
_USUAL_EDGES = 4096  # points that are fetched before their number is known
_SHADOW_STRIDES = (1, 2, 4, 8, 16, 32)


class Edges(NamedTuple):
    """Occluding edges, in random order: the near side of each step in depth."""

    points_mm: Array
    """(x, y, z, random key), on the step itself."""
    outwards: Array
    """Unit vectors away from the material, square to the line of sight."""


@dataclass(frozen=True)
class RangeImage:
    device: Device
    projection: Projection
    measured: Buffer
    """Flat. Heights in mm towards the sensor, of whatever it measured: the part or its backdrop. 0 is no data."""
    heights: Buffer
    """The same, with the gaps closed that are under three pixels wide."""
    owners: Buffer
    """Flat. One more than the row of a point of the part at each pixel, or 0."""
    points: Buffer
    pixels: Buffer
    """Each of the part's points' pixel, or -1."""
    step_mm: float
    """Neighbours that differ by more lie on different surfaces."""
    pictured: bool
    """Whether it is the picture that the points came from, so that each has a pixel to itself."""
    fetch_backdrop: Callable[[], Array] | None = None

    @classmethod
    def draw(
        cls,
        device: Device,
        projection: Projection,
        points: Buffer,
        backdrop: Buffer,
        step_mm: float,
        pictured: bool = False,
    ) -> "RangeImage":
        """Draws the part over the heights of its backdrop, unless those hold it already."""
        count, width = projection.pixels, projection.shape[1]
        owners, pixels = device.zeros(count, np.int32), device.empty(len(points), np.int32)
        device.launch(
            "draw_points",
            len(points),
            points=points,
            view=projection.struct,
            heights=None if pictured else backdrop,
            owners=owners,
            pixels=pixels,
        )
        heights = _filled(device, backdrop, dilated(device, backdrop, width), width, radius=1)
        return cls(device, projection, backdrop, heights, owners, points, pixels, step_mm, pictured)

    def image(self, pixels: Buffer) -> Array:
        return self.device.download(pixels).reshape(self.projection.shape)

    def near(self, marked: Array, radius: int) -> Array:
        """Flat: which pixels lie within so many of those marked in an image."""
        return (
            self.device.download(dilated(self.device, self.device.upload(marked.ravel()), marked.shape[1], radius)) > 0
        )

    @cached_property
    def edges(self) -> Edges:
        (found,), *edges = self.device.download_all(self._listed_edges[0][-1:], *self.first_edges(_USUAL_EDGES))
        if found > _USUAL_EDGES:
            edges = self.device.download_all(*self.first_edges(int(found)))
        return Edges(*(rows[:found] for rows in edges))

    def first_edges(self, room: int) -> tuple[Buffer, Buffer]:
        """Up to so many of the `edges`, left on the device. `used` counts them all, and may exceed the room."""
        device, (starts, rows) = self.device, self._listed_edges
        points, outwards, found = device.empty((room, 4)), device.empty((room, 4)), starts[-1:]
        device.launch(
            "trace_edges", Count(found, len(rows)), starts=starts, rows=rows, room=room, edges=points,
            outwards=outwards, **self._drawn,
        )  # fmt: skip
        return points.using(found), outwards.using(found)

    @cached_property
    def _listed_edges(self) -> tuple[Buffer, Buffer]:
        """Where each bucket of lots starts in the list, and the list of rows."""
        device, count = self.device, len(self.points)
        sizes = new_flags(device, kernel_constant("LOT_BUCKETS"))
        ranks, rows = device.empty(count, np.int32), device.empty(count, np.int32)
        device.launch("find_edges", count, owners=self.owners, sizes=sizes, ranks=ranks, **self._drawn)
        starts = prefix_sum(device, sizes)
        device.launch("list_edges", count, points=self.points, ranks=ranks, starts=starts, rows=rows)
        return starts, rows

    @property
    def _drawn(self) -> dict[str, object]:
        image = {"view": self.projection.struct, "heights": self.heights, "step_mm": self.step_mm}
        return {"points": self.points, "pixels": self.pixels, **image}

    @cached_property
    def backdrop_mm(self) -> Array:
        """Up to `BACKDROP_SAMPLE` points (x, y, z, 1) of what the sensor measured beside the part."""
        points_mm = (self.fetch_backdrop or self._begin_backdrop())()
        rows = np.flatnonzero(np.isfinite(points_mm[:, 0]))
        return points_mm.take(rows[:: len(rows) // BACKDROP_SAMPLE + 1], axis=0)

    def with_backdrop(self) -> "RangeImage":
        """The same view, whose `backdrop_mm` comes with the next wait."""
        return replace(self, fetch_backdrop=self._begin_backdrop())

    def _begin_backdrop(self) -> Callable[[], Array]:
        projection, stride = self.projection, self.projection.pixels // (8 * BACKDROP_SAMPLE) | 1
        points = self.device.empty((groups_of(projection.pixels, stride), 4))
        view = kernel_struct("Unprojection", rows=projection.inverse, width=projection.shape[1])
        self.device.launch(
            "sample_backdrop", len(points), stride=stride, view=view, measured=self.measured, owners=self.owners,
            points=points,
        )  # fmt: skip
        return self.device.download_later(points)


def draw_heights(device: Device, projection: Projection, points: Buffer | None) -> Buffer:
    heights = device.zeros(projection.pixels)
    if points is not None and len(points):
        device.launch(
            "draw_points", len(points), points=points, view=projection.struct, heights=heights, owners=None, pixels=None
        )
    return heights


def free_space(device: Device, heights: Buffer, projection: Projection, radius: int, shadow_slope: float) -> Buffer:
    """For each pixel, the height above which the sensor would have seen any surface within `radius` pixels.

    Where there is no data, that is the cone of the shadows that the measured pixels could cast.
    A second image follows, for a radius of 0.
    """
    width, shadows = projection.shape[1], heights
    for stride in _SHADOW_STRIDES:
        shadows = dilated(device, shadows, width, stride=stride, drop_mm=stride * projection.pixel_mm / shadow_slope)
    windows = device.empty(2 * len(heights))
    filled = _filled(device, heights, shadows, width, radius=0, result=windows[len(heights) :])
    dilated(device, filled, width, radius, result=windows[: len(heights)])
    return windows


def dilated(
    device: Device,
    heights: Buffer,
    width: int,
    radius: int = 1,
    stride: int = 1,
    drop_mm: float = 0.0,
    result: Buffer | None = None,
) -> Buffer:
    result = device.empty(len(heights)) if result is None else result
    device.launch(
        "dilate_heights",
        len(heights),
        heights=heights,
        width=width,
        radius=radius,
        stride=stride,
        drop_mm=drop_mm,
        dilated=result,
    )
    return result


def _filled(
    device: Device, heights: Buffer, fills: Buffer, width: int, radius: int, result: Buffer | None = None
) -> Buffer:
    result = device.empty(len(heights)) if result is None else result
    device.launch("fill_gaps", len(heights), heights=heights, fills=fills, width=width, radius=radius, filled=result)
    return result
