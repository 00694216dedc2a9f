// Dropping duplicates and strays from sorted points, and drawing samples that do not depend on their order.
#include "grid.h"

INLINE bool same_place(Point a, Point b) { return (a.x == b.x) & (a.y == b.y) & (a.z == b.z); }

// Nearly every point has its company right after it in the order, and all lanes try that at once.
ITEM_KERNEL flag_accompanied(Count count, const Point* points, float stray_radius, int company, int* flags) {
  int measured = count;
  for_each_lane(measured, [=](Lanes i) {
    Vecs own = xyz(load(points, i)), before = xyz(gather(points, greater(i.index - 1, ints(0))));
    Mask accompanied = i.live;
    for (int j = 0; j < company; ++j) {
      Vecs other = xyz(load(points, lanes_from(i.first + j, measured)));
      accompanied &= (norm2(other - own) <= squared(stray_radius)) & (norm2(other - before) > 0.f), before = other;
    }
    store(flags + i.first, accompanied ? ints(1) : ints(0), i.live);
  });
}

// Flags the other points that stay. A stray has fewer than `company` distinct points within the radius, itself included.
ITEM_KERNEL flag_clean(Count count, Grid grid, float stray_radius, int company, int* flags) {
  int measured = count;
  for_each_item(measured, [=](int i) {
    int found = 0;
    auto repeats = [&](int j) { return j > 0 && same_place(grid.points[j], grid.points[j - 1]); };
    if (flags[i] || repeats(i)) return;
    Vec centre = xyz(grid.points[i]);
    auto search = [&](int first, int last) {
      for (int j = first; j < last && found < company; ++j)
        found += (norm2(xyz(grid.points[j]) - centre) <= squared(stray_radius)) & !repeats(j);
      return found >= company;
    };
    // Most have their company just before them in the order, or in the next rows of cells.
    auto within = [&](float radius) { return found = 0, visit_runs(grid, centre, radius, search); };
    flags[i] = search(greater(i - company, 0), lesser(i + company, measured)) || within(stray_radius / 4) || within(stray_radius);
  });
}

INLINE Vecs lower_corner(Vecs a, Vecs b) { return {lesser(a.x, b.x), lesser(a.y, b.y), lesser(a.z, b.z)}; }
INLINE Vecs upper_corner(Vecs a, Vecs b) { return {greater(a.x, b.x), greater(a.y, b.y), greater(a.z, b.z)}; }

// The lowest and highest corner of each block's flagged points. The lowest's `w` counts them.
GROUP_KERNEL bound_blocks(int blocks, int block_size, const Point* points, const int* flags, Count count,
                          Point* corners) {
  for_each_group(blocks, [=](int block) {
    const Floats far = floats(INFINITY);
    Vecs low{far, far, far}, high{-far, -far, -far};
    int flagged = 0;
    for (int i = block * block_size, end = lesser<int>(i + block_size, count); i < end; i += LANES) {
      Mask kept = load(flags + i, first_lanes(end - i)) != 0;
      Vecs p = xyz(load(points, lanes_from(i, end)));
      low = choose(kept, lower_corner(low, p), low), high = choose(kept, upper_corner(high, p), high);
      flagged += count_lanes(kept);
    }
    Point lowest{min_lanes(low.x), min_lanes(low.y), min_lanes(low.z), (float)flagged};
    Point highest{max_lanes(high.x), max_lanes(high.y), max_lanes(high.z), 0.f};
    if (first_lane()) corners[2 * block] = lowest, corners[2 * block + 1] = highest;
  });
}

// The lattice moves with the cloud, and is finer than its points yet far coarser than a file's rounding.
GROUP_KERNEL fit_lattice(int one, const Point* corners, int blocks, Cells* lattice) {
  for_each_group(one, [=](int) {
    const Floats far = floats(INFINITY);
    Vecs low{far, far, far}, high{-far, -far, -far};
    Ints points = ints(0);
    for (int i = 0; i < blocks; i += LANES) {
      Ints block = lesser(lane() + i, ints(blocks - 1));
      Points lowest = gather(corners, 2 * block);
      low = lower_corner(low, xyz(lowest)), high = upper_corner(high, xyz(gather(corners, 2 * block + 1)));
      points += first_lanes(blocks - i) ? truncated(lowest.w) : ints(0);
    }
    Vec corner{min_lanes(low.x), min_lanes(low.y), min_lanes(low.z)};
    Vec sides = Vec{max_lanes(high.x), max_lanes(high.y), max_lanes(high.z)} - corner;
    int steps = 2;
    for (int left = sum_lanes(points); left; left /= 4) steps *= 2;
    // An irrational step and offset keep flat faces and round coordinates off the lattice's walls.
    float step = greater(greater(sides.x, sides.y), greater(sides.z, 1e-9f)) / (steps * .9486833f);
    float offset = step * .36787944f, per_mm = 1.f / step;
    if (first_lane())
      *lattice = {{corner.x - offset, corner.y - offset, corner.z - offset},
                  {per_mm, per_mm, per_mm},
                  {steps + 1, steps + 1, steps + 1}};
  });
}

