// Products of 64 x 64 matrices by a warpgroup, each of whose four warps owns 16 rows of the result.
//
// Hopper's `wgmma` and the older `mma.sync` lay registers out alike, so this is the one place that
// knows which is used. Products are asynchronous: `begin_products`, some `multiply`s,
// `commit_products`, and `await_products` before a result is read or an operand is changed.
//
// A matrix of PARTS > 1 is a sum of that many half-precision matrices, each holding what rounding
// left of the one before. Three parts of bfloat16 hold a float32 exactly.
#pragma once
#include "include/ptx.cuh"
#include "include/warp.cuh"

constexpr int TILE = 64;
constexpr int TILE_ROW_BYTES = TILE * 2;
constexpr int TILE_BYTES = TILE * TILE_ROW_BYTES;
constexpr int WARPGROUP = 4 * WARP;
constexpr int SLICES = TILE / 16;  // one instruction sums over a slice of 16 columns

extern __shared__ __align__(1024) u8 shared_memory[];

template <class T> DEVICE T& shared_at(u32 address) {
  return *reinterpret_cast<T*>(shared_memory + (address - shared_address(shared_memory)));
}

DEVICE int thread_rank() { return thread_id() % WARPGROUP; }
DEVICE int warp_rank() { return thread_rank() / WARP; }

// Matrices in registers. A thread holds pairs of neighbouring columns: pair `i` of slice `k` is in
// row `pair_row(i)` and starts at column `pair_column(k, i)`.

DEVICE int pair_row(int i, int warp = warp_rank()) {
  return 16 * warp + lane_id() / 4 + 8 * (i % 2);
}

DEVICE int pair_column(int k, int i) { return 16 * k + 2 * (lane_id() % 4) + 8 * (i / 2); }

struct alignas(8) Pair { float first, second; };

DEVICE Pair operator+(Pair a, Pair b) { return {a.first + b.first, a.second + b.second}; }
DEVICE Pair operator-(Pair a, Pair b) { return {a.first - b.first, a.second - b.second}; }
DEVICE Pair operator*(Pair a, Pair b) { return {a.first * b.first, a.second * b.second}; }
DEVICE Pair operator*(float a, Pair b) { return {a * b.first, a * b.second}; }

DEVICE Pair fast_exp2(Pair x) { return {fast_exp2(x.first), fast_exp2(x.second)}; }
DEVICE float total(Pair pair) { return pair.first + pair.second; }
DEVICE Pair both(float value) { return {value, value}; }
DEVICE Pair& pair_at(float* values, int index) { return *reinterpret_cast<Pair*>(values + index); }

DEVICE Pair exchange(Pair pair, int distance, u32 lanes) {
  return {exchange(pair.first, distance, lanes), exchange(pair.second, distance, lanes)};
}

template <class Half> DEVICE Pair unpack(u32 pair) {
  if constexpr (SAME<Half, float16>) return {from_float16(u16(pair)), from_float16(pair >> 16)};
  else return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
}

// Rounds a pair to halves, and leaves in it what was lost.
template <class Half> DEVICE u32 take_part(Pair& pair) {
  const u32 part = pack<Half>(pair.first, pair.second);
  pair = pair - unpack<Half>(part);
  return part;
}

// Calls `visit(k, i)` for each of a thread's pairs.
template <class Visit> DEVICE void each_pair(Visit visit) {
#pragma unroll
  for (int k = 0; k < SLICES; ++k)
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(k, i);
}

// The result of a product.
struct Accumulator {
  float value[2 * SLICES][4];

  DEVICE Pair get(int k, int i) const {
    return {value[2 * k + i / 2][i % 2 * 2], value[2 * k + i / 2][i % 2 * 2 + 1]};
  }

  DEVICE void set(int k, int i, Pair pair) {
    value[2 * k + i / 2][i % 2 * 2] = pair.first;
    value[2 * k + i / 2][i % 2 * 2 + 1] = pair.second;
  }

  DEVICE void scale(float by) { each_pair([&](int k, int i) { set(k, i, by * get(k, i)); }); }
};

// The left operand of a product.
template <class Half, int PARTS = 1> struct Fragment {
  u32 word[PARTS][SLICES][4];

  DEVICE Pair get(int k, int i) const {
    Pair sum = unpack<Half>(word[0][k][i]);
#pragma unroll
    for (int part = 1; part < PARTS; ++part) sum = sum + unpack<Half>(word[part][k][i]);
    return sum;
  }

  DEVICE void set(int k, int i, Pair pair) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) word[part][k][i] = take_part<Half>(pair);
  }

  DEVICE void set(const Accumulator& sums) {
    each_pair([&](int k, int i) { set(k, i, sums.get(k, i)); });
  }
};

