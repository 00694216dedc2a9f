// Exact k nearest neighbours. No heap and no sort: collect a few more than k points, then cut by counting.
#include "grid.h"

constexpr int MAX_FOUND = 384;
constexpr int MAX_SHELLS = 4;

// Ascending neighbour counts. For each, that many first entries of a list are the nearest, in no particular order.
struct Shells {
  int sizes[4];
  int count;
};

struct Found {
  float distance2[MAX_FOUND + 2 * LANES];
  int index[MAX_FOUND + 2 * LANES];
  int outer[MAX_FOUND + 2 * LANES];
};

// Appends the points whose squared distance lies in (above, upto], until the list overflows. Returns its length.
INLINE int collect(const Grid& grid, Vec query, float above, float upto, Found& found, int count) {
  sync_lanes();
  visit_runs(grid, query, sqrtf(upto) * 1.00001f + 1e-18f, [&](int first, int last) {
    for (int j = first; j < last; j += LANES) {
      Mask live = first_lanes(last - j);
      Floats distance2 = norm2(load_columns(grid.columns, grid.count, j, live) - query);
      Mask hit = live & (distance2 > above) & (distance2 <= upto);
      pack(found.distance2 + count, distance2, hit);
      pack(found.index + count, lane() + j, hit);
      count += count_lanes(hit);
      if (count > MAX_FOUND) return true;
    }
    return false;
  });
  sync_lanes();
  return count;
}

// Finds a squared radius that holds at least k points and no more than fit, starting from a guess.
INLINE int collect_enough(const Grid& grid, Vec query, int k, float& radius2, Found& found) {
  float too_small = -1.f, too_large = INFINITY;
  for (;;) {
    int count = collect(grid, query, -1.f, radius2, found, 0);
    if (count >= k && count <= MAX_FOUND) return count;
    if (count < k) too_small = radius2;
    else too_large = radius2;
    int low = too_small < 0.f ? -1 : float_bits(too_small), high = float_bits(too_large);
    if (high - 1 <= low) {  // a crowd at exactly one distance: any of them will do
      radius2 = too_large;
      return collect(grid, query, too_small, too_large, found,
                     collect(grid, query, -1.f, greater(too_small, 0.f), found, 0) * (low >= 0));
    }
    if (too_large == INFINITY) radius2 = greater(radius2 * lesser(1.3f * k / (count + .1f), 6.f), 1e-30f);
    else radius2 = too_small < 0.f && radius2 > 1e-30f ? radius2 / 4 : bits_float(low + (high - low) / 2);
  }
}

INLINE int count_within(const Found& found, int count, float radius2) {
  int within = 0;
  for (int j = 0; j < count; j += LANES) {
    Mask live = first_lanes(count - j);
    within += count_lanes(live & (load(found.distance2 + j, live) <= radius2));
  }
  return within;
}

INLINE float next_distance2(const Found& found, int count, float after) {
  Floats least = floats(INFINITY);
  for (int j = 0; j < count; j += LANES) {
    Mask live = first_lanes(count - j);
    Floats distance2 = load(found.distance2 + j, live);
    least = live & (distance2 > after) ? lesser(least, distance2) : least;
  }
  return min_lanes(least);
}

// A squared radius that holds exactly k of the found points, which all lie within `high`.
INLINE float cut_radius2(Found& found, int count, float high, int k) {
  if (count == k) return high;
  float low = 0.f;
  int below = 0, above = count;
  // On a surface the count grows with the squared radius, so interpolation lands within a few tries.
  for (int tries = 0; tries < 8 && k - below > 1; ++tries) {
    float guess = low + (high - low) * (k - below + .5f) / (above - below + 1);
    int within = count_within(found, count, guess);
    if (within == k) return guess;
    bool few = within < k;
    low = few ? guess : low, below = few ? within : below, high = few ? high : guess, above = few ? above : within;
  }
  if (below == 0) low = -1.f;
  while (below < k) low = next_distance2(found, count, low), below = count_within(found, count, low);
  if (below > k) {  // ties: the later ones go outside
    sync_lanes();
    if (first_lane())
      for (int j = count - 1; below > k; --j)
        if (found.distance2[j] == low) found.distance2[j] = INFINITY, --below;
    sync_lanes();
  }
  return low;
}

// Moves the points within the radius to the front of the list, and the others' indices to `outer`.
INLINE void split_at(Found& found, int count, float radius2) {
  for (int j = 0, inner = 0; j < count; j += LANES) {
    Mask live = first_lanes(count - j);
    Floats distance2 = load(found.distance2 + j, live);
    Ints index = load(found.index + j, live);
    Mask inside = live & (distance2 <= radius2);
    sync_lanes();
    pack(found.distance2 + inner, distance2, inside);
    pack(found.index + inner, index, inside);
    pack(found.outer + j - inner, index, Mask(live & (distance2 > radius2)));
    inner += count_lanes(inside);
  }
  sync_lanes();
}

INLINE void copy_indices(const int* from, int count, int* to) {
  for (int j = 0; j < count; j += LANES) store(to + j, load(from + j, first_lanes(count - j)), first_lanes(count - j));
}

// A batch is consecutive queries, which in sorted order are close together: each one's radius is the next one's guess.
// If the grid holds fewer points than the outermost shell, every entry is 0.
GROUP_KERNEL find_neighbours(int batches, int batch_size, const Point* queries, Count query_count, Grid grid,
                             Shells shells, int k, int* neighbours) {
  float first_radius2 = 1.3f / squared(grid.cells->per_mm[1]);
  bool enough = grid.starts[cell_count(*grid.cells)] >= k;
  for_each_group<Found>(batches, [=](int batch, Found& found) {
    float guess = first_radius2, slack = 1.f + 2.2f / sqrtf((float)k);
    for (int i = batch * batch_size, end = lesser<int>(i + batch_size, query_count); i < end; ++i) {
      int* list = neighbours + (int64_t)i * k;
      for (int j = 0; !enough && j < k; j += LANES) store(list + j, ints(0), first_lanes(k - j));
      if (!enough) continue;
      float radius2 = guess;
      int count = collect_enough(grid, xyz(queries[i]), k, radius2, found);
#pragma unroll
      for (int shell = MAX_SHELLS - 1; shell >= 0; --shell) {
        if (shell >= shells.count) continue;
        int size = shells.sizes[shell];
        radius2 = cut_radius2(found, count, radius2, size);
        split_at(found, count, radius2);
        if (size < k) copy_indices(found.outer, count - size, list + size);
        else guess = radius2 > 0.f ? radius2 * slack : first_radius2;
        count = size;
      }
      copy_indices(found.index, count, list);
    }
  });
}
