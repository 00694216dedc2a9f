// Lines of sight, both ways: what the scan has and the good views saw through, and what they had and it sees through.
//
// A sensor moves an edge by a few pixels, so free space comes in two images. A point near an edge of its own material
// is looked up in the one with the window, and any other in the one without, which comes second.
#include "bins.h"
#include "deformation.h"
#include "view.h"

// For each good view, the height above which it saw nothing but air.
struct DepthMaps {
  const float* matrices;
  const int* layouts;  // each one's first pixel, rows, columns and width, and whether it held the whole part
  const float* heights;
  int count;
  int radius;  // of the window
  float clear_mm;
};

// How far a point stands out into the air, if at least half of the good views saw through it; otherwise 0.
// One that stands high above the template where none saw air is on surface that they could not see, and loses its cell.
ITEM_KERNEL measure_clearances(Count count, const Point* placed, const float* distances, const int* bins, DepthMaps maps,
                               float* clearances, int* cells) {
  for_each_lane(count, [=](Lanes i) {
    Floats distance = distances ? load(distances, i) : floats(INFINITY), sum_mm = floats(0.f);
    Ints bin = bins ? load(bins, i) : ints(0), votes = ints(0);
    Ints to_step = lesser(bin_of(bin, EDGE_ACROSS), bin_of(bin, EDGE_DOWN));
    Mask inland = (to_step >= lesser(maps.radius + 2, EDGE_REACH)) & (bin_of(bin, INCIDENCE) >= BINS / 2 - 1);
    // The discs around a hole reach over much of it, so there a point that fills it can lie on the template.
    Mask off = !(magnitude(distance) < (inland ? floats(maps.clear_mm / 2) : floats(maps.clear_mm / 8)));
    off |= inland & (bin_of(bin, BORDER) >= BINS - 2);
    Vecs point = xyz(load(placed, i));
    auto index_in = [&](int view, Pixel<Floats> at) {
      const int* layout = maps.layouts + 5 * view;
      Ints row = truncated(clamped(at.row, floats(0.f), floats(layout[1] - 1.f)));
      Ints column = truncated(clamped(at.column, floats(0.f), floats(layout[2] - 1.f)));
      return off ? (inland ? row + layout[1] : row) * layout[3] + column + layout[0] : ints(0);
    };
    for (int view = 0; view <= maps.count / 2 && view < maps.count && any_nearby(off); ++view)
      prefetch(maps.heights, index_in(view, projected(maps.matrices + 16 * view, point)));
    for (int view = 0; view < maps.count && any_nearby(off); ++view) {
      const int* layout = maps.layouts + 5 * view;
      Pixel<Floats> at = projected(maps.matrices + 16 * view, point);
      Floats clearance_mm = at.height_mm - gather(maps.heights, index_in(view, at));
      Mask pictured = (at.row >= 0.f) & (at.row < (float)layout[1]) & (at.column >= 0.f) & (at.column < (float)layout[2]);
      Mask clear = off & (clearance_mm > maps.clear_mm) & (layout[4] ? off : pictured);
      votes += clear ? ints(1) : ints(0), sum_mm += clear ? clearance_mm : floats(0.f);
      Mask may_win = 2 * (votes + maps.count - 1 - view) >= maps.count;
      off = off & (may_win | (distance > 2 * maps.clear_mm));
    }
    store(clearances + i.first, (votes > 0) & (2 * votes >= maps.count) ? sum_mm / floats(votes) : floats(0.f), i.live);
    Mask unseen = i.live & (votes == 0) & (distance > 2 * maps.clear_mm);
    if (cells && maps.count) store(cells + i.first, ints(-1), unseen);
  });
}

// A row for each point that stands in the air and in the view: its own, its pixel, its bins, its clearance and its place.
constexpr int PROUD_COLUMNS = 7;
ITEM_KERNEL list_proud(int count, const float* clearances, const int* pixels, const int* bins, const Point* placed, int* list) {
  for_each_lane(count, [=](Lanes i) {
    Floats clearance_mm = load(clearances, i);
    if (!any_nearby(clearance_mm != 0.f)) return;
    Ints pixel = load(pixels, i);
    Points at = load(placed, i);
    append<PROUD_COLUMNS>(
        list, {i.index, pixel, load(bins, i), float_bits(clearance_mm), float_bits(at.x), float_bits(at.y), float_bits(at.z)},
        (clearance_mm != 0.f) & (pixel >= 0));
  });
}

