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

INLINE int cell_count(const Cells& cells) { return cells.size[0] * cells.size[1] * cells.size[2]; }

constexpr int NO_SURFEL = INT32_MAX;

// The surfel near `around` whose plane best explains the point. Beside an edge that is often not the nearest one.
INLINE int best_surfel(const Surfels& surfels, bool on_edge, Vec point, Vec around, float radius) {
  constexpr float DISTANCE_WEIGHT = .02f;
  Grid grid = surfels.grid;
  grid.starts += on_edge * (cell_count(grid.cells) + 1);
  Floats least = floats(INFINITY);
  Ints best = ints(NO_SURFEL);
  visit_runs(grid, around, radius, [&](int first, int last) {
    for (int j = first; j < last; j += LANES) {
      Mask live = first_lanes(last - j);
      Vecs offset = load_columns(grid.columns, grid.count, j, live) - point;
      Floats height = dot(offset, load_columns(surfels.normal_columns, grid.count, j, live));
      Floats distance2 = norm2(offset),
             past_edge2 = greater(distance2 - height * height - squared(surfels.radius_mm), floats(0.f));
      Floats cost = height * height + DISTANCE_WEIGHT * distance2 + past_edge2;
      Mask better = live & (cost < least);
      least = better ? cost : least, best = better ? lane() + j : best;
    }
    return false;
  });
  return min_lanes(least == min_lanes(least) ? best : ints(NO_SURFEL));
}
