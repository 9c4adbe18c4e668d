// A cycle of stages in shared memory, which producer warpgroups fill and consumer warpgroups use.
//
// A kernel says what a `Stage` holds, with the barriers `full` and `empty` among it, and puts
// STAGES of them START bytes into its shared memory. Every warpgroup then takes the same items in
// the same order, each with a `Pipeline` of its own, and ends each item with `advance`:
//
//   producer   Stage& stage = pipeline.await_empty();  fills it;  stage.full.arrive();
//   consumer   Stage& stage = pipeline.await_full();   uses it;   stage.empty.arrive();
//
// A warpgroup between the two awaits a further barrier of the stage, with `phase`.
#pragma once
#include "include/tiles.cuh"

constexpr int WARPS = WARPGROUP / WARP;  // of a warpgroup

template <class Stage, int STAGES, int START = 0> struct Pipeline {
  int index = 0;
  u32 phase = 0;  // the parity of how often the stages have been gone through

  // Run by the whole block. `prepare(stage)` sets how many arrivals each barrier expects.
  template <class Prepare> static DEVICE void start(Prepare prepare) {
    if (threadIdx.x < STAGES) prepare(Pipeline{int(threadIdx.x)}.stage());
    __syncthreads();
  }

  DEVICE Stage& stage() const { return reinterpret_cast<Stage*>(shared_memory + START)[index]; }

  // A stage that has never been filled counts as empty.
  DEVICE Stage& await_empty() const { return stage().empty.await(phase ^ 1), stage(); }
  DEVICE Stage& await_full() const { return stage().full.await(phase), stage(); }

  DEVICE void advance() {
    if (++index == STAGES) index = 0, phase ^= 1;
  }
};

DEVICE int warpgroup_id() { return uniform(threadIdx.x / WARPGROUP); }

// Arrives twice: for what this thread has stored, and once its asynchronous copies have landed.
DEVICE void arrive_with_copies(Barrier& barrier) {
  barrier.arrive_after_copies();
  barrier.arrive();
}
