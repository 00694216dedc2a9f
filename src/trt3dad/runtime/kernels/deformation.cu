// Fits a placement's polynomial by Gauss-Newton steps: write_equations, multiply_rows, then step_deformation.
#include "bins.h"
#include "deformation.h"
#include "solving.h"
#include "template.h"

constexpr int EQUATION_SIDE = 64;  // the unknowns, then the residual
static_assert(EQUATION_SIDE == 3 * TERMS + 1);

ITEM_KERNEL place_points(Count count, const Point* points, Placement placement, Point* placed) {
  for_each_lane(count, [=](Lanes i) {
    Points given = load(points, i);
    Vecs point = placed_point(placement, xyz(given));
    store(placed + i.first, Points{point.x, point.y, point.z, given.w}, i.live);
  });
}

// One weighted point-to-plane equation a column. Points well beyond `tolerance_mm` lose their weight (Geman-McClure).
ITEM_KERNEL write_equations(Count count, const Point* points, const Point* placed, Placement placement,
                            const int* matches, Surfels surfels, float tolerance_mm, float edge_weight, int closed,
                            float* rows) {
  int stride = row_stride(count);
  for_each_lane(count, [=](Lanes i) {
    Ints match = load(matches, i);
    Points disc = gather(surfels.normals, match);
    Vecs normal = xyz(disc);
    DiscOffset offset = offset_from_disc(xyz(load(placed, i)), xyz(gather(surfels.grid.points, match)), normal,
                                         floats(surfels.radius_mm));
    // An edge is known to a fraction of a pixel only, however little the noise.
    Points given = load(points, i);
    Floats tolerance = given.w < 0.f ? floats(greater(tolerance_mm, surfels.radius_mm)) : floats(tolerance_mm);
    Floats weight = 1.f / (1.f + norm2(offset.shortest) / squared(tolerance));
    // A sensor bends a face within a few pixels of its edge, and that must not set a small face's height.
    Mask at_rim = bin_of(truncated(disc.w), BORDER - CURVATURE) >= (closed ? BINS : BINS - 3);
    weight *= given.w < 0.f ? edge_weight * (1.f - disc.w) : at_rim ? floats(.25f) : floats(1.f);
    // A whole surface has no end, so a point beside its disc is off it too.
    Mask beside = offset.reach > (closed ? surfels.radius_mm : INFINITY);
    Floats distance = root(norm2(offset.shortest));
    normal = choose(beside, offset.shortest * (1.f / (distance + 1e-20f)), normal);
    visit_terms(placement, posed(placement, xyz(given)), [&](int term, Floats value) {
      store(rows + term * stride + i.first, weight * value * normal.x, i.live);
      store(rows + (TERMS + term) * stride + i.first, weight * value * normal.y, i.live);
      store(rows + (2 * TERMS + term) * stride + i.first, weight * value * normal.z, i.live);
    });
    store(rows + 3 * TERMS * stride + i.first, weight * (beside ? distance : offset.height), i.live);
  });
}

// The products of every two rows, in blocks of four by four.
GROUP_KERNEL multiply_rows(int blocks, int side, const float* rows, Count count, float* products) {
  for_each_group(blocks, [=](int block) {
    int top = block / (side / 4) * 4, left = block % (side / 4) * 4, length = count, stride = row_stride(count);
    if (left < top) return;
    Floats sums[16] = {};
    for (int j = 0; j < length; j += LANES) {
      Mask live = first_lanes(length - j);
#pragma unroll
      for (int n = 0; n < 16; ++n)
        sums[n] += load(rows + (top + n / 4) * stride + j, live) * load(rows + (left + n % 4) * stride + j, live);
    }
#pragma unroll
    for (int n = 0; n < 16; ++n) {
      float sum = sum_lanes(sums[n]);
      int row = top + n / 4, column = left + n % 4;
      if (first_lane()) products[row * side + column] = products[column * side + row] = sum;
    }
  });
}

// The ridge pulls the coefficients to zero, which holds still what the surface leaves free.
GROUP_KERNEL step_deformation(int count, float* products, float ridge, float* coefficients) {
  for_each_group(count, [=](int) {
    constexpr int SIDE = EQUATION_SIDE, LAST = SIDE - 1;
    float pull = 1e-9f;
    for (int axis = 0; axis < 3; ++axis) pull += ridge * products[axis * TERMS * (SIDE + 1)];
    sync_lanes();
    for (int row = 0; row < LAST && first_lane(); ++row) {
      float own = row % TERMS < 4 ? pull / 10 : pull;  // the first four terms hold the rigid motion
      products[row * SIDE + row] += own, products[row * SIDE + LAST] += own * coefficients[row];
    }
    solve(products, SIDE, LAST, 1, pull / 10);
    for (int row = 0; row < LAST && first_lane(); ++row) coefficients[row] -= products[LAST * SIDE + row];
  });
}
