// Tiles whose lines are cut into segments, with a run always within one line.
#pragma once
#include "fold/runs.cuh"

static_assert(SPAN == ITEMS && LANES == INNER && ITEMS <= 32, "a run's flags fit a word");

DEVICE bool meets_array(const Tile& tile) {
  return -STEPS < tile.first_step() && tile.first_step() < tile.args.readable;
}

// A bit for each item of this thread's run that lies in the array.
DEVICE u32 items_inside(const Tile& tile) {
  const i64 first = tile.first_step() + own_coord().step;
  const auto below = [&](i64 end) {
    return (u64(1) << min(max(end - first, i64(0)), i64(ITEMS))) - 1;
  };
  return below(tile.args.readable) & ~below(0);
}

// A state, or nothing at the edge of an array. The flags are words, and choices are selections:
// bools and branches, as in `Prefix`, would take most of a walk's instructions.
struct Maybe {
  State state;
  u32 exists;
};

DEVICE Maybe choose(bool first, const Maybe& a, const Maybe& b) {
  Maybe chosen;
#define CHOOSE(n, T) chosen.state.m##n = first ? a.state.m##n : b.state.m##n;
  EACH_MEMBER(CHOOSE)
#undef CHOOSE
  chosen.exists = first ? a.exists : b.exists;
  return chosen;
}

// Unless at an EDGE, both exist.
template <bool EDGE>
DEVICE Maybe joined(const Maybe& earlier, const Maybe& later, const Parameters& parameters) {
  const Maybe both = {combine(earlier.state, later.state, parameters), 1};
  return EDGE ? choose(earlier.exists, choose(later.exists, both, earlier), later) : both;
}

// The fold of what has been passed since the last cut, and whether there was a cut.
struct Segment {
  Maybe fold;
  u32 cut;
};

template <bool BACKWARD, int TURN, int COUNT>
DEVICE auto& warp_totals() {
  __shared__ Segment totals[COUNT][LANES];
  return totals;
}

// A walk along a line, which starts afresh at each cut.
template <bool EDGE, bool BACKWARD = false>
struct Walk {
  const Parameters& parameters;

  DEVICE Maybe step(const Maybe& passed, bool cut, const Maybe& next) const {
    const Maybe &earlier = BACKWARD ? next : passed, &later = BACKWARD ? passed : next;
    return choose(cut, next, joined<EDGE>(earlier, later, parameters));
  }

  DEVICE Segment step(const Segment& passed, const Segment& next) const {
    return {step(passed.fold, next.cut, next.fold), passed.cut | next.cut};
  }

  // Given the segment of this thread's run, returns that of the runs of its line that come before
  // it on the walk: anything for the first. The whole block calls this, once for each TURN.
  template <int TURN = 0>
  DEVICE Segment earlier_runs(Segment so_far) const {
    constexpr int IN_WARP = RUNS < PEERS ? RUNS : PEERS, LINE_WARPS = RUNS / IN_WARP;
    const u32 run = BACKWARD ? own_run() ^ (RUNS - 1) : own_run();
    const u32 warp = run / IN_WARP, peer = run % IN_WARP, first = warp - warp % LINE_WARPS;
#pragma unroll
    for (int distance = 1; distance < IN_WARP; distance *= 2) {
      const Segment both = step(from_peer(so_far, distance), so_far);
      if (peer >= distance) so_far = both;
    }
    Segment passed = IN_WARP > 1 ? from_peer(so_far, 1) : so_far;
    if constexpr (LINE_WARPS > 1) {
      auto& totals = warp_totals<BACKWARD, TURN, THREADS / LANES / IN_WARP>();
      if (peer == IN_WARP - 1) totals[warp][own_lane()] = so_far;
      __syncthreads();
      Segment warps = totals[first][own_lane()];
#pragma unroll 1
      for (u32 other = first + 1; other < warp; ++other)
        warps = step(warps, totals[other][own_lane()]);
      if (warp > first) passed = peer ? step(warps, passed) : warps;
    }
    return passed;
  }

 private:
  static DEVICE Segment from_peer(const Segment& own, int peers) {
    const auto shuffle = [&](u32 word) {
      return BACKWARD ? __shfl_down_sync(ALL_LANES, word, peers * LANES)
                      : __shfl_up_sync(ALL_LANES, word, peers * LANES);
    };
    auto words = bit_cast<Words<State>>(own.fold.state);
#pragma unroll
    for (int word = 0; word < STATE_WORDS; ++word) words.items[word] = shuffle(words.items[word]);
    return {{bit_cast<State>(words), EDGE ? shuffle(own.fold.exists) : 1}, shuffle(own.cut)};
  }
};
