// The deviation map: each point's distance from the template over its expected noise, through matched filters.
// Points are summed in cells, which are a view's pixels or a whole surface's patches.
#include "bins.h"
#include "template.h"
#include "view.h"

// The noise model has a factor for each bin of each feature. The factors
// of three features at a time are multiplied out into one table.
constexpr int TABLE_ROWS = 512;
// A row of a table has the points' own noise, and then each filter's spread.
enum Filter { POINT, FINE, SMALL, MEDIUM, LARGE, BROAD, LINES, EXCESS, FILTERS };
enum Channel { WEIGHTED_SUM, WEIGHT, EXCESS_SUM, CHANNELS };
constexpr int LEVELS = 5;  // of the blur
constexpr int PATCH_NEIGHBOURS = 6;
constexpr float QUANTA = 1024.f;  // sums are whole numbers, so that atomics add them exactly

// A pixel's word has its bins from EDGE_ACROSS to FOOT and its falls, with its distances to a cliff in place of the
// surfel's bins. One between a step down to it and a step down from it lies on a wall, and gets -1.
ITEM_KERNEL measure_edge_distances(int count, const float* heights, int width, float step_mm, float cliff_mm, int* distances) {
  for_each_lane(count, [=](Lanes i) {
    with_stencil(i, count, width, EDGE_REACH, [&](auto at) {
      Ints to_foot = ints(EDGE_REACH);
      auto along = [&](int across, int down) {
        Ints to_step = ints(EDGE_REACH), to_cliff = to_step, fall = ints(NO_FALL);
        Floats steepest = floats(0.f);
        for (int far = -EDGE_REACH; far < EDGE_REACH; ++far) {
          Floats step = at(heights, far * across, far * down) - at(heights, (far + 1) * across, (far + 1) * down);
          steepest = greater(steepest, magnitude(step));
        }
        int reach = any_nearby(steepest > lesser(step_mm, cliff_mm)) ? EDGE_REACH : 0;
        for (int far = reach - 1; far >= 0; --far)
          for (int side = -1; side <= 1; side += 2) {
            Floats nearer = at(heights, side * far * across, side * far * down);
            Floats step = nearer - at(heights, side * (far + 1) * across, side * (far + 1) * down);
            to_step = magnitude(step) > step_mm ? ints(far) : to_step;
            to_cliff = magnitude(step) > cliff_mm ? ints(far) : to_cliff;
            to_foot = (step < -step_mm) & (nearer > 0.f) ? lesser(to_foot, ints(far)) : to_foot;
            fall = step > step_mm ? ints(side < 0 ? BEFORE : BEHIND) : step < -step_mm ? ints(NO_FALL) : fall;
          }
        return (to_step << 3 * EDGE_ACROSS | to_cliff << 3 * CURVATURE) << 3 * down | fall << (3 * FEATURES + 2 * down);
      };
      auto wall = [&](int across, int down) {
        Floats before = at(heights, -across, -down) - at(heights, 0, 0), after = at(heights, 0, 0) - at(heights, across, down);
        return (lesser(before, after) > step_mm) | (greater(before, after) < -step_mm);
      };
      Ints word = along(1, 0) | along(0, 1);
      store(distances + i.first, wall(1, 0) | wall(0, 1) ? ints(-1) : word | to_foot << 3 * FOOT, i.live);
    });
  });
}

// A box in the template's frame is the three rows that take it to the cube of ±1.
struct Sampling {
  View view;                  // from the template's frame
  const int* pixels;          // null for a whole scan
  const int* edge_distances;  // by pixel
  const Point* ignored;       // boxes
  int ignored_count;
  int closed;  // whether the template is a whole surface, so that a point beside it deviates too
};

constexpr float HEAD_ON = .97f;  // a cosine

