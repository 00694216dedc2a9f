// Points sorted into a box of cells. Points outside the box lie in its outermost cells, so searches stay exact.
#pragma once
#include "vector3.h"

struct Cells {
  float corner[3];
  float per_mm[3];
  int size[3];
};

// Cells run fastest along x, and a cell's points are sorted by x: a row of cells is one run of points, sorted by x.
struct Grid {
  const Point* points;
  const float* columns;  // the same points as every x, every y, every z, every w
  const int* starts;
  int count;  // that a column has room for
  const Cells* cells;
};

INLINE int cell_count(const Cells& cells) { return cells.size[0] * cells.size[1] * cells.size[2]; }
INLINE int cell_along(const Cells& cells, int axis, float mm) {
  return (int)clamped((mm - cells.corner[axis]) * cells.per_mm[axis], 0.f, cells.size[axis] - 1.f);
}
INLINE int cell_of(const Cells& cells, Vec p) {
  return (cell_along(cells, 2, p.z) * cells.size[1] + cell_along(cells, 1, p.y)) * cells.size[0] +
         cell_along(cells, 0, p.x);
}
INLINE Vec3<Ints> steps_of(const Cells& cells, Vecs p) {
  auto along = [&](int axis, Floats mm) {
    return truncated(
        clamped((mm - cells.corner[axis]) * cells.per_mm[axis], floats(0.f), floats(cells.size[axis] - 1.f)));
  };
  return {along(0, p.x), along(1, p.y), along(2, p.z)};
}
INLINE Ints cells_of(const Cells& cells, Vecs p) {
  Vec3<Ints> steps = steps_of(cells, p);
  return (steps.z * cells.size[1] + steps.y) * cells.size[0] + steps.x;
}

template <class Before>
INLINE int partition_point(int first, int last, Before before) {
  while (first < last) {
    int middle = first + (last - first) / 2;
    if (before(middle)) first = middle + 1;
    else last = middle;
  }
  return first;
}

// Calls visit(first, last), in ascending order, for runs that hold every point within `radius` of `centre`.
// Stops and returns true as soon as a visit does.
template <class Visit>
INLINE bool visit_runs(const Grid& grid, Vec centre, float radius, Visit visit) {
  constexpr int CROWDED_RUN = 256;
  const Cells cells = *grid.cells;
  float left = centre.x - radius, right = centre.x + radius;
  int x0 = cell_along(cells, 0, left), x1 = cell_along(cells, 0, right);
  int y0 = cell_along(cells, 1, centre.y - radius), y1 = cell_along(cells, 1, centre.y + radius);
  int z0 = cell_along(cells, 2, centre.z - radius), z1 = cell_along(cells, 2, centre.z + radius);
  for (int z = z0; z <= z1; ++z)
    for (int y = y0; y <= y1; ++y) {
      const int* row = grid.starts + (z * cells.size[1] + y) * cells.size[0];
      int first = row[x0], last = row[x1 + 1];
      if (last - first > CROWDED_RUN) {
        first = partition_point(first, last, [&](int i) { return grid.points[i].x < left; });
        last = partition_point(first, last, [&](int i) { return grid.points[i].x <= right; });
      }
      if (visit(first, last)) return true;
    }
  return false;
}
