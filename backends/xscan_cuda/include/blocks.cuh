// Products of 16 x 16 matrices by one warp, for the triangular work that whole tiles would waste.
//
// A block is one slice of a warp's rows of a tile, and lies in registers as that does.
#pragma once
#include "include/tiles.cuh"

// Where a thread's pair `i` starts within a block.
DEVICE int block_row(int i) { return pair_row(i, 0); }
DEVICE int block_column(int i) { return pair_column(0, i); }

// The result of a product.
struct Block {
  float value[2][4];

  // From `pair(i)`.
  template <class Make> static DEVICE Block of(Make pair) {
    Block block;
#pragma unroll
    for (int i = 0; i < 4; ++i) block.set(i, pair(i));
    return block;
  }

  DEVICE Pair get(int i) const { return {value[i / 2][i % 2 * 2], value[i / 2][i % 2 * 2 + 1]}; }

  DEVICE void set(int i, Pair pair) {
    value[i / 2][i % 2 * 2] = pair.first;
    value[i / 2][i % 2 * 2 + 1] = pair.second;
  }

  // Keeps the entries for which `wanted(row, column)` holds, and puts zeros for the rest.
  template <class Wanted> DEVICE Block where(Wanted wanted) const {
    return of([&](int i) {
      const int row = block_row(i), column = block_column(i);
      const Pair pair = get(i);
      return Pair{wanted(row, column) ? pair.first : 0, wanted(row, column + 1) ? pair.second : 0};
    });
  }
};

DEVICE Block filled(float value) { return Block::of([&](int) { return both(value); }); }

DEVICE Block operator+(const Block& a, const Block& b) {
  return Block::of([&](int i) { return a.get(i) + b.get(i); });
}

DEVICE Block operator-(const Block& a, const Block& b) {
  return Block::of([&](int i) { return a.get(i) - b.get(i); });
}

// Entry by entry.
DEVICE Block operator*(const Block& a, const Block& b) {
  return Block::of([&](int i) { return a.get(i) * b.get(i); });
}

DEVICE Block choose(bool first, const Block& a, const Block& b) {
  return Block::of([&](int i) {
    return Pair{first ? a.get(i).first : b.get(i).first, first ? a.get(i).second : b.get(i).second};
  });
}

DEVICE Block fast_exp2(const Block& x) {
  return Block::of([&](int i) { return fast_exp2(x.get(i)); });
}

DEVICE Block block_of(const Accumulator& sums, int k) {
  return Block::of([&](int i) { return sums.get(k, i); });
}

// An operand of a product.
template <class Half, int PARTS = 1> struct HalfBlock {
  u32 word[PARTS][4];

  static DEVICE HalfBlock of(const Block& block) {
    HalfBlock rounded;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pair pair = block.get(i);
#pragma unroll
      for (int part = 0; part < PARTS; ++part) rounded.word[part][i] = take_part<Half>(pair);
    }
    return rounded;
  }

  // The block at (16 * row, 16 * k).
  template <bool TRANSPOSED>
  static DEVICE HalfBlock of(Tile<Half, PARTS, TRANSPOSED> tile, int row, int k) {
    HalfBlock loaded;
#pragma unroll
    for (int part = 0; part < PARTS; ++part)
      load_matrices<TRANSPOSED>(loaded.word[part], tile.block(part, row, k));
    return loaded;
  }

  // Stores it as the block at (16 * row, 16 * k).
  template <bool TRANSPOSED>
  DEVICE void store(Tile<Half, PARTS, TRANSPOSED> tile, int k, int row) const {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) tile.store(part, row, k, word[part]);
  }

  DEVICE Block widened() const {
    static_assert(PARTS == 1);
    return Block::of([&](int i) { return unpack<Half>(word[0][i]); });
  }

  DEVICE HalfBlock transposed() const {
    HalfBlock result;
#pragma unroll
    for (int j = 0; j < 4 * PARTS; ++j)
      result.word[j / 4][j % 4] = transpose_matrix(word[j / 4][j % 2 * 2 + j / 2 % 2]);
    return result;
  }
};

// Returns sums + a * transpose(b).
template <class Half, int PARTS>
DEVICE Block product(const HalfBlock<Half, PARTS>& a, const HalfBlock<Half, PARTS>& b,
                     Block sums = {}) {
#pragma unroll
  for (int order = PARTS - 1; order >= 0; --order)
#pragma unroll
    for (int i = 0; i <= order; ++i) {
      const u32(&right)[4] = b.word[order - i];
      mma<Half>(sums.value[0], a.word[i], right[0], right[2]);
      mma<Half>(sums.value[1], a.word[i], right[1], right[3]);
    }
  return sums;
}
