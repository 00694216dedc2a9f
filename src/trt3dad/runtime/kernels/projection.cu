// DMP-3DAD's depth maps, for all views at once: bound, splat, dilate, smooth, shade.
// Floats that meet in an atomic are never negative, so their bits order as integers do.
#include <string.h>

#include "portable.h"

constexpr int MAX_GRID = 112;
constexpr int MAX_REACH = 3;

struct Projection {
  const Point* points;
  const float* rotations;  // 3x3 for each view
  Count point_count;
  int views;
  int run_length;  // points that one group takes
  int grid;        // cells along a side; the image leaves out the outermost ones
  int layers;
  int reach;  // cells that a point covers to each side
};

// Calls `visit` with one run of points in one view's frame, relative to the first point of the cloud.
// Lanes past the end repeat the last point, which changes no maximum.
template <class Visit>
INLINE void for_each_turned(Projection projection, int item, Visit visit) {
  float r[9];
  for (int i = 0; i < 9; ++i) r[i] = projection.rotations[item % projection.views * 9 + i];
  Point origin = projection.points[0];
  int first = item / projection.views * projection.run_length;
  int end = lesser<int>(first + projection.run_length, projection.point_count);
  for (int i = first; i < end; i += LANES) {
    Points point = gather(projection.points, lesser(lane() + i, ints(end - 1)));
    Floats x = point.x - origin.x, y = point.y - origin.y, z = point.z - origin.z;
    visit(r[0] * x + r[1] * y + r[2] * z, r[3] * x + r[4] * y + r[5] * z, r[6] * x + r[7] * y + r[8] * z);
  }
}

INLINE Ints rounded_up(Floats value) {
  Ints whole = truncated(value);
  return floats(whole) < value ? whole + 1 : whole;
}

INLINE void scatter_max(int* cells, Ints index, Floats value) {
  constexpr int HELD = sizeof index / sizeof(int);  // all lanes on a CPU, the thread's own on a GPU
  int indices[HELD], bits[HELD];
  memcpy(indices, &index, sizeof index), memcpy(bits, &value, sizeof value);
  for (int i = 0; i < HELD; ++i) atomic_max(cells + indices[i], bits[i]);
}

// `extents` starts at zero, and ends as each view's reach below and above the first point along x, y and z.
GROUP_KERNEL bound_views(int runs, Projection projection, int* extents) {
  for_each_group(runs, [=](int item) {
    Floats reach[6] = {};
    for_each_turned(projection, item, [&](Floats x, Floats y, Floats z) {
      Floats sides[6] = {-x, -y, -z, x, y, z};
      for (int side = 0; side < 6; ++side) reach[side] = greater(sides[side], reach[side]);
    });
    for (int side = 0; side < 6; ++side) {
      float farthest = max_lanes(reach[side]);
      if (first_lane()) atomic_max(extents + item % projection.views * 6 + side, float_bits(farthest));
    }
  });
}

// `cells` starts at zero. Each keeps the bits of the depth, from 1 to 6, of its point nearest to the viewer.
GROUP_KERNEL splat_views(int runs, Projection projection, const int* extents, int* cells) {
  for_each_group(runs, [=](int item) {
    int view = item % projection.views, grid = projection.grid;
    float centre[3], longest = 1e-30f;
    for (int axis = 0; axis < 3; ++axis) {
      float below = bits_float(extents[view * 6 + axis]), above = bits_float(extents[view * 6 + 3 + axis]);
      centre[axis] = (above - below) / 2, longest = greater(longest, above + below);
    }
    float half = grid / 2.f, cell_scale = 0.8f * grid / longest, depth_scale = 5 / longest;
    auto cell = [&](Floats offset) {
      return rounded_up(clamped(offset * cell_scale + half, floats(1.f), floats(grid - 2.f)));
    };
    for_each_turned(projection, item, [&](Floats x, Floats y, Floats z) {
      Floats depth = clamped((z - centre[2]) * depth_scale + 3.5f, floats(1.f), floats(6.f));
      Ints layer = lesser(rounded_up(depth), ints(projection.layers)) - 1 + view * projection.layers;
      scatter_max(cells, (layer * grid + cell(x - centre[0])) * grid + cell(y - centre[1]), depth);
    });
  });
}

