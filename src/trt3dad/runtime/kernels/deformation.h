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

// Far from the part the polynomial levels off.
INLINE Vecs scaled(const Placement& placement, Vecs point) {
  auto along = [&](Floats mm) { return clamped(mm * placement.per_mm, floats(-2.f), floats(2.f)); };
  return {along(point.x), along(point.y), along(point.z)};
}

// Calls visit(term, value).
template <class Visit>
INLINE void visit_terms(const Placement& placement, Vecs point, Visit visit) {
  Vecs v = scaled(placement, point);
  Floats factors[] = {floats(1.f), v.x, v.y, v.z};
  int term = 0;
#pragma unroll
  for (int a = 0; a < 4; ++a)
#pragma unroll
    for (int b = a; b < 4; ++b)
#pragma unroll
      for (int c = b; c < 4; ++c) visit(term++, factors[a] * factors[b] * factors[c]);
  visit(term, squared(squared(factors[1])));
}

// The same terms, nested as in Horner's rule.
INLINE Vecs shift_at(const Placement& placement, Vecs point) {
  Vecs v = scaled(placement, point);
  Floats yy = v.y * v.y, yz = v.y * v.z, zz = v.z * v.z;
  auto along = [&](const float* c) {
    Floats of_xx = c[4] + c[10] * v.x + c[11] * v.y + c[12] * v.z + c[20] * squared(v.x);
    Floats of_x = c[1] + c[5] * v.y + c[6] * v.z + c[13] * yy + c[14] * yz + c[15] * zz;
    Floats of_y = c[2] + c[7] * v.y + c[8] * v.z + c[16] * yy + c[17] * yz + c[18] * zz;
    Floats of_z = c[3] + c[9] * v.z + c[19] * zz;
    return c[0] + of_z * v.z + of_y * v.y + (of_x + of_xx * v.x) * v.x;
  };
  return {along(placement.coefficients), along(placement.coefficients + TERMS), along(placement.coefficients + 2 * TERMS)};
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