// Keeps the flagged points, and gives each a `w` in [0, 1): a lot, drawn by hashing its place on a fine lattice.
ITEM_KERNEL keep_with_lots(Count count, const Point* points, const int* slots, const Cells* box, Point* kept) {
  Cells lattice = *box;
  for_each_item(count, [=](int i) {
    if (slots[i + 1] == slots[i]) return;
    Vec p = xyz(points[i]);
    uint32_t hash = 0x9e3779b9u;
    auto mix = [&](int step) {
      hash = (hash ^ step) * 0x85ebca6bu, hash ^= hash >> 15, hash *= 0xc2b2ae35u, hash ^= hash >> 13;
    };
    mix(cell_along(lattice, 0, p.x)), mix(cell_along(lattice, 1, p.y)), mix(cell_along(lattice, 2, p.z));
    kept[slots[i]] = with_w(p, (hash >> 8) * (1.f / (1 << 24)));
  });
}

// Kept points are still sorted, so their cells' starts follow from the old ones.
ITEM_KERNEL shift_starts(int count, const int* starts, const int* slots, int* shifted) {
  for_each_item(count, [=](int i) { shifted[i] = slots[starts[i]]; });
}

// Gives each input point the value of the point that was kept for it. Strays' are left as they are.
ITEM_KERNEL restore_order(Count count, const Point* sorted, const int* slots, const Point* kept,
                          const float* values, float* by_input) {
  for_each_item(count, [=](int i) {
    int slot = slots[i + 1] - 1;
    if (slot >= 0 && same_place(kept[slot], sorted[i]))
      by_input[float_bits(sorted[i].w)] = values[slot];
  });
}

ITEM_KERNEL flag_low_lots(Count count, const Point* points, float wanted, int* flags) {
  float below = wanted / count;
  for_each_lane(count, [=](Lanes i) {
    store(flags + i.first, load(points, i).w < below ? ints(1) : ints(0), i.live);
  });
}

constexpr int THINNING_BATCH = 64;

struct Contenders {
  int rows[THINNING_BATCH + LANES];
};

// Matérn thinning: a point stays if none within the radius has a lower lot. Unlike voxels, this has no preferred axes.
// Most points lose to one that lies beside them in the order, which all lanes try at once; only the rest need a search.
GROUP_KERNEL flag_lowest_lots(int batches, Count points, Grid grid, float radius, int* flags) {
  for_each_group<Contenders>(batches, [=](int batch, Contenders& contenders) {
    constexpr int BESIDE = 12;
    auto beats = [&](int first, Mask live, auto point, auto lot) {
      Vecs offset = load_columns(grid.columns, grid.count, first, live) - point;
      Floats other = load(grid.columns + 3 * grid.count + first, live);
      Mask lower = (other < lot) | ((other == lot) & (offset.x + offset.y + offset.z < 0.f));
      return Mask(live & lower & (norm2(offset) <= squared(radius)));
    };
    int count = points, left = 0;
    for (int i = batch * THINNING_BATCH, end = lesser(i + THINNING_BATCH, count); i < end; i += LANES) {
      Mask stays = first_lanes(end - i);
      Vecs own = load_columns(grid.columns, grid.count, i, stays);
      Floats lot = load(grid.columns + 3 * grid.count + i, stays);
      for (int j = greater(i - BESIDE, 0); j < lesser(i + BESIDE + 1, count); ++j)
        stays = stays & !beats(j, first_lanes(count - j), own, lot);
      pack(contenders.rows + left, lane() + i, stays);
      left += count_lanes(stays);
    }
    sync_lanes();
    for (int n = 0; n < left; ++n) {
      Point p = grid.points[contenders.rows[n]];
      bool beaten = visit_runs(grid, xyz(p), radius, [&](int first, int last) {
        for (int j = first; j < last; j += LANES)
          if (count_lanes(beats(j, first_lanes(last - j), xyz(p), p.w))) return true;
        return false;
      });
      if (first_lane()) flags[contenders.rows[n]] = !beaten;
    }
  });
}
