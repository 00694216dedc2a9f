// Says how well a placed sample fits, and splits its deformation into a rigid motion, a stretch along each axis and a
// bow: write_form, multiply_rows, solve_form, subtract_motions, then rank_form.
#include "deformation.h"
#include "solving.h"
#include "template.h"

// A turn, a shift and a stretch, each in mm at the part's size, have a row for each axis.
constexpr int MOTIONS = 9;
// How far the deformation lifted each point along its normal, and how much farther than it lifts a usual good part.
// The other rows are there to be summed, and are 0 where they do not apply.
enum FormRow { LIFT = MOTIONS, UNUSUAL_LIFT, TELLING_FACE, ON_FACE, OBSERVED, NEAR, NEAR_MM, FORM_ROWS };
// The rigid pose that comes nearest to the placement is first.
enum FormSummary { STRETCH = 12, FIT = STRETCH + 3, OBSERVED_SHARE, RMS, MEDIAN, LOWEST, HIGHEST, SUMMARY_FLOATS };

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

INLINE float sum_of_squares(const float* products, int row) { return products[row * (FORM_ROWS + 1)]; }

GROUP_KERNEL solve_form(int once, float* products, const Point* pose, float size_mm, float* summary) {
  for_each_group(once, [=](int) {
    auto squares = [&](int row) { return sum_of_squares(products, row); };
    // What the surface does not show, such as the thickness of a plate from above, stays 0.
    float ridge = 1e-5f * (squares(3) + squares(4) + squares(5) + 1.f);
    sync_lanes();
    for (int row = 0; row < MOTIONS && first_lane(); ++row) products[row * (FORM_ROWS + 1)] += ridge;
    solve(products, FORM_ROWS, MOTIONS, 2, ridge);
    if (!first_lane()) return;
    const float *own = products + LIFT * FORM_ROWS, *unusual = products + UNUSUAL_LIFT * FORM_ROWS;
    Point* rigid = (Point*)summary;
    for (int axis = 0; axis < 3; ++axis) rigid[axis] = pose[axis], summary[STRETCH + axis] = unusual[6 + axis];
    move_rigidly(rigid, xyz(own) * (1.f / size_mm), xyz(own + 3));
    summary[FIT] = squares(NEAR) / greater(squares(OBSERVED), 1.f);
    summary[OBSERVED_SHARE] = squares(OBSERVED) / greater(squares(ON_FACE), 1.f);
    summary[RMS] = root(squares(NEAR_MM) / greater(squares(NEAR), 1.f));
  });
}

// Leaves of the faces' unusual lifts what no motion explains.
ITEM_KERNEL subtract_motions(Count count, const float* products, float* rows) {
  for_each_lane(count, [=](Lanes i) {
    int stride = row_stride(count);
    Floats rest = load(rows + UNUSUAL_LIFT * stride, i);
    for (int row = 0; row < MOTIONS; ++row) rest -= products[UNUSUAL_LIFT * FORM_ROWS + row] * load(rows + row * stride, i);
    store(rows + UNUSUAL_LIFT * stride + i.first, rest * load(rows + TELLING_FACE * stride, i), i.live);
  });
}

// The median distance, and the lowest and the highest of those lifts but for a few points at each end.
GROUP_KERNEL rank_form(int ranks, const float* rows, Count point_count, const float* products, float* summary) {
  for_each_group(ranks, [=](int item) {
    int count = point_count, wanted = MEDIAN + item, row = wanted == MEDIAN ? NEAR_MM : UNUSUAL_LIFT;
    int few = (int)sum_of_squares(products, TELLING_FACE) / 400, near = (int)sum_of_squares(products, NEAR);
    int rank = wanted == LOWEST ? few : count - 1 - (wanted == HIGHEST ? few : (near - 1) / 2);
    float value = ranked(rows + row * row_stride(point_count), count, rank);
    if (first_lane()) summary[wanted] = value;
  });
}