// A point that cannot be judged gets the cell -1.
ITEM_KERNEL bin_points(int count, const Point* placed, const int* matches, const float* distances, const float* sideways, Surfels surfels,
                       Sampling sampling, int* bins, int* patches, int* cells) {
  for_each_lane(count, [=](Lanes i) {
    Ints match = load(matches, i), soon = load(matches, lanes_from(lesser(i.first + 2 * LANES, count - 1), count));
    prefetch(surfels.normals, soon), prefetch(surfels.grid.columns + 3 * surfels.grid.count, soon);
    Vecs point = xyz(load(placed, i));
    Points normal = gather(surfels.normals, match);
    Floats aside = load(sideways, i);
    Ints patch = truncated(gather_surfels(surfels, surfels.grid.columns, match).w), cell = patch;
    // A deep point tends to match a disc far from under it, so that says something only at a rim.
    Ints found = truncated(normal.w) << 3 * CURVATURE;
    Mask at_rim = (bin_of(found, BORDER) >= BINS / 2) | (bin_of(found, CURVATURE) >= BINS - 2);
    found |= (at_rim ? truncated(lesser(aside * 4.f, floats(BINS - 1.f))) : ints(0)) << 3 * SIDEWAYS;
    // Past the end of what the good views saw, the surface may turn at once.
    Mask judged = aside < (sampling.closed ? floats(INFINITY) : bin_of(found, BORDER) == BINS - 1 ? floats(.5f) : floats(1.f));
    if (sampling.pixels && sampling.closed) {
      // One side leaves the pose some play, and a whole template has no edges to take it up. That shows at its creases.
      Ints to_steps = gather(sampling.edge_distances, greater(load(sampling.pixels, i), ints(0)));
      Mask near_step = (to_steps < 0) | (lesser(bin_of(to_steps, EDGE_ACROSS), bin_of(to_steps, EDGE_DOWN)) < EDGE_REACH - 1);
      judged &= !(near_step & ((bin_of(found, CURVATURE) > 1) | (aside >= 1.f)));
    } else if (sampling.pixels) {
      cell = load(sampling.pixels, i);
      Floats cosine = dot(xyz(normal), towards_eye(sampling.view, point));
      // Depth that comes in steps errs alike over a whole terrace, and those are wide only where a face is seen head-on.
      Ints incidence = truncated(clamped(cosine * (float)BINS - 1.f, floats(0.f), floats(BINS - 2.f)));
      found |= cosine > HEAD_ON ? ints(BINS - 1) : incidence;
      // Amid a face of the template a small step is no edge: a scratch must not excuse itself.
      Ints to_steps = gather(sampling.edge_distances, greater(cell, ints(0)));
      judged &= to_steps >= 0;
      to_steps = greater(to_steps, ints(0));
      Ints to_cliffs = to_steps & 63 << 3 * CURVATURE;
      found |= at_rim ? to_steps - to_cliffs : to_cliffs >> 3 * (CURVATURE - EDGE_ACROSS) | (to_steps & 7 << 3 * FOOT);
      Mask sunken = load(distances, i) < -sampling.view.pixel_mm;  // the floor of a scratch is no wall's foot
      found = sunken ? (found & ~(7 << 3 * FOOT)) | EDGE_REACH << 3 * FOOT : found;
      // Where both the scan and the template end, a point may lie on a wall that no good scan showed.
      // Further in, the step is the scan's own: a chip must not excuse itself.
      Mask at_step = (bin_of(found, EDGE_ACROSS) == 0) | (bin_of(found, EDGE_DOWN) == 0);
      Mask at_end = (bin_of(found, BORDER) >= BINS - 2) | (bin_of(found, CURVATURE) >= BINS - 2);
      // So may one whose ray passes beside the template's face, and not through it.
      Floats sideways_mm = magnitude(load(distances, i)) * root(greater(1.f - cosine * cosine, floats(0.f)));
      Mask through_face = sideways_mm < cosine * floats(BINS - bin_of(found, BORDER)) * sampling.view.pixel_mm;
      Mask glimpsed = bin_of(found, SUPPORT) == BINS - 1;  // the good views left too few points there to know its shape
      judged = judged & (cosine > 1.f / BINS) & !(at_step & at_end) & through_face & !glimpsed;
    }
    for (int box = 0; box < sampling.ignored_count; ++box) {
      Vecs inside = transformed(sampling.ignored + 3 * box, point);
      judged &= greater(greater(squared(inside.x), squared(inside.y)), squared(inside.z)) > 1.f;
    }
    store(bins + i.first, found, i.live), store(patches + i.first, patch, i.live);
    store(cells + i.first, judged ? cell : ints(-1), i.live);
  });
}

