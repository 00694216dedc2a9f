// Multi-scale FPFH and its pooling (LFSA), from one neighbour list whose prefixes are the smaller scales.
//
// A scale has 3 angles x 11 bins. Counts are bytes, four to a word, so a scale is 9 words and lanes count by adding.
// A feature row holds every word's first byte, then every word's second, and so on.
#include "vector3.h"

constexpr int MAX_SCALES = 3;
constexpr int WORDS_PER_SCALE = 9;
constexpr int MAX_SCALE = 128;
constexpr float SAME_POINT_MM2 = 1e-16f;

struct Scales {
  int sizes[3];
  int count;
  int stride;  // of the neighbour lists
};

// The Darboux frame's angles between two oriented points, as Open3D defines them.
struct PairAngles {
  Floats theta_sine, theta_cosine, alpha, phi;
};

INLINE PairAngles pair_angles(Vec n1, Vecs n2, Vecs direction) {
  Floats rise1 = dot(direction, n1), rise2 = dot(direction, n2), agreement = dot(n2, n1);
  Mask swap = magnitude(rise1) < magnitude(rise2);  // the frame stands on the normal nearer to the joining line
  Floats phi = swap ? -rise2 : rise1, far_rise = swap ? -rise1 : rise2;
  Floats per_sine = 1.f / root(greater(1.f - phi * phi, floats(1e-12f)));
  return {(far_rise - phi * agreement) * per_sine, agreement, dot(cross(direction, n1), n2) * per_sine, phi};
}

INLINE Ints cosine_bin(Floats cosine) { return truncated(clamped(cosine * 5.5f + 5.5f, floats(0.f), floats(10.f))); }

// Comparing the cosine with those of the bins' edges spares an arctangent.
INLINE Ints theta_bin(Floats sine, Floats cosine) {
  Floats length = root(sine * sine + cosine * cosine);
  Ints steps = ints(0);
  auto pass = [&](float edge) { steps = cosine < length * edge ? steps + 1 : steps; };
  pass(.95949297f), pass(.65486073f), pass(.14231484f), pass(-.41541501f), pass(-.84125353f);
  return sine < 0.f ? 5 - steps : 5 + steps;
}

// Flipping either normal changes only the angles' signs. The root spends the bins on the small angles of smooth parts.
INLINE Ints folded_bin(Floats sine) { return truncated(lesser(root(magnitude(sine)) * 11.f, floats(10.f))); }

INLINE void count_bin(Ints* words, Ints bin, Mask counted) {
  Ints one = counted ? ints(1) << (bin & 3) * 8 : ints(0);
#pragma unroll
  for (int word = 0; word < 3; ++word) words[word] += bin >> 2 == word ? one : ints(0);
}

// Each point's own histograms (SPFH), as counts.
GROUP_KERNEL count_angles(Count count, const Point* points, const Point* normals, const int* neighbours, Scales scales,
                          int folded, int* counts) {
  for_each_group(count, [=](int i) {
    const int* list = neighbours + (int64_t)i * scales.stride;
    int* row = counts + (int64_t)i * scales.count * WORDS_PER_SCALE;
    Vec centre = xyz(points[i]), normal = xyz(normals[i]);
    Ints words[WORDS_PER_SCALE] = {};
    int first = 0;
#pragma unroll
    for (int scale = 0; scale < MAX_SCALES; ++scale) {
      if (scale >= scales.count) break;
      for (int j = first; j < scales.sizes[scale]; j += LANES) {
        Mask live = first_lanes(scales.sizes[scale] - j);
        Ints other = load(list + j, live);
        Vecs offset = xyz(gather(points, other)) - centre;
        Floats distance2 = norm2(offset);
        Mask pair = live & (distance2 > SAME_POINT_MM2);
        Vecs direction = offset * (1.f / root(greater(distance2, floats(SAME_POINT_MM2))));
        PairAngles angles = pair_angles(normal, xyz(gather(normals, other)), direction);
        count_bin(words, folded ? folded_bin(angles.theta_sine) : theta_bin(angles.theta_sine, angles.theta_cosine),
                  pair);
        count_bin(words + 3, folded ? folded_bin(angles.alpha) : cosine_bin(angles.alpha), pair);
        count_bin(words + 6, folded ? folded_bin(angles.phi) : cosine_bin(angles.phi), pair);
      }
#pragma unroll
      for (int word = 0; word < WORDS_PER_SCALE; ++word) {
        int total = sum_lanes(words[word]);
        if (first_lane()) row[scale * WORDS_PER_SCALE + word] = total;
      }
      first = scales.sizes[scale];
    }
  });
}

