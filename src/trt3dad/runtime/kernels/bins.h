// What the noise model knows of a point: a bin of three bits for each feature, all in one word.
#pragma once
#include "portable.h"

// The scan's angle and its distances to a step, in pixels; the surfel's four; and how far the point lies beside it.
enum Feature { INCIDENCE, EDGE_ACROSS, EDGE_DOWN, CURVATURE, FIT_ERROR, SUPPORT, BORDER, SIDEWAYS, FEATURES };
constexpr int BINS = 8;
constexpr int EDGE_REACH = 5;  // pixels

template <class T>
INLINE T bin_of(T bins, int feature) {
  return bins >> 3 * feature & (BINS - 1);
}
