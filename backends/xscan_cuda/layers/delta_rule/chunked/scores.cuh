// The products of a chunk's queries and keys with its earlier keys, through the decay between them.
#pragma once
#include "layers/delta_rule/chunked/inverse.cuh"

typedef HalfBlock<Half> Halves;

// Calls `visit(k)` for each of a warp's blocks of a lower triangular tile.
template <class Visit> DEVICE void each_block(int warp, Visit visit) {
#pragma unroll
  for (int k = 0; k < SLICES; ++k)
    if (k == 0 || k <= warp) visit(k);
}

// What lies above the diagonals means nothing.
struct Scores { Accumulator recalls, reads; };

// With one decay for the head, it is a factor of each product.
struct ScoresByHead : Scores {
  Stage& stage;

  DEVICE explicit ScoresByHead(Stage& stage) : stage(stage) {
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      multiply(recalls, stage.recallers(panel), stage.writers(panel), panel > 0);
      if constexpr (NEEDS_QUERIES)
        multiply(reads, stage.readers(panel), stage.writers(panel), panel > 0);
    }
    commit_products();
  }

  DEVICE void finish(int) {
    if constexpr (NEEDS_QUERIES) await_products(recalls, reads);
    else await_products(recalls);
  }

  DEVICE void decay_operands(int) const {}

  // The factor that is left to apply to a block.
  DEVICE Block decay(int k) const {
    if constexpr (!GIVEN<Types::log_decay>) return filled(1);
    return fast_exp2(Block::of([&](int i) {
      return both(stage.cumsum[pair_row(i)]) - pair_at(stage.cumsum, pair_column(k, i));
    }));
  }
};

// With a decay for each channel, it must go into the operands. For each pair of tokens there is a
// boundary between them: the earlier one decays up to it, and the later one on from it. Every
// factor is then a real decay, which cannot overflow. The log of each is a sum over some tokens,
// which the tensor cores take as a product with a mask, so that no running sums are subtracted.
struct ScoresByChannel : Scores {
  typedef HalfBlock<float16> Decays;
  static constexpr int CHANNEL_SLICES = PANELS * SLICES;

  // Sixteen channels of the stage. `rows` numbers the blocks of 16 tokens.
  struct Slice {
    Stage& stage;
    int panel, k;

    DEVICE Halves keys(int rows) const { return Halves::of(stage.recallers(panel), rows, k); }

    DEVICE Halves queries(int rows) const {
      return NEEDS_QUERIES ? Halves::of(stage.readers(panel), rows, k) : Halves{};
    }

    DEVICE Decays decays(int rows) const {
      typedef Tile<float16, 1, !Layouts::log_decay::BY_TIME> Transposed;
      return Decays::of(Transposed{stage.writers(panel).address}, k, rows);
    }
  };

  Stage& stage;

  DEVICE explicit ScoresByChannel(Stage& stage) : stage(stage) {}
  DEVICE Block decay(int) const { return filled(1); }

  template <class Visit> DEVICE void each_slice(Visit visit) const {
#pragma unroll 1
    for (int number = 0; number < CHANNEL_SLICES; ++number)
      visit(Slice{stage, number / SLICES, number % SLICES});
  }

  // Returns `sums` plus, for each token t, the log2 decays of the tokens s that `counts(t, s)`.
  template <class Counts>
  static DEVICE Block summed(const Decays& decays, Counts counts, const Block& sums = {}) {
    return product(Decays::of(filled(1 / DECAY_SCALE).where(counts)), decays, sums);
  }

  static DEVICE Block all_of(const Decays& decays, const Block& sums) {
    return summed(decays, [](int, int) { return true; }, sums);
  }

  static DEVICE Block since_start(const Decays& decays, const Block& sums = {}) {
    return fast_exp2(summed(decays, [](int t, int s) { return s <= t; }, sums));
  }

