"""The least work that each kernel's job takes, counted from its source.

An entry takes the kernel's arguments by name and gives (items, operations an item, bytes an item). A fused multiply-add
is two operations. Bytes are each input read once and each output written once: neighbours are taken to come from cache.
Searches are counted as if they looked at no point in vain.
"""

from collections.abc import Callable
from typing import Any

from trt3dad.runtime.devices import CpuDevice

_DISTANCE, _TRANSFORM, _CELL, _DISC = 8, 18, 16, 30  # operations
_EQUATION, _SOLVE = _TRANSFORM + _DISC + 35 + 2 * 35 + 7, 480  # one point's share of an ICP step, and one pose's
_POINT, _WORD = 16, 4  # bytes
_NEAR_SURFELS = 4  # that a match must compare


def _largest(scales: Any) -> int:
    return int(scales.sizes[scales.count - 1])


def _flagged(flags: Any, count: int) -> int:
    return count if flags is None else int(CpuDevice.view(flags)[:count].astype(bool).sum())


COSTS: dict[str, Callable[[Any], tuple[float, float, float]]] = {
    # Points in, sorted and cleaned
    "cloud_to_points": lambda a: (a.count, 12, 12 + _POINT),
    "depth_to_points": lambda a: (a.count, 22, 4 * _WORD + _POINT),
    "count_cells": lambda a: (a.count, _CELL, _POINT + _WORD),
    "fill_cells": lambda a: (a.count, _CELL, 2 * _POINT + _WORD),
    "sort_cells": lambda a: (1, a.cell_count + 4 * len(a.points), _WORD * a.cell_count + 2 * a.points.nbytes),
    "split_columns": lambda a: (a.count, 0, 2 * _POINT),
    "sum_blocks": lambda a: (a.count, 1, _WORD),
    "scan_blocks": lambda a: (a.count, 1, 2 * _WORD),
    "keep_points": lambda a: (1, a.count, _WORD * a.count + 2 * a.kept.nbytes),
    "flag_clean": lambda a: (a.count, _DISTANCE * a.company, _POINT + _WORD),
    "bound_blocks": lambda a: (a.count, 7, _POINT + _WORD),
    "keep_with_lots": lambda a: (a.count, 33, 2 * _POINT + _WORD),
    "shift_starts": lambda a: (a.count, 0, 2 * _WORD),
    "restore_order": lambda a: (a.count, 4, 2 * _POINT + 3 * _WORD),
    "flag_low_lots": lambda a: (a.count, 1, _POINT + _WORD),
    "flag_lowest_lots": lambda a: (a.grid.count, 2 * (_DISTANCE + 2), _POINT + _WORD),
    # Neighbourhoods and the surface check
    "find_neighbours": lambda a: (a.query_count, a.k * (_DISTANCE + a.shells.count), _POINT + _WORD * a.k),
    "fit_planes": lambda a: (a.count, 18 * a.k + 180, 3 * _POINT + _WORD * a.k),
    "settle_surfels": lambda a: (a.count, 22, 5 * _POINT),
    "count_angles": lambda a: (
        a.count,
        70 * _largest(a.scales),
        2 * _POINT + _WORD * (_largest(a.scales) + 9 * a.scales.count),
    ),
    "flag_listed": lambda a: (a.count, 1, _WORD),
    "weigh_histograms": lambda a: (
        _flagged(a.wanted, a.count),
        (_DISTANCE + 1) * _largest(a.scales) + 2 * 33 * sum(a.scales.sizes[: a.scales.count]),
        _POINT + _WORD * (_largest(a.scales) + (9 + 33) * a.scales.count),
    ),
    "note_roughness": lambda a: (a.count, 20, _POINT + _WORD),
    "pool_features": lambda a: (a.centres, 4 * a.words * a.pool, _WORD * (a.pool + 8 * a.words)),
    "nearest_prototype": lambda a: (
        1,
        3 * a.width * a.count * a.prototypes,
        _WORD * a.width * (a.count + a.prototypes),
    ),
    "spread_scores": lambda a: (a.count, (_DISTANCE + 5) * a.k, _POINT + _WORD * (a.k + 1)),
    # Pose and shape
    "match_surfels": lambda a: (a.count, _TRANSFORM * bool(a.poses) + 16 * _NEAR_SURFELS, _POINT + _WORD),
    "sum_alignment": lambda a: (
        a.count // -(-a.fitting.point_count // a.chunk_size) * a.fitting.point_count,
        _EQUATION,
        _WORD,
    ),
    "refine_roughly": lambda a: (a.count, a.steps * ((_CELL + _EQUATION) * a.fitting.point_count + _SOLVE), 6 * _POINT),
    "step_poses": lambda a: (a.count, 36 * a.chunks + _SOLVE, 36 * _WORD * a.chunks + 6 * _POINT),
    "place_points": lambda a: (a.count, _TRANSFORM + 20 * a.warp.count, 2 * _POINT),
    "weigh_heights": lambda a: (a.count, _TRANSFORM + 20 * a.warp.count + _DISC + 10, _POINT + 9 * _WORD),
    "step_warp": lambda a: (a.point_count, 35 * a.nodes, 8 * _WORD),
    "measure_depths": lambda a: (a.count, _DISC + 25, _POINT + 4 * _WORD),
    "flag_doubts": lambda a: (a.count, 30, 3 * _POINT + 3 * _WORD),
    "flag_overshadowed": lambda a: (a.count, 24 * a.scan_count, 2 * _POINT + _WORD),
    "tally_depths": lambda a: (a.count, 12, 4 * _WORD),
    "summarise_sites": lambda a: (a.count, 5 * a.k + 16, _WORD * (a.k + 13)),
    "score_points": lambda a: (a.count, 3, 3 * _WORD),
    # Measurements. A caliper takes some 16 samples of a view, and a strip of a cloud holds some 40 points
    "find_edges_in_view": lambda a: (a.count, 16 * 3 * _TRANSFORM, 2 * _POINT + 5 * _WORD + _POINT),
    "find_edges_in_cloud": lambda a: (a.count, 40 * (_TRANSFORM + 12), 3 * _POINT),
    "fit_outlines": lambda a: (a.count, 7 * 64 * 80, 64 * 3 * _POINT),
    "probe_view": lambda a: (a.count, 3 * _TRANSFORM, _POINT + 2 * _WORD),
    "probe_cloud": lambda a: (a.count, 6 * (_TRANSFORM + _DISTANCE), _POINT + _WORD),
    # Depth maps for the identity check
    "bound_views": lambda a: (a.projection.point_count, (_TRANSFORM + 6) * a.projection.views, _POINT),
    "splat_views": lambda a: (a.projection.point_count, (_TRANSFORM + 24) * a.projection.views, _POINT),
    "dilate_layers": lambda a: (a.rows * a.projection.grid, 4 * a.projection.reach, 2 * _WORD),
    "smooth_layers": lambda a: (
        a.rows * a.projection.grid,
        13 * a.projection.layers,
        _WORD * (a.projection.layers + 1),
    ),
    "shade_views": lambda a: (1, 12 * a.rows * a.size, a.maps.nbytes + a.images.nbytes),
}
