// Calipers that find edges, and probes that read heights. They work in the plan: the part seen from above, z up.
#include "grid.h"
#include "view.h"

constexpr int CALIPERS = 64;  // in a row: around one feature, or along one side of the part. Probes have such rows too

// A row of the calipers' table. It crosses an edge where the drawing has it.
enum CaliperColumn {
  CALIPER_X,
  CALIPER_Y,
  CALIPER_LEVEL,  // the height of the material at the edge
  CALIPER_CUT,    // what lies above this height is material
  CALIPER_OUT_X,  // a unit vector away from the material
  CALIPER_OUT_Y,
  CALIPER_REACH,   // how far to search, either way
  CALIPER_RADIUS,  // of the outline here: negative where it curves around a hole, and 0 where it is straight
  CALIPER_COLUMNS
};

// A row of the fits' table: how an outline differs from the drawing's.
enum FitColumn {
  FIT_X,
  FIT_Y,
  FIT_GROWTH,   // how far the material has spread outwards, all round
  FIT_STRETCH,  // and how much further at the two ends of a slot
  FIT_SUPPORT,  // the share of the calipers whose edge lies on the outline
  FIT_RMS,
  FIT_COLUMNS
};

struct PlanView {
  View view;             // from the plan
  float unproject[16];   // the inverse of its matrix
  const float* heights;  // as measured
};

struct PlanCloud {
  Grid grid;
  float to_plan[12];
  float from_plan[12];
  float spacing_mm;
};

constexpr Point NO_EDGE = {NAN, NAN, NAN, 0.f};

template <class T>
INLINE Vec3<T> moved(const float* rows, Vec3<T> p) {
  return {dot(xyz(rows), p) + rows[3], dot(xyz(rows + 4), p) + rows[7], dot(xyz(rows + 8), p) + rows[11]};
}

// The surface in the pixel that shows this place. NaN without data.
INLINE Vec surface_at(const PlanView& plan, Vec place) {
  Pixel<float> at = projected(plan.view.rows, place);
  bool inside = at.column >= 0.f && at.column < plan.view.width && at.row >= 0.f && at.row < plan.view.height;
  float height = inside ? plan.heights[(int)at.row * plan.view.width + (int)at.column] : 0.f;
  return height == 0.f ? xyz(NO_EDGE) : unprojected(plan.unproject, at.column, at.row, height);
}

// Walks to the nearest end of the material, then counts the samples of material around it, which places a ragged
// edge without bias. No data is no material: a shadow falls on the low side of an edge, and a hole may be all shadow.
ITEM_KERNEL find_edges_in_view(int count, const float* calipers, PlanView plan, Point* edges) {
  constexpr int WINDOW = 6;  // samples on either side, four to a pixel
  for_each_item(count, [=](int i) {
    const float* caliper = calipers + i * CALIPER_COLUMNS;
    Vec start = xyz(caliper), out = {caliper[CALIPER_OUT_X], caliper[CALIPER_OUT_Y], 0.f};
    float pixel = plan.view.pixel_mm, step = pixel / 4, cut = caliper[CALIPER_CUT];
    auto surface = [&](float at) { return surface_at(plan, start + out * at); };

    bool began_inside = surface(0.f).z > cut;
    float stride = began_inside ? pixel : -pixel, at = stride;
    for (; magnitude(at) < caliper[CALIPER_REACH] && (surface(at).z > cut) == began_inside; at += stride) {
    }
    edges[i] = NO_EDGE;
    if (!(magnitude(at) < caliper[CALIPER_REACH])) return;

    // Each caliper samples at its own phase, so that the rounding averages out along the edge.
    float first = at - stride / 2 + step * (i % 8 / 8.f - 7 / 16.f - WINDOW), edge = first;
    Vec last = xyz(NO_EDGE), next = last;
    for (int sample = 0; sample < 2 * WINDOW; ++sample) {
      Vec point = surface(first + (sample + .5f) * step);
      if (point.z > cut) edge += step, last = point, next = xyz(NO_EDGE);
      else if (next.z != next.z) next = point;
    }

    // The edge is on this ray: at the top where it hides what is beyond, and on the wall where that faces the sensor.
    Vec found = start + out * edge, sight = towards_eye(plan.view, found);
    bool wall_in_view = dot(sight, out) > 0.f;
    float top = greater(surface(edge - 1.5f * pixel).z, last.z);
    found = found + sight * (((wall_in_view ? last.z : top) - found.z) / sight.z);
    bool next_on_wall = next.z > cut - .8f * (start.z - cut) && dot(next - last, out) > -pixel / 2;
    if (wall_in_view && next_on_wall) found = found + out * lesser(dot(next - found, out), 0.f);
    edges[i] = with_w(found, 0.f);
  });
}

