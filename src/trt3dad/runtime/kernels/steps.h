// How Python starts a kernel: PACKED(kernel) takes its arguments in one block, each at its natural alignment.
// On a GPU that block lies in device memory, so that one graph serves whatever numbers and addresses a frame brings.
#pragma once
#include <stddef.h>

#include <utility>

#include "portable.h"

#ifdef __CUDACC__

// Asking for only four resident blocks leaves room for 128 registers, so that none spills.
#define ENTRY extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 4)
#define CONSTEXPR constexpr __host__ __device__

template <class T>
INLINE const T& argument_at(const char* first) {
  return *(const T*)first;
}

constexpr int PIECE_BYTES = 16;  // that one thread copies

// Without a source, it clears. Either side may be the host's pinned memory, which a GPU reaches at the same address.
INLINE void copy(char* target, const char* source, size_t bytes) {
  size_t first = ((size_t)blockIdx.x * BLOCK_THREADS + threadIdx.x) * PIECE_BYTES, end = first + PIECE_BYTES;
  if (end <= bytes && ((size_t)target | (size_t)source) % PIECE_BYTES == 0)
    *(Point*)(target + first) = source ? *(const Point*)(source + first) : Point{};
  else
    for (; first < lesser(end, bytes); ++first) target[first] = source ? source[first] : 0;
}

#else

#define ENTRY extern "C" void
#define CONSTEXPR constexpr

template <class T>
INLINE T argument_at(const char* first) {
  T value;
  return memcpy((void*)&value, first, sizeof value), value;
}

inline void copy(char* target, const char* source, size_t bytes) {
  source ? memmove(target, source, bytes) : memset(target, 0, bytes);
}

// Replays a recording.
extern "C" void run_steps(void (**kernels)(const Point*), const Point** blocks, int count) {
  for (int step = 0; step < count; ++step) kernels[step](blocks[step]);
}

#endif

template <class Kernel>
struct Arguments;

template <class... Types>
struct Arguments<void(Types...)> {
  // Where the nth argument begins, or for one more than there are, where the last one ends.
  static CONSTEXPR size_t offset(int n) {
    size_t sizes[] = {sizeof(Types)..., 0}, alignments[] = {alignof(Types)..., 1}, at = 0;
    for (int i = 0; i < n; ++i) at = (at + sizes[i] + alignments[i + 1] - 1) / alignments[i + 1] * alignments[i + 1];
    return at;
  }
  using Numbers = std::make_integer_sequence<int, sizeof...(Types)>;

  template <auto kernel, int... N>
  static INLINE void pass(const char* block, std::integer_sequence<int, N...>) {
    kernel(argument_at<Types>(block + std::integral_constant<size_t, offset(N)>::value)...);
  }
};

#define PACKED(kernel)                                                \
  ENTRY kernel##_packed(const Point* __restrict__ block) {            \
    using Its = Arguments<decltype(kernel)>;                          \
    Its::pass<kernel>((const char*)block, Its::Numbers{});            \
  }
