// Sums across the lanes of a warp.
#pragma once
#include "include/common.cuh"

// The compiler takes whatever depends on a thread's number alone out of loops, and spills it if
// there is too much. A kernel that is short of registers defines RECOMPUTE_INDICES to prevent that.
DEVICE u32 thread_id() {
  u32 id = threadIdx.x;
#ifdef RECOMPUTE_INDICES
  asm volatile("" : "+r"(id));
#endif
  return id;
}

DEVICE int lane_id() { return thread_id() % WARP; }

// Tells the compiler that all lanes hold the same value.
DEVICE int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }

template <class T> DEVICE T exchange(T value, int distance, u32 lanes = ALL_LANES) {
  return __shfl_xor_sync(lanes, value, distance);
}

// Sums over each run of LANES lanes.
template <int LANES = WARP> DEVICE float sum_over_lanes(float value) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) value += exchange(value, distance);
  return value;
}

// Sums each of COUNT values over LANES lanes that are STRIDE apart. Each exchange halves what a
// lane holds, and the `i`th lane ends with the sum of value `i * COUNT / LANES`.
template <int LANES, int STRIDE = 1, class T, int COUNT>
DEVICE T sum_each_over_lanes(T (&values)[COUNT], u32 lanes = ALL_LANES) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    const int kept = COUNT * distance / LANES;
    const bool upper = threadIdx.x & distance * STRIDE;
    if (kept == 0) values[0] = values[0] + exchange(values[0], distance * STRIDE, lanes);
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) {
      if (i >= kept) continue;
      const T mine = upper ? values[i + kept] : values[i];
      const T theirs = upper ? values[i] : values[i + kept];
      values[i] = mine + exchange(theirs, distance * STRIDE, lanes);
    }
  }
  return values[0];
}

// The exclusive sum within each run of LANES lanes: over the earlier ones, or over the later ones.
template <int LANES = WARP, bool EARLIER = true, class T> DEVICE T exclusive_sum(T own) {
  const int others = EARLIER ? lane_id() % LANES : ~lane_id() & (LANES - 1);
  T sum = 0;
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    const T theirs = EARLIER ? __shfl_up_sync(ALL_LANES, own + sum, distance)
                             : __shfl_down_sync(ALL_LANES, own + sum, distance);
    if (distance <= others) sum += theirs;
  }
  return sum;
}
