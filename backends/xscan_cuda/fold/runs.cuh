// Combines the runs of each line within a block.
#pragma once
#include "fold/staging.cuh"

constexpr int STATE_WORDS = (sizeof(State) + 3) / 4;

DEVICE State shuffle_up(const State& state, int distance) {
  auto words = bit_cast<Words<State>>(state);
#pragma unroll
  for (int word = 0; word < STATE_WORDS; ++word)
    words.items[word] = __shfl_up_sync(ALL_LANES, words.items[word], distance);
  return bit_cast<State>(words);
}

// How many threads of one lane share a warp.
constexpr int PEERS = WARP % LANES ? 1 : WARP / LANES;

// An inclusive scan over each COUNT successive peers.
template <int COUNT>
DEVICE State scan_peers(State state, const Parameters& parameters) {
#pragma unroll
  for (int distance = 1; distance < COUNT; distance *= 2) {
    const State earlier = shuffle_up(state, distance * LANES);
    if (own_run() % COUNT >= distance) state = combine(earlier, state, parameters);
  }
  return state;
}

// Given the total of this thread's run, returns that of the earlier runs of its line. What lies
// past the end of a line reaches only later runs, so it needs no mask.
DEVICE Prefix earlier_runs(const State& total, const Parameters& parameters) {
  constexpr int IN_WARP = RUNS < PEERS ? RUNS : PEERS, LINE_WARPS = RUNS / IN_WARP;
  const State so_far = scan_peers<IN_WARP>(total, parameters);
  const int warp = own_run() / IN_WARP, peer = own_run() % IN_WARP;
  Prefix prefix = {};
  if constexpr (LINE_WARPS > 1) {
    __shared__ State totals[THREADS / LANES / IN_WARP][LANES];
    if (peer == IN_WARP - 1) totals[warp][own_lane()] = so_far;
    __syncthreads();
    const int first = warp - warp % LINE_WARPS;
#pragma unroll
    for (int other = 0; other < LINE_WARPS - 1; ++other)
      if (first + other < warp) prefix.append(totals[first + other][own_lane()], parameters);
  }
  if constexpr (IN_WARP > 1) {
    const State earlier = shuffle_up(so_far, LANES);
    if (peer > 0) prefix.append(earlier, parameters);
  }
  return prefix;
}
