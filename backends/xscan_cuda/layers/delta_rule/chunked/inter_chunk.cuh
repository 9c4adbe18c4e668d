// Takes one unit's state through the chunks. With the state, v and y transposed, for each chunk
//
//   errors = (v + (state @ recallers') * recall) @ (I + inverse')
//   y      = (state @ readers') * read + errors @ reads'
//   state  = state * decay + (errors * write) @ writers
//
// and in reverse, where the state is the gradient of that,
//
//   credits = ((state @ writers') * write + dy @ reads) @ (I + inverse)
//   state   = state * decay + (dy * read) @ readers + (credits * recall) @ recallers
//
// So what belongs to the unit is always a left operand, which the tensor cores take from registers.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"

// Rounds a matrix whose columns are tokens, each times its weight.
template <int PARTS, class Matrix>
DEVICE Fragment<Half, PARTS> weighted(const Matrix& x, float* weights) {
  Fragment<Half, PARTS> result;
  each_pair([&](int k, int i) { result.set(k, i, x.get(k, i) * pair_at(weights, pair_column(k, i))); });
  return result;
}

DEVICE void scale_columns(Accumulator& x, float* weights) {
  each_pair([&](int k, int i) { x.set(k, i, x.get(k, i) * pair_at(weights, pair_column(k, i))); });
}

// The gradient of a mild chunk's state decays before it is read, but its record must not.
constexpr bool KEEPS_FIRST = RECORDS && REVERSE && BY_CHANNEL;

struct InterChunk {
  const Work& work;
  const int number;
  Accumulator state[PANELS];

  DEVICE int unit() const { return work.mine.first_unit + number; }
  DEVICE int first_row() const { return unit() * TILE + pair_row(0); }

  // Calls `visit(value, row, column)` for each number of the state, which it may change. The row
  // and the column are constants, counted from this thread's first.
  template <class Visit> DEVICE void each_number(Visit visit) {
#pragma unroll
    for (int j = 0; j < PANELS * 32; ++j)
      visit(state[j / 32].value[j / 4 % 8][j % 4], j / 2 % 2 * 8, j / 4 * 8 + j % 2);
  }

  DEVICE bool exists(int row, int column) const {
    return (UNITS * TILE == VALUE_SIZE || first_row() + row < VALUE_SIZE) &&
           (COLUMNS == KEY_SIZE || pair_column(0, 0) + column < KEY_SIZE);
  }

  DEVICE float* in_summary(int span) const {
    return work.parameters.summary(span, work.mine.head).gain[0] + first_row() * COLUMNS + pair_column(0, 0);
  }

  template <class T> DEVICE void load_state(const Array<T>& states, Run run) {
    const T* const first = states.at(run.sequence, work.mine.head, pair_column(0, 0), first_row());
    each_number([&](float& value, int row, int column) {
      const bool given = GIVEN<T> && run.opens && exists(row, column);
      value = given ? cast<float>(first[column * states.stride[2] + row * states.stride[3]]) : 0;
    });
  }

  template <class T> DEVICE void store_state(const Array<T>& states, Run run) {
    if constexpr (GIVEN<T>) {
      T* const first = states.at(run.sequence, work.mine.head, pair_column(0, 0), first_row());
      each_number([&](float value, int row, int column) {
        if (exists(row, column)) first[column * VALUE_SIZE + row] = cast<T>(value);
      });
    }
  }

  DEVICE void open(Run run) {
    if constexpr (REVERSE) load_state(work.layer.dresult, run);
    else load_state(work.layer.state, run);
    if constexpr (SUMMARY) {
      const int diagonal = first_row() - UNITS_PER_HEAD * TILE - pair_column(0, 0);
      each_number([&](float& value, int row, int column) {
        if (column - row == diagonal && first_row() >= UNITS_PER_HEAD * TILE) value = 1;
      });
    } else if (!run.opens) {
      const float* const first = in_summary(work.mine.span - DIRECTION);
      each_number([&](float& value, int row, int column) { value = first[row * COLUMNS + column]; });
    }
  }

  DEVICE void close(Run run) {
    if constexpr (SUMMARY) {
      float* const first = in_summary(work.mine.span);
      each_number([&](float value, int row, int column) { first[row * COLUMNS + column] = value; });
    } else if (run.closes) {
      if constexpr (REVERSE) store_state(work.layer.dstate, run);
      else store_state(work.layer.result, run);
    }
  }