// What became of a surfel in the scan. It is not expected where it is turned away, hidden or in a shadow.
// A slit is a line without data amid a face, so narrow that the view has closed it.
enum Visibility { UNEXPECTED, SEEN, MASKED, OUT_OF_VIEW, BLIND, SEEN_THROUGH, SLIT };
constexpr int VISIBILITIES = 8;  // a power of two

struct ScanView {
  View view;  // from the template's frame
  const float* measured;
  const float* heights;
  const float* free_space;
  const int* owners;
  int own_pixels;  // whether they are the sensor's, so that an empty one is a gap
  int radius;  // of the window
  float clear_mm;
  float squarely;  // the cosine up to which a face must give data
};

// Of these pixels without data, those that have two more beside them, and one level face on two opposite sides.
INLINE Mask in_slit(const ScanView& scan, Ints pixel, Mask empty) {
  int width = scan.view.width, reach = 3;
  empty &= (pixel >= reach * (width + 1)) & (pixel < scan.view.height * width - reach * (width + 1));
  auto at = [&](auto image, int offset) { return gather(image, empty ? pixel + offset : pixel); };
  Ints gaps = ints(0);
  for (int n = 0; n < 9; ++n) gaps += at(scan.owners, (n / 3 - 1) * width + n % 3 - 1) == 0 ? ints(1) : ints(0);
  empty &= gaps > 2;
  if (!any_nearby(empty)) return empty;
  auto level = [&](int offset) {
    Floats bend_mm = at(scan.heights, -offset) + at(scan.heights, offset) - 2.f * at(scan.heights, 0);
    return (at(scan.owners, -offset) > 0) & (at(scan.owners, offset) > 0) & (magnitude(bend_mm) < scan.clear_mm);
  };
  return empty & (level(reach) | level(reach * width));
}

// A sighting is the surfel's pixel times VISIBILITIES, plus its visibility. Only one that lacks gets a clearance.
ITEM_KERNEL sight_surfels(int count, const Point* surfels, const Point* normals, Placement placement, ScanView scan,
                          int* sightings, float* clearances) {
  for_each_lane(count, [=](Lanes i) {
    Vecs surfel = xyz(load(surfels, i));
    Vecs point = surfel - shift_at(placement, surfel - shift_at(placement, surfel));
    Points normal = load(normals, i);
    Floats cosine = dot(xyz(normal), towards_eye(scan.view, point));
    Mask facing = cosine > scan.squarely;
    if (!any_nearby(facing)) return store(sightings + i.first, ints(UNEXPECTED), i.live);
    Mask inland = bin_of(truncated(normal.w), BORDER - CURVATURE) < BINS - 2 - scan.radius;
    Pixel<Floats> at = projected(scan.view.rows, point);
    Ints found = pixel_index(scan.view, at), pixel = greater(found, ints(0));
    Floats height = gather(scan.heights, pixel), clearance = floats(0.f);
    Mask hidden = height > at.height_mm + scan.clear_mm, covered = height > at.height_mm - scan.clear_mm;
    if (any_nearby(facing & ((height == 0.f) | !covered)))  // free space begins no lower than what was measured
      clearance = at.height_mm - gather(scan.free_space, inland ? pixel + scan.view.width * scan.view.height : pixel);
    Mask foreign = facing & covered & (gather(scan.owners, pixel) == 0);
    Mask slit = foreign & inland & !hidden & (found >= 0);
    if (any_nearby(foreign)) foreign &= gather(scan.measured, pixel) > 0.f;
    Ints state = foreign ? ints(MASKED) : hidden | (height == 0.f) ? ints(UNEXPECTED) : ints(SEEN);
    if (scan.own_pixels && any_nearby(slit & !foreign)) state = in_slit(scan, pixel, slit & !foreign) ? ints(SLIT) : state;
    state = found < 0 ? ints(OUT_OF_VIEW) : (height == 0.f) & (clearance > scan.clear_mm) ? ints(BLIND) : state;
    state = (found >= 0) & (height > 0.f) & (clearance > scan.clear_mm) ? ints(SEEN_THROUGH) : state;
    store(sightings + i.first, facing ? pixel * VISIBILITIES + state : ints(UNEXPECTED), i.live);
    if (any_nearby(facing & (state >= (int)BLIND))) store(clearances + i.first, clearance, i.live & facing & (state >= (int)BLIND));
  });
}

