// The CPU's side of portable.h: lanes are one vector register, and items are shared out over a thread pool.
// Loads read whole vectors, so buffers and scratch arrays end in LANES elements of padding.
#pragma once
#include <string.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

#define INLINE inline __attribute__((always_inline))
#define ITEM_KERNEL extern "C" void
#define GROUP_KERNEL ITEM_KERNEL

template <class T, int N = LANES>
struct Vector {
  typedef T type __attribute__((vector_size(4 * N)));
};
using Floats = Vector<float>::type;
using Ints = Vector<int>::type;
using Mask = Ints;
struct Points {
  Floats x, y, z, w;
};

// Not OpenMP: its idle threads spin for milliseconds, and cannot be sent on errands.
class ThreadPool {
 public:
  std::atomic<int> threads{1};

  using Errand = void (*)();

  template <class Range>
  void run(int count, int least_chunk, Range range) {
    if (is_worker_ || threads < 2 || count <= least_chunk) return range(0, count);
    std::unique_lock<std::mutex> owner(owner_, std::try_to_lock);
    if (!owner) return range(0, count);
    hire();
    int chunk = count / (threads * 16) + least_chunk, chunks = (count + chunk - 1) / chunk;
    auto job = [&](int i) { range(i * chunk, i == chunks - 1 ? count : (i + 1) * chunk); };
    job_ = &job, call_ = [](void* held, int i) { (*(decltype(job)*)held)(i); };
    front_ = 0, back_ = unfinished_ = chunks, unclaimed_ = chunks;
    wake();
    work();
    while (unfinished_) std::this_thread::yield();
  }

  // One worker at a time may leave for an errand, whose loops it runs alone. With none free, it is run at once.
  void begin(Errand errand) {
    Errand none = nullptr;
    if (threads < 2 || !errand_.compare_exchange_strong(none, errand)) return errand();
    std::lock_guard<std::mutex>{owner_}, hire();
    errand_waits_ = true;
    wake();
  }

  void finish(Errand errand) {
    if (errand_ == errand) run_errand();
    std::unique_lock<std::mutex> lock(sleep_);
    returned_.wait(lock, [&] { return errand_ != errand; });
  }

 private:
  void hire() {
    for (; workers_ < threads - 1; ++workers_) std::thread(&ThreadPool::serve, this, workers_).detach();
  }

  void wake() {
    if (sleepers_) std::lock_guard<std::mutex>{sleep_}, wake_.notify_all();
  }

  void run_errand() {
    if (!errand_waits_ || !errand_waits_.exchange(false)) return;
    errand_.load()();
    std::lock_guard<std::mutex>{sleep_}, errand_ = nullptr;
    returned_.notify_all();
  }

  // The caller works from the front and the others from the back, so that a core finds in its cache what it wrote last.
  void work() {
    for (int left = unclaimed_; left > 0; left = unclaimed_)
      if (unclaimed_.compare_exchange_weak(left, left - 1)) call_(job_, is_worker_ ? --back_ : front_++), --unfinished_;
  }

  void serve(int worker) {
    auto wanted = [&] { return (unclaimed_ > 0 || errand_waits_) && worker < threads - 1; };
    for (is_worker_ = true;; run_errand(), work()) {
      // Stay awake across the Python between two launches, and no longer.
      auto bedtime = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
      while (!wanted() && std::chrono::steady_clock::now() < bedtime) std::this_thread::yield();
      if (wanted()) continue;
      std::unique_lock<std::mutex> lock(sleep_);
      ++sleepers_, wake_.wait(lock, wanted), --sleepers_;
    }
  }

  std::mutex owner_, sleep_;
  std::condition_variable wake_, returned_;
  std::atomic<int> unclaimed_{0}, unfinished_{0}, back_{0}, sleepers_{0};
  std::atomic<Errand> errand_{nullptr};
  std::atomic<bool> errand_waits_{false};
  static inline thread_local bool is_worker_ = false;
  int workers_ = 0, front_ = 0;
  void* job_ = nullptr;
  void (*call_)(void*, int) = nullptr;
};
inline ThreadPool& pool = *new ThreadPool;  // never destroyed: its threads outlive static destructors

