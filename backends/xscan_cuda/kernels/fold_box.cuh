// The box of elements that one block owns, in a scan or a reduction.
//
// A box is OUTER x STEPS x INNER. STEPS runs along the scanned axis, INNER across the lines that
// lie side by side in memory, and OUTER across further lines. Long rows are 1 x 8192 x 1, short
// ones 256 x 32 x 1, columns 1 x 256 x 32. The sizes are powers of two; the edges are masked.
//
// folds.py defines those, the operator and the other constants. SPLIT says that a line is longer
// than a box.

// Neighbouring threads take neighbouring lines, in LANES lanes. Down a lane, each thread takes a
// run of ITEMS slots: part of a line, or several short ones.
constexpr int LANES = INNER < THREADS ? INNER : THREADS;
constexpr int SPAN = STEPS < ITEMS ? STEPS : ITEMS;  // of one line within a run
constexpr int RUNS = STEPS / SPAN;                   // in one line
constexpr int WARPS = THREADS / WARP;
static_assert(OUTER * STEPS * INNER == THREADS * ITEMS, "every slot has a thread");

struct Place {
  int outer, step, inner;
};

// Where a slot lies in a box of `steps` steps and `lanes` lanes. The places of two slots with no
// bit in common add up, so a thread's part is computed once and the rest is constant.
template <int steps = STEPS, int lanes = LANES>
DEVICE constexpr Place place_of(u32 slot) {
  constexpr int folds = INNER / LANES;
  const u32 line = slot / lanes / steps;
  return {int(line / folds), int(slot / lanes % steps), int(line % folds * LANES + slot % lanes)};
}

DEVICE constexpr bool operator<(Place a, Place b) {
  return (OUTER == 1 || a.outer < b.outer) & (a.step < b.step) & (INNER == 1 || a.inner < b.inner);
}

DEVICE constexpr Place operator-(Place a, Place b) {
  return {a.outer - b.outer, a.step - b.step, a.inner - b.inner};
}

DEVICE int own_lane() { return threadIdx.x % LANES; }
DEVICE int own_run() { return threadIdx.x / LANES; }
DEVICE Place own_place() { return place_of(own_run() * ITEMS * LANES + own_lane()); }

// In elements. RANK counts the batch loops that the box does not span.
struct Strides {
  i64 start, outer, step, inner, rest[RANK + 1];
};

struct Arguments {
  u8* buffers[TRACKS];  // the inputs, the outputs, the seeds
  u8* scratch;
  Parameters parameters;
  Strides strides[TRACKS];
  i64 outer, steps, readable, inner;
  u32 inner_boxes, step_boxes, outer_boxes, rest[RANK + 1];
};

// Boxes are numbered in memory order: across, then along the axis, then over the other loops.
struct Box {
  const Arguments& args;
  u32 number, across, along, beyond, over, rest[RANK + 1];

  DEVICE Box(const Arguments& args, u32 number) : args(args), number(number) {
    across = INNER > 1 ? take(number, args.inner_boxes) : 0;
    along = SPLIT ? take(number, args.step_boxes) : 0;
    beyond = number;
    over = RANK ? take(number, args.outer_boxes) : number;
#pragma unroll
    for (int loop = 0; loop < RANK; ++loop) rest[loop] = take(number, args.rest[loop]);
  }

  // How much of the box lies within an axis of `length`.
  DEVICE Place extent(i64 length) const {
    return {clip(args.outer, over, OUTER), clip(length, along, STEPS),
            clip(args.inner, across, INNER)};
  }

  // The offset of the box in a track that moves `steps` from one box to the next along the axis.
  DEVICE i64 origin(int track, int steps) const {
    const Strides& strides = args.strides[track];
    i64 offset = strides.start + i64(over) * OUTER * strides.outer +
                 i64(along) * steps * strides.step + i64(across) * INNER * strides.inner;
#pragma unroll
    for (int loop = 0; loop < RANK; ++loop) offset += rest[loop] * strides.rest[loop];
    return offset;
  }

  DEVICE i64 offset(int track, Place place) const {
    const Strides& strides = args.strides[track];
    return place.outer * strides.outer + place.step * strides.step + place.inner * strides.inner;
  }

 private:
  static DEVICE u32 take(u32& number, u32 radix) {
    const u32 digit = number % radix;
    number /= radix;
    return digit;
  }

  static DEVICE int clip(i64 size, u32 box, int side) {
    const i64 left = size - i64(box) * side;
    return left < side ? int(left) : side;
  }
};