// Calls visit(points in the plan, live) for at least the points within `radius` of a place in the plan.
template <class Visit>
INLINE void visit_near(const PlanCloud& plan, Vec place, float radius, Visit visit) {
  visit_runs(plan.grid, moved(plan.from_plan, place), radius, [&](int first, int last) {
    for (int j = first; j < last; j += LANES) {
      Mask live = first_lanes(last - j);
      visit(moved(plan.to_plan, load_columns(plan.grid.columns, plan.grid.count, j, live)), live);
    }
    return false;
  });
}

INLINE uint64_t bits_of_lanes(Ints bits) {
  return (uint32_t)reduce_lanes(bits, [](auto a, auto b) { return a | b; });
}

// In a strip along the caliper, the edge is at the points of its wall. Without any, it lies beyond the last point of
// the top by the usual gap between a line and the last point before it, which is measured on lines within the top.
GROUP_KERNEL find_edges_in_cloud(int count, const float* calipers, PlanCloud plan, Point* edges) {
  constexpr int BINS = 64, LINES = 4;
  for_each_group(count, [=](int i) {
    const float* caliper = calipers + i * CALIPER_COLUMNS;
    const Floats none = floats(0.f);
    Vec start = xyz(caliper), out = {caliper[CALIPER_OUT_X], caliper[CALIPER_OUT_Y], 0.f};
    float spacing = plan.spacing_mm, cut = caliper[CALIPER_CUT], depth = start.z - cut;
    float reach = lesser(caliper[CALIPER_REACH] + 4 * spacing, spacing * (BINS / 2 - 1));
    auto visit_strip = [&](float middle, float length, float level, float thickness, auto visit) {
      Vec centre = vec3(start.x, start.y, level) + out * middle;
      float radius = sqrtf(squared(length) + squared(thickness) + squared(spacing));
      visit_near(plan, centre, radius, [&](Vecs point, Mask live) {
        Floats at = dot(point - start, out), aside = cross(out, point - start).z;
        Mask within = live & (point.z > cut) & (magnitude(aside) < spacing) & (magnitude(at - middle) < length);
        visit(point, at, aside, within);
      });
    };

    // The material ends at a bin with four empty ones after it. That is usually near, so a short strip is tried first.
    int end = -1;
    Floats highest = floats(cut);
    for (int wide = 0; wide < 2 && end < 0; ++wide) {
      float middle = wide ? 0.f : 2 * spacing, length = wide ? reach : 5 * spacing;
      Ints inner = ints(0), outer = ints(0);  // a bit for each bin
      visit_strip(middle, length, start.z, wide ? depth : spacing, [&](Vecs point, Floats at, Floats, Mask within) {
        Ints bin = truncated(within ? at / spacing + (float)(BINS / 2) : none);
        Ints bit = within ? ints(1) << (bin & 31) : ints(0);
        inner |= bin < 32 ? bit : ints(0), outer |= bin < 32 ? ints(0) : bit;
        highest = within ? greater(highest, point.z) : highest;
      });
      uint64_t filled = bits_of_lanes(inner) | bits_of_lanes(outer) << 32;
      for (int bin = 0; bin < BINS / 2 + (middle + length) / spacing - 4.5f; ++bin)
        if ((filled >> bin & 31) == 1 && magnitude(bin - BINS / 2) < magnitude(end - BINS / 2)) end = bin;
    }
    if (first_lane()) edges[i] = NO_EDGE;
    if (end < 0) return;

    float level = lesser(max_lanes(highest), start.z + depth) - spacing, near = (end - BINS / 2) * spacing;
    Floats farthest = floats(-INFINITY);
    Vecs outermost{none, none, none}, wall = outermost;
    highest = floats(cut);
    visit_strip(near, 1.5f * spacing, level, 2 * spacing, [&](Vecs point, Floats at, Floats, Mask within) {
      Mask farther = within & (at > farthest);
      highest = within ? greater(highest, point.z) : highest;
      farthest = farther ? at : farthest, outermost = choose(farther, point, outermost);
    });
    float edge = max_lanes(farthest), top = max_lanes(highest), radius = caliper[CALIPER_RADIUS];
    if (edge == -INFINITY) return;
    Mask is_last = lane() == min_lanes(farthest == edge ? lane() : ints(LANES));
    Vec last = sum_components(choose(is_last, outermost, {none, none, none}));

    Floats gaps[LINES], on_walls = none;
    for (Floats& each : gaps) each = floats(2 * spacing);
    visit_strip(edge - 2 * spacing, 2.5f * spacing, top - spacing, 2 * spacing,
                [&](Vecs point, Floats at, Floats aside, Mask within) {
                  Floats sag = radius != 0.f ? squared(aside) / (2 * radius) : none;
                  Mask on_wall = within & (at > edge - spacing) & (point.z < top - lesser(depth, spacing) / 2);
                  wall = choose(on_wall, wall + point + out * sag, wall), on_walls += on_wall ? floats(1.f) : none;
                  for (int line = 0; line < LINES; ++line) {
                    Floats before = edge - (.5f + .53f * (line + i % 8 / 8.f)) * spacing - at;
                    gaps[line] = within & (before > 0.f) ? lesser(gaps[line], before) : gaps[line];
                  }
                });
    float walls = sum_lanes(on_walls), gap = 0.f;
    for (Floats each : gaps) gap += min_lanes(each) / LINES;
    Vec found = walls > 0.f ? sum_components(wall) * (1.f / walls) : last + out * gap;
    if (walls > 0.f && radius != 0.f) found = found - out * (squared(cross(out, found - start).z) / (2 * radius));
    if (first_lane()) edges[i] = with_w(found, 0.f);
  });
}