extern "C" void set_cpu_threads(int threads) { pool.threads = threads; }
extern "C" void begin_errand(ThreadPool::Errand errand) { pool.begin(errand); }
extern "C" void finish_errand(ThreadPool::Errand errand) { pool.finish(errand); }
extern "C" const char* widest_instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) return "avx512";
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) return "avx2";
#endif
  return "baseline";
}

template <class Body>
void for_each_item(int count, Body body, int least_chunk = 128) {
  pool.run(count, least_chunk, [&](int first, int last) __attribute__((flatten)) {
    Body local = body;  // a private copy, which the compiler can keep in registers
    for (int item = first; item < last; ++item) local(item);
  });
}
template <class Body>
void for_each_group(int count, Body body) {
  for_each_item(count, body, 1);
}
template <class Scratch, class Body>
void for_each_group(int count, Body body) {
  for_each_group(count, [=](int item) {
    Scratch scratch;
    body(item, scratch);
  });
}

INLINE Ints lane() {
  static const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Ints result;
  return memcpy(&result, numbers, sizeof result), result;
}
INLINE bool first_lane() { return true; }
INLINE void sync_lanes() {}

INLINE Floats floats(float value) { return value - Floats{}; }
INLINE Floats floats(Ints value) { return __builtin_convertvector(value, Floats); }
INLINE Ints ints(int value) { return value - Ints{}; }
INLINE Ints truncated(Floats value) { return __builtin_convertvector(value, Ints); }
INLINE float root(float value) { return sqrtf(value); }
INLINE Floats root(Floats value) {
  for (int i = 0; i < LANES; ++i) value[i] = sqrtf(value[i]);
  return value;
}

template <class T, class V = typename Vector<T>::type>
INLINE V load(const T* first) {
  V value;
  return memcpy(&value, first, sizeof value), value;
}
template <class T, class V = typename Vector<T>::type>
INLINE V load(const T* first, Mask mask) {
  return mask ? load(first) : V{};
}
template <class T, class V>
INLINE void store(T* first, V value) {
  memcpy(first, &value, sizeof value);
}
template <class T, int... LANE>
INLINE auto gather(const T* base, const int* index, std::integer_sequence<int, LANE...>) {
  return typename Vector<T>::type{base[index[LANE]]...};
}
template <class T, class V = typename Vector<T>::type>
INLINE V gather(const T* base, Ints lanes) {
  int index[LANES];
  memcpy(index, &lanes, sizeof lanes);
  asm("" : "+m"(index));  // reading indices back from memory beats extracting them from the register
  return gather(base, index, std::make_integer_sequence<int, LANES>{});
}

template <class T, class V>
INLINE void scatter(T* base, Ints index, V value, Mask mask) {
  for (int i = 0; i < LANES; ++i)
    if (mask[i]) base[index[i]] = value[i];
}

INLINE void prefetch(const void* address) { __builtin_prefetch(address); }
template <class T>
INLINE void prefetch(const T* base, Ints index) {
  for (int i = 0; i < LANES; ++i) prefetch(base + index[i]);
}

template <int FIRST, int... LANE>
INLINE Floats every_other(Floats a, Floats b, std::integer_sequence<int, LANE...>) {
  return Floats{(LANE < LANES / 2 ? a : b)[(2 * LANE + FIRST) % LANES]...};
}
INLINE Points load_points(const Point* first) {
  constexpr auto all = std::make_integer_sequence<int, LANES>{};
  auto quarter = [&](int n) { return load(&first->x + n * LANES); };
  Floats xz[] = {every_other<0>(quarter(0), quarter(1), all), every_other<0>(quarter(2), quarter(3), all)};
  Floats yw[] = {every_other<1>(quarter(0), quarter(1), all), every_other<1>(quarter(2), quarter(3), all)};
  return {every_other<0>(xz[0], xz[1], all), every_other<0>(yw[0], yw[1], all), every_other<1>(xz[0], xz[1], all),
          every_other<1>(yw[0], yw[1], all)};
}

