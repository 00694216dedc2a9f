// What the stand-in driver, the warps and the kernels know of each other.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct Kernel {
  const char* name;
  bool is_group;
  size_t parameter_bytes, packed_bytes;
  void (*call)(const char* parameters);
};
bool register_kernel(const Kernel& kernel);
void run_grid(const Kernel& kernel, const char* parameters, unsigned blocks, unsigned threads);
[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

struct Index {
  unsigned x;
};
// Constant for as long as one thread runs one kernel.
Index thread_index() __attribute__((const));
Index block_index() __attribute__((const));

// Returns once all 32 lanes have made the same kind of call, with the value that each brought.
enum class Meeting { sync, ballot, shuffle, exit };
uint32_t lanes_ballot(unsigned mask, bool vote);
uint32_t lanes_shuffle(unsigned mask, uint32_t value, unsigned from_lane);
void lanes_sync();

int atomicAdd(int* target, int value);
int atomicMax(int* target, int value);
int atomicMin(int* target, int value);
