"""The good parts' surface in one resting pose, and its index on a device."""

from dataclasses import dataclass

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices import Buffer, Device, kernel_constant, kernel_struct
from trt3dad.runtime.geometry.compact import groups_of
from trt3dad.runtime.geometry.grid import Cells, Grid, nearest_rows, split_columns, upload_points, with_w
from trt3dad.runtime.registration.free_space import DepthMap, FreeSpace, Sight
from trt3dad.runtime.registration.tuning import WARP_REACH
from trt3dad.runtime.registration.weak_directions import weak_motions

_MOST_NODES = 96
_CELL_SURFELS = 51  # makes a cell as wide as a search, which then spans two by two rows
_FIELD_CELLS = 60_000
_FIELD_MARGIN = 0.15  # of the part's size


@dataclass(frozen=True)
class Surface:
    """The good scans, registered and smoothed into small discs (surfels)."""

    surfels_mm: Array
    """(x, y, z, patch), in random order: any number of the first is an even sample."""
    normals: Array
    """Outward (x, y, z), then the surfel's bins in the noise model."""
    edges_mm: Array
    outwards: Array
    """The occluding edges that most good views had, as discs that stand across the faces.

    `w` is 1 for the silhouette of a rounded side, which moves with the view.
    """
    depth_maps: list[DepthMap]
    """None if the good scans showed the whole surface."""
    sight: Sight
    spacing_mm: float
    size_mm: float
    noise_mm: float
    """Between two scans of a good part, which is more than within one: real sensors also err smoothly."""
    flex_mm: float
    """How far good parts may bend. 0 for rigid ones."""

    @property
    def closed(self) -> bool:
        return not self.depth_maps

    def landmarks(self, count: int) -> tuple[Array, Array]:
        """An even sample of the surfels, and their normals."""
        return self.surfels_mm[:count, :3], self.normals[:count, :3]


@dataclass(frozen=True)
class InitialPoses:
    """Stacks of 4x4 transforms that tell the search where to look."""

    whole: Array
    """From a whole scan's principal frame to the template."""
    sided: Array
    """From a single view's frame (at its centroid, z towards the sensor) to the template."""
    symmetries: Array
    """Motions that map the template nearly onto itself."""
    T_template_fixture: Array
    """From the scans' own frame, where the first good part lay."""


class SurfaceIndex:
    """A surface on a device, ready for nearest-surfel searches. Its edges follow its faces, as a second layer."""

    def __init__(self, device: Device, surface: Surface) -> None:
        self.device, self.surface = device, surface
        self.no_deformation = device.zeros((3, kernel_constant("TERMS")))
        self.free_space = FreeSpace(device, surface.depth_maps, surface.sight)
        self.weak_motions = (
            weak_motions(*surface.landmarks(3000), surface.size_mm) if surface.closed else np.empty((0, 4, 4))
        )
        self.nodes = upload_points(
            device, _farthest_points(surface.landmarks(1024)[0], 0.4 * WARP_REACH * surface.size_mm)
        )
        cells = Cells.for_surface(surface.surfels_mm, len(surface.surfels_mm), _CELL_SURFELS, surface.spacing_mm)
        margin_mm, faces_mm = _FIELD_MARGIN * surface.size_mm, surface.landmarks(3000)[0]
        self.middle_mm, self.extents_mm = faces_mm.mean(axis=0), np.ptp(faces_mm, axis=0)
        self.front = surface.landmarks(3000)[1].mean(axis=0)
        box = Cells.over(faces_mm.min(axis=0) - margin_mm, faces_mm.max(axis=0) + margin_mm, 0.0, _FIELD_CELLS)
        layers = [(surface.surfels_mm, surface.normals), (with_w(surface.edges_mm, 0), surface.outwards)]
        points, normals, starts, fields = (list[Array]() for _ in range(4))
        for points_mm, directions in layers[: 1 + bool(len(surface.edges_mm))]:
            grid = Grid.sort(device, device.upload(with_w(points_mm, np.arange(len(points_mm)))), cells)
            rows, first = device.download(grid.points)[:, 3].astype(np.intp), sum(map(len, points))
            points.append(np.take(points_mm, rows, axis=0))
            normals.append(np.take(directions, rows, axis=0))
            starts.append(device.download(grid.starts) + first)
            sample = np.flatnonzero(rows < 3000)
            fields.append(first + sample[nearest_rows(device, points[-1][sample], box.centres_mm(), 1)[:, 0]])
        self.sorted_mm, self.sorted_normals = np.vstack(points), np.vstack(normals)
        grid = Grid(device, device.upload(self.sorted_mm), device.upload(np.hstack(starts), np.int32), cells)
        self.points, self.normals = grid.points, device.upload(self.sorted_normals)
        self.struct = kernel_struct(
            "Surfels",
            grid=grid.struct,
            normals=self.normals,
            normal_columns=split_columns(device, self.normals),
            field=device.upload(np.hstack(fields), np.int32),
            field_cells=box.struct,
            radius_mm=2 * surface.spacing_mm,
            field_radius_mm=0.6 * (box.cell_mm[0] + surface.spacing_mm * max(len(points[0]) / 3000, 1) ** 0.5),
        )


class Matches:
    """Each point's surfel under each pose, kept from step to step: late steps move few points off their disc."""

    def __init__(self, index: SurfaceIndex, points: int) -> None:
        self._index, self._first = index, True
        self._rows, self._anchors = index.device.empty(points, np.int32), index.device.empty((3, points))

    def __call__(self, points: Buffer, tolerance_mm: float, poses: Buffer | None = None) -> Buffer:
        """A point whose `w` is negative lies on an edge."""
        index, batches = self._index, groups_of(len(points), kernel_constant("MATCH_BATCH"))
        slack_mm, self._first = 0 if self._first else min(tolerance_mm, index.surface.spacing_mm) / 2, False
        index.device.launch(
            "match_surfels", len(self._rows) // len(points) * batches, points=points, point_count=points.count,
            poses=poses, pose_count=1 if poses is None else poses.count, surfels=index.struct, slack_mm=slack_mm,
            anchors=self._anchors, matches=self._rows,
        )  # fmt: skip
        return self._rows


def _farthest_points(points_mm: Array, enough_mm: float) -> Array:
    """Points that leave no other farther than `enough_mm`, as far as their number allows."""
    rows, distances_mm = [0], np.linalg.norm(points_mm - points_mm[0], axis=1)
    while distances_mm.max() > enough_mm and len(rows) < _MOST_NODES:
        rows.append(int(distances_mm.argmax()))
        distances_mm = np.minimum(distances_mm, np.linalg.norm(points_mm - points_mm[rows[-1]], axis=1))
    return points_mm[rows]
