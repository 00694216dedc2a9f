// Iterative closest points for many poses at once. An exact step is match_surfels, sum_alignment, then step_poses.
// refine_coarsely takes all the steps of a coarse round, and select_poses ends a round of either kind.
#include "deformation.h"
#include "template.h"

constexpr int UNKNOWNS = 6;  // a turn and a shift
constexpr int SUMS = 28;     // the upper triangle of the normal equations with their right side, then the cost
constexpr int PRODUCTS = SUMS - 1;

constexpr int MATCH_BATCH = 32;
constexpr int EDGE_EVERY = 4;  // one sampled point in so many is on an edge: enough to hold a plate in its plane
constexpr int FACE_DOWN = 4;   // the cost of a pose that shows the template from behind, in which a flat scan fits too

INLINE Ints matched(const Surfels& surfels, Mask live, Mask on_edge, Vecs point, Candidates& found) {
  Ints match = ints(NO_SURFEL);
  Mask lost = live;
#pragma unroll 1
  for (int wide = 0; wide < 2 && count_lanes(lost); ++wide) {  // nearly every point has a surfel well within a radius
    float reach_mm = wide ? surfels.radius_mm : .6f * surfels.radius_mm;
    Ints best = best_surfels(surfels, lost, on_edge, point, point, reach_mm, found);
    Vecs centre = xyz(gather_surfels(surfels, surfels.grid.columns, best == NO_SURFEL ? ints(0) : best));
    match = lost ? best : match;
    lost &= (best == NO_SURFEL) | (norm2(point - centre) > squared(reach_mm));
  }
  Mask none = match == NO_SURFEL;
  if (count_lanes(lost)) {  // off the surface: a far match, or else the field, says roughly where its foot is
    Ints layer = on_edge ? ints(cell_count(surfels.field_cells)) : ints(0);
    Ints coarse = none ? gather(surfels.field, cells_of(surfels.field_cells, point) + layer) : match;
    Vecs centre = xyz(gather(surfels.grid.points, coarse)), normal = xyz(gather(surfels.normals, coarse));
    Vecs along = point - centre - normal * dot(point - centre, normal);
    Vecs foot = centre + along * lesser(surfels.field_radius_mm / root(norm2(along) + 1e-20f), floats(1.f));
    Ints near_foot = best_surfels(surfels, lost, on_edge, point, foot, 2 * surfels.radius_mm, found);
    match = lost ? (near_foot == NO_SURFEL ? coarse : near_foot) : match;
  }
  return live ? match : ints(0);
}

// Two samples in random order as one, any number of whose first points has its share of edges. Their `w` is -1.
ITEM_KERNEL mix_sample(int room, const Point* faces, Count face_count, const Point* edges, Count edge_count,
                       Point* sample, int* sample_count) {
  for_each_item(room, [=](int i) {
    int mixed = lesser<int>(edge_count, face_count / (EDGE_EVERY - 1)), count = face_count + mixed;
    if (i == 0) *sample_count = count;
    if (i >= count) return;
    bool on_edge = i < mixed * EDGE_EVERY && i % EDGE_EVERY == 0;
    sample[i] = on_edge ? with_w(xyz(edges[i / EDGE_EVERY]), -1.f) : faces[i - lesser(i / EDGE_EVERY + 1, mixed)];
  });
}

// One match for each pose and point, in that order. Null `poses` leaves the points where they are.
// A point whose `w` is negative lies on an occluding edge, and matches the template's edges.
// `anchors` holds where each was when it was last matched, as three columns. Within `slack_mm` of that it keeps its match.
GROUP_KERNEL match_surfels(int batches, const Point* points, Count point_count, const Point* poses, Count pose_count,
                           Surfels surfels, float slack_mm, float* anchors, int* matches) {
  for_each_group<Candidates>(batches, [=](int batch, Candidates& found) {
    int per_pose = (point_count.most + MATCH_BATCH - 1) / MATCH_BATCH, pose = batch / per_pose;
    int column = pose_count.most * point_count.most, first = batch % per_pose * MATCH_BATCH;
    if (pose >= pose_count) return;
    for (int i = first, end = lesser<int>(first + MATCH_BATCH, point_count); i < end; i += LANES) {
      Lanes own = lanes_from(i, end);
      Points given = load(points, own);
      Vecs point = poses ? transformed(poses + 3 * pose, xyz(given)) : xyz(given);
      int row = pose * point_count.most + i;
      Mask stale = own.live;
      if (slack_mm > 0.f) stale &= norm2(point - load_columns(anchors, column, row, stale)) > squared(slack_mm);
      if (!count_lanes(stale)) continue;
      store(matches + row, matched(surfels, stale, given.w < 0.f, point, found), stale);
      store(anchors + row, point.x, stale), store(anchors + column + row, point.y, stale);
      store(anchors + 2 * column + row, point.z, stale);
    }
  });
}

