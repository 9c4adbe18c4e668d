// Inverts I - N, where N is a strictly lower triangular tile, by elimination in blocks.
//
// Once the two halves of a triangle are inverted, the rectangle between them is
// later @ N @ earlier. Unlike a power series, that stays stable when the keys are alike.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"

// Whether two tokens lie in different halves of one run of twice this size.
DEVICE bool are_split_at(int size, int t, int s) { return ((t ^ s) & -size) == size; }

DEVICE Block identity(float by = 1) {
  return filled(by).where([](int t, int s) { return t == s; });
}

// Joins runs of one token, then of two, and so on, in every place of a diagonal block at once.
template <int PARTS> DEVICE Block inverse_of_block(const Block& N) {
  typedef HalfBlock<Half, PARTS> Operand;
  const Operand columns = Operand::of(N).transposed();
  Block inverse = identity() + N.where([](int t, int s) { return are_split_at(1, t, s); });
#pragma unroll 1
  for (int size = 2; size < 16; size *= 2) {
    Operand between = columns;
#pragma unroll
    for (int j = 0; j < 4 * PARTS; ++j)
      if (!are_split_at(size, block_row(j % 4), block_column(j % 4)))
        between.word[j / 4][j % 4] = 0;
    const Operand halves = Operand::of(inverse);
    inverse = product(Operand::of(product(halves, between)), halves.transposed(), inverse);
  }
  return inverse;
}

// Leaves the inverse, less I, in a tile that each warp has filled with its blocks of N left of the
// diagonal. The diagonal inverses join them there, and each warp solves its rows from the right.
template <int PARTS> DEVICE void invert(Tile<Half, PARTS> tile, const Block& diagonal, int warp) {
  typedef HalfBlock<Half, PARTS> Operand;
  const Block own = inverse_of_block<PARTS>(diagonal);
  Operand row[SLICES];
#pragma unroll
  for (Operand& block : row) block = Operand::of(own);
  row[0].store(tile, warp, warp);
  sync_warpgroup();

  const auto columns = [&](int m, int k) { return Operand::of(tile.transposed(), k, m); };
#pragma unroll
  for (int k = SLICES - 2; k >= 0; --k) {
    if (k >= warp) continue;
    Block sum = {};
#pragma unroll
    for (int m = SLICES - 1; m > k; --m)
      if (m <= warp) sum = product(row[m], columns(m, k), sum);
    row[k] = Operand::of(product(Operand::of(sum), columns(k, k)));
  }
  sync_warpgroup();

#pragma unroll
  for (int k = 0; k < SLICES - 1; ++k)
    if (k < warp) row[k].store(tile, k, warp);
  Operand::of(own + identity(-1)).store(tile, warp, warp);
}
