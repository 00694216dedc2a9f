// What one group needs to fit and to summarise a few thousand values.
#pragma once
#include "portable.h"

// Rows a power of two apart would all fall into the same few lines of a CPU's cache.
constexpr int ROW_PADDING = 32;
INLINE int row_stride(const Count& count) { return count.most + ROW_PADDING; }

// Gauss-Jordan elimination of the first unknowns in a square of products. Each later column is a right side, and ends
// as its solution times the diagonal. No pivot is taken for less than `least`.
INLINE void eliminate(float* products, int side, int unknowns, float least) {
  for (int pivot = 0; pivot < unknowns; ++pivot) {
    sync_lanes();
    float reciprocal = 1.f / greater(products[pivot * side + pivot], least);
    for (int row = 0; row < unknowns; ++row) {
      float factor = row == pivot ? 0.f : products[row * side + pivot] * reciprocal;
      for (int first = pivot / LANES * LANES; first < side; first += LANES) {
        Mask later = (lane() + first > pivot) & first_lanes(side - first);
        float* own = products + row * side + first;
        store(own, load(own, later) - factor * load(products + pivot * side + first, later), later);
      }
    }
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
