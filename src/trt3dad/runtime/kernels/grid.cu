// A counting sort of points into cells, whose outcome depends neither on the input's order nor on thread timing.
#include "grid.h"

ITEM_KERNEL count_cells(Count count, const Point* points, const Cells* box, int* sizes, int* ranks) {
  Cells cells = *box;
  for_each_lane(count, [=](Lanes i) {
    Vecs p = xyz(load(points, i));
    store(ranks + i.first, atomic_add(sizes, cells_of(cells, p), ints(1), i.live & (p.x == p.x)), i.live);
  });
}

ITEM_KERNEL fill_cells(Count count, const Point* points, const Cells* box, const int* starts, const int* ranks,
                       Point* sorted) {
  Cells cells = *box;
  for_each_item(count, [=](int i) {
    if (points[i].x == points[i].x) sorted[starts[cell_of(cells, xyz(points[i]))] + ranks[i]] = points[i];
  });
}

INLINE bool sorts_before(Point a, Point b) {
  if (a.x != b.x) return a.x < b.x;
  return a.y != b.y ? a.y < b.y : a.z != b.z ? a.z < b.z : float_bits(a.w) < float_bits(b.w);
}

// Shell sort: an insertion sort for the usual handful of points, and still quick for a clump.
ITEM_KERNEL sort_cells(int most_cells, const Cells* box, const int* starts, Point* points) {
  for_each_item(lesser(most_cells, cell_count(*box)), [=](int cell) {
    int size = starts[cell + 1] - starts[cell];
    if (size < 2) return;
    Point* members = points + starts[cell];
    for (int gap = size; gap > 1;) {
      gap = gap < 24 ? 1 : gap * 4 / 11 | 1;
      for (int i = gap; i < size; ++i) {
        Point moving = members[i];
        int j = i;
        for (; j >= gap && sorts_before(moving, members[j - gap]); j -= gap) members[j] = members[j - gap];
        members[j] = moving;
      }
    }
  });
}

ITEM_KERNEL split_columns(Count count, const Point* points, float* columns) {
  int room = count.most;
  for_each_lane(count, [=](Lanes i) {
    Points p = load(points, i);
    store(columns + i.first, p.x, i.live);
    store(columns + room + i.first, p.y, i.live);
    store(columns + 2 * room + i.first, p.z, i.live);
    store(columns + 3 * room + i.first, p.w, i.live);
  });
}
