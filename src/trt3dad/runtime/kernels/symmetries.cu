// Tells nearly equal poses apart by probes: places at which a scan can contradict the template.
#include "bins.h"
#include "solving.h"
#include "template.h"

// A probe's `w`. The two of an edge follow each other.
enum ProbeKind { FACE_PROBE, INSIDE_EDGE, OUTSIDE_EDGE };

// Motions are refined on so many of the probes that fit worst, and tried on four times that. So many anchors, from all
// over the scan's faces and edges, go before them.
constexpr int TELLTALES = 96;
constexpr int ANCHORS = 96;
constexpr int MOST_TRIED = ANCHORS + 4 * TELLTALES;
enum TelltaleCount { TRIED, CAUSES, TRIED_MOTIONS, TELLTALE_COUNTS };

// A small feature has few points in the working cloud, but all of its edge: so a pixel to each side of that counts.
// The eye's `w` is a pixel's width.
ITEM_KERNEL lay_probes(int room, const Point* faces, Count face_count, const Point* edges, const Point* outwards,
                       Count edge_count, const Point* eye, Point* probes, int* probe_count) {
  for_each_item(room, [=](int i) {
    int count = face_count + 2 * lesser<int>(edge_count, face_count), side = i - face_count;
    if (i == 0) *probe_count = count;
    if (side < 0) probes[i] = with_w(xyz(faces[i]), FACE_PROBE);
    if (side < 0 || i >= count) return;
    Vec step = xyz(outwards[side / 2]) * (side % 2 ? eye->w : -eye->w);
    probes[i] = with_w(xyz(edges[side / 2]) + step, INSIDE_EDGE + side % 2);
  });
}

// From 0 to 2 for each probe, or 4 for an edge in mid-air. A pose that shows the template from the taught side must gain
// nothing by that. A sensor moves edges by a few pixels, and each view has its outline at other creases and walls. So a
// surfel has a say only well within a smooth face, and only on the probes that lie right over it.
// A template of one scan cannot know how much two scans differ, which the `median_mm` of this one's distances shows.
ITEM_KERNEL grade_probes(Count count, Comparison found, Surfels surfels, float least_mm, const float* median_mm,
                         float medians, int closed, float* grades) {
  for_each_lane(count, [=](Lanes i) {
    constexpr int EDGE_PIXELS = 4, EDGE_RADII = 3;  // as far as a sensor moves an edge between two views
    constexpr int CREASE = 5;                       // the first such bin of curvature
    float clear_mm = greater(least_mm, median_mm ? medians * *median_mm : 0.f);
    Floats distance_mm = magnitude(load(found.distances, i)), none = floats(0.f);
    Floats off = clamped(distance_mm / clear_mm - 1.f, none, floats(2.f));
    if (closed) return store(grades + i.first, off, i.live);
    Ints kind = truncated(load(found.placed, i).w), bins = truncated(gather(surfels.normals, load(found.matches, i)).w);
    Mask has_say = (load(found.sideways, i) < .5f) & (bin_of(bins, 0) < CREASE);
    Mask far = distance_mm > EDGE_RADII * surfels.radius_mm;
    Ints inland_px = has_say ? BINS - 1 - bin_of(bins, BORDER - CURVATURE) : ints(0);
    Floats filled = off == 0.f ? floats(lesser(inland_px * 2 / EDGE_PIXELS, ints(2))) : none;  // a shallow notch: half
    Floats misplaced = inland_px >= EDGE_PIXELS ? off : none;
    Floats in_air = kind == (int)INSIDE_EDGE ? (far ? floats(4.f) : floats(1.f)) : (far ? floats(2.f) : none);
    Floats grade = greater(misplaced, load(found.clearances, i) > 0.f ? in_air : none);
    store(grades + i.first, kind == (int)OUTSIDE_EDGE ? filled : grade, i.live);
  });
}

// Than a sum of grades, beyond chance.
INLINE float clearly_less(float sum) { return .9f * sum - 3.f; }

struct Worst {
  int rows[4 * TELLTALES + LANES];
};

