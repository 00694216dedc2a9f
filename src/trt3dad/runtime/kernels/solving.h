// What one group needs to fit and to summarise a few thousand values.
#pragma once
#include "portable.h"

// Rows a power of two apart would all fall into the same few lines of a CPU's cache.
constexpr int ROW_PADDING = 32;
INLINE int row_stride(const Count& count) { return count.most + ROW_PADDING; }

// Solves normal equations in place, in a square of products whose first rows are the unknowns'. Each of the next few is
// a right side, and ends as its solution. No pivot is taken for less than `least`.
INLINE void solve(float* products, int side, int unknowns, int rights, float least) {
  for (int pivot = 0; pivot < unknowns; ++pivot) {
    const float* above = products + pivot * side;
    sync_lanes();
    float reciprocal = 1.f / greater(above[pivot], least);
    for (int row = pivot + 1; row < unknowns; ++row)
      for (int first = row / LANES * LANES; first < side; first += LANES) {
        Mask live = (lane() + first >= row) & first_lanes(side - first);
        float* own = products + row * side + first;
        store(own, load(own, live) - above[row] * reciprocal * load(above + first, live), live);
      }
  }
  for (int right = unknowns; right < unknowns + rights; ++right)
    for (int row = unknowns - 1; row >= 0; --row) {
      float *own = products + row * side, *solution = products + right * side;
      Floats known = floats(0.f);
      sync_lanes();
      for (int first = row / LANES * LANES; first < unknowns; first += LANES) {
        Mask later = (lane() + first > row) & first_lanes(unknowns - first);
        known += load(own + first, later) * load(solution + first, later);
      }
      float rest = own[right] - sum_lanes(known);
      if (first_lane()) solution[row] = rest / greater(own[row], least);
    }
  sync_lanes();
}

// The value that has so many smaller ones. It is found bit by bit, in a code that sorts as floats do.
INLINE float ranked(const float* values, int count, int rank) {
  auto decoded = [](unsigned code) { return bits_float(code >> 31 ? code << 1 >> 1 : ~code); };
  unsigned code = 0;
  for (unsigned bit = 1u << 31; bit; bit >>= 1) {
    Ints smaller = ints(0);
    for (int first = 0; first < count; first += LANES) {
      Mask live = first_lanes(count - first);
      smaller += live & (load(values + first, live) < decoded(code | bit)) ? ints(1) : ints(0);
    }
    if (sum_lanes(smaller) <= rank) code |= bit;
  }
  return decoded(code);
}