  static DEVICE Block until_end(const Decays& decays, const Block& sums) {
    return fast_exp2(summed(decays, [](int t, int s) { return s > t; }, sums));
  }

  // The pairs within a warp's own tokens, whose boundaries are those of `are_split_at`.
  static DEVICE void add_diagonal(Slice slice, int warp, Block& recalls, Block& reads) {
    const Halves keys = slice.keys(warp), queries = slice.queries(warp);
    const Decays decays = slice.decays(warp);
    if constexpr (NEEDS_QUERIES)
      reads = reads + product(queries, keys).where([](int t, int s) { return t == s; });
#pragma unroll
    for (int size = 1; size < 16; size *= 2) {
      const Block decay = fast_exp2(summed(decays, [&](int t, int s) {
        return (t ^ s) < size && (t & size ? s <= t : s > t);
      }));
      const auto split = [&](int t, int s) { return are_split_at(size, t, s); };
      const Halves k = Halves::of(keys.widened() * decay), q = Halves::of(queries.widened() * decay);
      recalls = recalls + product(k, k).where(split);
      if constexpr (NEEDS_QUERIES) reads = reads + product(q, k).where(split);
    }
  }

  // The pairs with earlier warps' tokens, whose boundary is the start of this warp's.
  DEVICE void add_left(Slice slice, int warp) {
    const Block decay = since_start(slice.decays(warp));
    const Halves keys = Halves::of(slice.keys(warp).widened() * decay);
    const Halves queries = Halves::of(slice.queries(warp).widened() * decay);
    Block between = {};
#pragma unroll
    for (int k = SLICES - 2; k >= 0; --k) {
      if (k >= warp) continue;
      const Decays decays = slice.decays(k);
      const Halves writers = Halves::of(slice.keys(k).widened() * until_end(decays, between));
      set_block(recalls, k, product(keys, writers, block_of(recalls, k)));
      if constexpr (NEEDS_QUERIES) set_block(reads, k, product(queries, writers, block_of(reads, k)));
      between = all_of(decays, between);
    }
  }

  DEVICE void finish(int warp) {
    Block own_recalls = {}, own_reads = {};
    each_slice([&](Slice slice) { add_diagonal(slice, warp, own_recalls, own_reads); });
    recalls = reads = {};
    if (warp) each_slice([&](Slice slice) { add_left(slice, warp); });
#pragma unroll
    for (int k = 0; k < SLICES; ++k)
      if (k == SLICES - 1 || k == warp) set_block(recalls, k, own_recalls), set_block(reads, k, own_reads);
  }

  // Replaces the stage's matrices as `Stage` says. A warp takes a slice's every token.
  DEVICE void decay_operands(int warp) const {
#pragma unroll 1
    for (int panel = 0; panel < PANELS; ++panel) {
      const Slice slice{stage, panel, warp};
      Decays decays[SLICES];
      Halves keys[SLICES];
      Block before = {}, after = {};
#pragma unroll
      for (int rows = 0; rows < SLICES; ++rows) {
        decays[rows] = slice.decays(rows), keys[rows] = slice.keys(rows);
        const Block decay = since_start(decays[rows], before);
        Halves::of(keys[rows].widened() * decay).store(stage.recallers(panel), warp, rows);
        if constexpr (NEEDS_QUERIES)
          Halves::of(slice.queries(rows).widened() * decay).store(stage.readers(panel), warp, rows);
        before = all_of(decays[rows], before);
      }
#pragma unroll
      for (int rows = SLICES - 1; rows >= 0; --rows) {
        const Block writers = keys[rows].widened() * until_end(decays[rows], after);
        HalfBlock<Half, WRITER_PARTS>::of(writers).store(stage.writers<WRITER_PARTS>(panel), warp, rows);
        after = all_of(decays[rows], after);
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2)
        if (block_row(i) == 0)
          pair_at(stage.decay, panel * TILE + pair_column(warp, i)) = fast_exp2(before.get(i));
    }
  }
};