struct Binned {
  const int* bins;
  const int* patches;
  const int* cells;
  int cell_count;
};

constexpr int BIAS_SUMS = 2 * EDGE_REACH * 2;  // by axis and distance: a sum and a count
constexpr int BIAS_QUANTA = 32;                // to the noise

// A sensor lifts the rims that fall away to one side, and lowers those that fall to the other. This takes the mean of
// that off the distances along the axis before, and sums it along this one. So it runs for axis 0, 1 and 2.
ITEM_KERNEL unbias_rims(int count, const int* bins, const int* cells, int axis, float noise_mm, float most_mm, int* sums,
                        float* distances) {
  for_each_lane(count, [=](Lanes i) {
    Ints bin = load(bins, i), falls = load(cells, i) >= 0 ? bin >> 3 * FEATURES : ints(0);
    if (!any_nearby(falls != 0)) return;
    Floats distance_mm = load(distances, i);
    for (int each = greater(axis - 1, 0); each <= lesser(axis, 1); ++each) {
      Ints fall = falls >> 2 * each & 3;
      Mask on_rim = fall != (int)NO_FALL;
      Ints row = on_rim ? 2 * (each * EDGE_REACH + bin_of(bin, EDGE_ACROSS + each)) : ints(0);
      Floats unit_mm = fall == (int)BEFORE ? floats(noise_mm / BIAS_QUANTA) : floats(-noise_mm / BIAS_QUANTA);
      if (each < axis) {
        Floats bias_mm = unit_mm * floats(gather(sums, row)) / floats(gather(sums + 1, row) + BINS);
        Floats left_mm = distance_mm - bias_mm, doubt_mm = magnitude(bias_mm) / 3.f;  // no rim has just the mean
        distance_mm = on_rim ? left_mm - clamped(left_mm, -doubt_mm, doubt_mm) : distance_mm;
        store(distances + i.first, distance_mm, on_rim);
      } else {
        atomic_add(sums, row, truncated(clamped(distance_mm, floats(-most_mm), floats(most_mm)) / unit_mm), on_rim);
        atomic_add(sums + 1, row, ints(1), on_rim);
      }
    }
  });
}

struct Noise {
  const float* tables;
  const float* places;  // a row for each patch: how much more good parts vary there
  float usual_mm;
  float gain;         // how much noisier than the good scans this one is
  float clip;         // in σ: bounds what one false point can add
  float excess_from;  // in σ
};

INLINE Vec3<Ints> table_rows(Ints bins) {
  constexpr int LAST = TABLE_ROWS - 1;
  return {bins & LAST, TABLE_ROWS + (bins >> 9 & LAST), 2 * TABLE_ROWS + (bins >> 18 & LAST)};
}

// Adds each point's clipped distance over its σ to its cell, weighted by 1/σ. If they lie `apart`, no two share a cell.
ITEM_KERNEL tally_points(int count, const float* distances, Binned points, int apart, Noise noise, int* tallies, float* sigmas) {
  for_each_lane(count, [=](Lanes i) {
    auto factor = [&](const float* table, Ints row) { return gather(table + POINT, row * (int)FILTERS); };
    Vec3<Ints> rows = table_rows(load(points.bins, i));
    Floats sigma_mm = factor(noise.tables, rows.x) * factor(noise.tables, rows.y) * factor(noise.tables, rows.z) *
                      factor(noise.places, load(points.patches, i)) * noise.gain;
    store(sigmas + i.first, sigma_mm, i.live);
    Floats z = clamped(load(distances, i) / sigma_mm, floats(-noise.clip), floats(noise.clip));
    Floats weight = lesser(noise.usual_mm * noise.gain / sigma_mm, floats(4.f)), excess = magnitude(z) - noise.excess_from;
    Ints cell = load(points.cells, i);
    auto add = [&](int channel, Floats value, Mask mask) {
      if (!any_nearby(mask)) return;
      if (apart) scatter(tallies + channel * points.cell_count, cell, truncated(value * QUANTA), mask);
      else atomic_add(tallies + channel * points.cell_count, cell, truncated(value * QUANTA), mask);
    };
    Mask judged = i.live & (cell >= 0);
    add(WEIGHTED_SUM, weight * z, judged), add(WEIGHT, weight * weight + 1.f / QUANTA, judged);
    add(EXCESS_SUM, excess, judged & (excess > 0.f));
  });
}

