// A sensor's view as an image of heights: mm towards the sensor, from a plane well behind the part. 0 is no data.
#pragma once
#include "vector3.h"

// A row is a whole number of warps wide, so the lanes of a vector always share one.
constexpr int ROW_ALIGNMENT = 32;

struct View {
  float rows[16];  // of a 4x4 matrix that gives (column w, row w, height, w). Parallel rays have w = 1
  float eye[4];    // homogeneous
  int columns;  // that were in the sensor's picture
  int width;    // of a row in memory
  int height;
  float pixel_mm;
};

template <class T>
struct Pixel {
  T column, row, height_mm;
};

template <class T>
INLINE Pixel<T> projected(const float* rows, Vec3<T> point) {
  auto along = [&](int row) { return dot(xyz(rows + 4 * row), point) + rows[4 * row + 3]; };
  T zoom = 1.f / greater(along(3), T{} + 1e-3f);
  return {along(0) * zoom, along(1) * zoom, along(2)};
}

// The point at this height on the ray through a pixel's middle. `inverse` is that of a view's matrix.
INLINE Vec unprojected(const float* inverse, int column, int row, float height_mm) {
  float x = column + .5f, y = row + .5f;
  float w = (1.f - inverse[14] * height_mm) / (inverse[12] * x + inverse[13] * y + inverse[15]);
  auto along = [&](const float* r) { return (r[0] * x + r[1] * y + r[3]) * w + r[2] * height_mm; };
  return {along(inverse), along(inverse + 4), along(inverse + 8)};
}

// -1 outside the image.
INLINE Ints pixel_index(const View& view, Pixel<Floats> at) {
  Mask inside = (at.column >= 0.f) & (at.column < (float)view.columns) & (at.row >= 0.f) & (at.row < (float)view.height);
  Floats column = inside ? at.column : floats(-1.f), row = inside ? at.row : floats(0.f);
  return truncated(row) * view.width + truncated(column);
}

template <class T>
INLINE Vec3<T> towards_eye(const View& view, Vec3<T> point) {
  Vec3<T> sight = point * -view.eye[3] + xyz(view.eye);
  return sight * (1.f / root(norm2(sight) + 1e-20f));
}

// Calls body(at), where at(image, columns, rows) gives the pixels that lie so far from the lanes' own, and 0 outside the
// image. It looks no farther than `reach`, so most lanes need no test of that.
template <class Body>
INLINE void with_stencil(Lanes i, int count, int width, int reach, Body body) {
  int left = i.first % width, margin = reach * (width + 1);
  if (left >= reach && left + LANES + reach <= width && i.first >= margin && i.first + LANES + margin <= count)
    return body([&](const float* image, int columns, int rows) { return load(image + i.first + rows * width + columns); });
  body([&](const float* image, int columns, int rows) {
    int row = i.first - left + rows * width, start = i.first + rows * width + columns;
    Ints column = lane() + left + columns;
    Mask inside = (column >= 0) & (column < (row >= 0 && row < count ? width : 0));
    return load_only(image + (row >= 0 && row < count ? start : 0), inside);
  });
}
