// The tile of elements that one block owns, in a scan or a reduction.
//
// A tile is OUTER x STEPS x INNER. STEPS runs along the scanned axis, INNER across the lines that
// lie side by side in memory, and OUTER across further lines. Long rows are 1 x 8192 x 1, short
// ones 256 x 32 x 1, columns 1 x 256 x 32. The edges are masked. The sizes are powers of two,
// except that INNER may be any number above 16 if OUTER is 1; a block is then LANES x 2^k threads.
#pragma once

constexpr int OUTER = Policy::OUTER, STEPS = Policy::STEPS, INNER = Policy::INNER;
constexpr int RANK = Policy::RANK, THREADS = Policy::THREADS, GROUP = Policy::GROUP;

// Neighbouring threads take neighbouring lines, in LANES lanes. Down a lane, each thread takes a
// run of ITEMS slots: part of a line, or several short ones.
constexpr int ITEMS = OUTER * STEPS * INNER / THREADS;
constexpr int LANES = INNER < THREADS ? INNER : THREADS;
constexpr int SPAN = STEPS < ITEMS ? STEPS : ITEMS;  // of one line within a run
constexpr int RUNS = STEPS / SPAN;                   // in one line
constexpr int WARPS = THREADS / WARP;

struct Coord {
  int outer, step, inner;
};

// Where a slot lies in a tile of `steps` steps and `lanes` lanes. The coordinates of two slots
// with no bit in common add up, so a thread's part is computed once and the rest is constant.
template <int steps = STEPS, int lanes = LANES>
DEVICE constexpr Coord coord_of(u32 slot) {
  constexpr int folds = INNER / LANES;
  const u32 line = slot / lanes / steps;
  return {int(line / folds), int(slot / lanes % steps), int(line % folds * LANES + slot % lanes)};
}

DEVICE constexpr bool operator<(Coord a, Coord b) {
  return (OUTER == 1 || a.outer < b.outer) & (a.step < b.step) & (INNER == 1 || a.inner < b.inner);
}

DEVICE constexpr Coord operator-(Coord a, Coord b) {
  return {a.outer - b.outer, a.step - b.step, a.inner - b.inner};
}

DEVICE int own_lane() { return threadIdx.x % LANES; }
DEVICE int own_run() { return threadIdx.x / LANES; }
DEVICE Coord own_coord() { return coord_of(own_run() * ITEMS * LANES + own_lane()); }

// In numbers. RANK counts the batch loops that the tile does not span.
struct Strides {
  i64 start, outer, step, inner, rest[RANK + 1];
};

struct Arguments {
  u8* buffers[OPERANDS];  // the inputs, the outputs, the seeds
  u8* scratch;
  Parameters parameters;
  Strides strides[OPERANDS];
  i64 outer, steps, readable, inner;
  u32 inner_tiles, step_tiles, outer_tiles, rest[RANK + 1];
  u32 lookahead;  // how many tiles further on a block prefetches, if any
};

// Tiles are numbered in memory order: across, then along the axis, then over the other loops.
struct Tile {
  const Arguments& args;
  u32 number, across, along, beyond, over, rest[RANK + 1];
  i64 moved = 0;  // along the axis, from where its number puts it
  bool whole = false;  // if all of its steps are known to lie in the array, and need no mask

  DEVICE Tile(const Arguments& args, u32 number) : args(args), number(number) {
    across = INNER > 1 ? take(number, args.inner_tiles) : 0;
    along = Policy::SPLIT ? take(number, args.step_tiles) : 0;
    beyond = number;
    over = RANK ? take(number, args.outer_tiles) : number;
#pragma unroll
    for (int loop = 0; loop < RANK; ++loop) rest[loop] = take(number, args.rest[loop]);
  }

  DEVICE i64 first_step() const { return i64(along) * STEPS + moved; }

  // How much of the tile lies within an axis of `length`.
  DEVICE Coord extent(i64 length) const {
    return {clip(args.outer, over, OUTER), clip(length - moved, along, STEPS),
            clip(args.inner, across, INNER)};
  }

  // The tile's offset in an operand that moves `steps` along the axis from one tile to the next.
  DEVICE i64 origin(int operand, int steps) const {
    const Strides& strides = args.strides[operand];
    i64 offset = strides.start + i64(over) * OUTER * strides.outer +
                 (i64(along) * steps + moved) * strides.step + i64(across) * INNER * strides.inner;
#pragma unroll
    for (int loop = 0; loop < RANK; ++loop) offset += rest[loop] * strides.rest[loop];
    return offset;
  }

  DEVICE i64 offset(int operand, Coord coord) const {
    const Strides& strides = args.strides[operand];
    return coord.outer * strides.outer + coord.step * strides.step + coord.inner * strides.inner;
  }

 private:
  static DEVICE u32 take(u32& number, u32 radix) {
    const u32 digit = number % radix;
    number /= radix;
    return digit;
  }

  static DEVICE int clip(i64 size, u32 tile, int side) {
    const i64 left = size - i64(tile) * side;
    return left < side ? int(left) : side;
  }
};