struct PaddedRow {
  int cells[MAX_GRID + 2 * MAX_REACH + LANES];
};

// A square maximum filter. The outermost cells become zero, which pads the next step.
GROUP_KERNEL dilate_layers(int rows, Projection projection, const int* cells, float* dilated) {
  for_each_group<PaddedRow>(rows, [=](int item, PaddedRow& tallest) {
    int grid = projection.grid, reach = projection.reach, row = item % grid;
    int above = lesser(reach, row), below = lesser(reach, grid - 1 - row);
    for (int i = 0; i < grid + 2 * reach; i += LANES) store(tallest.cells + i, ints(0), first_lanes(LANES));
    sync_lanes();
    for (int column = 0; row > 0 && row < grid - 1 && column < grid; column += LANES) {
      Mask inside = first_lanes(grid - column);
      Ints most = ints(0);
      for (int i = -above; i <= below; ++i) most = greater(most, load(cells + (item + i) * grid + column, inside));
      store(tallest.cells + reach + column, most, inside);
    }
    sync_lanes();
    for (int column = 0; column < grid; column += LANES) {
      Mask inner = (lane() + column > 0) & (lane() + column < grid - 1);
      Ints most = ints(0);
      for (int i = 0; i <= 2 * reach; ++i) most = greater(most, load(tallest.cells + column + i, inner));
      Floats depth;
      memcpy(&depth, &most, sizeof depth);
      store(dilated + item * grid + column, depth, first_lanes(grid - column));
    }
  });
}

// A 3x3 Gaussian of sigma 3 on each layer, then the maximum over layers. Shading divides by `peaks`, which start at
// zero, so the Gaussian needs no normalising.
GROUP_KERNEL smooth_layers(int rows, Projection projection, const float* dilated, float* maps, int* peaks) {
  for_each_group(rows, [=](int item) {
    constexpr float SIDE_WEIGHT = 0.94595947f;  // exp(-1 / (2 sigma^2))
    int grid = projection.grid, side = grid - 2, view = item / side;
    Floats peak = floats(0.f);
    for (int column = 0; column < side; column += LANES) {
      Mask inside = first_lanes(side - column);
      auto across = [&](const float* at) {
        return load(at + 1, inside) + SIDE_WEIGHT * (load(at, inside) + load(at + 2, inside));
      };
      Floats most = floats(0.f);
      for (int layer = 0; layer < projection.layers; ++layer) {
        const float* corner = dilated + ((view * projection.layers + layer) * grid + item % side) * grid + column;
        most = greater(most, across(corner + grid) + SIDE_WEIGHT * (across(corner) + across(corner + 2 * grid)));
      }
      store(maps + item * side + column, most, inside);
      peak = greater(peak, most);
    }
    float highest = max_lanes(peak);
    if (first_lane()) atomic_max(peaks + view, float_bits(highest));
  });
}

// Near is dark and the background is 1. Resizes with corners aligned, and counts each view's pixels below `gamma`.
GROUP_KERNEL shade_views(int rows, Projection projection, const float* maps, const int* peaks, int size, float gamma,
                         float* images, int* dark_pixels) {
  for_each_group(rows, [=](int item) {
    int side = projection.grid - 2, view = item / size, dark = 0;
    float step = (side - 1.f) / (size - 1), y = item % size * step, inverse_peak = 1 / bits_float(peaks[view]);
    int top = lesser((int)y, side - 2);
    const float* upper = maps + (view * side + top) * side;
    for (int column = 0; column < size; column += LANES) {
      Floats x = floats(lane() + column) * step;
      Ints left = lesser(truncated(x), ints(side - 2));
      auto along = [&](const float* row) {
        Floats start = gather(row, left);
        return start + (gather(row + 1, left) - start) * (x - floats(left));
      };
      Floats depth = along(upper);
      if (y != top) depth += (along(upper + side) - depth) * (y - top);
      Floats shade = greater(floats(0.f), 1 - depth * inverse_peak);  // rounding differs between devices
      Mask inside = first_lanes(size - column);
      store(images + item * size + column, shade, inside);
      dark += count_lanes(inside & (shade < gamma));
    }
    if (first_lane()) atomic_add(dark_pixels + view, dark);
  });
}
