// A plane through each point's neighbours, by principal components.
#include "vector3.h"

// Of a covariance with trace 1. Newton's method climbs from 0 to the least eigenvalue without passing it,
// and the adjugate of the shifted matrix is then a multiple of the eigenvector's outer product.
INLINE Vecs least_eigenvector(Symmetric<Floats> covariance, Floats& eigenvalue) {
  Floats minors = covariance.adjugate().trace(), determinant = covariance.determinant(), x = floats(0.f);
  for (int step = 0; step < 8; ++step) {
    Floats value = ((x - 1.f) * x + minors) * x - determinant, slope = (3.f * x - 2.f) * x + minors;
    x = clamped(x - value / greater(slope, floats(1e-7f)), floats(0.f), floats(1.f / 3));
  }
  eigenvalue = x;
  Symmetric<Floats> a = covariance.plus_diagonal(-x).adjugate();
  Vecs column = choose(a.xx > a.yy, {a.xx, a.xy, a.xz}, {a.xy, a.yy, a.yz});
  column = choose(greater(a.xx, a.yy) > a.zz, column, {a.xz, a.yz, a.zz});
  Floats length2 = norm2(column);
  return choose(length2 > 1e-30f, column * (1.f / root(length2)), {floats(0.f), floats(0.f), floats(1.f)});
}

// A normal's `w` is the neighbours' rms distance from the plane, and a centroid's their rms distance from it.
// Normals are not oriented.
ITEM_KERNEL fit_planes(Count count, const Point* points, const int* neighbours, int stride, int k, Point* normals,
                       Point* centroids) {
  for_each_lane(count, [=](Lanes i) {
    const int* lists = neighbours + (int64_t)i.first * stride;
    Ints list = (i.index - i.first) * stride;
    Vecs anchor = xyz(gather(points, gather(lists, list))), sum{};
    Symmetric<Floats> scatter{};
    for (int j = 1; j < k; ++j) {
      Vecs offset = xyz(gather(points, gather(lists, list + j))) - anchor;
      sum = sum + offset;
      scatter.add_outer(offset, offset);
    }
    Vecs mean = sum * (1.f / k);
    scatter.add_outer(sum, mean * -1.f);
    Floats total = greater(scatter.trace(), floats(1e-30f)), flatness;
    Vecs normal = least_eigenvector(scatter.scaled(1.f / total), flatness), centroid = anchor + mean;
    Floats variance = total / (float)k;
    store(normals + i.first, Points{normal.x, normal.y, normal.z, root(flatness * variance)}, i.live);
    store(centroids + i.first, Points{centroid.x, centroid.y, centroid.z, root(variance)}, i.live);
  });
}

// Turns noisy points into small discs of the surface. A plane that straddles an edge fits neither face, so a point
// takes a neighbour's plane where that fits much better. It then moves onto the plane, by no more than noise could.
ITEM_KERNEL settle_surfels(int count, const Point* points, const int* neighbours, int k, const Point* normals,
                           const Point* centroids, float noise_mm, Point* settled, Point* settled_normals) {
  for_each_item(count, [=](int i) {
    Vec p = xyz(points[i]);
    auto height = [&](int j) { return dot(p - xyz(centroids[j]), xyz(normals[j])); };
    int best = i;
    float least = squared(normals[i].w) / 3;
    if (normals[i].w > 1.5f * noise_mm)
      for (int n = 0; n < k; ++n) {
        int j = neighbours[(int64_t)i * k + n];
        float misfit = squared(normals[j].w) + squared(height(j)) / 2;
        if (misfit < least) least = misfit, best = j;
      }
    float trust = squared(squared(lesser(1.5f * noise_mm / (normals[best].w + 1e-20f), 1.f)));
    settled[i] = with_w(p - xyz(normals[best]) * (height(best) * trust), points[i].w);
    settled_normals[i] = normals[best];
  });
}

// Averages each surfel with the neighbours that lie on its own face. Half the turn between two normals lies on each
// side of their chord, so a curved face keeps its radius. A smoothed normal's `w` is how far all the neighbours'
// normals spread, and a smoothed surfel's is its neighbours' rms distance from its plane.
// Normals that differ by a sine of over `crease` lie on other faces.
// `support` counts the layers, up to 32, that have a neighbour on that face.
ITEM_KERNEL smooth_surfels(int count, const Point* surfels, const Point* normals, const int* layers,
                           const int* neighbours, int k, float noise_mm, float crease, Point* smoothed, Point* smoothed_normals,
                           int* support) {
  for_each_item(count, [=](int i) {
    Vec p = xyz(surfels[i]), normal = xyz(normals[i]), sum{};
    float weights = 1e-9f, lift = 0.f, turn2 = 0.f, misfit2 = 0.f;
    uint32_t present = 0;
    for (int n = 0; n < k; ++n) {
      int j = neighbours[(int64_t)i * k + n];
      float cosine = dot(xyz(normals[j]), normal);
      Vec other = xyz(normals[j]) * (cosine < 0.f ? -1.f : 1.f);
      float height = dot(xyz(surfels[j]) - p, other + normal) / 2, relative2 = squared(height / noise_mm);
      float weight = 1.f / squared((1.f + (1.f - cosine * cosine) / squared(crease)) * (1.f + relative2 / 4));
      sum = sum + other * weight, lift += height * weight, weights += weight;
      turn2 += 1.f - cosine * cosine, misfit2 += relative2;
      present |= uint32_t(relative2 < 9.f) << layers[j] % 32;
    }
    int found = 0;
    for (; present; present &= present - 1) ++found;
    support[i] = found;
    smoothed[i] = with_w(p + normal * (lift / weights), noise_mm * sqrtf(misfit2 / k));
    smoothed_normals[i] = with_w(sum * (1.f / sqrtf(norm2(sum) + 1e-20f)), sqrtf(greater(turn2, 0.f) / k));
  });
}
