// The products of a chunk's keys and queries with its earlier keys: the recalls, and the reads.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"

// Both are triangles. With the reads transposed they make one square, of which each warp has 16
// rows, and so as much work as any other.
struct Scores {
  Block beside[SLICES - 1];  // recalls up to the diagonal, and transposed reads after it
  Block recalls, reads;      // on the diagonal. What lies across it means nothing.
};

// Where the `j`th block beside the diagonal is.
DEVICE int column_of(int j, int warp) { return j + (j >= warp); }

// Returns the block of a warp's rows that the diagonal runs through.
DEVICE Block diagonal_block(const Accumulator& sums, int warp) {
  Block block = block_of(sums, 0);
#pragma unroll
  for (int k = 1; k < SLICES; ++k) block = choose(k == warp, block_of(sums, k), block);
  return block;
}

// What normalises each of a thread's two rows.
struct Norms { Pair keys = both(1), queries = both(1); };

// From the products of some rows with each other. A row of zeros needs no scaling up.
DEVICE Pair inverse_norms(const Accumulator& products, int warp, float floor) {
  const Block block = diagonal_block(products, warp);
  const auto of = [&, row = block_row(0)](Pair pair) {
    const float sum = __shfl_sync(ALL_LANES, row % 2 ? pair.second : pair.first, 4 * row + row / 2);
    return sum == 0 ? 0 : rsqrtf(sum + floor);
  };
  return {of(block.get(0)), of(block.get(3))};
}

// The scores as whole tiles, in the making.
struct Products {
  Stage& stage;
  Accumulator recalls, reads;

  DEVICE explicit Products(Stage& stage) : stage(stage) {}

  // Starts sums = left(panel) * transpose(right(panel)), over all the channels.
  template <class Left, class Right>
  static DEVICE void begin(Accumulator& sums, Left left, Right right) {
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(sums, left(panel), right(panel), panel > 0, channels_from(panel));
    commit_products();
  }

  DEVICE auto recallers() { return [&](int panel) { return stage.recallers(panel); }; }
  DEVICE auto readers() { return [&](int panel) { return stage.readers(panel); }; }
  DEVICE auto writers() { return [&](int panel) { return stage.writers(panel); }; }

  DEVICE void begin_recalls() { begin(recalls, recallers(), writers()); }

  DEVICE void begin_reads() {
    if constexpr (NEEDS_QUERIES) begin(reads, writers(), readers());
  }

  DEVICE void await() {
    if constexpr (NEEDS_QUERIES) await_products(recalls, reads);
    else await_products(recalls);
  }

  // Leaves the keys' products with each other in `recalls`.
  DEVICE Norms norms(int warp, float floor) {
    if constexpr (NEEDS_QUERIES) begin(reads, readers(), readers());
    begin(recalls, recallers(), recallers());
    await();
    return {inverse_norms(recalls, warp, floor),
            NEEDS_QUERIES ? inverse_norms(reads, warp, floor) : both(1)};
  }

  DEVICE Scores scores(int warp) {
    await();
    const Accumulator& upper = NEEDS_QUERIES ? reads : recalls;
    Scores scores{{}, diagonal_block(recalls, warp), diagonal_block(upper, warp)};
#pragma unroll
    for (int j = 0; j < SLICES - 1; ++j)
      scores.beside[j] = choose(j < warp, block_of(recalls, j), block_of(upper, j + 1));
    return scores;
  }
};
