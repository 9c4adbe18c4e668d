// A decay for each channel, which must go into the operands of the scores.
//
// In a *mild* chunk one boundary serves all pairs of tokens: the later one decays from the chunk's
// start, and the earlier one grows back to it. That would overflow in any other chunk. There each
// pair has a boundary between its tokens, so that both factors are real decays.
//
// A factor's log is a sum over some tokens, which tensor cores take as a product with a mask.
#pragma once
#include "layers/delta_rule/chunked/inverse.cuh"
#include "layers/delta_rule/chunked/scores.cuh"

// The largest size of a running sum of log2 decays that counts as mild.
constexpr float MILD_DECAY = SAME<Half, float16> ? 4 : 80;

typedef HalfBlock<Half> Halves;

// The log2 decays of 16 channels (rows) and 16 tokens (columns).
struct Decays {
  HalfBlock<float16> scaled;

  // Returns `sums` plus, for each token t, the decays of the tokens s that `counts(t, s)`.
  template <class Counts> DEVICE Block summed(Counts counts, const Block& sums = {}) const {
    return product(HalfBlock<float16>::of(filled(1 / DECAY_SCALE).where(counts)), scaled, sums);
  }

  DEVICE Block whole(const Block& sums) const {
    return summed([](int, int) { return true; }, sums);
  }

  DEVICE Block since_start(const Block& sums = {}) const {
    return summed([](int t, int s) { return s <= t; }, sums);
  }

  DEVICE Block until_end(const Block& sums) const {
    return summed([](int t, int s) { return s > t; }, sums);
  }

  // Between each token and the boundary that `are_split_at` gives it.
  DEVICE Block to_boundary(int size) const {
    return summed([&](int t, int s) { return (t ^ s) < size && (t & size ? s <= t : s > t); });
  }
};

// Sixteen channels of a stage. `rows` numbers the blocks of 16 tokens.
struct Slice {
  Stage& stage;
  int panel, k;

  DEVICE Halves keys(int rows) const { return Halves::of(stage.recallers(panel), rows, k); }

  DEVICE Halves queries(int rows) const {
    return NEEDS_QUERIES ? Halves::of(stage.readers(panel), rows, k) : Halves{};
  }

  DEVICE Decays decays(int rows) const {
    typedef Tile<float16, 1, !Layouts::log_decay::BY_TIME> Transposed;
    return {HalfBlock<float16>::of(Transposed{stage.writers(panel).address}, k, rows)};
  }
};

DEVICE Halves times(const Halves& x, const Block& decay) { return Halves::of(x.widened() * decay); }

// Tells the compiler that all of a block's rows are the same, which halves its registers.
DEVICE Block same_rows(const Block& x) {
  return Block::of([&](int i) { return x.get(i / 2 * 2); });
}

DEVICE bool is_mild(const Block& cumsum) {
  float most = 0;
#pragma unroll
  for (int j = 0; j < 8; ++j) most = fmaxf(most, fabsf(cumsum.value[j / 4][j % 4]));
  return __all_sync(ALL_LANES, most <= MILD_DECAY);
}

// Each warp looks at one slice of each panel, and adds up the sizes of its decays.
DEVICE bool is_mild(Stage& stage, int warp) {
  bool mild = true;
#pragma unroll
  for (int panel = 0; panel < PANELS; ++panel) {
    Block sum = {};
#pragma unroll
    for (int rows = 0; rows < SLICES; ++rows) {
      Decays sizes = Slice{stage, panel, warp}.decays(rows);
      for (u32& word : sizes.scaled.word[0]) word &= 0x7fff7fff;
      sum = sizes.whole(sum);
    }
    mild &= is_mild(same_rows(sum));
  }
  return stage.mild.vote(warp, mild).all();
}

