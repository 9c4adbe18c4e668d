// Sums along the tokens of each key channel: of its decays, and of the changes in their gradient.
#pragma once
#include "layers/delta_rule/backward/panel.cuh"

// A lane takes a *run* of half the tokens of one of its warp's channels.
struct ChannelRun {
  static constexpr int LENGTH = TILE / 2;
  typedef Vector<float, LENGTH> Numbers;

  const Panel& panel;
  const int head;
  const int channel = 16 * warp_rank() + lane_id() % 16, start = lane_id() / 16 * LENGTH;
  float* const tokens = shared().channels[panel.consumer * TILE + channel].tokens;

  // Calls `visit(t, element)` for each of the run's tokens that exist.
  template <class T, class Visit> DEVICE void each_token(const Array<T>& array, Visit visit) const {
    const Work& work = panel.work;
    const int column = panel.number() * TILE + channel;
    const int count = column < KEY_SIZE ? work.chunk.count - start : 0;
    T* element = array.at(work.batch, work.chunk.start + start, head, column);
#pragma unroll
    for (int t = 0; t < LENGTH; ++t, element += array.stride[1]) {
      if (t < count) visit(t, element);
    }
  }

  // Makes the numbers into sums from the chunk's first token on.
  DEVICE void accumulate(Numbers& run) const {
#pragma unroll
    for (int t = 1; t < LENGTH; ++t) run.item[t] += run.item[t - 1];
    const float other = exchange(run.item[LENGTH - 1], 16), before = start ? other : 0;
#pragma unroll
    for (int t = 0; t < LENGTH; ++t) run.item[t] += before;
  }

  // Leaves the running sums of the log2 decays in `channels`. Returns the size of the largest
  // halves in which none of this warp's channels decays or grows by more than 2^MILD, or zero.
  DEVICE int find_cumsums() const {
    Vector<Types::log_decay, LENGTH> decays = {};
    each_token(panel.work.parameters.layer.log_decay, [&](int t, auto* x) { decays.item[t] = *x; });
    Numbers run;
    float eighths[4] = {};
#pragma unroll
    for (int t = 0; t < LENGTH; ++t) {
      run.item[t] = log2_decay(cast<float>(decays.item[t]));
      eighths[t / 8] += fabsf(run.item[t]);
    }
    accumulate(run);
    vector_at<LENGTH>(tokens + start) = run;
    __syncwarp();
    if constexpr (GAINS) return 0;  // float16 has no range to spare.
    const auto are_mild = [](float sum) { return __all_sync(ALL_LANES, sum <= Policy::MILD); };
    const auto [a, b, c, d] = eighths;
    return are_mild(a + b + c + d) ? LENGTH : are_mild(fmaxf(fmaxf(a, b), fmaxf(c, d))) ? 8 : 0;
  }

  // Takes from `channels` each token's change, and after the last one what crosses the first.
  DEVICE void write_dlog_decay(const ScoreStage& scores) const {
    const Numbers changes = vector_at<LENGTH>(tokens + start);
    Numbers run;
    run.item[0] = tokens[start ? start - 1 : TILE];
#pragma unroll
    for (int t = 1; t < LENGTH; ++t) run.item[t] = changes.item[t - 1];
    accumulate(run);
    each_token(panel.work.parameters.layer.dlog_decay,
               [&](int t, auto* x) { put(x, scores.ungained(run.item[t])); });
  }
};
