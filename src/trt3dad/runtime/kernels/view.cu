// Draws points into a sensor's view, and finds the occluding edges there.
#include "view.h"

// Each pixel keeps its nearest point: positive floats sort as their bits do. `owners` gets one point's row plus 1.
// No `heights` are given for the points of a picture that is drawn already, each of which has a pixel to itself.
ITEM_KERNEL draw_points(int count, const Point* points, View view, float* heights, int* owners, int* pixels) {
  for_each_lane(count, [=](Lanes i) {
    Pixel<Floats> at = projected(view.rows, xyz(load(points, i)));
    Ints pixel = pixel_index(view, at);
    Mask inside = i.live & (pixel >= 0);
    if (pixels) store(pixels + i.first, pixel, i.live);
    if (!heights) return scatter(owners, pixel, i.index + 1, inside);
    atomic_max((int*)heights, pixel, float_bits(greater(at.height_mm, floats(1e-3f))), inside);
    if (owners) atomic_max(owners, pixel, i.index + 1, inside);
  });
}

// A sensor's own image, and where it lies in a view.
struct Picture {
  const float* counts;
  int left;
  int top;
  int width;
  int height;
  float above;  // what a count must exceed to be data
  float no_data;
  float mm_per_count;
  float zero_mm;
};

ITEM_KERNEL picture_to_heights(int count, Picture picture, int width, float* heights) {
  for_each_lane(count, [=](Lanes i) {
    int row = i.first / width - picture.top, first = i.first % width - picture.left;
    Floats counts = floats(NAN);
    if (row >= 0 && row < picture.height) {
      Mask inside = (lane() + first >= 0) & (lane() + first < picture.width);
      counts = inside ? load_only(picture.counts + row * picture.width + first, inside) : counts;
    }
    Mask measured = (counts > picture.above) & (counts < INFINITY) & (counts != picture.no_data);
    Floats height_mm = greater(counts * picture.mm_per_count - picture.zero_mm, floats(1e-3f));
    store(heights + i.first, measured ? height_mm : floats(0.f), i.live);
  });
}

struct Unprojection {
  float rows[16];
  int width;
};

// What the sensor measured beside the part, at every `stride`th pixel. NaN where that is nothing.
ITEM_KERNEL sample_backdrop(int count, int stride, Unprojection view, const float* measured, const int* owners,
                            Point* points) {
  for_each_item(count, [=](int i) {
    int pixel = i * stride;
    float height_mm = measured[pixel] > 0.f && !owners[pixel] ? measured[pixel] : NAN;
    points[i] = with_w(unprojected(view.rows, pixel % view.width, pixel / view.width, height_mm), 1.f);
  });
}

// The greatest height among a square of taps, `stride` pixels apart. Each but the middle one is first lowered.
ITEM_KERNEL dilate_heights(int count, const float* heights, int width, int radius, int stride, float drop_mm,
                           float* dilated) {
  for_each_lane(count, [=](Lanes i) {
    with_stencil(i, count, width, radius * stride, [&](auto at) {
      auto highest = [&](int reach) {
        Floats found = floats(0.f);
        for (int row = -reach; row <= reach; ++row)
          for (int column = -reach; column <= reach; ++column)
            found = greater(found, at(heights, column * stride, row * stride));
        return found;
      };
      Floats around = radius == 1 ? highest(1) : highest(radius);  // the usual case, unrolled
      store(dilated + i.first, greater(around - drop_mm, at(heights, 0, 0)), i.live);
    });
  });
}

// A pixel without data takes the least of `fills` within the radius.
ITEM_KERNEL fill_gaps(int count, const float* heights, const float* fills, int width, int radius, float* filled) {
  for_each_lane(count, [=](Lanes i) {
    with_stencil(i, count, width, radius, [&](auto at) {
      Floats own = at(heights, 0, 0), least = floats(INFINITY);
      for (int row = -radius; row <= radius; ++row)
        for (int column = -radius; column <= radius; ++column) least = lesser(least, at(fills, column, row));
      store(filled + i.first, own > 0.f ? own : least, i.live);
    });
  });
}

constexpr int LONGEST_SHADOW = 64;  // pixels

// Edges are put into the order of their lots, which are evenly spread: first into buckets, and then within each.
constexpr int LOT_BUCKETS = 2048;
INLINE int lot_bucket(Point point) { return (int)clamped(point.w * LOT_BUCKETS, 0.f, LOT_BUCKETS - 1.f); }

