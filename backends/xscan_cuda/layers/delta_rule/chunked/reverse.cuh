// Takes a state's gradient back through one chunk:
//
//   credits = ((state @ writers') * write + dy @ reads) @ (I + inverse)
//   state   = state * decay + (dy * read) @ readers + (credits * recall) @ recallers
#pragma once
#include "layers/delta_rule/chunked/turn.cuh"

// The gradient of a mild chunk's state decays before it is read, but its record must not.
constexpr bool KEEPS_FIRST = RECORDS && BY_CHANNEL;

struct Advance : Turn {
  template <int PARTS> DEVICE void finish(Accumulator& credits, Fragment<Half>& dy) const {
    begin_products(credits, dy);
    multiply(credits, dy, solution.reads<PARTS>().transposed(), true);
    commit_products();
    begin_update<1>(dy, weights.read, [&](int panel) { return stage.readers(panel); });
    await_products<PARTS == 1>(credits);
    begin_solving(credits, solution.inverse<PARTS>().transposed());
    await_products(credits, state.panels);
    begin_update<PARTS>(credits, weights.recall, [&](int panel) { return stage.recallers(panel); });
    if constexpr (RECORDS) keep(credits, record.credits);
    await_products(state.panels);
  }

  // Each warp copies one array.
  DEVICE void keep_factors() const {
    const int warp = warp_rank(), t = 2 * lane_id();
    if (warp == 0) pair_at(record.factors.beta, t) = pair_at(stage.beta, t);
    if (warp == 1) pair_at(record.factors.key, t) = pair_at(solution.in_scores.write, t);
    if (warp == 2) pair_at(record.factors.query, t) = pair_at(solution.in_scores.read, t);
    if (warp == 3 && !BY_CHANNEL) pair_at(record.cumsum, t) = pair_at(stage.cumsum, t);
  }

  DEVICE void run() const {
    if (RECORDS && state.unit() == 0) keep_factors();
    Fragment<Half> dy;
    values().load(dy);
    if constexpr (RECORDS) sync_warpgroup();
    const bool mild = is_mild();
#pragma unroll
    for (int panel = 0; panel < KEEPS_FIRST * PANELS; ++panel)
      keep(state.panels[panel], record.gradient[panel]);
    if (mild) decay_state();
    Accumulator credits;
    const auto start = [&](int panel, const Fragment<Half>& rounded) {
      multiply(credits, rounded, stage.writers(panel), panel > 0, channels_from(panel));
    };
    read_state<RECORDS && !KEEPS_FIRST>(start, credits);
    if (!mild) decay_state();
    const bool precise = solution.precise.any();
    await_products(credits);
    scale_columns(credits, weights.write);
    if (precise) finish<PRECISE_PARTS>(credits, dy);
    else finish<1>(credits, dy);
  }
};