// False points gather at glints and walls, so a pixel's clip falls with each neighbour that was not judged, unless three
// others deviate as well. `width` is 0 where the cells are no sensor's own pixels.
ITEM_KERNEL tallies_to_sums(int count, const int* tallies, int width, Noise noise, float* sums) {
  for_each_lane(count, [=](Lanes i) {
    auto tally = [&](int channel) { return floats(load(tallies + channel * count + i.first, i.live)) / QUANTA; };
    Floats weight = tally(WEIGHT), clip = floats(INFINITY);
    if (width && any_nearby(tally(EXCESS_SUM) > 1.f))
      with_stencil(i, count, width, 1, [&](auto at) {
        Floats gaps = floats(0.f), deviating = gaps;
        for (int n = 0; n < 9; ++n) {
          auto near = [&](int channel) { return float_bits(at((const float*)tallies + channel * count, n % 3 - 1, n / 3 - 1)); };
          gaps += near(WEIGHT) == 0 ? floats(1.f) : floats(0.f);
          deviating += near(EXCESS_SUM) > (int)QUANTA ? floats(1.f) : floats(0.f);
        }
        clip = (gaps > 0.f) & (deviating < 4.f) & (tally(EXCESS_SUM) > 1.f) ? (noise.clip + (noise.excess_from + 1.f) * gaps) / (1.f + gaps) : clip;
      });
    Floats most = clip * root(weight + 1e-9f);
    store(sums + WEIGHTED_SUM * count + i.first, clamped(tally(WEIGHTED_SUM), -most, most), i.live);
    store(sums + WEIGHT * count + i.first, weight, i.live);
    store(sums + EXCESS_SUM * count + i.first, lesser(tally(EXCESS_SUM), clip - noise.excess_from), i.live);
  });
}

// One level of the à trous blur: the taps 1, 2, 1 both ways, `stride` pixels apart.
ITEM_KERNEL blur_pixels(int count, const float* sums, int width, int stride, int channels, float* blurred) {
  for_each_lane(count, [=](Lanes i) {
    with_stencil(i, count, width, stride, [&](auto at) {
      for (int channel = 0; channel < channels; ++channel) {
        auto row = [&](int down) {
          const float* image = sums + channel * count;
          return at(image, -stride, down) + 2.f * at(image, 0, down) + at(image, stride, down);
        };
        store(blurred + channel * count + i.first, (row(-stride) + 2.f * row(0) + row(stride)) * (1.f / 16), i.live);
      }
    });
  });
}

// The same on patches, each with a ring of others. `rings` has every patch's first neighbour, then every second one.
ITEM_KERNEL blur_patches(int count, const float* sums, const int* rings, int channels, float* blurred) {
  for_each_lane(count, [=](Lanes i) {
    for (int channel = 0; channel < channels; ++channel) {
      Floats sum = 2.f * load(sums + channel * count + i.first, i.live);
      for (int n = 0; n < PATCH_NEIGHBOURS; ++n)
        sum += gather(sums + channel * count, load(rings + n * count + i.first, i.live));
      store(blurred + channel * count + i.first, sum * (1.f / (PATCH_NEIGHBOURS + 2)), i.live);
    }
  });
}

