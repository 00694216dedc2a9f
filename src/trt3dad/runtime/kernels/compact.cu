// Prefix sums, and keeping the flagged elements of an array in their order.
#include "portable.h"

GROUP_KERNEL sum_blocks(int blocks, int block_size, const int* values, int count, int* sums) {
  for_each_group(blocks, [=](int block) {
    Ints parts = ints(0);
    for (int i = block * block_size, end = lesser(i + block_size, count); i < end; i += LANES)
      parts += load(values + i, first_lanes(end - i));
    int sum = sum_lanes(parts);
    if (first_lane()) sums[block] = sum;
  });
}

// Adds the lower lanes' values to `before`, and leaves the sum of all lanes in `total`.
template <int BIT>
INLINE void scan_lanes(Ints& before, Ints& total) {
  if constexpr (BIT < LANES) {
    Ints other = from_partner<BIT>(total);
    before += (lane() & BIT) != 0 ? other : ints(0), total += other;
    scan_lanes<2 * BIT>(before, total);
  }
}

// Replaces each value by the sum of those before it. `offsets` holds that sum for each block, or is null for one block.
GROUP_KERNEL scan_blocks(int blocks, int block_size, int* values, int count, const int* offsets) {
  for_each_group(blocks, [=](int block) {
    Ints carried = ints(offsets ? offsets[block] : 0);
    for (int i = block * block_size, end = lesser(i + block_size, count); i < end; i += LANES) {
      Mask live = first_lanes(end - i);
      Ints before = ints(0), total = load(values + i, live);
      scan_lanes<1>(before, total);
      store(values + i, carried + before, live);
      carried += total;
    }
  });
}

// `slots` is the prefix sum of the flags, so it steps up at each point to keep.
ITEM_KERNEL keep_points(Count count, const Point* points, const int* slots, int room, Point* kept) {
  for_each_item(count, [=](int i) {
    if (lesser(slots[i + 1], room) > slots[i]) kept[slots[i]] = points[i];
  });
}
