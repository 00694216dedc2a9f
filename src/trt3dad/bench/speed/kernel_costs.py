"""The least work that each kernel's job takes, counted from its source.

An entry takes the kernel's arguments by name and gives (items, operations an item, bytes an item). A fused multiply-add
is two operations. Bytes are each input read once and each output written once: neighbours are taken to come from cache.
Searches are counted as if they looked at no point in vain.
"""

from collections.abc import Callable
from typing import Any

from trt3dad.runtime.devices import CpuDevice

_DISTANCE, _TRANSFORM, _CELL, _DISC = 8, 18, 16, 30  # operations
_EQUATION, _SOLVE = _TRANSFORM + _DISC + 35 + 2 * 27 + 6, 380  # one point's share of an ICP step, and one pose's
_POLYNOMIAL = 21 * 7  # its terms, each on three axes
_POINT, _WORD = 16, 4  # bytes
_NEAR_SURFELS = 4  # that a match must compare


def _largest(scales: Any) -> int:
    return int(scales.sizes[scales.count - 1])


def _placing(placement: Any) -> int:
    return int(_TRANSFORM + _POLYNOMIAL + 20 * placement.node_count)


def _flagged(flags: Any, count: int) -> int:
    return count if flags is None else int(CpuDevice.view(flags)[:count].astype(bool).sum())


