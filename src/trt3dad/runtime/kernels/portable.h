// One kernel source, two targets. A kernel's first argument is its item count, and its body is one of:
//
//   ITEM_KERNEL   for_each_item(count, [=](int i) {...})    a GPU thread, or one turn of a parallel loop
//   ITEM_KERNEL   for_each_lane(count, [=](Lanes i) {...})  a GPU thread, or one lane of a CPU vector
//   GROUP_KERNEL  for_each_group(count, [=](int i) {...})   a warp, or a core and its vector unit
//
// Inside a group, Floats, Ints and Mask hold one value for each of LANES lanes: on a GPU they are a thread's own
// scalars, on a CPU they are vectors. Plain scalars must be the same in every lane, and only they may steer branches.
// This file is the GPU's side of the interface, and portable_cpu.h the CPU's. steps.h makes each kernel's entry point.
#pragma once
#include <math.h>
#include <stdint.h>

struct alignas(16) Point {
  float x, y, z, w;
};

#ifdef __CUDACC__

constexpr int LANES = 32;
constexpr int BLOCK_THREADS = 128;
constexpr unsigned ALL_LANES = 0xffffffffu;

#define INLINE __device__ __forceinline__
#define ITEM_KERNEL INLINE void
#define GROUP_KERNEL ITEM_KERNEL

using Floats = float;
using Ints = int;
using Mask = bool;
using Points = Point;

template <class Body>
INLINE void for_each_item(int count, Body body) {
  int item = blockIdx.x * BLOCK_THREADS + threadIdx.x;
  if (item < count) body(item);
}

template <class Body>
INLINE void for_each_group(int count, Body body) {
  int item = blockIdx.x * (BLOCK_THREADS / LANES) + threadIdx.x / LANES;
  if (item < count) body(item);
}

// As above, with memory that the group's lanes share. Call sync_lanes() between one lane's write and another's read.
template <class Scratch, class Body>
INLINE void for_each_group(int count, Body body) {
  __shared__ Scratch scratch[BLOCK_THREADS / LANES];
  for_each_group(count, [&](int item) { body(item, scratch[threadIdx.x / LANES]); });
}

INLINE Ints lane() { return threadIdx.x % LANES; }
INLINE bool first_lane() { return lane() == 0; }  // guards a group's scalar writes
INLINE void sync_lanes() { __syncwarp(); }

INLINE Floats floats(float value) { return value; }
INLINE Floats floats(Ints value) { return (float)value; }
INLINE Ints ints(int value) { return value; }
INLINE Ints truncated(Floats value) { return (int)value; }
INLINE Floats root(Floats value) { return sqrtf(value); }

// Lanes outside the mask read 0 and write nothing.
template <class T>
INLINE T load(const T* first, Mask mask) {
  return mask ? first[lane()] : T{};
}
// The same where the other lanes' places may lie outside the buffer and its padding.
INLINE Floats load_only(const float* first, Mask mask) { return load(first, mask); }
template <class T>
INLINE void store(T* first, T value, Mask mask) {
  if (mask) first[lane()] = value;
}
// A CPU hands a whole vector from a store to the next load, and stalls on a masked one.
template <class T>
INLINE T load(const T* first) {
  return first[lane()];
}
template <class T>
INLINE void store(T* first, T value) {
  first[lane()] = value;
}
// Every lane's index must be valid.
template <class T>
INLINE T gather(const T* base, Ints index) {
  return base[index];
}

template <class T>
INLINE void scatter(T* base, Ints index, T value, Mask mask) {
  if (mask) base[index] = value;
}

// Asks a CPU for memory that it will soon read. A GPU runs other warps meanwhile.
INLINE void prefetch(const void*) {}
INLINE void prefetch(const void*, Ints) {}  // what `gather` would read

// For skipping work that no lane needs. Unlike the functions that join lanes, it serves `for_each_lane` too.
INLINE bool any_nearby(Mask mask) { return mask; }

INLINE int count_lanes(Mask mask) { return __popc(__ballot_sync(ALL_LANES, mask)); }