ITEM_KERNEL flag_listed(Count lists, const int* indices, int length, int* flags) {
  for_each_item(lists, [=](int i) {
    for (int j = 0; j < length; ++j) atomic_max(flags + indices[i * length + j], 1);
  });
}

struct PairWeights {
  float of[MAX_SCALE + LANES];
};

// FPFH: the neighbours' histograms weighted by 1/distance², plus the point's own. Only `wanted` points, unless null.
GROUP_KERNEL weigh_histograms(Count count, const Point* points, const int* neighbours, Scales scales, const int* counts,
                              const int* wanted, float* features) {
  for_each_group<PairWeights>(count, [=](int i, PairWeights& weights) {
    if (wanted && !wanted[i]) return;
    const int* list = neighbours + (int64_t)i * scales.stride;
    int words = scales.count * WORDS_PER_SCALE;
    auto size_at = [&](auto word, auto zero) {  // the scale that a word belongs to
      return word < WORDS_PER_SCALE       ? zero + scales.sizes[0]
             : word < 2 * WORDS_PER_SCALE ? zero + scales.sizes[1]
                                          : zero + scales.sizes[2];
    };
    for (int j = 0, k = size_at(words - 1, 0); j < k; j += LANES) {
      Mask live = first_lanes(k - j);
      Floats distance2 = norm2(xyz(gather(points, load(list + j, live))) - xyz(points[i]));
      store(weights.of + j, distance2 > SAME_POINT_MM2 ? 1.f / distance2 : floats(0.f), live);
    }
    sync_lanes();
    for (int word = 0; word < words; word += LANES) {
      Mask live = first_lanes(words - word);
      Ints size = size_at(lane() + word, ints(0));
      Floats sums[4] = {}, total = floats(1e-30f);
      auto add = [&](int point, Floats weight) {
        Ints packed = load(counts + (int64_t)point * words + word, live);
#pragma unroll
        for (int byte = 0; byte < 4; ++byte) sums[byte] += floats(packed & 127 << 8 * byte) * weight;
      };
      for (int j = 0, k = size_at(lesser(word + LANES, words) - 1, 0); j < k; ++j) {
        Floats weight = size > j ? floats(weights.of[j]) : floats(0.f);
        add(list[j], weight), total += weight;
      }
      add(i, total);
      Floats percent = 100.f / (total * floats(size - 1));
#pragma unroll
      for (int byte = 0; byte < 4; ++byte)
        store(features + ((int64_t)i * 4 + byte) * words + word, sums[byte] * percent * (1.f / (1 << 8 * byte)), live);
    }
  });
}

// Puts how far the scan is from flat around each point into a column that the histograms leave empty.
ITEM_KERNEL note_roughness(Count count, const Point* planes, float noise_mm, float weight, int column, int width,
                           float* features) {
  for_each_item(count, [=](int i) { features[i * width + column] = weight * logf(planes[i].w / noise_mm + .3f); });
}

// LFSA: the mean feature of the points around each centre.
GROUP_KERNEL pool_features(Count centres, const int* members, int pool, const float* features, int words, float* pooled) {
  for_each_group(centres, [=](int centre) {
    for (int word = 0; word < words; word += LANES) {
      Mask live = first_lanes(words - word);
      Floats sums[4] = {};
      for (int j = 0; j < pool; ++j) {
        const float* row = features + (int64_t)members[centre * pool + j] * 4 * words + word;
#pragma unroll
        for (int byte = 0; byte < 4; ++byte) sums[byte] += load(row + byte * words, live);
      }
#pragma unroll
      for (int byte = 0; byte < 4; ++byte)
        store(pooled + (centre * 4 + byte) * words + word, sums[byte] / (float)pool, live);
    }
  });
}