  DEVICE void decay_state(Stage& stage) {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      if constexpr (BY_CHANNEL) scale_columns(state[panel], stage.decay + panel * TILE);
      else if constexpr (GIVEN<Types::log_decay>) state[panel].scale(stage.decay[0]);
    }
  }

  DEVICE auto values(Stage& stage) const {
    return stage.values[number].tile<Layouts::VALUES::BY_TIME>().transposed();
  }

  // Writes a tile of a record. Each warp's rows pass through the place of the values.
  DEVICE void keep(Stage& stage, const Fragment<Half>& matrix, SavedTile& target) const {
    Buffer& passage = stage.values[number];
#pragma unroll
    for (int k = 0; k < SLICES; ++k) passage.tile().store(k, matrix);
    __syncwarp();
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      const int offset = 16 * ((warp_rank() * PIECES + j) * WARP + lane_id());
      vector_at<4>((u32*)(target.bytes + offset)) = vector_at<4>((u32*)(passage.bytes + offset));
    }
    __syncwarp();
  }

  // Calls `start(panel, rounded)` to start products with the rounded state, and keeps it if there
  // is a record. It waits on the way only as often as it must to free registers.
  template <class Start, class... Sums>
  DEVICE void read_state(Stage& stage, SavedTile* kept, Start start, Sums&... sums) {
    constexpr int AT_ONCE = Policy::STATE_REGISTERS >= 32 * PANELS + 128 && PANELS <= 2 ? 2 : 1;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      if (panel > 0 && panel % AT_ONCE == 0) await_products(sums...);
      Fragment<Half> rounded;
      rounded.set(state[panel]);
      begin_products(rounded);
      start(panel, rounded);
      commit_products();
      if constexpr (RECORDS && !KEEPS_FIRST) keep(stage, rounded, kept[panel]);
    }
  }

  // Starts x += x * transpose(inverse).
  template <int PARTS, class Inverse> static DEVICE void begin_solving(Accumulator& x, Inverse inverse) {
    Fragment<Half, PARTS> rounded;
    rounded.set(x);
    begin_products(x, rounded);
    multiply(x, rounded, inverse, true);
    commit_products();
  }

  // Starts state += (x * weights) @ of(panel).
  template <int PARTS, class Matrix, class Of>
  DEVICE void begin_update(const Matrix& x, float* weights, Of of) {
    Fragment<Half, PARTS> shares = weighted<PARTS>(x, weights);
    begin_products(state, shares);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(state[panel], shares, of(panel).transposed(), true);
    commit_products();
  }

  DEVICE void keep_rounded(Stage& stage, const Accumulator& x, SavedTile& target) const {
    Fragment<Half> rounded;
    rounded.set(x);
    keep(stage, rounded, target);
  }

#if REVERSE
  template <int PARTS>
  DEVICE void finish(Stage& stage, Solution& solution, Record& record, Accumulator& credits,
                     Fragment<Half>& dy) {
    begin_products(credits, dy);
    multiply(credits, dy, solution.reads<PARTS>().transposed(), true);
    commit_products();
    begin_update<1>(dy, solution.with_state.read, [&](int panel) { return stage.readers(panel); });
    await_products<PARTS == 1>(credits);
    begin_solving<PARTS>(credits, solution.inverse<PARTS>().transposed());
    await_products(credits, state);
    begin_update<PARTS>(credits, solution.with_state.recall, [&](int panel) { return stage.recallers(panel); });
    if constexpr (RECORDS) keep_rounded(stage, credits, record.credits);
    await_products(state);
  }

  // Each warp copies one array.
  static DEVICE void keep_factors(Stage& stage, Solution& solution, Record& record) {
    const int warp = warp_rank(), t = 2 * lane_id();
    if (warp == 0) pair_at(record.factors.beta, t) = pair_at(stage.beta, t);
    if (warp == 1) pair_at(record.factors.key, t) = pair_at(solution.in_scores.write, t);
    if (warp == 2) pair_at(record.factors.query, t) = pair_at(solution.in_scores.read, t);
    if (warp == 3 && !BY_CHANNEL) pair_at(record.cumsum, t) = pair_at(stage.cumsum, t);
  }

  DEVICE void advance(Stage& stage, Solution& solution, Record& record) {
    if (RECORDS && unit() == 0) keep_factors(stage, solution, record);
    Fragment<Half> dy;
    values(stage).load(dy);
    if constexpr (RECORDS) sync_warpgroup();
    const bool mild = BY_CHANNEL && stage.mild.all();
#pragma unroll
    for (int panel = 0; panel < KEEPS_FIRST * PANELS; ++panel)
      keep_rounded(stage, state[panel], record.gradient[panel]);
    if (mild) decay_state(stage);
    Accumulator credits;
    read_state(stage, record.gradient, [&](int panel, const Fragment<Half>& rounded) {
      multiply(credits, rounded, stage.writers(panel), panel > 0);
    }, credits);
    if (!mild) decay_state(stage);
    const bool precise = solution.precise.any();
    await_products(credits);
    scale_columns(credits, solution.with_state.write);
    if (precise) finish<PRECISE_PARTS>(stage, solution, record, credits, dy);
    else finish<1>(stage, solution, record, credits, dy);
  }