// Writes the masked lanes side by side. May overwrite up to LANES elements.
template <class T>
INLINE void pack(T* first, T value, Mask mask) {
  unsigned before = __ballot_sync(ALL_LANES, mask) & ((1u << lane()) - 1);
  if (mask) first[__popc(before)] = value;
}

// The value of the lane whose number differs in this bit.
template <int BIT, class T>
INLINE T from_partner(T value) {
  return __shfl_xor_sync(ALL_LANES, value, BIT);
}

template <class T, class Combine>
INLINE T reduce_lanes(T value, Combine combine) {
  for (int step = LANES / 2; step; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

// Integer atomics only: their outcome does not depend on the order of threads.
INLINE int atomic_add(int* target, int value) { return atomicAdd(target, value); }
INLINE void atomic_max(int* target, int value) { atomicMax(target, value); }
INLINE Ints atomic_add(int* base, Ints index, Ints value, Mask mask) { return mask ? atomicAdd(base + index, value) : 0; }
INLINE void atomic_max(int* base, Ints index, Ints value, Mask mask) {
  if (mask) atomicMax(base + index, value);
}
INLINE int float_bits(float value) { return __float_as_int(value); }
INLINE float bits_float(int bits) { return __int_as_float(bits); }

#else
#include "portable_cpu.h"
#endif

// These serve scalars and lanes alike.
template <class T>
INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
INLINE T greater(T a, T b) {
  return a > b ? a : b;
}
template <class T>
INLINE T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}  // NaN becomes `low`
template <class T>
INLINE T magnitude(T value) {
  return greater(value, -value);
}
template <class T>
INLINE T squared(T value) {
  return value * value;
}

// A number of items that an earlier kernel may have found, so that the host need not wait for it.
struct Count {
  const int* known;  // or null
  int most;          // that the buffers have room for

  INLINE operator int() const { return known ? lesser(*known, most) : most; }
};

template <class T>
INLINE auto sum_lanes(T value) {
  return reduce_lanes(value, [](auto a, auto b) { return a + b; });
}
template <class T>
INLINE auto min_lanes(T value) {
  return reduce_lanes(value, [](auto a, auto b) { return lesser(a, b); });
}
template <class T>
INLINE auto max_lanes(T value) {
  return reduce_lanes(value, [](auto a, auto b) { return greater(a, b); });
}

// The lanes that hold one of the `remaining` elements of a loop.
INLINE Mask first_lanes(int remaining) { return lane() < remaining; }

// Consecutive items, one a lane. Lanes past the end are not `live`, and repeat the last `index`.
struct Lanes {
  int first;
  Ints index;
  Mask live;
};

INLINE Lanes lanes_from(int first, int end) {
  return {first, lesser(lane() + first, ints(end - 1)), first_lanes(end - first)};
}

// The lanes' own elements of an array.
template <class T>
INLINE auto load(const T* base, Lanes i) {
  prefetch(base + i.first + 16 * LANES);
  return load(base + i.first, i.live);
}
INLINE Points load(const Point* base, Lanes i) {
#ifndef __CUDACC__
  for (int j = 0; j < LANES; j += 4) prefetch(base + i.first + 8 * LANES + j);
  if (i.live[LANES - 1]) return load_points(base + i.first);
#endif
  return gather(base, i.index);
}

// Gives each masked lane a row of a list, in no fixed order. The list's first row holds counts, beginning with its length.
template <int COLUMNS>
INLINE void append(int* list, const Ints (&row)[COLUMNS], Mask mask) {
  Ints first = (atomic_add(list, ints(0), ints(1), mask) + 1) * COLUMNS;
#pragma unroll
  for (int column = 0; column < COLUMNS; ++column) scatter(list + column, first, row[column], mask);
}

// The lanes work apart: the body may not use the functions that join them, such as sum_lanes.
template <class Body>
INLINE void for_each_lane(int count, Body body) {
#ifdef __CUDACC__
  for_each_item(count, [&](int item) { body(Lanes{item - lane(), item, true}); });
#else
  for_each_item((count + LANES - 1) / LANES, [=](int vector) { body(lanes_from(vector * LANES, count)); }, 8);
#endif
}
