// Vectors in space, of scalars or of lanes.
#pragma once
#include "portable.h"

template <class T>
struct Vec3 {
  T x, y, z;
};
using Vec = Vec3<float>;
using Vecs = Vec3<Floats>;

template <class T>
INLINE Vec3<T> vec3(T x, T y, T z) {
  return {x, y, z};
}
template <class P>
INLINE auto xyz(P point) -> Vec3<decltype(point.x)> {
  return vec3(point.x, point.y, point.z);
}
INLINE Vec xyz(const float* values) { return {values[0], values[1], values[2]}; }
INLINE Point with_w(Vec v, float w) { return {v.x, v.y, v.z, w}; }

template <class A, class B>
INLINE auto operator+(Vec3<A> a, Vec3<B> b) {
  return vec3(a.x + b.x, a.y + b.y, a.z + b.z);
}
template <class A, class B>
INLINE auto operator-(Vec3<A> a, Vec3<B> b) {
  return vec3(a.x - b.x, a.y - b.y, a.z - b.z);
}
template <class A, class B>
INLINE auto operator*(Vec3<A> a, B factor) {
  return vec3(a.x * factor, a.y * factor, a.z * factor);
}
template <class A, class B>
INLINE auto dot(Vec3<A> a, Vec3<B> b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}
template <class A, class B>
INLINE auto cross(Vec3<A> a, Vec3<B> b) {
  return vec3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}
template <class T>
INLINE T norm2(Vec3<T> a) {
  return dot(a, a);
}

INLINE Vecs choose(Mask mask, Vecs a, Vecs b) { return {mask ? a.x : b.x, mask ? a.y : b.y, mask ? a.z : b.z}; }
INLINE Vec sum_components(Vecs v) { return {sum_lanes(v.x), sum_lanes(v.y), sum_lanes(v.z)}; }

// From three arrays of `stride` floats: every x, every y, every z.
INLINE Vecs load_columns(const float* columns, int stride, int first, Mask mask) {
  return {load(columns + first, mask), load(columns + stride + first, mask), load(columns + 2 * stride + first, mask)};
}

// A pose is the three rows of [R | t].
template <class T>
INLINE Vec3<T> transformed(const Point* pose, Vec3<T> v) {
  return {dot(xyz(pose[0]), v) + pose[0].w, dot(xyz(pose[1]), v) + pose[1].w, dot(xyz(pose[2]), v) + pose[2].w};
}

// Turns a pose about the origin, and then shifts it. Cayley's formula gives an exact rotation, however large the turn.
INLINE void move_rigidly(Point* pose, Vec turn, Vec shift) {
  Vec half = turn * .5f;
  auto turned = [&](Vec v) { return v + cross(half, v + cross(half, v)) * (2.f / (1.f + norm2(half))); };
  Point r0 = pose[0], r1 = pose[1], r2 = pose[2];
  Vec x = turned({r0.x, r1.x, r2.x}), y = turned({r0.y, r1.y, r2.y}), z = turned({r0.z, r1.z, r2.z});
  shift = shift + turned({r0.w, r1.w, r2.w});
  pose[0] = {x.x, y.x, z.x, shift.x}, pose[1] = {x.y, y.y, z.y, shift.y}, pose[2] = {x.z, y.z, z.z, shift.z};
}

// A symmetric 3x3 matrix.
template <class T>
struct Symmetric {
  T xx, xy, xz, yy, yz, zz;

  INLINE void add_outer(Vec3<T> a, Vec3<T> b) {
    xx += a.x * b.x, xy += a.x * b.y, xz += a.x * b.z, yy += a.y * b.y, yz += a.y * b.z, zz += a.z * b.z;
  }
  INLINE T trace() const { return xx + yy + zz; }
  INLINE Symmetric scaled(T by) const { return {xx * by, xy * by, xz * by, yy * by, yz * by, zz * by}; }
  INLINE Symmetric plus_diagonal(T value) const { return {xx + value, xy, xz, yy + value, yz, zz + value}; }
  INLINE Symmetric adjugate() const {
    return {yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy,
            xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy};
  }
  INLINE T determinant() const { return times(vec3(adjugate().xx, adjugate().xy, adjugate().xz)).x; }
  INLINE Vec3<T> times(Vec3<T> v) const {
    return {xx * v.x + xy * v.y + xz * v.z, xy * v.x + yy * v.y + yz * v.z, xz * v.x + yz * v.y + zz * v.z};
  }
};
