// A scan's place on the template: a rigid pose, a polynomial shift that takes out its stretch and bow, and a warp that
// takes out the slight waves that are left: a shift at each of a few nodes, blended smoothly between them.
#pragma once
#include "vector3.h"

constexpr int TERMS = 21;  // every monomial up to the third degree, and the fourth power of the longest axis

struct Placement {
  const Point* pose;          // or null
  const float* coefficients;  // TERMS for each axis, in mm
  float per_mm;               // scales the part to about ±1
  const Point* nodes;
  Point* shifts;
  int node_count;
  float reach_mm;
};

INLINE Vecs posed(const Placement& placement, Vecs v) { return placement.pose ? transformed(placement.pose, v) : v; }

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

INLINE Floats node_weight(const Placement& placement, int node, Vecs point) {
  Floats falloff = 1.f - norm2(point - xyz(placement.nodes[node])) * (1.f / squared(placement.reach_mm));
  return greater(falloff * falloff * falloff, floats(0.f));
}

INLINE Vecs placed_point(const Placement& placement, Vecs given) {
  Vecs point = posed(placement, given), shift{};
  point = point + shift_at(placement, point);
  Floats total = floats(1e-3f);
  for (int node = 0; node < placement.node_count; ++node) {
    Floats weight = node_weight(placement, node, point);
    shift = shift + xyz(placement.shifts[node]) * weight, total += weight;
  }
  return point + shift * (1.f / total);
}