template <int BIT, class V, int... LANE>
INLINE V from_partner(V value, std::integer_sequence<int, LANE...>) {
  return V{value[LANE ^ BIT]...};
}
template <int BIT, class V>
INLINE V from_partner(V value) {
  return from_partner<BIT>(value, std::make_integer_sequence<int, LANES>{});
}

template <class V, class Combine>
INLINE auto reduce_lanes(V value, Combine combine) {
  if constexpr (sizeof value == 16) {
    return combine(combine(value[0], value[2]), combine(value[1], value[3]));
  } else {
    typename Vector<std::decay_t<decltype(value[0])>, sizeof value / 8>::type halves[2];
    return memcpy(halves, &value, sizeof value), reduce_lanes(combine(halves[0], halves[1]), combine);
  }
}

#ifdef __AVX2__
#ifdef __AVX512F__
#define WIDE(name) _mm512_##name
INLINE unsigned lane_bits(Mask mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE Floats load_only(const float* first, Mask mask) { return _mm512_maskz_loadu_ps(lane_bits(mask), first); }
template <class T, class V>
INLINE void store(T* first, V value, Mask mask) {
  prefetch(first + 16 * LANES);
  _mm512_mask_storeu_ps(first, lane_bits(mask), (__m512)value);
}
template <class T, class V>
INLINE void pack(T* first, V value, Mask mask) {
  _mm512_storeu_ps(first, _mm512_mask_compress_ps((__m512)value, lane_bits(mask), (__m512)value));
}
INLINE Floats every_fourth(const Point* base, const int* index) {
  __m512 row = _mm512_zextps128_ps512(_mm_load_ps(&base[index[0]].x));
  for (int i = 1; i < 4; ++i) row = _mm512_mask_broadcast_f32x4(row, 15 << 4 * i, _mm_load_ps(&base[index[4 * i]].x));
  return row;
}
#else
#define WIDE(name) _mm256_##name
INLINE unsigned lane_bits(Mask mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE Floats load_only(const float* first, Mask mask) { return _mm256_maskload_ps(first, (__m256i)mask); }
template <class T, class V>
INLINE void store(T* first, V value, Mask mask) {
  prefetch(first + 16 * LANES);
  if (lane_bits(mask) == 255) return store(first, value);  // AMD's masked stores are slow
  _mm256_maskstore_ps((float*)first, (__m256i)mask, (__m256)value);
}
template <class T, class V>
INLINE void pack(T* first, V value, Mask mask) {
  uint64_t order = _pext_u64(0x0706050403020100, _pdep_u64(lane_bits(mask), 0x0101010101010101) * 255);
  _mm256_storeu_ps((float*)first,
                   _mm256_permutevar8x32_ps((__m256)value, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(order))));
}
INLINE Floats every_fourth(const Point* base, const int* index) {
  return _mm256_loadu2_m128(&base[index[4]].x, &base[index[0]].x);
}
#endif
INLINE int count_lanes(Mask mask) { return __builtin_popcount(lane_bits(mask)); }

// Whole points and a transpose: several times faster than four hardware gathers.
INLINE Points gather(const Point* base, Ints lanes) {
  int index[LANES];
  memcpy(index, &lanes, sizeof lanes);
  asm("" : "+m"(index));
  Floats a = every_fourth(base, index), b = every_fourth(base, index + 1);
  Floats c = every_fourth(base, index + 2), d = every_fourth(base, index + 3);
  Floats xy_ab = WIDE(shuffle_ps)(a, b, 0x44), zw_ab = WIDE(shuffle_ps)(a, b, 0xee);
  Floats xy_cd = WIDE(shuffle_ps)(c, d, 0x44), zw_cd = WIDE(shuffle_ps)(c, d, 0xee);
  return {WIDE(shuffle_ps)(xy_ab, xy_cd, 0x88), WIDE(shuffle_ps)(xy_ab, xy_cd, 0xdd),
          WIDE(shuffle_ps)(zw_ab, zw_cd, 0x88), WIDE(shuffle_ps)(zw_ab, zw_cd, 0xdd)};
}
#else
INLINE int count_lanes(Mask mask) { return -(mask[0] + mask[1] + mask[2] + mask[3]); }
INLINE Floats load_only(const float* first, Mask mask) {
  if (count_lanes(mask) == LANES) return load(first);
  Floats value{};
  for (int i = 0; i < LANES; ++i)
    if (mask[i]) value[i] = first[i];
  return value;
}
template <class T, class V>
INLINE void store(T* first, V value, Mask mask) {
  for (int i = 0; i < LANES; ++i)
    if (mask[i]) first[i] = value[i];
}
template <class T, class V>
INLINE void pack(T* first, V value, Mask mask) {
  for (int i = 0; i < LANES; first -= mask[i++]) *first = value[i];
}
INLINE Points gather(const Point* base, Ints index) {
  Point a = base[index[0]], b = base[index[1]], c = base[index[2]], d = base[index[3]];
  return {Floats{a.x, b.x, c.x, d.x}, Floats{a.y, b.y, c.y, d.y}, Floats{a.z, b.z, c.z, d.z},
          Floats{a.w, b.w, c.w, d.w}};
}
#endif

INLINE bool any_nearby(Mask mask) { return count_lanes(mask); }

template <int FIRST, int... LANE>
INLINE Floats interleaved(Floats a, Floats b, std::integer_sequence<int, LANE...>) {
  return Floats{(LANE % 2 ? b : a)[FIRST + LANE / 2]...};
}
INLINE void store(Point* first, Points value, Mask mask) {
  for (int j = 0; j < LANES; j += 4) prefetch(first + 8 * LANES + j);
  if (count_lanes(mask) == LANES) {
    constexpr auto all = std::make_integer_sequence<int, LANES>{};
    Floats xz[] = {interleaved<0>(value.x, value.z, all), interleaved<LANES / 2>(value.x, value.z, all)};
    Floats yw[] = {interleaved<0>(value.y, value.w, all), interleaved<LANES / 2>(value.y, value.w, all)};
    Floats points[] = {interleaved<0>(xz[0], yw[0], all), interleaved<LANES / 2>(xz[0], yw[0], all),
                       interleaved<0>(xz[1], yw[1], all), interleaved<LANES / 2>(xz[1], yw[1], all)};
    memcpy(first, points, sizeof points);
    return;
  }
  for (int i = 0; i < LANES; ++i)
    if (mask[i]) first[i] = {value.x[i], value.y[i], value.z[i], value.w[i]};
}

INLINE int atomic_add(int* target, int value) { return __atomic_fetch_add(target, value, __ATOMIC_RELAXED); }
INLINE void atomic_max(int* target, int value) {
  int seen = __atomic_load_n(target, __ATOMIC_RELAXED);
  while (seen < value && !__atomic_compare_exchange_n(target, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}
// One for each masked lane. An atomic stalls until its memory is here, so all of that is asked for first.
template <class Update>
INLINE void update_lanes(int* base, Ints index, Mask mask, Update update) {
  index = mask ? index : Ints{};
  prefetch(base, index);
  for (int i = 0; i < LANES; ++i)
    if (mask[i]) update(base + index[i], i);
}
INLINE Ints atomic_add(int* base, Ints index, Ints value, Mask mask) {
  int before[LANES] = {};
  update_lanes(base, index, mask, [&](int* target, int i) { before[i] = atomic_add(target, value[i]); });
  return load(before);
}
INLINE void atomic_max(int* base, Ints index, Ints value, Mask mask) {
  update_lanes(base, index, mask, [&](int* target, int i) { atomic_max(target, value[i]); });
}
INLINE Ints float_bits(Floats value) { return (Ints)value; }
INLINE int float_bits(float value) { return __builtin_bit_cast(int, value); }
INLINE float bits_float(int bits) { return __builtin_bit_cast(float, bits); }
