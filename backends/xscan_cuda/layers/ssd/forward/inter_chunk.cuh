// Takes one unit's state through the chunks. With x and y transposed, for each chunk
//
//   y     = (state @ C') * from_start + D * x + x @ mixing'
//   state = state * from_start[last] + (x * to_end) @ B
//
// so the state and x are always left operands, which the tensor cores take from registers.
#pragma once
#include "layers/ssd/forward/gate.cuh"

// A state after a span. The span's growth may have overflowed, and still makes nothing of zero.
DEVICE float carried(float state, float decay, float gain) {
  return state == 0 ? gain : fma(state, decay, gain);
}

struct InterChunk {
  const Work& work;
  const int number;
  const Unit unit = work.unit(number);
  Accumulator state[PANELS];

  DEVICE int first_column() const { return work.round.column(0) + pair_column(0, 0); }

  // Calls `visit(pair, row, column)` for each pair of the state, which it may change. The row and
  // the column are constants, counted from this thread's first pair.
  template <class Visit> DEVICE void each_state_pair(Visit visit) {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      each_pair([&](int k, int i) {
        Pair pair = state[panel].get(k, i);
        visit(pair, 8 * (i % 2), panel * TILE + 16 * k + 8 * (i / 2));
        state[panel].set(k, i, pair);
      });
  }

  // Calls `visit(values, vector)` for each four numbers of the state, and a summary's of them.
  template <class Visit> DEVICE void each_vector(Summary& summary, Visit visit) {
#pragma unroll
    for (int j = 0; j < PANELS * 2 * SLICES; ++j)
      visit(state[j / (2 * SLICES)].value[j % (2 * SLICES)], summary.state[j][thread_rank()]);
  }

  DEVICE bool exists(int row, int column) const {
    return pair_row(0) + row < unit.rows && first_column() + column < STATE_SIZE;
  }

  template <class T> DEVICE T* first_pair(const Array<T>& states, Run run) const {
    return states.at(run.sequence, unit.head, unit.first_row + pair_row(0), first_column());
  }

  // Starts from the sequence's initial state, and carries that over any earlier spans. A relayed
  // state has the initial one in it already.
  DEVICE void open(Run run) {
    const auto& initial = work.layer.state;
    const Types::state* const first = first_pair(initial, run);
    const i64 column_stride = Layouts::state::CONTIGUOUS ? 1 : initial.stride[3];
    const bool receives = !SUMMARY && run.relayed && run.first_span < work.span;
    each_state_pair([&](Pair& pair, int row, int n) {
      const auto element = [&](int n) {
        if (SUMMARY || receives || !exists(row, n)) return 0.0f;
        return cast<float>(first[row * initial.stride[2] + n * column_stride]);
      };
      pair = {element(n), element(n + 1)};
    });
    if (receives) await_flag(work.summary(run.first_span, unit).arrived + thread_rank());
    for (int span = run.first_span; !SUMMARY && span < work.span; ++span) {
      Summary& summary = work.summary(span, unit);
      each_vector(summary, [decay = summary.decay](float* values, Vector<float, 4> gain) {
#pragma unroll
        for (int i = 0; i < 4; ++i) values[i] = carried(values[i], decay, gain.item[i]);
      });
    }
  }

  // Of a relay, the summary pass says only that it has not arrived.
  DEVICE void write_summary(Run run, float decay) {
    Summary& summary = work.summary(work.span, unit);
    if (SUMMARY && thread_rank() == 0) summary.decay = decay;
    if (SUMMARY && run.relayed) {
      summary.arrived[thread_rank()] = false;
      return;
    }
    each_vector(summary, [](float* values, Vector<float, 4>& gain) {
      gain = {values[0], values[1], values[2], values[3]};
    });
    if (run.relayed) raise_flag(summary.arrived + thread_rank());
  }

  // Neighbouring lanes swap a pair, and then each has four neighbouring numbers to store.
  DEVICE void write_in_fours(float* first) {
    const bool odd = lane_id() % 2;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      each_pair([&](int k, int i) {
        if (i > 1) return;
        const Pair left = state[panel].get(k, i), right = state[panel].get(k, i + 2);
        const Pair theirs = exchange(odd ? left : right, 1, ALL_LANES);
        const Vector<Pair, 2> four{odd ? theirs : left, odd ? right : theirs};
        const int n = panel * TILE + 16 * k;
        store_if(exists(8 * i, n), first + 8 * i * STATE_SIZE + n + 6 * odd,
                 reinterpret_cast<const u32*>(&four));
      });
  }

