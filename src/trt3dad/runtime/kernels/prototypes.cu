// Each feature's nearest prototype, and the centres' scores spread back over the points.
#include "vector3.h"

constexpr int FEATURES_PER_GROUP = 4;
constexpr int PROTOTYPES_PER_PANEL = 64;

// Prototypes come in whole panels, each transposed: [panel][column][prototype]. One more column holds half of each one's
// squared length, so that a product finds the nearest. Its distance is then measured directly, since those terms cancel.
GROUP_KERNEL nearest_prototype(int groups, const float* features, Count feature_count, int width, const float* panels,
                               int prototypes, float* distances) {
  int count = feature_count;
  for_each_group(groups, [=](int group) {
    if (group * FEATURES_PER_GROUP >= count) return;
    const float* rows[FEATURES_PER_GROUP];
    Floats least[FEATURES_PER_GROUP];
    Ints nearest[FEATURES_PER_GROUP] = {};  // where its first column lies
#pragma unroll
    for (int f = 0; f < FEATURES_PER_GROUP; ++f) {
      rows[f] = features + (int64_t)lesser(group * FEATURES_PER_GROUP + f, count - 1) * width;
      least[f] = floats(INFINITY);
    }
    for (int first = 0; first < prototypes; first += 2 * LANES) {
      int start = first + (first - first % PROTOTYPES_PER_PANEL) * width;
      const float *panel = panels + start, *lengths = panel + width * PROTOTYPES_PER_PANEL;
      Floats sums[2][FEATURES_PER_GROUP];
#pragma unroll
      for (int f = 0; f < FEATURES_PER_GROUP; ++f) sums[0][f] = load(lengths), sums[1][f] = load(lengths + LANES);
      for (int column = 0; column < width; ++column, panel += PROTOTYPES_PER_PANEL) {
        Floats left = load(panel), right = load(panel + LANES);
#pragma unroll
        for (int f = 0; f < FEATURES_PER_GROUP; ++f) sums[0][f] -= left * rows[f][column], sums[1][f] -= right * rows[f][column];
      }
#pragma unroll
      for (int f = 0; f < FEATURES_PER_GROUP; ++f) {
        Floats lower = lesser(sums[0][f], sums[1][f]);
        Ints place = lane() + (sums[0][f] == lower ? ints(start) : ints(start + LANES));
        nearest[f] = lower < least[f] ? place : nearest[f], least[f] = lesser(lower, least[f]);
      }
    }
#pragma unroll
    for (int f = 0; f < FEATURES_PER_GROUP; ++f) {
      float lowest = min_lanes(least[f]);
      const float* prototype = panels + min_lanes(least[f] == lowest ? nearest[f] : ints(INT32_MAX));
      Floats squares = floats(0.f);
      for (int first = 0; first < width; first += LANES) {
        Lanes column = lanes_from(first, width);
        Floats gap = gather(prototype, column.index * PROTOTYPES_PER_PANEL) - load(rows[f] + first, column.live);
        squares += column.live ? squared(gap) : floats(0.f);
      }
      float distance2 = sum_lanes(squares);
      int feature = group * FEATURES_PER_GROUP + f;
      if (first_lane() && feature < count) distances[feature] = distance2 < INFINITY ? sqrtf(distance2) : INFINITY;
    }
  });
}

// Inverse-distance interpolation of the `w` of each point's k nearest centres.
ITEM_KERNEL spread_scores(int count, const Point* points, const int* neighbours, int k, const Point* centres,
                          float* scores) {
  for_each_item(count, [=](int i) {
    float sum = 0.f, total = 0.f;
    for (int j = 0; j < k; ++j) {
      Point centre = centres[neighbours[(int64_t)i * k + j]];
      float weight = 1.f / (sqrtf(norm2(xyz(centre) - xyz(points[i]))) + 1e-9f);
      sum += weight * centre.w, total += weight;
    }
    scores[i] = sum / total;
  });
}