// Finds the points on the near side of a step that ends a face. A border with no data is such a step too,
// unless something higher lies across the gap: then it is the far end of a shadow. Where noise has raised the least
// step, one that is blurred over two pixels counts too, if both its sides are level.
// Each gets a rank in its bucket, and any other point -1.
ITEM_KERNEL find_edges(int count, const Point* points, const int* pixels, View view, const float* heights,
                       const int* owners, float step_mm, int* sizes, int* ranks) {
  for_each_item(count, [=](int i) {
    int pixel = pixels[i], width = view.width, edge = 0;
    ranks[i] = -1;
    if (pixel < 3 * width || pixel >= (view.height - 3) * width) return;
    float own = heights[pixel];
    float lowest = lesser(lesser(heights[pixel - 1], heights[pixel + 1]),
                          lesser(heights[pixel - width], heights[pixel + width]));
    bool noisy = step_mm > 1.8f * view.pixel_mm;
    if (own - lowest <= (noisy ? step_mm / 3 : step_mm) || owners[pixel] != i + 1) return;
    int row = pixel / width, column = pixel % width;
    if (column < 3 || column >= view.columns - 3) return;
    for (int side = 0; side < 4; ++side) {
      int step = (side & 1 ? 1 : -1) * (side & 2 ? width : 1);
      float inner = heights[pixel - step], outer = heights[pixel + step];
      float foot = heights[pixel + 2 * step], beyond = heights[pixel + 3 * step];
      edge |= noisy && magnitude(inner - own) < step_mm / 3 && own - outer > step_mm / 3 && foot > 0.f &&
              own - foot > 1.3f * step_mm && magnitude(foot - beyond) < step_mm / 2;
      if (magnitude(inner - own) > step_mm || lesser(own, 2 * own - inner) - outer <= step_mm) continue;
      int room = side == 0 ? column : side == 1 ? width - 1 - column : side == 2 ? row : view.height - 1 - row;
      for (int far = 2; outer == 0.f && far <= lesser(room, LONGEST_SHADOW); ++far) outer = heights[pixel + far * step];
      edge |= outer < own + step_mm;
    }
    if (edge) ranks[i] = atomic_add(sizes + lot_bucket(points[i]), 1);
  });
}

// `starts` is the prefix sum of the buckets' sizes.
ITEM_KERNEL list_edges(int count, const Point* points, const int* ranks, const int* starts, int* rows) {
  for_each_item(count, [=](int i) {
    if (ranks[i] >= 0) rows[starts[lot_bucket(points[i])] + ranks[i]] = i;
  });
}

// Moves each edge point from its pixel's middle out to the step, and gives it the outward direction, square to its
// ray. Those of the lowest lots are kept, as far as there is room.
ITEM_KERNEL trace_edges(Count count, const Point* points, const int* pixels, const int* starts, const int* rows, View view,
                        const float* heights, float step_mm, int room, Point* edges, Point* outwards) {
  for_each_item(count, [=](int listed) {
    int i = rows[listed], bucket = lot_bucket(points[i]), slot = starts[bucket];
    for (int other = starts[bucket]; other < starts[bucket + 1]; ++other) {
      float lot = points[rows[other]].w;
      slot += lot < points[i].w || (lot == points[i].w && rows[other] < i);
    }
    if (slot >= room) return;
    float across = 0.f, down = 0.f;
    for (int row = -2; row <= 2; ++row)
      for (int column = -2; column <= 2; ++column) {
        float drop_mm = heights[pixels[i]] - heights[pixels[i] + row * view.width + column];
        float weight = (drop_mm > step_mm) / (3.f + row * row + column * column);
        across += weight * column, down += weight * row;
      }
    float length = sqrtf(across * across + down * down) + 1e-9f;
    Vec point = xyz(points[i]), zoom = xyz(view.rows + 12);
    Pixel<float> at = projected(view.rows, point);
    Vec gradient = ((xyz(view.rows) - zoom * at.column) * across + (xyz(view.rows + 4) - zoom * at.row) * down) *
                   (1.f / (length * (dot(zoom, point) + view.rows[15])));
    float pixel_mm = 1.f / sqrtf(norm2(gradient) + 1e-20f), inset = .5f * greater(magnitude(across), magnitude(down));
    edges[slot] = with_w(point + gradient * (squared(pixel_mm) * inset / length), points[i].w);
    outwards[slot] = with_w(gradient * pixel_mm, 0.f);
  });
}