  DEVICE void write_state(Run run) {
    if constexpr (GATE_PASS) return;
    float* const first = (float*)first_pair(work.layer.result, run);
    if constexpr (STATE_SIZE % 16 == 0) return write_in_fours(first);
    each_state_pair([&](Pair pair, int row, int n) {
      if constexpr (STATE_SIZE % 2 == 0) {
        if (exists(row, n)) pair_at(first, row * STATE_SIZE + n) = pair;
      } else {
        if (exists(row, n)) first[row * STATE_SIZE + n] = pair.first;
        if (exists(row, n + 1)) first[row * STATE_SIZE + n + 1] = pair.second;
      }
    });
  }

  // Whether the tensor cores add straight into the state: see `add_rounded`.
  static constexpr bool IN_PLACE = PARTS == 1;

  DEVICE void decay_state(float decay) {
    if constexpr (IN_PLACE) each_state_pair([&](Pair& pair, int, int) { pair = decay * pair; });
  }

  static DEVICE Operand weighted(const Operand& x, float* weights) {
    Operand result;
    each_pair([&](int k, int i) {
      result.set(k, i, x.get(k, i) * pair_at(weights, pair_column(k, i)));
    });
    return result;
  }

  DEVICE void begin_update(Stage& stage, const Operand& x, float decay) {
    Operand shares = weighted(x, stage.decays[number].to_end);
    if constexpr (IN_PLACE) begin_products(state, shares);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      const auto B = stage.B[panel].tile<Layouts::B::BY_TIME>().transposed();
      if constexpr (IN_PLACE) multiply(state[panel], shares, B, true);
      else add_rounded(state[panel], decay, shares, B);
    }
    commit_products();
  }

#if !SUMMARY
  // Starts y = state @ C', waiting on the way only as often as it must to free registers.
  DEVICE void begin_readout(Stage& stage, Accumulator& y) const {
    constexpr int AT_ONCE = PARTS == 1 ? 2 : 1;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      if (panel > 0 && panel % AT_ONCE == 0) await_products(y);
      Operand rounded;
      rounded.set(state[panel]);
      begin_products(rounded);
      multiply(y, rounded, stage.C[panel].tile<Layouts::C::BY_TIME>(), panel > 0);
      commit_products();
    }
  }

  template <class Input> DEVICE void begin_mixing(Stage& stage, Accumulator& y, Input&& x) const {
    begin_products(y, x);
    multiply(y, x, stage.mixing[number].tile(), true);
    commit_products();
  }

  // A z of the tiles' own type comes through shared memory. Any other is read from here.
  DEVICE Accumulator gated(Stage& stage, Chunk chunk, Accumulator y) const {
#if STAGED_GATE
    Fragment<Half> z;
    stage.z[number].tile<Layouts::z::BY_TIME>().transposed().load(z);
    each_pair([&](int k, int i) { y.set(k, i, y.get(k, i) * fast_silu(z.get(k, i))); });
#else
    if constexpr (GATED) {
      const auto z = [&](int t, int row) {
        const int p = lesser(unit.first_row + row, HEAD_SIZE - 1);
        return work.layer.z.get<float>(work.batch, chunk.start + lesser(t, chunk.count - 1),
                                       unit.head, p);
      };
      each_pair([&](int k, int i) {
        const int t = pair_column(k, i), row = pair_row(i);
        y.set(k, i, y.get(k, i) * fast_silu(Pair{z(t, row), z(t + 1, row)}));
      });
    }
#endif
    return y;
  }

  // Leaves y in place of x, with a row for each token.
  DEVICE void leave(Stage& stage, const Accumulator& y) const {
    // Only in the plainest case does a warp overwrite just the part of x that it has read itself.
    if constexpr (PARTS == 1 && !Layouts::x::BY_TIME) __syncwarp();
    else sync_threads(INTER_CHUNK_BARRIERS + number, WARPGROUP);
    stage.x[number].set_result<true>(y);
  }
