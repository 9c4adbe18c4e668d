// The products of a chunk's queries and keys with its earlier keys.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"

// In a lower triangle the last warp has the most, so where it can the second is made as an upper one.
constexpr bool READS_TRANSPOSED = !BY_CHANNEL;

// Two triangular tiles. What lies across their diagonals means nothing.
struct Scores { Accumulator recalls, reads; };

// What normalises each of a thread's two rows.
struct Norms { Pair keys = both(1), queries = both(1); };

// Starts sums = left(panel) * transpose(right(panel)), over all the channels.
template <class Left, class Right> DEVICE void begin_scores(Accumulator& sums, Left left, Right right) {
  begin_products();
#pragma unroll
  for (int panel = 0; panel < PANELS; ++panel) multiply(sums, left(panel), right(panel), panel > 0);
  commit_products();
}

DEVICE void begin_recalls(Scores& scores, Stage& stage) {
  begin_scores(scores.recalls, [&](int panel) { return stage.recallers(panel); },
               [&](int panel) { return stage.writers(panel); });
}

DEVICE void begin_reads(Scores& scores, Stage& stage) {
  const auto readers = [&](int panel) { return stage.readers(panel); };
  const auto writers = [&](int panel) { return stage.writers(panel); };
  if constexpr (NEEDS_QUERIES && READS_TRANSPOSED) begin_scores(scores.reads, writers, readers);
  else if constexpr (NEEDS_QUERIES) begin_scores(scores.reads, readers, writers);
}

DEVICE void await_scores(Scores& scores) {
  if constexpr (NEEDS_QUERIES) await_products(scores.recalls, scores.reads);
  else await_products(scores.recalls);
}

// Returns the block of a warp's rows that the diagonal runs through.
DEVICE Block diagonal_block(const Accumulator& sums, int warp) {
  Block block = block_of(sums, 0);
#pragma unroll
  for (int k = 1; k < SLICES; ++k)
    if (k == warp) block = block_of(sums, k);
  return block;
}

// From the products of some rows with each other. A row of zeros needs no scaling up.
DEVICE Pair inverse_norms(const Accumulator& products, int warp, float floor) {
  const Block block = diagonal_block(products, warp);
  const auto of = [&, row = block_row(0)](Pair pair) {
    const float sum = __shfl_sync(ALL_LANES, row % 2 ? pair.second : pair.first, 4 * row + row / 2);
    return sum == 0 ? 0 : rsqrtf(sum + floor);
  };
  return {of(block.get(0)), of(block.get(3))};
}

// Leaves the keys' products with each other in `scores.recalls`.
DEVICE Norms find_norms(Scores& scores, Stage& stage, int warp, float floor) {
  const auto keys = [&](int panel) { return stage.recallers(panel); };
  const auto queries = [&](int panel) { return stage.readers(panel); };
  Norms norms;
  if constexpr (NEEDS_QUERIES) begin_scores(scores.reads, queries, queries);
  begin_scores(scores.recalls, keys, keys);
  await_scores(scores);
  if constexpr (NEEDS_QUERIES) norms.queries = inverse_norms(scores.reads, warp, floor);
  norms.keys = inverse_norms(scores.recalls, warp, floor);
  return norms;
}