// A matrix in shared memory, aligned to 1,024 bytes, with its parts one after the other. It is
// stored as lines of 128 bytes, which are its rows, or its columns if TRANSPOSED. The 16-byte
// pieces of a line are permuted so that eight lines never meet in one bank.
template <class Half, int PARTS = 1, bool TRANSPOSED = false> struct Tile {
  u32 address;

  DEVICE Tile<Half, PARTS, !TRANSPOSED> transposed() const { return {address}; }

  DEVICE u32 piece(int part, int line, int index) const {
    return address + part * TILE_BYTES + line * TILE_ROW_BYTES + (index ^ line % 8) * 16;
  }

  // This lane's address for moving the 16 x 16 block at (16 * row, 16 * k) as four 8 x 8 matrices.
  DEVICE u32 block(int part, int row, int k) const {
    const int line = lane_id() % 8, down = lane_id() / 8 % 2, right = lane_id() / 16;
    if constexpr (TRANSPOSED) return piece(part, 16 * k + 8 * right + line, 2 * row + down);
    else return piece(part, 16 * row + 8 * down + line, 2 * k + right);
  }

  DEVICE void load(Fragment<Half, PARTS>& fragment) const {
#pragma unroll
    for (int part = 0; part < PARTS; ++part)
#pragma unroll
      for (int k = 0; k < SLICES; ++k)
        load_matrices<TRANSPOSED>(fragment.word[part][k], block(part, warp_rank(), k));
  }

  DEVICE void load(Accumulator& numbers) const {
    Fragment<Half, PARTS> parts;
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
#pragma unroll
      for (int part = 0; part < PARTS; ++part)
        load_matrices<TRANSPOSED>(parts.word[part][k], block(part, warp_rank(), k));
#pragma unroll
      for (int i = 0; i < 4; ++i) numbers.set(k, i, parts.get(k, i));
    }
  }

  // Stores one part of the block at (16 * row, 16 * k).
  DEVICE void store(int part, int row, int k, const u32 (&words)[4]) const {
#if HOPPER
    store_matrices<TRANSPOSED>(block(part, row, k), words);
#else
    __syncwarp();  // As in Hopper's instruction: other lanes may have just read this block.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int down = 2 * row + i % 2, right = 2 * k + i / 2, line = lane_id() / 4;
      const u32 target = TRANSPOSED ? piece(part, 8 * right + line, down)
                                    : piece(part, 8 * down + line, right);
      const u32 word = TRANSPOSED ? transpose_matrix(words[i]) : words[i];
      shared_at<u32>(target + lane_id() % 4 * 4) = word;
    }
#endif
  }

  // Stores slice `k` of this warp's rows.
  DEVICE void store(int k, const Fragment<Half, PARTS>& fragment) const {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) store(part, warp_rank(), k, fragment.word[part][k]);
  }

  // Returns the matrix as it was rounded.
  DEVICE Fragment<Half, PARTS> store(const Accumulator& sums) const {
    Fragment<Half, PARTS> rounded;
    rounded.set(sums);
#pragma unroll
    for (int k = 0; k < SLICES; ++k) store(k, rounded);
    return rounded;
  }

  // How `wgmma` names slice `k`: 128-byte swizzling, and 1,024 bytes from eight lines to the next.
  DEVICE u64 descriptor(int part, int k) const {
    const u32 offset = part * TILE_BYTES + k * (TRANSPOSED ? 16 * TILE_ROW_BYTES : 32);
    return u64(1u << 30 | 64) << 32 | (address / 16 % 0x4000 + (64 << 16) + offset / 16);
  }
};

// Calls `visit(i, j, k, add)` for the products of parts `i` and `j` that are not lost in rounding,
// the small ones first. `add` is false only for the first, and only if it was false on entry.
template <int LEFT, int RIGHT, class Visit>
DEVICE void each_term(bool add, int depth, Visit visit) {
#pragma unroll
  for (int order = (LEFT > RIGHT ? LEFT : RIGHT) - 1; order >= 0; --order)
#pragma unroll
    for (int i = 0; i <= order; ++i) {
      if (i >= LEFT || order - i >= RIGHT) continue;
#pragma unroll
      for (int k = 0; k < SLICES; ++k)
        if (16 * k < depth) visit(i, order - i, k, add), add = true;
    }
}