constexpr int SIGHTING_BATCH = 256;

// A row for each surfel that is blind, seen through or in a slit: its own, its sighting and its clearance.
// The list also counts the surfels from SEEN to BLIND, each in the column of its visibility.
constexpr int SIGHTING_COLUMNS = 5;
GROUP_KERNEL list_sightings(int batches, const int* sightings, const float* clearances, int count, int* list) {
  for_each_group(batches, [=](int batch) {
    int counts[SIGHTING_COLUMNS] = {};
    for (int first = batch * SIGHTING_BATCH, end = lesser(first + SIGHTING_BATCH, count); first < end; first += LANES) {
      Lanes i = lanes_from(first, end);
      Ints sighting = load(sightings, i), state = sighting & (VISIBILITIES - 1);
#pragma unroll
      for (int kind = SEEN; kind <= BLIND; ++kind) counts[kind] += count_lanes(state == kind);
      Mask lacks = state >= (int)BLIND;
      if (any_nearby(lacks)) append<SIGHTING_COLUMNS>(list, {i.index, sighting, float_bits(load(clearances + first, lacks))}, lacks);
    }
#pragma unroll
    for (int kind = SEEN; kind <= BLIND; ++kind)
      if (first_lane() && counts[kind]) atomic_add(list + kind, counts[kind]);
  });
}

constexpr int OUTLINE_REACH = 4;  // pixels

// How far beyond each of the template's edge points the scan's face goes on, in half-pixel steps along the edge's outward
// direction: negative if it ends sooner, and NaN where something higher, or its shadow, is in the way.
// An edge's `w` is the drop at which its face ends. `lit` is the share of the pixels beyond it that show something lower.
// A rigid part's deformation only says where to look: across the view, it would fit a moved feature away.
ITEM_KERNEL follow_outline(int count, const Point* edges, const Point* outwards, Placement placement, int rigid, View view,
                           const float* heights, const float* shadows, float* offsets_mm, float* lit) {
  for_each_lane(count, [=](Lanes i) {
    Points given = load(edges, i);
    Vecs outward = xyz(load(outwards, i)), shift = shift_at(placement, xyz(given) - shift_at(placement, xyz(given)));
    Floats offset_mm = rigid ? -dot(shift, outward) : floats(0.f), lower = floats(0.f);
    Floats measured = floats(0.f);
    Mask hidden = !i.live;
    for (int side = -1; side <= 1; side += 2) {
      float pace_mm = side * view.pixel_mm / 2;
      Mask going = i.live;
      for (int step = 0; step < 2 * OUTLINE_REACH; ++step) {
        Pixel<Floats> at = projected(view.rows, xyz(given) - shift + outward * ((step + .5f) * pace_mm));
        Ints pixel = pixel_index(view, at);
        Floats height = gather(heights, greater(pixel, ints(0))), above_mm = height - at.height_mm;
        Mask on_face = above_mm > -given.w;
        hidden |= going & ((pixel < 0) | (gather(shadows, greater(pixel, ints(0))) - at.height_mm > 3 * given.w));
        going &= side > 0 ? on_face : !on_face;
        offset_mm += going ? floats(pace_mm) : floats(0.f);
        if (side > 0) lower += (height > 0.f) & !on_face ? floats(.5f / OUTLINE_REACH) : floats(0.f);
        else measured += height > 0.f ? floats(1.f) : floats(0.f);
      }
      if (side < 0) hidden |= going & (measured < 2.f * OUTLINE_REACH);  // it may lie in a shadow
    }
    store(offsets_mm + i.first, hidden ? floats(NAN) : offset_mm, i.live);
    store(lit + i.first, lower, i.live);
  });
}