// Solves the normal equations of four unknowns. The fifth column is their right-hand side, and then the solution.
INLINE void solve_in_place(float (&rows)[4][5]) {
  for (int pivot = 0; pivot < 4; ++pivot)
    for (int row = 0; row < 4; ++row) {
      float factor = row == pivot ? 0.f : rows[row][pivot] / rows[pivot][pivot];
      for (int column = 0; column < 5; ++column) rows[row][column] -= factor * rows[pivot][column];
    }
  for (int row = 0; row < 4; ++row) rows[row][4] /= rows[row][row];
}

// Moves and grows each feature's outline onto its edges, with weights that narrow from step to step.
// A feature's `forms` are its long axis, or (0, 0) if it is round, and then how far an edge may lie off its outline.
GROUP_KERNEL fit_outlines(int count, const float* calipers, const Point* edges, const Point* forms, float* fits) {
  constexpr int STEPS = 7;
  for_each_group(count, [=](int feature) {
    const Floats none = floats(0.f), one = floats(1.f);
    float fit[4] = {}, support = 0.f, squares = 0.f;
    Point form = forms[feature];
    Vec axis = {form.x, form.y, 0.f};
    for (int step = 0; step < STEPS; ++step) {
      float width = form.z * greater(16 >> step, 1), rows[4][5];
      Floats sums[4][5] = {}, supports = none, misses = none;
      for (int first = feature * CALIPERS; first < (feature + 1) * CALIPERS; first += LANES) {
        auto caliper = [&](int column) { return gather(calipers + column, (lane() + first) * (int)CALIPER_COLUMNS); };
        Points edge = load(edges, lanes_from(first, first + LANES));
        Vecs out = {caliper(CALIPER_OUT_X), caliper(CALIPER_OUT_Y), none};
        Floats radius = caliper(CALIPER_RADIUS), end = dot(out, axis) > .1f ? one : dot(out, axis) < -.1f ? -one : none;
        Vecs offset = {edge.x - caliper(CALIPER_X) - fit[0], edge.y - caliper(CALIPER_Y) - fit[1], none};
        offset = offset + out * radius - axis * (end * fit[3]);
        out = choose(radius != 0.f, offset * ((radius > 0.f ? one : -one) / root(norm2(offset) + 1e-12f)), out);
        Floats miss = dot(offset, out) - radius - fit[2], weight = 1.f - squared(squared(miss / width));
        Mask near = magnitude(miss) < width;
        Floats terms[5] = {out.x, out.y, one, end * dot(out, axis), miss};
        for (int row = 0; row < 4; ++row)
          for (int column = row; column < 5; ++column) sums[row][column] += near ? weight * terms[row] * terms[column] : none;
        supports += near ? one : none, misses += near ? squared(miss) : none;
      }
#pragma unroll
      for (int row = 0; row < 4; ++row)
#pragma unroll
        for (int column = 0; column < 5; ++column)
          rows[row][column] = column < row ? rows[column][row] : sum_lanes(sums[row][column]) + 1e-3f * (row == column);
      support = sum_lanes(supports), squares = sum_lanes(misses);
      solve_in_place(rows);
      for (int row = 0; row < 4; ++row) fit[row] += rows[row][4];
    }
    if (!first_lane()) return;
    float* row = fits + feature * FIT_COLUMNS;
    for (int column = 0; column < 4; ++column) row[column] = fit[column];
    row[FIT_SUPPORT] = support / CALIPERS, row[FIT_RMS] = sqrtf(squares / greater(support, 1.f));
  });
}

