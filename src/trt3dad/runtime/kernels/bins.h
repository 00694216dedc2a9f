// What the noise model knows of a point: a bin of three bits for each feature, all in one word.
#pragma once
#include "portable.h"

// The scan's angle, and its distances in pixels to a step and to the foot of a wall; the surfel's four; and how far the
// point lies beside it.
enum Feature { INCIDENCE, EDGE_ACROSS, EDGE_DOWN, FOOT, CURVATURE, FIT_ERROR, SUPPORT, BORDER, SIDEWAYS, FEATURES };
// Two bits follow for the row and two for the column: on which side the nearest step falls away, if it does.
enum Fall { NO_FALL, BEFORE, BEHIND };
constexpr int BINS = 8;
constexpr int EDGE_REACH = 5;  // pixels

template <class T>
INLINE T bin_of(T bins, int feature) {
  return bins >> 3 * feature & (BINS - 1);
}
