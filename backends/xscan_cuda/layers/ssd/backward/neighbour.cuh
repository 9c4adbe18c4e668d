// Takes a checkpoint past the interval's other chunk.
#pragma once
#include "layers/ssd/backward/stage.cuh"

// LIKE is a direction whose code serves for `work.forward()`.
template <bool LIKE> struct Neighbour {
  typedef Direction<LIKE> Passing;

  // Returns the matrix as it was stored.
  template <int COUNT> static DEVICE auto store(TileBuffer<Half, COUNT>& matrix, Accumulator sums) {
    if constexpr (COUNT == 1) return matrix.tile().store(sums);
    else return matrix.tile().store(sums), sums;
  }

  // Works in place, and also takes the dot product of the two checkpoints.
  static DEVICE void pass(Stage& stage, bool forward) {
    Operand gains;
    Numbers saved;
    Passing::find_gains(gains, stage.neighbour, stage.weights);
    const float decay = stage.weights.of_state;
    Pair through = {};
#pragma unroll 1
    for (int panel = 0; panel < PANELS; ++panel) {
      Buffer& moving = (forward ? stage.state : stage.adjoint)[panel];
      Buffer& resting = (forward ? stage.adjoint : stage.state)[panel];
      Accumulator sums;
      moving.tile().load(saved);
      each_pair([&](int k, int i) { sums.set(k, i, decay * saved.get(k, i)); });
      begin_products(sums, gains);
      multiply(sums, gains, Passing::columns(shared().neighbour[panel]).transposed(), true);
      commit_products();
      if constexpr (PARTS == 1) resting.tile().load(saved);
      await_products(sums, gains);
      if constexpr (PARTS > 1) resting.tile().load(saved);  // There were no registers before.
      __syncwarp();  // Each warp overwrites the rows that it has read.
      through = through + row_dots(store(moving, sums), saved);
    }
    const float sum = sum_over_lanes(total(through));
    if (lane_id() == 0) stage.partials.through[warp_rank()] = sum;
    publish_tiles();
    stage.full.arrive();
  }

  static DEVICE void run(const Work& work) {
    Stages pipeline;
    for (u32 number = 0; number < work.units; ++number, pipeline.advance()) {
      pipeline.stage().loaded.await(pipeline.phase);
      pass(pipeline.stage(), work.forward());
    }
  }
};
