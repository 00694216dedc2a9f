// A good part's surface as small discs (surfels), and how far a point lies from it.
#pragma once
#include "grid.h"

struct Surfels {
  Grid grid;             // a point's `w` is its patch. The edges, if any, follow the faces and have starts of their own
  const Point* normals;  // outward; `w` holds the surfel's bins in the noise model
  const float* normal_columns;
  const int* field;  // for each cell of a coarse box, a surfel near its centre; then the same for the edges
  Cells field_cells;
  float radius_mm;        // of a disc that leaves no gaps between surfels
  float field_radius_mm;  // the same for the field's surfels
};

// Points that were placed and matched, as measure_residuals and measure_clearances leave them.
struct Comparison {
  const Point* placed;
  const int* matches;
  const float* distances;
  const float* sideways;
  const float* clearances;
};

struct DiscOffset {
  Floats height, reach;  // above the disc's plane, and along it
  Vecs shortest;         // from the disc to the point
};

INLINE DiscOffset offset_from_disc(Vecs point, Vecs centre, Vecs normal, Floats radius) {
  Floats height = dot(point - centre, normal);
  Vecs along = point - centre - normal * height;
  Floats reach = root(norm2(along)), overhang = greater(reach - radius, floats(0.f));
  return {height, reach, normal * height + along * (overhang / (reach + 1e-20f))};
}

// A search leaves the columns in the cache, so whole scans read their surfels from those.
INLINE Points gather_surfels(const Surfels& surfels, const float* columns, Ints index) {
  auto column = [&](int axis) { return gather(columns + axis * surfels.grid.count, index); };
  return {column(0), column(1), column(2), column(3)};
}

constexpr int NO_SURFEL = INT32_MAX;

constexpr int MOST_STRETCHES = 8 * LANES;

// A vector's worth of surfels that one lane's point must be compared with, and each point's best so far.
struct Candidates {
  int first[MOST_STRETCHES + 2 * LANES];
  int count_and_owner[MOST_STRETCHES + 2 * LANES];
  float points[3][LANES];
  float least[LANES][LANES];
  int best[LANES][LANES];
};

INLINE void compare_stretches(const Surfels& surfels, int stretches, Candidates& found) {
  constexpr float DISTANCE_WEIGHT = .1f;
  sync_lanes();
  for (int n = 0; n < stretches; ++n) {
    int ahead = found.first[lesser(n + 8, stretches - 1)];
    for (int axis = 0; axis < 3; ++axis) {
      prefetch(surfels.grid.columns + axis * surfels.grid.count + ahead);
      prefetch(surfels.normal_columns + axis * surfels.grid.count + ahead);
    }
    int first = found.first[n], owner = found.count_and_owner[n] & (LANES - 1), room = surfels.grid.count;
    Mask live = first_lanes(found.count_and_owner[n] / LANES);
    Vec point{found.points[0][owner], found.points[1][owner], found.points[2][owner]};
    Vecs offset = load_columns(surfels.grid.columns, room, first, live) - point;
    Floats height2 = squared(dot(offset, load_columns(surfels.normal_columns, room, first, live)));
    Floats distance2 = norm2(offset), past_edge2 = greater(distance2 - height2 - squared(surfels.radius_mm), floats(0.f));
    Floats cost = height2 + DISTANCE_WEIGHT * distance2 + past_edge2, least = load(found.least[owner]);
    Mask better = live & (cost < least);
    store(found.least[owner], better ? cost : least);
    store(found.best[owner], better ? lane() + first : load(found.best[owner]));
  }
  sync_lanes();
}

struct Choice {
  Floats cost;
  Ints row;
};

// Folds so many owners' vectors of choices into one, in which the lanes take turns to speak for each owner.
template <int OWNERS>
INLINE Choice best_among(const Candidates& found, int first) {
  if constexpr (OWNERS == 1) {
    return {load(found.least[first]), load(found.best[first])};
  } else {
    constexpr int HALF = OWNERS / 2;
    Choice a = best_among<HALF>(found, first), b = best_among<HALF>(found, first + HALF);
    Mask second = (lane() & HALF) != 0;
    Choice own{second ? b.cost : a.cost, second ? b.row : a.row};
    Choice other{from_partner<HALF>(second ? a.cost : b.cost), from_partner<HALF>(second ? a.row : b.row)};
    Mask better = (other.cost < own.cost) | ((other.cost == own.cost) & (other.row < own.row));
    return {better ? other.cost : own.cost, better ? other.row : own.row};
  }
}

// For each wanted lane, the surfel near `around` whose plane best explains its point. Beside an edge that is often not
// the nearest one. The lanes first list their runs together, so that the comparisons are one loop with no branch to miss.
INLINE Ints best_surfels(const Surfels& surfels, Mask wanted, Mask on_edge, Vecs point, Vecs around, float radius,
                         Candidates& found) {
  const Cells cells = *surfels.grid.cells;
  store(found.points[0], point.x), store(found.points[1], point.y), store(found.points[2], point.z);
  for (int owner = 0; owner < LANES; ++owner)
    store(found.least[owner], floats(INFINITY)), store(found.best[owner], ints(NO_SURFEL));

  Vec reach{radius, radius, radius};
  Vec3<Ints> low = steps_of(cells, around - reach), high = steps_of(cells, around + reach);
  Ints layer = on_edge ? ints(cell_count(cells) + 1) : ints(0);
  int stretches = 0, ys = max_lanes(high.y - low.y), zs = max_lanes(high.z - low.z);
  for (int z = 0; z <= zs; ++z)
    for (int y = 0; y <= ys; ++y) {
      Mask within = wanted & (low.y + y <= high.y) & (low.z + z <= high.z);
      if (!count_lanes(within)) continue;
      Ints row = (lesser(low.z + z, high.z) * cells.size[1] + lesser(low.y + y, high.y)) * cells.size[0] + layer;
      Ints first = gather(surfels.grid.starts, row + low.x), last = gather(surfels.grid.starts, row + high.x + 1);
      for (Mask more = within & (first < last); count_lanes(more); first += LANES, more = more & (first < last)) {
        pack(found.first + stretches, first, more);
        pack(found.count_and_owner + stretches, lesser(last - first, ints(LANES)) * LANES + lane(), more);
        stretches += count_lanes(more);
        if (stretches > MOST_STRETCHES) compare_stretches(surfels, stretches, found), stretches = 0;
      }
    }
  compare_stretches(surfels, stretches, found);

  return best_among<LANES>(found, 0).row;
}