#endif

  // Returns the decay over the whole chunk.
  DEVICE float advance(Stage& stage, Chunk chunk, const float (&skip)[2]) {
    Decays& decays = stage.decays[number];
    const auto x_tile = stage.x[number].tile<Layouts::x::BY_TIME>().transposed();
    const bool grows = decays.grows;
    Operand x;
#if SUMMARY
    const float decay = decays.from_start[TILE - 1];
    x_tile.load(x);
    decay_state(decay);
    if (__any_sync(ALL_LANES, grows)) return advance_by_token(stage, chunk);
    begin_update(stage, x, decay);
#else
    Accumulator y;
    begin_readout(stage, y);
    if constexpr (!IN_PLACE) await_products(y);
    const float decay = decays.from_start[TILE - 1];
    x_tile.load(x);
    decay_state(decay);
    const bool by_token = __any_sync(ALL_LANES, grows);  // Asking earlier would delay the products.
    await_products(y);
    if (by_token) return advance_by_token(stage, chunk);
    each_pair([&](int k, int i) {
      Pair pair = y.get(k, i) * pair_at(decays.from_start, pair_column(k, i));
      if constexpr (GIVEN<Types::D>) pair = pair + skip[i % 2] * x.get(k, i);
      y.set(k, i, pair);
    });
    if constexpr (STEP_IN_X) begin_mixing(stage, y, weighted(x, decays.step));
    else begin_mixing(stage, y, x);
    if constexpr (IN_PLACE) {  // The update runs while y is stored.
      begin_update(stage, x, decay);
      await_products<1>(y);
      leave(stage, gated(stage, chunk, y));
    } else {
      await_products(y);
      leave(stage, gated(stage, chunk, y));
      begin_update(stage, x, decay);
    }
#endif
    await_products(state);
    return decay;
  }

  // The same by the plain recurrence, where no overflowed factor can meet a zero. It is rare, so
  // its code is kept small: the state is indexed in local memory, and operands are read anew.
  // Lanes must not diverge here, or ptxas gives up the uniform registers in all of `run`.
  DEVICE float advance_by_token(Stage& stage, Chunk chunk) {
    const Layer& layer = work.layer;
    const int b = work.batch, h = unit.head;
    sync_threads(INTER_CHUNK_BARRIERS + number, WARPGROUP);  // No warp is reading x any more.
    Pair rows[2][PANELS * TILE / 8];
    each_state_pair([&](Pair pair, int row, int n) { rows[row / 8][n / 8] = pair; });
    float whole = 1;
#pragma unroll 1
    for (int turn = 0; turn < 2 * chunk.count; ++turn) {
      const int t = turn / 2, i = turn % 2, time = chunk.start + t, row = pair_row(i);
      const int p = lesser(unit.first_row + row, HEAD_SIZE - 1);
      const float x = layer.x.get<float>(b, time, h, p), decay = stage.decays[number].to_end[t];
      const float input = stage.decays[number].step[t] * x;
      if (i == 0) whole = decayed(whole, decay);
      float sum = 0;
#pragma unroll 1
      for (int j = 0; j < PANELS * TILE / 4; ++j) {
        const int n = first_column() + j / 2 * 8 + j % 2;
        const auto column = [&](const auto& array) {
          const auto element = *array.at(b, time, work.group, lesser(n, STATE_SIZE - 1));
          return n < STATE_SIZE ? cast<float>(element) : 0;
        };
        float& value = (&rows[i][0].first)[j];
        value = fma(input, column(layer.B), decayed(value, decay));
        sum = fma(value, column(layer.C), sum);
      }
      sum = sum_over_lanes<4>(sum);
      if (GIVEN<Types::D> && work.round.is_first()) sum += layer.D.get<float>(h, p) * x;
      if constexpr (GATED) sum *= fast_silu(layer.z.get<float>(b, time, h, p));
      if (!SUMMARY && lane_id() % 4 == 0) stage.x[number].set_result(t, row, sum);
    }
    each_state_pair([&](Pair& pair, int row, int n) { pair = rows[row / 8][n / 8]; });
    return whole;
  }

  DEVICE void run(Stages& pipeline) {
    float skip[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = pair_row(i);
      const bool skips = row < unit.rows && work.round.is_first();
      skip[i] = skips ? work.layer.D.get<float>(unit.head, unit.first_row + row) : 0;
    }
    work.each_run([&](Run run) {
      open(run);
      float decay = 1;
      for (int start = run.begin; start < run.end; start += TILE, pipeline.advance()) {
        const Chunk chunk{start, lesser(run.end - start, TILE)};
        Stage& stage = pipeline.await_full();
        decay = decayed(decay, advance(stage, chunk, skip));
#if GATE_PASS && !SUMMARY
        differentiate_gate(work, stage.x[number], {work.place(chunk, unit), unit.rows}, number);
#endif
        stage.empty.arrive();
      }
      if (!SUMMARY && run.last) write_state(run);
      else if ((SUMMARY || run.relayed) && unit.rows) write_summary(run, decay);
    });
  }
};