COSTS: dict[str, Callable[[Any], tuple[float, float, float]]] = {
    # Points in, sorted and cleaned
    "cloud_to_points": lambda a: (a.count, 12, 12 + _POINT),
    "depth_to_points": lambda a: (a.count, 22, 4 * _WORD + _POINT),
    "count_cells": lambda a: (a.count, _CELL, _POINT + _WORD),
    "fill_cells": lambda a: (a.count, _CELL, 2 * _POINT + _WORD),
    "sort_cells": lambda a: (1, a.most_cells + 4 * len(a.points), _WORD * a.most_cells + 2 * a.points.nbytes),
    "split_columns": lambda a: (a.count, 0, 2 * _POINT),
    "sum_blocks": lambda a: (a.count, 1, _WORD),
    "scan_blocks": lambda a: (a.count, 1, 2 * _WORD),
    "keep_points": lambda a: (1, a.count, _WORD * a.count + 2 * a.kept.nbytes),
    "flag_accompanied": lambda a: (a.count, _DISTANCE * a.company, _POINT + _WORD),
    "flag_clean": lambda a: (a.count, 1, _WORD),
    "bound_blocks": lambda a: (a.count, 7, _POINT + _WORD),
    "fit_lattice": lambda a: (a.blocks, 7, 2 * _POINT),
    "keep_with_lots": lambda a: (a.count, 33, 2 * _POINT + _WORD),
    "shift_starts": lambda a: (a.count, 0, 2 * _WORD),
    "restore_order": lambda a: (a.count, 4, 2 * _POINT + 3 * _WORD),
    "flag_low_lots": lambda a: (a.count, 1, _POINT + _WORD),
    "flag_lowest_lots": lambda a: (a.points, 2 * (_DISTANCE + 2), _POINT + _WORD),
    # Neighbourhoods and the surface check
    "find_neighbours": lambda a: (a.query_count, a.k * (_DISTANCE + a.shells.count), _POINT + _WORD * a.k),
    "fit_planes": lambda a: (a.count, 18 * a.k + 180, 3 * _POINT + _WORD * a.k),
    "settle_surfels": lambda a: (a.count, 22, 5 * _POINT),
    "smooth_surfels": lambda a: (a.count, 30 * a.k, 4 * _POINT + _WORD * (a.k + 2)),
    "count_angles": lambda a: (
        a.count,
        70 * _largest(a.scales),
        2 * _POINT + _WORD * (_largest(a.scales) + 9 * a.scales.count),
    ),
    "flag_listed": lambda a: (a.lists * a.length, 1, _WORD),
    "weigh_histograms": lambda a: (
        _flagged(a.wanted, a.count),
        (_DISTANCE + 1) * _largest(a.scales) + 2 * 33 * sum(a.scales.sizes[: a.scales.count]),
        _POINT + _WORD * (_largest(a.scales) + (9 + 33) * a.scales.count),
    ),
    "note_roughness": lambda a: (a.count, 20, _POINT + _WORD),
    "pool_features": lambda a: (a.centres, 4 * a.words * a.pool, _WORD * (a.pool + 8 * a.words)),
    "nearest_prototype": lambda a: (
        1,
        2 * a.width * a.feature_count * a.prototypes,
        _WORD * a.width * (a.feature_count + a.prototypes),
    ),
    "spread_scores": lambda a: (a.count, (_DISTANCE + 5) * a.k, _POINT + _WORD * (a.k + 1)),
    # Pose and shape
    "mix_sample": lambda a: (a.room, 4, 2 * _POINT),
    "match_surfels": lambda a: (
        a.pose_count * a.point_count,
        _TRANSFORM * bool(a.poses) + (_DISTANCE if a.slack_mm else 16 * _NEAR_SURFELS),
        2 * _POINT,
    ),
    "sum_alignment": lambda a: (a.pose_count * a.fitting.point_count, _EQUATION, _WORD),
    "refine_coarsely": lambda a: (
        a.count,
        a.steps * ((_CELL + _EQUATION) * a.fitting.point_count + _SOLVE),
        6 * _POINT,
    ),
    "select_poses": lambda a: (a.pose_count, 3 * 12, 3 * _POINT + _WORD),
    "step_poses": lambda a: (a.count, 28 * a.chunks + _SOLVE, 28 * _WORD * a.chunks + 6 * _POINT),
    "place_points": lambda a: (a.count, _placing(a.placement), 2 * _POINT),
    "weigh_heights": lambda a: (a.count, _placing(a.placement) + _DISC + 10, 3 * _POINT + 9 * _WORD),
    "step_warp": lambda a: (a.count, 35 * a.nodes, 8 * _WORD),
    "write_equations": lambda a: (a.count, _TRANSFORM + _DISC + 21 * 6 + 20, 4 * _POINT + 65 * _WORD),
    "multiply_rows": lambda a: (a.count, a.side * (a.side + 1), a.side * _WORD),
    "step_deformation": lambda a: (1, 64**3 / 3, 64 * 65 / 2 * _WORD),
    "measure_residuals": lambda a: (
        a.count,
        _placing(a.placement) + 16 * _NEAR_SURFELS + _DISC + 10,
        4 * _POINT + 3 * _WORD,
    ),
    "write_form": lambda a: (a.count, _TRANSFORM + 2 * _POLYNOMIAL + 50, 2 * _POINT + 20 * _WORD),
    "solve_form": lambda a: (1, 9**3 / 3 + 4 * 9**2, a.products.nbytes),
    "subtract_motions": lambda a: (a.count, 2 * 9 + 1, 12 * _WORD),
    "rank_form": lambda a: (a.point_count, 2 * a.ranks, 2 * _WORD),
    "lay_probes": lambda a: (a.face_count + 2 * a.edge_count, 6, 2 * _POINT),
    "grade_probes": lambda a: (a.count, 20, 7 * _WORD),
    "pick_telltales": lambda a: (a.probe_count, 3, _WORD),
    "move_probes": lambda a: (a.motion_count * a.probe_count / a.every, _TRANSFORM, _POINT),
    "weigh_telltales": lambda a: (a.count * len(a.grades) / len(a.left), 1, _WORD),
    "weigh_probes": lambda a: (a.count * a.probe_count / a.every, 1, _WORD),
    # Views, and lines of sight
    "picture_to_heights": lambda a: (a.count, 6, 2 * _WORD),
    "sample_backdrop": lambda a: (a.count, _TRANSFORM + 12, 2 * _WORD + _POINT),
    "draw_points": lambda a: (a.count, _TRANSFORM + 16, _POINT + 3 * _WORD),
    "dilate_heights": lambda a: (a.count, 4 * a.radius + 2, 2 * _WORD),
    "fill_gaps": lambda a: (a.count, 4 * a.radius + 2, 3 * _WORD),
    "find_edges": lambda a: (a.count, 6, 4 * _WORD),
    "list_edges": lambda a: (a.count, 1, _WORD),
    "trace_edges": lambda a: (a.count, 200, 3 * _POINT),
    "measure_clearances": lambda a: (a.count, (_TRANSFORM + 16) * a.maps.count, _POINT + _WORD * (a.maps.count + 2)),
    "sight_surfels": lambda a: (a.count, 2 * _POLYNOMIAL + _TRANSFORM + 50, 2 * _POINT + 6 * _WORD),
    "list_sightings": lambda a: (a.count, 6, _WORD),
    "list_proud": lambda a: (a.count, 1, _WORD),
    "follow_outline": lambda a: (a.count, 2 * _POLYNOMIAL + 16 * (_TRANSFORM + 20), 2 * _POINT + 10 * _WORD),
    # The deviation map
    "measure_edge_distances": lambda a: (a.count, 2 * 13, 2 * _WORD),
    "bin_points": lambda a: (a.count, 40, 3 * _POINT + 7 * _WORD),
    "tally_points": lambda a: (a.count, 18, 8 * _WORD),
    "unbias_rims": lambda a: (a.count, 2, 2 * _WORD),
    "tallies_to_sums": lambda a: (a.count, 30 if a.width else 8, 6 * _WORD),
    "blur_pixels": lambda a: (a.count * a.channels, 7, 2 * _WORD),
    "blur_patches": lambda a: (a.count, 8 * a.channels, _WORD * (6 + 2 * a.channels)),
    "filter_cells": lambda a: (a.count, 45 + 8 * 23 * bool(a.width), 19 * _WORD),
    "find_largest": lambda a: (a.count, 1, _WORD),
    "score_points": lambda a: (a.count, 7 * 5, 11 * _WORD),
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