#if HOPPER

DEVICE void pin(Accumulator& sums) {
#pragma unroll
  for (int i = 0; i < 32; ++i) pin(sums.value[i / 4][i % 4]);
}

template <class Half, int PARTS> DEVICE void pin(Fragment<Half, PARTS>& fragment) {
#pragma unroll
  for (int i = 0; i < 16 * PARTS; ++i) pin(fragment.word[i / 16][i / 4 % 4][i % 4]);
}

template <class T, int COUNT> DEVICE void pin(T (&matrices)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) pin(matrices[i]);
}

// Makes the tiles that this thread has written, or seen written, visible to products.
DEVICE void publish_tiles() { fence_async_proxy(); }

// Takes the matrices in registers that the products will read.
template <class... Matrices> DEVICE void begin_products(Matrices&... inputs) {
  (pin(inputs), ...);
  wgmma_fence();
}

DEVICE void commit_products() { wgmma_commit(); }

// Waits for all but the PENDING latest commits, which makes `results` readable.
template <int PENDING = 0, class... Matrices> DEVICE void await_products(Matrices&... results) {
  wgmma_wait<PENDING>();
  (pin(results), ...);
}

// sums = a * transpose(b), plus sums if `add`. The columns from `depth` on must be zero.
template <class Half, int LEFT, int RIGHT, bool TRANSPOSED>
DEVICE void multiply(Accumulator& sums, const Fragment<Half, LEFT>& a,
                     Tile<Half, RIGHT, TRANSPOSED> b, bool add, int depth = TILE) {
  each_term<LEFT, RIGHT>(add, depth, [&](int i, int j, int k, bool add) {
    wgmma<Half, TRANSPOSED>(sums.value, a.word[i][k], b.descriptor(j, k), add);
  });
}

template <class Half, int PARTS, bool TRANSPOSED_A, bool TRANSPOSED_B>
DEVICE void multiply(Accumulator& sums, Tile<Half, PARTS, TRANSPOSED_A> a,
                     Tile<Half, PARTS, TRANSPOSED_B> b, bool add, int depth = TILE) {
  each_term<PARTS, PARTS>(add, depth, [&](int i, int j, int k, bool add) {
    wgmma<Half, TRANSPOSED_A, TRANSPOSED_B>(sums.value, a.descriptor(i, k), b.descriptor(j, k),
                                            add);
  });
}

#else

DEVICE void publish_tiles() {}
template <class... Matrices> DEVICE void begin_products(Matrices&...) {}
DEVICE void commit_products() {}
template <int PENDING = 0, class... Matrices> DEVICE void await_products(Matrices&...) {}

template <class Half, int LEFT, int RIGHT, bool TRANSPOSED>
DEVICE void multiply(Accumulator& sums, const Fragment<Half, LEFT>& a,
                     Tile<Half, RIGHT, TRANSPOSED> b, bool add, int depth = TILE) {
  each_term<LEFT, RIGHT>(add, depth, [&](int i, int j, int k, bool add) {
    if (!add) sums = {};
#pragma unroll
    for (int row = 0; row < SLICES; ++row) {
      u32 block[4];
      load_matrices<TRANSPOSED>(block, b.block(j, row, k));
      mma<Half>(sums.value[2 * row], a.word[i][k], block[0], block[2]);
      mma<Half>(sums.value[2 * row + 1], a.word[i][k], block[1], block[3]);
    }
  });
}

template <class Half, int PARTS, bool TRANSPOSED_A, bool TRANSPOSED_B>
DEVICE void multiply(Accumulator& sums, Tile<Half, PARTS, TRANSPOSED_A> a,
                     Tile<Half, PARTS, TRANSPOSED_B> b, bool add, int depth = TILE) {
  Fragment<Half, PARTS> loaded;
  a.load(loaded);
  multiply(sums, loaded, b, add, depth);
}

#endif

// sums = decay * sums + a * transpose(b), without the drift of tensor cores, which truncate as they
// add. Only a matrix of several parts can tell.
template <class Half, int PARTS, bool TRANSPOSED>
DEVICE void add_rounded(Accumulator& sums, float decay, Fragment<Half, PARTS>& a,
                        Tile<Half, PARTS, TRANSPOSED> b) {
  Accumulator product;
  begin_products(a);
  multiply(product, a, b, false);
  commit_products();
  await_products(product);
  each_pair([&](int k, int i) { sums.set(k, i, decay * sums.get(k, i) + product.get(k, i)); });
}