struct Fitting {
  const Point* points;
  Count point_count;
  const Point* eye;  // in the points' frame, if they are of one side
  float front[3];    // the template's mean normal
  float size_mm;
  float damping;
};

struct Sums {
  float values[SUMS + LANES];
};

// Sums one pose's point-to-disc equations over a range of points. Null `matches` takes them from the field.
// Points much farther than `tolerance_mm` lose their weight (Geman-McClure), and each costs at most 1.
INLINE void sum_equations(const Fitting& fitting, int first, int last, const Point* pose, const int* matches,
                          const Surfels& surfels, float tolerance_mm, float* sums) {
  Floats totals[SUMS] = {};
  for (int j = first; j < last; j += LANES) {
    Mask live = first_lanes(last - j);
    Points given = load(fitting.points, lanes_from(j, last));
    Vecs point = transformed(pose, xyz(given));
    Ints layer = given.w < 0.f ? ints(cell_count(surfels.field_cells)) : ints(0);
    Ints match = matches ? load(matches + j, live) : gather(surfels.field, cells_of(surfels.field_cells, point) + layer);
    Vecs normal = xyz(gather(surfels.normals, match));
    Floats radius = floats(matches ? surfels.radius_mm : surfels.field_radius_mm);
    DiscOffset offset = offset_from_disc(point, xyz(gather(surfels.grid.points, match)), normal, radius);
    Floats distance2 = norm2(offset.shortest), distance = root(distance2);
    Mask beyond = offset.reach > radius;
    Vecs away = choose(beyond, offset.shortest * (1.f / (distance + 1e-20f)), normal);
    Vecs turn = cross(point * (1.f / fitting.size_mm), away);
    Floats nearness = squared(tolerance_mm) / (squared(tolerance_mm) + distance2);
    Floats weight = live ? squared(nearness) : floats(0.f);
    Floats row[UNKNOWNS + 1] = {turn.x, turn.y, turn.z, away.x, away.y, away.z, beyond ? distance : offset.height};
    int sum = 0;
#pragma unroll
    for (int a = 0; a < UNKNOWNS; ++a)
#pragma unroll
      for (int b = a; b <= UNKNOWNS; ++b) totals[sum++] += weight * row[a] * row[b];
    totals[PRODUCTS] += live ? 1.f - nearness : floats(0.f);
  }
#pragma unroll
  for (int sum = 0; sum < SUMS; ++sum) {
    float total = sum_lanes(totals[sum]);
    if (first_lane()) sums[sum] = total;
  }
}

// Solves the equations and moves the pose. Returns the mean cost from before the move.
INLINE float move_pose(const Fitting& fitting, const float* sums, Point* rows) {
  float m[UNKNOWNS][UNKNOWNS + 1], step[UNKNOWNS], size_mm = fitting.size_mm;
  int sum = 0;
#pragma unroll
  for (int a = 0; a < UNKNOWNS; ++a)
#pragma unroll
    for (int b = a; b <= UNKNOWNS; ++b) m[a][b] = sums[sum++];
  // Damping holds still what the surface leaves free, such as a cylinder's spin.
  float stiffness = fitting.damping * (m[3][3] + m[4][4] + m[5][5]) + 1e-12f;
#pragma unroll
  for (int a = 0; a < UNKNOWNS; ++a) {
    m[a][a] = 1.f / (greater(m[a][a], 0.f) + stiffness);
#pragma unroll
    for (int b = 0; b < UNKNOWNS; ++b)  // fixed bounds keep the matrix in registers
#pragma unroll
      for (int c = 0; c <= UNKNOWNS; ++c)
        if (b > a && c >= b) m[b][c] -= m[a][b] * m[a][a] * m[a][c];
  }
#pragma unroll
  for (int a = UNKNOWNS - 1; a >= 0; --a) {
    float rest = -m[a][UNKNOWNS];
#pragma unroll
    for (int b = a + 1; b < UNKNOWNS; ++b) rest -= m[a][b] * step[b];
    step[a] = clamped(rest * m[a][a], -size_mm, size_mm);
  }
  move_rigidly(rows, xyz(step) * (1.f / size_mm), xyz(step + 3));
  Vec sight = fitting.eye ? transformed(rows, xyz(*fitting.eye)) : Vec{};
  bool behind = dot(xyz(fitting.front), sight) < -.25f * root(norm2(sight));
  return behind ? FACE_DOWN : lesser(sums[PRODUCTS] / (int)fitting.point_count, 1.f);
}

GROUP_KERNEL sum_alignment(int count, int chunk_size, Fitting fitting, const Point* poses, Count pose_count,
                           const int* matches, Surfels surfels, float tolerance_mm, float* sums) {
  for_each_group(count, [=](int item) {
    int room = fitting.point_count.most, chunks = (room + chunk_size - 1) / chunk_size;
    int pose = item / chunks, first = item % chunks * chunk_size;
    if (pose >= pose_count) return;
    sum_equations(fitting, first, lesser<int>(first + chunk_size, fitting.point_count), poses + 3 * pose,
                  matches + pose * room, surfels, tolerance_mm, sums + item * SUMS);
  });
}