// Replaces this warp's slices of the stage's matrices, as `Stage` says.
DEVICE void decay_operands(Stage& stage, int warp, bool mild) {
  constexpr int AT_ONCE = PANELS % 2 ? 1 : 2;
#pragma unroll 1
  for (int first = 0; first < PANELS; first += AT_ONCE) {
    Block before[AT_ONCE] = {}, end[AT_ONCE] = {};
#pragma unroll 1
    for (int rows = mild ? SLICES : 0; rows < SLICES; ++rows)
#pragma unroll
      for (int p = 0; p < AT_ONCE; ++p)
        end[p] = Slice{stage, first + p, warp}.decays(rows).whole(end[p]);
#pragma unroll 1
    for (int rows = 0; rows < SLICES; ++rows) {
      Block cumsum[AT_ONCE];
      Halves keys[AT_ONCE], queries[AT_ONCE];
#pragma unroll
      for (int p = 0; p < AT_ONCE; ++p) {
        const Slice slice{stage, first + p, warp};
        const Decays decays = slice.decays(rows);
        keys[p] = slice.keys(rows), queries[p] = slice.queries(rows);
        cumsum[p] = decays.since_start(before[p]), before[p] = same_rows(decays.whole(before[p]));
      }
#pragma unroll
      for (int p = 0; p < AT_ONCE; ++p) {
        const Block decay = fast_exp2(cumsum[p]);
        const Block writers = keys[p].widened() * fast_exp2(same_rows(end[p]) - cumsum[p]);
        times(keys[p], decay).store(stage.recallers(first + p), warp, rows);
        if constexpr (NEEDS_QUERIES)
          times(queries[p], decay).store(stage.readers(first + p), warp, rows);
        HalfBlock<Half, WRITER_PARTS>::of(writers)
            .store(stage.writers<WRITER_PARTS>(first + p), warp, rows);
      }
    }
#pragma unroll
    for (int j = 0; j < 2 * AT_ONCE; ++j) {
      const int i = j % 2 * 2, column = (first + j / 2) * TILE + pair_column(warp, i);
      if (block_row(i) == 0) pair_at(stage.decay, column) = fast_exp2(before[j / 2].get(i));
    }
  }
}

// Adds the pairs within a warp's own tokens, each with the boundary that lies between them.
DEVICE void add_diagonal(Halves keys, Halves queries, Decays decays, Scores& scores) {
  if constexpr (NEEDS_QUERIES)
    scores.reads = scores.reads + product(keys, queries).where([](int s, int t) { return s == t; });
#pragma unroll
  for (int size = 1; size < 16; size *= 2) {
    const auto split = [&](int t, int s) { return are_split_at(size, t, s); };
    const Block decay = fast_exp2(decays.to_boundary(size));
    const Halves decayed = times(keys, decay);
    scores.recalls = scores.recalls + product(decayed, decayed).where(split);
    if constexpr (NEEDS_QUERIES)
      scores.reads = scores.reads + product(decayed, times(queries, decay)).where(split);
  }
}

// Adds a slice's part of the scores. A pair with another warp's token has its boundary at the
// nearer end of this warp's tokens. So have this warp's own pairs, if their decays are mild.
DEVICE void add_slice(Slice slice, int warp, Scores& scores) {
  const Halves keys = slice.keys(warp), queries = slice.queries(warp);
  const Decays own = slice.decays(warp);
  const Block cumsum = own.since_start(), decay = fast_exp2(cumsum);
  const Halves recallers = times(keys, decay);
  if (is_mild(cumsum)) {
    const Halves writers = times(keys, fast_exp2(filled(0) - cumsum));
    scores.recalls = product(recallers, writers, scores.recalls);
    if constexpr (NEEDS_QUERIES)
      scores.reads = product(writers, times(queries, decay), scores.reads);
  } else {
    add_diagonal(keys, queries, own, scores);
  }

  Block between = {};
#pragma unroll
  for (int j = SLICES - 2; j >= 0; --j) {
    if (j >= warp) continue;
    const Decays decays = slice.decays(j);
    const Halves writers = times(slice.keys(j), fast_exp2(decays.until_end(between)));
    scores.beside[j] = product(recallers, writers, scores.beside[j]);
    between = decays.whole(between);
  }
  if constexpr (!NEEDS_QUERIES) return;
  between = {};
  const Halves writers = times(keys, fast_exp2(own.until_end(between)));
#pragma unroll
  for (int j = 0; j < SLICES - 1; ++j) {
    if (j < warp) continue;
    const Decays decays = slice.decays(j + 1);
    const Halves readers = times(slice.queries(j + 1), fast_exp2(decays.since_start(between)));
    scores.beside[j] = product(writers, readers, scores.beside[j]);
    between = decays.whole(between);
  }
}

// Returns the scores, and replaces the stage's matrices.
DEVICE Scores scores_by_channel(Stage& stage, int warp) {
  const bool mild = is_mild(stage, warp);
  Scores scores = {};
  if (!mild) {
#pragma unroll 1
    for (int number = 0; 16 * number < KEY_SIZE; ++number)
      add_slice({stage, number / SLICES, number % SLICES}, warp, scores);
    sync_warpgroup();
  }
  decay_operands(stage, warp, mild);
  if (!mild) return scores;
  publish_tiles();
  sync_warpgroup();
  Products products{stage};
  products.begin_recalls(), products.begin_reads();
  return products.scores(warp);
}
