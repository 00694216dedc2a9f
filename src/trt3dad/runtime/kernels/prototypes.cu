// Each feature's nearest prototype, and the centres' scores spread back over the points.
#include "vector3.h"

constexpr int FEATURES_PER_GROUP = 4;
constexpr int PROTOTYPES_PER_PANEL = 64;

// Prototypes come in whole panels, each transposed: [panel][column][prototype].
GROUP_KERNEL nearest_prototype(int groups, const float* features, Count feature_count, int width, const float* panels,
                               int prototypes, float* distances) {
  int count = feature_count;
  for_each_group(groups, [=](int group) {
    if (group * FEATURES_PER_GROUP >= count) return;
    const Mask all = first_lanes(LANES);
    const float* rows[FEATURES_PER_GROUP];
    Floats least[FEATURES_PER_GROUP];
#pragma unroll
    for (int f = 0; f < FEATURES_PER_GROUP; ++f) {
      rows[f] = features + (int64_t)lesser(group * FEATURES_PER_GROUP + f, count - 1) * width;
      least[f] = floats(INFINITY);
    }
    for (int first = 0; first < prototypes; first += 2 * LANES) {
      int within = first % PROTOTYPES_PER_PANEL;
      const float* panel = panels + (int64_t)(first - within) * width + within;
      Floats sums[2][FEATURES_PER_GROUP] = {};
      for (int column = 0; column < width; ++column, panel += PROTOTYPES_PER_PANEL) {
        Floats left = load(panel, all), right = load(panel + LANES, all);
#pragma unroll
        for (int f = 0; f < FEATURES_PER_GROUP; ++f)
          sums[0][f] += squared(left - rows[f][column]), sums[1][f] += squared(right - rows[f][column]);
      }
#pragma unroll
      for (int f = 0; f < FEATURES_PER_GROUP; ++f) least[f] = lesser(least[f], lesser(sums[0][f], sums[1][f]));
    }
#pragma unroll
    for (int f = 0; f < FEATURES_PER_GROUP; ++f) {
      float distance2 = min_lanes(least[f]);
      int feature = group * FEATURES_PER_GROUP + f;
      if (first_lane() && feature < count) distances[feature] = sqrtf(distance2);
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
