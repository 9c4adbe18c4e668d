// Makes the gradients of a chunk's steps and log decays, and from them those of dt, A and dt_bias.
//
// The gradient of a token's log decay is the sum of all the terms of the loss that *cross* it: they
// start at an earlier token's input, and end at its own output or a later one.
#pragma once
#include "layers/ssd/backward/stage.cuh"

// Run by one warp, with two tokens in each lane.
struct Recorder {
  const Work& work;
  const Backward& pass = work.pass;
  const Layer& layer = pass.layer;
  const int t = 2 * lane_id();
  Pair step, slope, cumsum, dstep, overlap;
  Pair from_state;  // what starts at S, and ends at each token
  Pair change;      // what starts at each token, less what ends there and started in this chunk
  float through;    // what starts at S and ends at G

  // Takes what it needs from a stage, which may then be filled again.
  DEVICE void gather(Stage& stage) {
    Partials& partials = stage.partials;
    step = pair_at(stage.steps.step, t), slope = pair_at(stage.steps.slope, t);
    cumsum = pair_at(stage.steps.cumsum[0], t);
    from_state = pair_at(partials.from_state, t), overlap = pair_at(partials.overlap, t);
    Pair leaving = pair_at(partials.leaving, t);
    if constexpr (PRODUCTS_APART) leaving = leaving + pair_at(partials.to_adjoint, t);
    dstep = leaving + pair_at(shared().own_score, t) * overlap;
    change = step * leaving, through = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      change = change - pair_at(partials.from_earlier[warp], t);
      through += partials.through[warp];
    }
    through *= bounded_exp2(stage.steps.cumsum[0][TILE - 1]);
    __syncwarp();
  }

  DEVICE Pair crossing() const {
    const float both = through + exclusive_sum(total(change)) +
                       (exclusive_sum<WARP, false>(total(from_state)) + from_state.second);
    // Nothing crosses a decay of zero, so what the running sum has left there is rounding.
    const float before = __shfl_up_sync(ALL_LANES, cumsum.second, 1);
    const Pair decay = fast_exp2(cumsum - Pair{lane_id() ? before : 0, cumsum.first});
    return {decay.first == 0 ? 0 : both + from_state.first,
            decay.second == 0 ? 0 : both + change.first};
  }

  template <class T> DEVICE void write(const Array<T>& array, int head, Pair pair) const {
    if constexpr (GIVEN<T>) {
      T* const first = array.at(work.batch, work.chunk.start + t, head);
      if (t < work.chunk.count) first[0] = cast<T>(pair.first);
      if (t + 1 < work.chunk.count) first[array.stride[1]] = cast<T>(pair.second);
    }
  }

  DEVICE Pair of_tokens(Pair pair) const {
    return {t < work.chunk.count ? pair.first : 0, t + 1 < work.chunk.count ? pair.second : 0};
  }

  DEVICE void finish(Unit unit) {
    Record& record = pass.record(work.number, unit.head);
    const bool opens = unit.first_row == 0, closes = unit.first_row + TILE >= HEAD_SIZE;
    const float A = layer.A.get<float>(unit.head);
    TokenGradients earlier = {};
    if (!opens || !pass.round.is_first()) earlier = record.unfinished[lane_id()];
    if (GIVEN<Types::D> && !SKIP_BY_ROW && pass.round.is_first()) {
      const float dD = sum_over_lanes(total(overlap));
      if (lane_id() == 0) record.sums[OF_D] = opens ? dD : record.sums[OF_D] + dD;
    }
    const Pair dlog_decay = earlier.dlog_decay + crossing();
    dstep = earlier.dstep + dstep;
    if (!closes || !pass.round.is_last()) {
      record.unfinished[lane_id()] = {dstep, dlog_decay};
      return;
    }

    if constexpr (GIVEN<Types::A>) dstep = dstep + A * dlog_decay;
    const Pair ddt{slope.first == 0 ? 0 : slope.first * dstep.first,
                   slope.second == 0 ? 0 : slope.second * dstep.second};
    write(layer.ddt, unit.head, ddt);
    write(layer.dlog_decay, unit.head, dlog_decay);
    float sums[] = {total(of_tokens(step * dlog_decay)), total(of_tokens(ddt))};
    const float sum = sum_each_over_lanes<WARP>(sums);
    if (lane_id() % 16 == 0) record.sums[OF_A + lane_id() / 16] = sum;
  }
};
