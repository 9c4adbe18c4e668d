// Takes a state through one chunk:
//
//   errors = (v + (state @ recallers') * recall) @ (I + inverse')
//   y      = (state @ readers') * read + errors @ reads'
//   state  = state * decay + (errors * write) @ writers
#pragma once
#include "layers/delta_rule/chunked/turn.cuh"

struct Advance : Turn {
  template <int PARTS> DEVICE void begin_writing(Accumulator& errors) const {
    const auto writers = [&](int panel) { return stage.writers<PARTS>(panel); };
    begin_update<PARTS>(errors, weights.write, writers);
  }

#if MAKES_Y
  template <int PARTS> DEVICE void begin_reading(Accumulator& errors, Accumulator& y) const {
    Fragment<Half, PARTS> rounded;
    rounded.set(errors);
    begin_products(y, rounded);
    multiply(y, rounded, solution.reads<PARTS>(), true);
    commit_products();
  }

  // Leaves y in place of v. Only where tokens are lines does a warp overwrite just what it read.
  DEVICE void leave(const Accumulator& y) const {
    if constexpr (Layouts::v::BY_TIME) sync_warpgroup();
    else __syncwarp();
    buffer.set_result<true>(y);
  }

  template <int PARTS> DEVICE void finish(Accumulator& errors, Accumulator& y) const {
    if constexpr (PARTS == 1) {  // Each product runs while the next operand is made.
      begin_solving(errors, solution.inverse<1>());
      scale_columns(y, weights.read);
      await_products(errors);
      begin_reading<1>(errors, y);
      if constexpr (PANELS > 2) await_products(y);  // That frees its operand's registers.
      begin_writing<1>(errors);
      await_products<1>(y);
      leave(y);
      await_products(state.panels);
    } else {  // There are registers for one product at a time, while y waits in shared memory.
      scale_columns(y, weights.read);
      leave(y);
      begin_solving(errors, solution.inverse<PARTS>());
      await_products(errors);
      begin_writing<PARTS>(errors);
      await_products(state.panels);
      __syncwarp();
      buffer.tile<true>().load(y);
      begin_reading<PARTS>(errors, y);
      await_products(y);
      leave(y);
    }
  }
#else
  template <int PARTS> DEVICE void finish(Accumulator& errors, Accumulator&) const {
    begin_solving(errors, solution.inverse<PARTS>());
    await_products(errors);
    begin_writing<PARTS>(errors);
    if constexpr (RECORDS) keep(errors, record.errors);
    await_products(state.panels);
  }
#endif

  DEVICE void run() const {
    Fragment<Half> v;
    if constexpr (RECORDS) values().load(v), sync_warpgroup();
    Accumulator errors, y;
    const auto start = [&](int panel, const Fragment<Half>& rounded) {
      multiply(errors, rounded, stage.recallers(panel), panel > 0, channels_from(panel));
      if constexpr (MAKES_Y)
        multiply(y, rounded, stage.readers(panel), panel > 0, channels_from(panel));
    };
    if constexpr (MAKES_Y) read_state<false>(start, errors, y);
    else read_state<RECORDS>(start, errors);
    const bool mild = is_mild();
    if (!mild) decay_state();
    const bool precise = solution.precise.any();
    if constexpr (MAKES_Y) await_products(errors, y);
    else await_products(errors);
    if constexpr (!RECORDS) values().load(v);
    each_pair([&](int k, int i) {
      errors.set(k, i, v.get(k, i) + errors.get(k, i) * by_column(weights.recall, k, i));
    });
    if (precise) finish<PRECISE_PARTS>(errors, y);
    else finish<1>(errors, y);
    if (mild) decay_state();
  }
};
