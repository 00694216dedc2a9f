// A scan's place on the template: a rigid pose, and then a polynomial shift that takes out its stretch and bow.
#pragma once
#include "vector3.h"

constexpr int TERMS = 21;  // every monomial up to the third degree, and the fourth power of the longest axis

struct Placement {
  float pose[12];
  const float* coefficients;  // TERMS for each axis, in mm
  float per_mm;               // scales the part to about ±1
};

INLINE Vecs posed(const Placement& placement, Vecs v) {
  const float* rows = placement.pose;
  return {dot(xyz(rows), v) + rows[3], dot(xyz(rows + 4), v) + rows[7], dot(xyz(rows + 8), v) + rows[11]};
}

// Calls visit(term, value). Far from the part the polynomial levels off.
template <class Visit>
INLINE void visit_terms(const Placement& placement, Vecs point, Visit visit) {
  auto scaled = [&](Floats mm) { return clamped(mm * placement.per_mm, floats(-2.f), floats(2.f)); };
  Floats factors[] = {floats(1.f), scaled(point.x), scaled(point.y), scaled(point.z)};
  int term = 0;
#pragma unroll
  for (int a = 0; a < 4; ++a)
#pragma unroll
    for (int b = a; b < 4; ++b)
#pragma unroll
      for (int c = b; c < 4; ++c) visit(term++, factors[a] * factors[b] * factors[c]);
  visit(term, squared(squared(factors[1])));
}

INLINE Vecs shift_at(const Placement& placement, Vecs point) {
  Vecs shift{};
  visit_terms(placement, point, [&](int term, Floats value) {
    const float* by_axis = placement.coefficients + term;
    shift = shift + vec3(by_axis[0], by_axis[TERMS], by_axis[2 * TERMS]) * value;
  });
  return shift;
}
