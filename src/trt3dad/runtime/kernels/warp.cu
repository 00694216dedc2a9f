// Fits a placement's warp, by turns of weigh_heights and step_warp.
#include "deformation.h"
#include "solving.h"
#include "template.h"

// Eight columns: each placed point, its surfel's normal, its height above it, and its weight. That falls to nothing
// well beyond `tolerance_mm`, so that the warp does not follow a dent. Edges are too coarse to have any.
ITEM_KERNEL weigh_heights(Count count, const Point* points, Placement placement, const int* matches, Surfels surfels,
                          float tolerance_mm, float* columns) {
  for_each_lane(count, [=](Lanes i) {
    Ints match = load(matches, i);
    Points given = load(points, i);
    Vecs point = placed_point(placement, xyz(given)), normal = xyz(gather(surfels.normals, match));
    DiscOffset offset =
        offset_from_disc(point, xyz(gather(surfels.grid.points, match)), normal, floats(surfels.radius_mm));
    Floats weight = given.w < 0.f ? floats(0.f) : squared(1.f / (1.f + norm2(offset.shortest) / squared(tolerance_mm)));
    Floats values[] = {point.x, point.y, point.z, normal.x, normal.y, normal.z, offset.height, weight};
#pragma unroll
    for (int column = 0; column < 8; ++column) store(columns + column * row_stride(count) + i.first, values[column], i.live);
  });
}

// Each node takes the shift that best cancels the heights around it. Repeated, this fits the whole warp.
GROUP_KERNEL step_warp(int nodes, const float* columns, Count count, Placement placement) {
  for_each_group(nodes, [=](int node) {
    Symmetric<Floats> spread{};
    Vecs pull{};
    int point_count = count, stride = row_stride(count);
    for (int j = 0; j < point_count; j += LANES) {
      Mask live = first_lanes(point_count - j);
      Floats weight = node_weight(placement, node, load_columns(columns, stride, j, live));
      Vecs normal = load_columns(columns + 3 * stride, stride, j, live);
      Vecs weighted = normal * (weight * load(columns + 7 * stride + j, live));
      spread.add_outer(weighted, normal);
      pull = pull + weighted * load(columns + 6 * stride + j, live);
    }
    Symmetric<float> system{sum_lanes(spread.xx), sum_lanes(spread.xy), sum_lanes(spread.xz),
                            sum_lanes(spread.yy), sum_lanes(spread.yz), sum_lanes(spread.zz)};
    system = system.plus_diagonal(.003f * system.trace() + .3f);
    Vec step = system.adjugate().times(sum_components(pull)) * (1.f / system.determinant());
    if (first_lane()) placement.shifts[node] = with_w(xyz(placement.shifts[node]) - step, 0.f);
  });
}
