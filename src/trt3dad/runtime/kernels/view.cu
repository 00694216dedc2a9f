// Draws points into a sensor's view, and finds the occluding edges there.
#include "view.h"

// Each pixel keeps its nearest point: positive floats sort as their bits do. `owners` gets one point's row plus 1.
ITEM_KERNEL draw_points(int count, const Point* points, View view, float* heights, int* owners, int* pixels) {
  for_each_lane(count, [=](Lanes i) {
    Pixel<Floats> at = projected(view.rows, xyz(load(points, i)));
    Ints pixel = pixel_index(view, at);
    Mask inside = i.live & (pixel >= 0);
    if (pixels) store(pixels + i.first, pixel, i.live);
    atomic_max((int*)heights, pixel, float_bits(greater(at.height_mm, floats(1e-3f))), inside);
    if (owners) atomic_max(owners, pixel, i.index + 1, inside);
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

// Flags the points on the near side of a step that ends a face. A border with no data is such a step too,
// unless something higher lies across the gap: then it is the far end of a shadow. Where noise has raised the least
// step, one that is blurred over two pixels counts too, if both its sides are level.
ITEM_KERNEL flag_edges(int count, const int* pixels, View view, const float* heights, const int* owners,
                       float step_mm, int* flags) {
  for_each_item(count, [=](int i) {
    int pixel = pixels[i], width = view.width, edge = 0;
    flags[i] = 0;
    int row = pixel / width, column = pixel % width;
    if (row < 3 || row >= view.height - 3 || column < 3 || column >= view.columns - 3) return;
    float own = heights[pixel];
    float lowest = lesser(lesser(heights[pixel - 1], heights[pixel + 1]),
                          lesser(heights[pixel - width], heights[pixel + width]));
    bool noisy = step_mm > 1.8f * view.pixel_mm;
    if (own - lowest <= (noisy ? step_mm / 3 : step_mm) || owners[pixel] != i + 1) return;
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
    flags[i] = edge;
  });
}

// Moves each edge point from its pixel's middle out to the step, and gives it the outward direction, square to its
// ray. `slots` is the prefix sum of the flags.
ITEM_KERNEL trace_edges(int count, const Point* points, const int* pixels, const int* slots, View view,
                        const float* heights, float step_mm, Point* edges, Point* outwards) {
  for_each_item(count, [=](int i) {
    if (slots[i + 1] == slots[i]) return;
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
    edges[slots[i]] = with_w(point + gradient * (squared(pixel_mm) * inset / length), points[i].w);
    outwards[slots[i]] = with_w(gradient * pixel_mm, 0.f);
  });
}
