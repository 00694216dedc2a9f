// Says how well a placed sample fits, and splits its deformation into a rigid motion, a stretch along each axis and a
// bow: write_form, multiply_rows, then summarise_form.
#include "deformation.h"
#include "solving.h"
#include "template.h"

// A turn, a shift and a stretch, each in mm at the part's size, have a row for each axis.
constexpr int MOTIONS = 9;
// How far the deformation lifted each point along its normal, and how much farther than it lifts a usual good part.
// The other rows are there to be summed, and are 0 where they do not apply.
enum FormRow { LIFT = MOTIONS, UNUSUAL_LIFT, TELLING_FACE, ON_FACE, OBSERVED, NEAR, NEAR_MM, FORM_ROWS };
// The rigid pose that comes nearest to the placement is first.
enum FormSummary { STRETCH = 12, BOW = STRETCH + 3, FIT, OBSERVED_SHARE, RMS, NOISE, SUMMARY_FLOATS };

struct Forming {
  const float* usual;  // coefficients
  const Point* eye;    // in the points' frame, if they are of one side
  float middle_mm[3];
  float size_mm;
  float near_mm;
  float squarely;  // the cosine up to which a sensor measures a face reliably
  int closed;
};

ITEM_KERNEL write_form(Count count, const Point* points, Placement placement, Comparison found, Surfels surfels,
                       Forming forming, float* rows) {
  for_each_lane(count, [=](Lanes i) {
    Points given = load(points, i);
    Vecs point = posed(placement, xyz(given)), normal = xyz(gather(surfels.normals, load(found.matches, i)));
    Floats distance_mm = magnitude(load(found.distances, i)), cosine = floats(1.f);
    if (forming.eye) {
      Vecs sight = transformed(placement.pose, xyz(*forming.eye)) - point;
      cosine = dot(sight, normal) / root(norm2(sight) + 1e-20f);
    }
    Mask on_face = given.w >= 0.f, over_disc = load(found.sideways, i) < 1.f;
    Mask observed = on_face, near = distance_mm < forming.near_mm, telling = over_disc;
    if (forming.closed) {
      near &= cosine >= -forming.squarely;  // one side cannot show faces that are turned well away
    } else {
      observed &= over_disc | (load(found.clearances, i) > 0.f);
      telling &= (given.w < 0.f) | (cosine > forming.squarely);  // the few points on a steep wall would decide the bow
    }
    telling &= near;

    Placement usual = placement;
    usual.coefficients = forming.usual;
    Floats lift = dot(shift_at(placement, point), normal), unusual = lift - dot(shift_at(usual, point), normal);
    Vecs turn = cross(point * (1.f / forming.size_mm), normal);
    Vecs out = (point - xyz(forming.middle_mm)) * (1.f / forming.size_mm);
    auto write = [&](int row, Floats value, Mask applies) {
      store(rows + row * row_stride(count) + i.first, applies ? value : floats(0.f), i.live);
    };
    Floats terms[] = {turn.x,           turn.y,           turn.z,           normal.x, normal.y, normal.z,
                      out.x * normal.x, out.y * normal.y, out.z * normal.z, lift,     unusual};
#pragma unroll
    for (int row = 0; row <= UNUSUAL_LIFT; ++row) write(row, terms[row], telling);
    write(TELLING_FACE, floats(1.f), telling & on_face);
    write(ON_FACE, floats(1.f), on_face);
    write(OBSERVED, floats(1.f), observed);
    write(NEAR, floats(1.f), observed & near);
    write(NEAR_MM, distance_mm, observed & near);
  });
}

GROUP_KERNEL summarise_form(int once, float* rows, Count point_count, float* products, const Point* pose, float size_mm,
                            float* summary) {
  for_each_group(once, [=](int) {
    int count = point_count, stride = row_stride(point_count);
    auto squares = [&](int row) { return products[row * (FORM_ROWS + 1)]; };
    // What the surface does not show, such as the thickness of a plate from above, stays 0.
    float ridge = 1e-5f * (squares(3) + squares(4) + squares(5) + 1.f);
    sync_lanes();
    for (int row = 0; row < MOTIONS && first_lane(); ++row) products[row * (FORM_ROWS + 1)] += ridge;
    eliminate(products, FORM_ROWS, MOTIONS, ridge);
    auto motion = [&](int row, int of) { return products[row * FORM_ROWS + of] / greater(squares(row), ridge); };
    auto motions = [&](int row, int of) { return Vec{motion(row, of), motion(row + 1, of), motion(row + 2, of)}; };

    float* rests = rows + UNUSUAL_LIFT * stride;
    for (int first = 0; first < count; first += LANES) {
      Mask live = first_lanes(count - first);
      Floats rest = load(rests + first, live);
      for (int row = 0; row < MOTIONS; ++row) rest -= motion(row, UNUSUAL_LIFT) * load(rows + row * stride + first, live);
      store(rests + first, rest * load(rows + TELLING_FACE * stride + first, live), live);
    }
    // The bow is from the lowest place to the highest, but for a few points at each end.
    int few = (int)squares(TELLING_FACE) / 400, near = (int)squares(NEAR);
    float bow_mm = ranked(rests, count, count - 1 - few) - ranked(rests, count, few);
    float median_mm = ranked(rows + NEAR_MM * stride, count, lesser(count - near + near / 2, count - 1));
    if (!first_lane()) return;

    Point* rigid = (Point*)summary;
    for (int axis = 0; axis < 3; ++axis) rigid[axis] = pose[axis], summary[STRETCH + axis] = motion(6 + axis, UNUSUAL_LIFT);
    move_rigidly(rigid, motions(0, LIFT) * (1.f / size_mm), motions(3, LIFT));
    summary[BOW] = bow_mm;
    summary[FIT] = near / greater(squares(OBSERVED), 1.f);
    summary[OBSERVED_SHARE] = squares(OBSERVED) / greater(squares(ON_FACE), 1.f);
    summary[RMS] = root(squares(NEAR_MM) / greater(near, 1));
    summary[NOISE] = 1.48f * median_mm;
  });
}