// Each filter is a level's weighted sum, less what a wider level's mean explains, over its standard deviation.
// Patches have no lines, and take the excess of a wider level in their place. `width` is 0 for them.
ITEM_KERNEL filter_cells(int count, const float* levels, int width, float* responses) {
  for_each_lane(count, [=](Lanes i) {
    auto sum = [&](int level, int channel) { return load(levels + (level * CHANNELS + channel) * count + i.first, i.live); };
    auto mean = [&](int level) { return sum(level, WEIGHTED_SUM) / (sum(level, WEIGHT) + 1e-9f); };
    auto contrast = [&](Floats weighted, Floats weight, Floats mean) {
      return magnitude(weighted - weight * mean) / root(weight + 1e-9f);
    };
    Mask held = sum(0, WEIGHT) > 0.f;  // most of a view's pixels have no point near them
    auto put = [&](int filter, Floats response) {
      store(responses + filter * count + i.first, held ? response : floats(0.f), i.live);
    };
    if (!any_nearby(held)) {
      for (int filter = FINE; filter < FILTERS; ++filter) put(filter, floats(0.f));
      return;
    }
    auto band = [&](int level, Floats mean) { return contrast(sum(level, WEIGHTED_SUM), sum(level, WEIGHT), mean); };
    put(FINE, band(0, mean(2))), put(SMALL, band(1, mean(3))), put(MEDIUM, band(2, mean(3)));
    put(LARGE, band(3, mean(4))), put(BROAD, band(3, floats(0.f))), put(EXCESS, sum(0, EXCESS_SUM));
    if (!width) return put(LINES, sum(1, EXCESS_SUM));
    with_stencil(i, count, width, 8, [&](auto at) {
      Floats strongest = floats(0.f), around = mean(3);
#pragma unroll
      for (int line = 0; line < 8; ++line) {  // the steps (2, 0), (2, 1), (2, 2), (1, 2), (0, 2) and so on
        int across = clamped(4 - line, -2, 2), down = lesser(lesser(line, 8 - line), 2);
        Floats weighted = floats(0.f), weight = floats(0.f);
        for (int tap = -4; tap <= 4; ++tap)
          weighted += at(levels, tap * across, tap * down), weight += at(levels + count, tap * across, tap * down);
        strongest = greater(strongest, contrast(weighted, weight, around));
      }
      put(LINES, strongest);
    });
  });
}

constexpr int LARGEST_BATCH = 256;

// Of values from 0 up, which sort as their bits do. NaN is left out.
GROUP_KERNEL find_largest(int batches, const float* values, int count, float* largest) {
  for_each_group(batches, [=](int batch) {
    Floats own = floats(0.f);
    for (int first = batch * LARGEST_BATCH, end = lesser(first + LARGEST_BATCH, count); first < end; first += LANES)
      own = greater(load(values + first, first_lanes(end - first)), own);
    float most = max_lanes(own);
    if (first_lane()) atomic_max((int*)largest, float_bits(most));
  });
}

// A point's score is the largest response at its cell over that filter's spread, and NaN if it was not judged.
ITEM_KERNEL score_points(int count, Binned points, const float* responses, Noise noise, float scale, float* scores) {
  static_assert(FILTERS == 8, "a row of a table is read as two points");
  for_each_lane(count, [=](Lanes i) {
    Ints cell = load(points.cells, i), patch = load(points.patches, i);
    if (!any_nearby(cell >= 0)) return store(scores + i.first, floats(NAN), i.live);
    Vec3<Ints> rows = table_rows(load(points.bins, i));
    const Point *tables = (const Point*)noise.tables, *places = (const Point*)noise.places;
    Floats score = floats(0.f);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Points a = gather(tables + half, 2 * rows.x), b = gather(tables + half, 2 * rows.y);
      Points c = gather(tables + half, 2 * rows.z), d = gather(places + half, 2 * patch);
      auto weigh = [&](int filter, Floats spread) {
        Floats response = gather(responses + (4 * half + filter) * points.cell_count, greater(cell, ints(0)));
        score = greater(score, response / spread);
      };
      if (half) weigh(0, a.x * b.x * c.x * d.x);  // the first of all is the points' own noise
      weigh(1, a.y * b.y * c.y * d.y), weigh(2, a.z * b.z * c.z * d.z), weigh(3, a.w * b.w * c.w * d.w);
    }
    store(scores + i.first, cell < 0 ? floats(NAN) : score * scale, i.live);
  });
}