// A probe is a place and a reach, which is negative to look from below. The first rows of probes are two for each
// feature, and follow it to where its outline was found.
INLINE Vec probe_place(int i, const Point* probes, const float* fits, int features) {
  const float* fit = fits + i / (2 * CALIPERS) * FIT_COLUMNS;
  bool follows = i < 2 * CALIPERS * features && fit[FIT_SUPPORT] > .5f;
  return xyz(probes[i]) + (follows ? vec3(fit[FIT_X], fit[FIT_Y], 0.f) : vec3(0.f, 0.f, 0.f));
}

// How far the surface stands above each probe, or NaN. A second look takes out the parallax of the first.
ITEM_KERNEL probe_view(int count, const Point* probes, const float* fits, int features, PlanView plan, float* rises) {
  for_each_item(count, [=](int i) {
    Vec place = probe_place(i, probes, fits, features), point = surface_at(plan, place);
    if (magnitude(point.z - place.z) > plan.view.pixel_mm) {
      Vec again = surface_at(plan, vec3(place.x, place.y, point.z));
      if (magnitude(again.z - point.z) < plan.view.pixel_mm) point = again;
    }
    rises[i] = probes[i].w > 0.f ? point.z - place.z : NAN;
  });
}

// The same, from the nearest layer of points in a thin column.
GROUP_KERNEL probe_cloud(int count, const Point* probes, const float* fits, int features, PlanCloud plan, float* rises) {
  for_each_group(count, [=](int i) {
    Vec place = probe_place(i, probes, fits, features);
    float up = probes[i].w > 0.f ? 1.f : -1.f, outermost = -INFINITY;
    auto visit_column = [&](float rise, float reach, auto visit) {
      float radius = sqrtf(squared(reach) + squared(plan.spacing_mm));
      visit_near(plan, place + vec3(0.f, 0.f, rise * up), radius, [&](Vecs point, Mask live) {
        Vecs offset = point - place;
        Mask beside = squared(offset.x) + squared(offset.y) < squared(plan.spacing_mm);
        visit(offset.z * up, Mask(live & beside & (magnitude(offset.z * up - rise) < reach)));
      });
    };
    Floats highest = floats(-INFINITY), sums = floats(0.f), counts = floats(0.f);
    for (float reach = plan.spacing_mm; outermost == -INFINITY && reach < 2 * magnitude(probes[i].w); reach *= 2) {
      visit_column(0.f, reach, [&](Floats rise, Mask within) { highest = within ? greater(highest, rise) : highest; });
      outermost = max_lanes(highest);
    }
    if (outermost > -INFINITY)
      visit_column(outermost, plan.spacing_mm, [&](Floats rise, Mask within) {
        sums += within ? rise : floats(0.f), counts += within ? floats(1.f) : floats(0.f);
      });
    float sum = sum_lanes(sums), points = sum_lanes(counts);
    if (first_lane()) rises[i] = points > 0.f ? up * sum / points : NAN;
  });
}