// Picks the probes to try motions on, and the points of faces and edges that some of them stand for. It leaves no
// motions to try if none could do clearly better. Nor does it for another object, which the deformation did not make fit
// and whose total is then infinite: the search tells poses apart that differ in so many probes.
GROUP_KERNEL pick_telltales(int once, const Point* placed, const float* grades, Count probe_count, int motions,
                            const float* fit, float uncontradicted, Point* tried, Point* causes, int* counts,
                            float* total) {
  for_each_group<Worst>(once, [=](int, Worst& worst) {
    constexpr int MOST = MOST_TRIED - ANCHORS;
    int count = probe_count, found = 0;
    float least = count > MOST ? ranked(grades, count, count - MOST) : 0.f;
    Floats sums = floats(0.f);
    for (int ties = 0; ties <= (least > 0.f); ++ties)
      for (int first = 0; first < count; first += LANES) {
        Floats grade = load(grades + first, first_lanes(count - first));
        Mask bad = ties ? grade == least : grade > least;
        if (!ties) sums += grade;
        if (found < MOST) pack(worst.rows + found, lane() + first, bad), found += count_lanes(bad);
      }
    sync_lanes();
    found = lesser(found, MOST);
    int every = found / TELLTALES + 1, chosen = (found + every - 1) / every;
    int faces = partition_point(0, count, [&](int i) { return placed[i].w == FACE_PROBE; });
    auto rows = [&](Lanes i, int stride) {
      if (i.first >= ANCHORS) return gather(worst.rows, (i.index - ANCHORS) * stride);
      Mask on_edge = i.index % 2 * (count - faces) > 0;
      return on_edge ? faces + i.index * (count - faces) / ANCHORS : i.index * faces / ANCHORS;
    };
    for (int first = 0; first < ANCHORS + found; first += LANES) {
      Lanes i = lanes_from(first, ANCHORS + found);
      store(tried + first, gather(placed, rows(i, 1)), i.live);
    }
    for (int first = 0; first < ANCHORS + chosen; first += LANES) {
      Lanes i = lanes_from(first, ANCHORS + chosen);
      Ints row = rows(i, every);
      Points own = gather(placed, row);
      Mask on_face = own.w == (float)FACE_PROBE;
      Ints partner = on_face ? row : own.w == (float)INSIDE_EDGE ? row + 1 : row - 1;
      Vecs middle = (xyz(own) + xyz(gather(placed, partner))) * .5f;
      store(causes + first, Points{middle.x, middle.y, middle.z, on_face ? floats(0.f) : floats(-1.f)}, i.live);
    }
    float sum = sum_lanes(sums);
    if (!first_lane()) return;
    bool foreign = fit && *fit < uncontradicted && sum > count / 4;
    *total = foreign ? INFINITY : sum;
    counts[TRIED] = ANCHORS + found, counts[CAUSES] = ANCHORS + chosen;
    counts[TRIED_MOTIONS] = clearly_less(sum) > 0.f && !foreign ? motions : 0;
  });
}

// One probe in every so many, under each motion in turn.
ITEM_KERNEL move_probes(int room, const Point* probes, Count probe_count, int every, const Point* motions,
                        Count motion_count, Point* moved, int* moved_count) {
  for_each_item(room, [=](int i) {
    int each = probe_count / every;
    if (i == 0) *moved_count = each * motion_count;
    if (i >= each * motion_count) return;
    Point probe = probes[i % each * every];
    moved[i] = with_w(transformed(motions + 3 * (i / each), xyz(probe)), probe.w);
  });
}

INLINE float sum_of(const float* values, int count) {
  Floats sums = floats(0.f);
  for (int first = 0; first < count; first += LANES) sums += load(values + first, first_lanes(count - first));
  return sum_lanes(sums);
}

// What is left of the grades under each motion, of which the first is none. It is infinite unless the telltales' are
// clearly less, and the anchors' and the cost of ICP, if there is one, are not much more.
GROUP_KERNEL weigh_telltales(Count count, const float* grades, const int* counts, const float* costs, float* left) {
  for_each_group(count, [=](int motion) {
    const float* own = grades + motion * counts[TRIED];
    int telltales = counts[TRIED] - ANCHORS;
    float here = sum_of(own + ANCHORS, telltales), elsewhere = sum_of(own, ANCHORS);
    bool better = here < clearly_less(sum_of(grades + ANCHORS, telltales));
    bool holds = elsewhere < 2 * sum_of(grades, ANCHORS) + 6 && (!costs || costs[motion] <= costs[0] + .15f);
    if (first_lane()) left[motion] = better && holds ? here + elsewhere : INFINITY;
  });
}

// Adds the grades of one in every so many of all the probes, or infinity if they exceed their share of the total by
// more than chance.
GROUP_KERNEL weigh_probes(Count count, const float* grades, Count probe_count, int every, const float* total,
                          float* left) {
  for_each_group(count, [=](int motion) {
    float sum = sum_of(grades + motion * (probe_count / every), probe_count / every), share = *total / every;
    if (first_lane()) left[motion] += sum < share + 1.5f * root(share) ? sum : INFINITY;
  });
}