#else
  template <int PARTS> DEVICE void begin_writing(Stage& stage, Solution& solution, Accumulator& errors) {
    begin_update<PARTS>(errors, solution.with_state.write, [&](int panel) {
      return stage.writers<PARTS>(panel);
    });
  }

#if MAKES_Y
  template <int PARTS> DEVICE void begin_reading(Solution& solution, Accumulator& errors, Accumulator& y) {
    Fragment<Half, PARTS> rounded;
    rounded.set(errors);
    begin_products(y, rounded);
    multiply(y, rounded, solution.reads<PARTS>(), true);
    commit_products();
  }

  // Leaves y in place of v. Only if tokens are its lines does a warp overwrite just what it has read.
  DEVICE void leave(Stage& stage, const Accumulator& y) const {
    if constexpr (Layouts::VALUES::BY_TIME) sync_warpgroup();
    else __syncwarp();
    stage.values[number].set_result<true>(y);
  }

  template <int PARTS>
  DEVICE void finish(Stage& stage, Solution& solution, Record&, Accumulator& errors, Accumulator& y) {
    if constexpr (PARTS == 1) {  // Each product runs while the next operand is made.
      begin_solving<1>(errors, solution.inverse<1>());
      scale_columns(y, solution.with_state.read);
      await_products(errors);
      begin_reading<1>(solution, errors, y);
      if constexpr (PANELS > 2) await_products(y);  // That frees its operand's registers.
      begin_writing<1>(stage, solution, errors);
      await_products<1>(y);
      leave(stage, y);
      await_products(state);
    } else {  // There are registers for one product at a time, while y waits in shared memory.
      scale_columns(y, solution.with_state.read);
      leave(stage, y);
      begin_solving<PARTS>(errors, solution.inverse<PARTS>());
      await_products(errors);
      begin_writing<PARTS>(stage, solution, errors);
      await_products(state);
      __syncwarp();
      stage.values[number].tile<true>().load(y);
      begin_reading<PARTS>(solution, errors, y);
      await_products(y);
      leave(stage, y);
    }
  }
#else
  template <int PARTS>
  DEVICE void finish(Stage& stage, Solution& solution, Record& record, Accumulator& errors, Accumulator&) {
    begin_solving<PARTS>(errors, solution.inverse<PARTS>());
    await_products(errors);
    begin_writing<PARTS>(stage, solution, errors);
    if constexpr (RECORDS) keep_rounded(stage, errors, record.errors);
    await_products(state);
  }
#endif

  DEVICE void advance(Stage& stage, Solution& solution, Record& record) {
    Fragment<Half> v;
    if constexpr (RECORDS) values(stage).load(v), sync_warpgroup();
    Accumulator errors, y;
    const auto start = [&](int panel, const Fragment<Half>& rounded) {
      multiply(errors, rounded, stage.recallers(panel), panel > 0);
      if constexpr (MAKES_Y) multiply(y, rounded, stage.readers(panel), panel > 0);
    };
    if constexpr (MAKES_Y) read_state(stage, nullptr, start, errors, y);
    else read_state(stage, record.state, start, errors);
    const bool mild = BY_CHANNEL && stage.mild.all();
    if (!mild) decay_state(stage);
    const bool precise = solution.precise.any();
    if constexpr (MAKES_Y) await_products(errors, y);
    else await_products(errors);
    if constexpr (!RECORDS) values(stage).load(v);
    each_pair([&](int k, int i) {
      errors.set(k, i, v.get(k, i) + errors.get(k, i) * pair_at(solution.with_state.recall, pair_column(k, i)));
    });
    if (precise) finish<PRECISE_PARTS>(stage, solution, record, errors, y);
    else finish<1>(stage, solution, record, errors, y);
    if (mild) decay_state(stage);
  }
#endif

  DEVICE void run() {
    const Parameters& parameters = work.parameters;
    Stages stages;
    Solutions solutions;
    work.each_run([&](Run run) {
      open(run);
#pragma unroll 1
      for (int turn = 0; turn < run.chunks(); ++turn, stages.advance(), solutions.advance()) {
        const i64 record = parameters.round.record(work.layer, run.first_chunk + run.place(turn),
                                                   work.mine.head, unit());
        Stage& stage = stages.await_full();
        Solution& solution = solutions.await_full();
        advance(stage, solution, parameters.records[record]);
        if constexpr (MAPPED && !SUMMARY) publish_tiles();
        arrive_as_warp(solution.empty);
        arrive_as_warp(stage.empty);
      }
      close(run);
    });
  }
};
