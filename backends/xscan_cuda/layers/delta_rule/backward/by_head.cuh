// Finishes a head that has one decay or none. The scores hold the fades, so plain products do.
#pragma once
#include "layers/delta_rule/backward/panel.cuh"

struct ByHead {
  Panel& panel;
  const int head;
  const KeySlices slices{panel};

  // Returns this thread's part of all that starts at S.
  DEVICE float weigh(StateTerms& terms, ScoreStage& scores) const {
    const Weights weights(scores);
    Pair entering = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const KeySlice keys = DECAYS ? slices[k] : KeySlice{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        terms.dq.set(k, i, weights.dq.at(k, i) * terms.dq.get(k, i));
        terms.reader.set(k, i, weights.reader.at(k, i) * terms.reader.get(k, i));
        terms.writer.set(k, i, weights.writer.at(k, i) * terms.writer.get(k, i));
        entering = entering + keys.q(i) * terms.dq.get(k, i) + keys.k(i) * terms.reader.get(k, i);
      }
    }
    const float through = terms.through[0] + terms.through[1];
    return total(entering) + (panel.number() < PANELS ? scores.decay * through : 0);
  }

  // By one warp.
  DEVICE void write_dlog_decay(ScoreStage& scores) const {
    const Work& work = panel.work;
    const int t = 2 * lane_id();
    float entering = 0;
    Pair change = {};
#pragma unroll
    for (int warp = 0; warp < CONSUMERS * WARPS; ++warp) {
      entering += scores.entering[warp];
      change = change + pair_at(scores.change[warp], t);
    }
    const float crossing = entering + exclusive_sum(total(change));
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (t + i < work.chunk.count)
        put(work.parameters.layer.dlog_decay.at(work.batch, work.chunk.start + t + i, head),
            scores.ungained(i ? crossing + change.first : crossing), work.sweep > 0);
  }

  DEVICE void finish(StateTerms& terms, ScoreStage& scores) const {
    const int warp = panel.warp();
    const float entering_part = weigh(terms, scores);
    begin_products(terms.dq, terms.reader, terms.writer);
    multiply(terms.dq, panel.k(), scores.P.tile(), true);
    multiply(terms.reader, panel.k(), scores.R.tile(), true);
    multiply(terms.writer, panel.q(), scores.P.tile<true>(), true);
    multiply(terms.writer, panel.k(), scores.R.tile<true>(), true);
    commit_products();
    if constexpr (DECAYS) {
      const float entering = sum_over_lanes(entering_part);
      if (lane_id() == 0) scores.entering[warp] = entering;
    }
    await_products(terms.dq, terms.reader, terms.writer);

    const Columns diagonal(scores.diagonal);
    Pair change[2 * SLICES] = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const KeySlice keys = slices[k];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pair dq = terms.dq.get(k, i), reader = terms.reader.get(k, i);
        const Pair writer = terms.writer.get(k, i);
        Pair& sum = change[2 * k + i / 2];
        sum = sum + keys.k(i) * (writer - reader) - keys.q(i) * dq;
        panel.add(scores, keys, k, i, diagonal.at(k, i), dq, reader + writer);
      }
    }
    if constexpr (DECAYS) {
      pair_at(scores.change[warp], 2 * lane_id()) = sum_each_over_lanes<8, 4>(change);
      sync_consumers();
      if (warp == 0) write_dlog_decay(scores);
    }
  }
};
