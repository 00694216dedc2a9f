// Included before a .cu file, this makes g++ compile the branch of portable.h that nvcc does.
#pragma once
#include <math.h>
#include <string.h>

#include "emulator.h"

#define __CUDACC__
#define __device__
#define __host__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another
#define threadIdx thread_index()
#define blockIdx block_index()

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

inline void __syncwarp() { lanes_sync(); }
inline unsigned __ballot_sync(unsigned mask, bool vote) { return lanes_ballot(mask, vote); }
template <class T>
T __shfl_sync(unsigned mask, T value, int from_lane) {
  return __builtin_bit_cast(T, lanes_shuffle(mask, __builtin_bit_cast(uint32_t, value), from_lane));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped_bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ flipped_bits);
}

// Python says how many bytes of arguments it packs, and the C++ types how many the kernel reads.
template <class... Types>
constexpr int count_arguments(void (*)(Types...)) {
  return sizeof...(Types);
}

#define REGISTER(name, is_group, packed_bytes)                                                              \
  PACKED(name)                                                                                              \
  static bool name##_registered = register_kernel({#name "_packed", is_group,                               \
                                                   Arguments<decltype(name)>::offset(count_arguments(name)), \
                                                   packed_bytes, (void (*)(const char*))name##_packed});
