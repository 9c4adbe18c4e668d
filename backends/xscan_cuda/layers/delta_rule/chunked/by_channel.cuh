// A decay for each channel, which must go into the operands of the scores.
//
// In a *mild* chunk one boundary serves all pairs of tokens: the later one decays from the chunk's
// start, and the earlier one grows back to it. That would overflow in any other chunk. There each
// pair has a boundary between its tokens, so that both factors are real decays.
//
// The log of a factor is a sum over some tokens, which the tensor cores take as a product with a mask.
#pragma once
#include "layers/delta_rule/chunked/inverse.cuh"

// The most that the sizes of a channel's log2 decays add up to in a mild chunk.
constexpr float MILD_DECAY = SAME<Half, float16> ? 4 : 80;

typedef HalfBlock<Half> Halves;

// The log2 decays of 16 channels (rows) and 16 tokens (columns).
struct Decays {
  HalfBlock<float16> scaled;

  // Returns `sums` plus, for each token t, the decays of the tokens s that `counts(t, s)`.
  template <class Counts> DEVICE Block summed(Counts counts, const Block& sums = {}) const {
    return product(HalfBlock<float16>::of(filled(1 / DECAY_SCALE).where(counts)), scaled, sums);
  }

  DEVICE Block whole(const Block& sums) const { return summed([](int, int) { return true; }, sums); }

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

// Returns whether this warp's slices are mild. Each warp has one slice of each panel.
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
#pragma unroll
    for (int i = 0; i < 4; i += 2)
      mild &= sum.get(i).first <= MILD_DECAY && sum.get(i).second <= MILD_DECAY;
  }
  return __all_sync(ALL_LANES, mild);
}

// Replaces this warp's slices of the stage's matrices, as `Stage` says.
template <bool MILD> DEVICE void decay_operands(Stage& stage, int warp) {
#pragma unroll 1
  for (int panel = 0; panel < PANELS; ++panel) {
    const Slice slice{stage, panel, warp};
    Block cumsum[SLICES], whole = {};
#pragma unroll
    for (int rows = 0; rows < SLICES; ++rows) {
      const Decays decays = slice.decays(rows);
      cumsum[rows] = decays.since_start(whole), whole = decays.whole(whole);
    }
    Halves keys = slice.keys(0), queries = slice.queries(0);
#pragma unroll
    for (int rows = 0; rows < SLICES; ++rows) {
      const Block k = keys.widened(), q = queries.widened(), decay = fast_exp2(cumsum[rows]);
      const Block later = fast_exp2((MILD ? filled(0) : whole) - cumsum[rows]);
      if (rows + 1 < SLICES) keys = slice.keys(rows + 1), queries = slice.queries(rows + 1);
      Halves::of(k * decay).store(stage.recallers(panel), warp, rows);
      if constexpr (NEEDS_QUERIES) Halves::of(q * decay).store(stage.readers(panel), warp, rows);
      HalfBlock<Half, WRITER_PARTS>::of(k * later).store(stage.writers<WRITER_PARTS>(panel), warp, rows);
    }
#pragma unroll
    for (int i = 0; i < 4; i += 2)
      if (block_row(i) == 0)
        pair_at(stage.decay, panel * TILE + pair_column(warp, i)) = fast_exp2(whole.get(i));
  }
}

// Adds the pairs within a warp's own tokens.
DEVICE void add_diagonal(Slice slice, int warp, Block& recalls, Block& reads) {
  const Halves keys = slice.keys(warp), queries = slice.queries(warp);
  const Decays decays = slice.decays(warp);
  if constexpr (NEEDS_QUERIES)
    reads = reads + product(queries, keys).where([](int t, int s) { return t == s; });
#pragma unroll
  for (int size = 1; size < 16; size *= 2) {
    const auto split = [&](int t, int s) { return s < t && are_split_at(size, t, s); };
    const Block decay = fast_exp2(decays.to_boundary(size));
    const Halves decayed = times(keys, decay);
    recalls = recalls + product(decayed, decayed).where(split);
    if constexpr (NEEDS_QUERIES) reads = reads + product(times(queries, decay), decayed).where(split);
  }
}

// Adds the pairs with the earlier warps' tokens, whose boundary is the start of this warp's.
template <int WARP_RANK> DEVICE void add_left(Slice slice, Scores& scores) {
  const Block decay = fast_exp2(slice.decays(WARP_RANK).since_start());
  const Halves keys = times(slice.keys(WARP_RANK), decay);
  const Halves queries = times(slice.queries(WARP_RANK), decay);
  Block between = {};
#pragma unroll
  for (int k = WARP_RANK - 1; k >= 0; --k) {
    const Decays decays = slice.decays(k);
    const Halves writers = times(slice.keys(k), fast_exp2(decays.until_end(between)));
    set_block(scores.recalls, k, product(keys, writers, block_of(scores.recalls, k)));
    if constexpr (NEEDS_QUERIES)
      set_block(scores.reads, k, product(queries, writers, block_of(scores.reads, k)));
    between = decays.whole(between);
  }
}

template <class Visit> DEVICE void each_slice(Stage& stage, Visit visit) {
#pragma unroll 1
  for (int number = 0; 16 * number < KEY_SIZE; ++number)
    visit(Slice{stage, number / SLICES, number % SLICES});
}

// The scores of a chunk that is not mild, from its operands as they were given.
DEVICE Scores scores_by_boundaries(Stage& stage, int warp) {
  Block recalls = {}, reads = {};
  each_slice(stage, [&](Slice slice) { add_diagonal(slice, warp, recalls, reads); });
  Scores scores = {};
  if (warp == 1) each_slice(stage, [&](Slice slice) { add_left<1>(slice, scores); });
  if (warp == 2) each_slice(stage, [&](Slice slice) { add_left<2>(slice, scores); });
  if (warp == 3) each_slice(stage, [&](Slice slice) { add_left<3>(slice, scores); });
#pragma unroll
  for (int k = 0; k < SLICES; ++k)
    if (k == SLICES - 1 || k == warp)
      set_block(scores.recalls, k, recalls), set_block(scores.reads, k, reads);
  return scores;
}