GROUP_KERNEL step_poses(Count count, const float* sums, int chunks, Fitting fitting, Point* poses, float* costs) {
  for_each_group<Sums>(count, [=](int pose, Sums& totals) {
    for (int first = 0; first < SUMS; first += LANES) {
      Mask live = first_lanes(SUMS - first);
      Floats total = floats(0.f);
      for (int chunk = 0; chunk < chunks; ++chunk) total += load(sums + (pose * chunks + chunk) * SUMS + first, live);
      store(totals.values + first, total, live);
    }
    sync_lanes();
    if (first_lane()) costs[pose] = move_pose(fitting, totals.values, poses + 3 * pose);
  });
}

// The tolerance narrows by a factor at each step, down to the least.
GROUP_KERNEL refine_coarsely(Count count, Fitting fitting, Surfels surfels, int steps, float first_mm, float narrowing,
                             float least_mm, Point* poses, float* costs) {
  for_each_group<Sums>(count, [=](int pose, Sums& totals) {
    float tolerance_mm = first_mm;
    for (int step = 0; step < steps; ++step, tolerance_mm *= narrowing) {
      sum_equations(fitting, 0, fitting.point_count, poses + 3 * pose, nullptr, surfels,
                    greater(tolerance_mm, least_mm), totals.values);
      sync_lanes();
      if (first_lane()) costs[pose] = move_pose(fitting, totals.values, poses + 3 * pose);
      sync_lanes();
    }
  });
}

struct Selection {
  int most;
  float apart_mm;  // no two poses put the part nearer each other than this
  float lever_mm;  // how far a turn of one radian moves its points
  float times;     // a pose is hopeless if it costs so many times what the best one does,
  float plus;      // and this much more
};

// Keeps the cheapest poses, in order, and uses up the costs. A pose whose cost is infinite is never kept.
GROUP_KERNEL select_poses(int once, const Point* poses, float* costs, Count pose_count, Selection selection, Point* kept,
                          float* kept_costs, int* kept_count) {
  for_each_group(once, [=](int) {
    int count = pose_count, chosen = 0;
    for (float hopeless = INFINITY; chosen < selection.most; ++chosen) {
      Choice own{floats(INFINITY), ints(0)};
      for (int first = 0; first < count; first += LANES) {
        Mask live = first_lanes(count - first);
        Floats cost = load(costs + first, live);
        Mask better = live & (cost < own.cost);
        own = {better ? cost : own.cost, better ? lane() + first : own.row};
      }
      float least = min_lanes(own.cost);
      if (!(least < hopeless)) break;
      if (!chosen) hopeless = selection.times * least + selection.plus;
      int row = min_lanes(own.cost == least ? own.row : ints(count));
      const Point* best = poses + 3 * row;
      if (first_lane()) kept_costs[chosen] = least;
      for (int axis = 0; axis < 3 && first_lane(); ++axis) kept[3 * chosen + axis] = best[axis];
      for (int first = 0; first < count; first += LANES) {
        Lanes i = lanes_from(first, count);
        Floats gap2 = floats(0.f);
        for (int axis = 0; axis < 3; ++axis) {
          Points other = gather(poses, 3 * i.index + axis);
          gap2 += norm2(xyz(other) - xyz(best[axis])) * squared(selection.lever_mm) + squared(other.w - best[axis].w);
        }
        store(costs + first, floats(INFINITY), i.live & !(gap2 > squared(selection.apart_mm)));
      }
    }
    if (first_lane()) *kept_count = chosen;
  });
}

// Places the points and matches them. Distances are from the matched surfel's disc, and positive outside the part.
// `sideways` is in disc radii.
GROUP_KERNEL measure_residuals(int batches, const Point* points, Count count, Placement placement, Surfels surfels,
                               Point* placed, int* matches, float* distances, float* sideways) {
  for_each_group<Candidates>(batches, [=](int batch, Candidates& found) {
    for (int first = batch * MATCH_BATCH, end = lesser<int>(first + MATCH_BATCH, count); first < end; first += LANES) {
      Lanes i = lanes_from(first, end);
      Points given = load(points, i);
      Vecs point = placed_point(placement, xyz(given));
      Ints match = matched(surfels, i.live, given.w < 0.f, point, found);
      Vecs centre = xyz(gather_surfels(surfels, surfels.grid.columns, match));
      Vecs normal = xyz(gather_surfels(surfels, surfels.normal_columns, match));
      DiscOffset offset = offset_from_disc(point, centre, normal, floats(surfels.radius_mm));
      Floats distance = root(norm2(offset.shortest));
      store(placed + first, Points{point.x, point.y, point.z, given.w}, i.live);
      store(matches + first, match, i.live);
      store(distances + first, offset.height < 0.f ? -distance : distance, i.live);
      store(sideways + first, offset.reach * (1.f / surfels.radius_mm), i.live);
    }
  });
}
