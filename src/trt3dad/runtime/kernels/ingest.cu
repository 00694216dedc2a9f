// A sensor's data to points in mm around an origin. `w` holds the bits of the input's index, and no data has a NaN x.
#include "vector3.h"

constexpr float FARTHEST_MM = 1e12f;  // squared distances must stay finite

INLINE Point numbered_point(Vec p, int number, bool measured) {
  bool usable =
      measured && magnitude(p.x) < FARTHEST_MM && magnitude(p.y) < FARTHEST_MM && magnitude(p.z) < FARTHEST_MM;
  return {usable ? p.x : NAN, p.y, p.z, bits_float(number)};
}

struct CloudFrame {
  float origin[3];
  float no_data[3];  // what (0, 0, 0) has become in the uploaded coordinates
  float mm_per_unit;
};

ITEM_KERNEL cloud_to_points(int count, const float* coordinates, CloudFrame frame, Point* points) {
  for_each_item(count, [=](int i) {
    Vec p = xyz(coordinates + 3 * i);
    bool measured = p.x != frame.no_data[0] || p.y != frame.no_data[1] || p.z != frame.no_data[2];
    points[i] = numbered_point((p - xyz(frame.origin)) * frame.mm_per_unit, i, measured);
  });
}

// A window of a frame.
struct DepthImage {
  const float* counts;
  const float* rays;  // (x/z, y/z) for each pixel of the whole frame
  int left;
  int top;
  int width;
  int height;
  int frame_width;
  float mm_per_count;
  float origin_mm[3];
  float flying_step;  // as a share of the depth
};

// A flying pixel mixes a near and a far surface, so it lies a steep step from the pixels on both sides of it.
ITEM_KERNEL depth_to_points(int count, const int* pixels, DepthImage image, Point* points) {
  for_each_item(count, [=](int i) {
    int pixel = pixels[i], row = pixel / image.width, column = pixel - row * image.width;
    float depth = image.counts[pixel], step = depth * image.flying_step;
    auto joins = [&](bool inside, int offset) {
      return inside && magnitude(image.counts[pixel + offset] - depth) <= step;
    };
    bool settled = step == INFINITY || ((joins(column > 0, -1) || joins(column + 1 < image.width, 1)) &&
                                        (joins(row > 0, -image.width) || joins(row + 1 < image.height, image.width)));
    int number = (row + image.top) * image.frame_width + column + image.left;
    prefetch(image.rays + 2 * (number + image.frame_width)), prefetch(points + i + 64);
    Vec p = Vec{image.rays[2 * number], image.rays[2 * number + 1], 1.f} * (depth * image.mm_per_count);
    points[i] = numbered_point(p - xyz(image.origin_mm), number, settled);
  });
}
