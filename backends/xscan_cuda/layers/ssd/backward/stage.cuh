// How `ssd_gradients` divides its work, and what its warpgroups hand to each other.
//
// A block takes one chunk through a run of one group's units. Each unit passes through these
// steps, in one stage of the pipeline:
//
//   Producer        copies in the operands
//   Neighbour       brings S and G to the chunk's two ends
//   InputGradients  takes each pair of tokens within the chunk, and makes dx
//   GroupGradients  meanwhile adds the unit to dB and dC, which it keeps in registers
//   Recorder        one warp: makes the gradient of dt from the others' partial sums
//
// The two in the middle have a warpgroup each. So has `Neighbour` where the copy engine is used.
// Otherwise one warpgroup does all the rest.
//
// One of the interval's two checkpoints lies at an end of the chunk already. The other must first
// pass the interval's other chunk, the *neighbour*.
//
// The loops must fit in the instruction cache together. It holds about 2,000 instructions, and
// serves two multiprocessors. So an interval's two blocks run the same code where they can.
#pragma once
#include "layers/ssd/backward/pass.cuh"

// With one panel, `GroupGradients` has registers for a product apart from its sums. That saves
// weighting its operands, and gives the terms that lead to G too.
constexpr bool PRODUCTS_APART = PANELS == 1;

// The terms of the loss, by the token where they start or end.
struct Partials {
  float leaving[TILE];              // from each token to later ones and to G, without its step
  float to_adjoint[PRODUCTS_APART ? TILE : 2];  // those to G, if they are not among them
  float from_earlier[WARPS][TILE];  // to each token from earlier ones
  float from_state[TILE];           // to each token from S
  float overlap[TILE];              // x . dy of each token
  float through[WARPS];             // from S to G, without the decay
};

struct Stage {
  Buffer x, dy;
  Buffer neighbour;  // its x or dy; dx once that is made
  Buffer state[PANELS], adjoint[PANELS];
  Steps steps;
  Weights weights;   // of the neighbour
  Partials partials;
  Barrier loaded;    // what `Neighbour` needs is in
  Barrier full;      // so is the rest, and S and G are at the chunk's ends
  Barrier empty;     // dx and the partial sums are made
};

typedef Pipeline<Stage, Policy::STAGES> Stages;

struct Shared {
  Stage stages[Policy::STAGES];
  Buffer B[PANELS], C[PANELS];
  Buffer neighbour[PANELS];  // its B or C; in the end, the gradient of B @ C'
  float own_score[TILE];     // B . C of each token
  Pair scores[4 * SLICES][PARTS > 1 ? WARPGROUP : 1];  // where registers are short
};

static_assert(sizeof(Shared) == Policy::SHARED_BYTES);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

enum HardwareBarrier { PRODUCER_BARRIER = 1, INPUT_BARRIER, GROUP_BARRIER };

template <class A, class B>
constexpr bool ALIKE = A::BY_TIME == B::BY_TIME && A::CONTIGUOUS == B::CONTIGUOUS &&
                       A::ALIGNED == B::ALIGNED && A::WHOLE == B::WHOLE;

// Whether the code for one `Direction` serves the other too.
constexpr bool SYMMETRIC = SAME<Types::x, Types::dy> && ALIKE<Layouts::x, Layouts::dy> &&
                           SAME<Types::B, Types::C> && ALIKE<Layouts::B, Layouts::C>;

// One block's share.
struct Work {
  const Backward& pass;
  int number;  // of the chunk
  int group, split, batch, first_unit;
  u32 units;
  Chunk chunk, neighbour;
  bool saved[2];  // whether the interval has a checkpoint of G, and of S

  DEVICE Work(const Backward& pass) : pass(pass) {
    i64 index = blockIdx.x;  // An interval's two blocks run together, so L2 serves one of them.
    number = take(index, 2);
    split = take(index, pass.splits);
    group = take(index, pass.groups);
    number += 2 * index;
    const int heads = pass.heads / pass.groups;
    const int least = heads / pass.splits, rest = heads % pass.splits;
    first_unit = (group * heads + split * least + lesser(split, rest)) * UNITS_PER_HEAD;
    units = (least + (split < rest)) * UNITS_PER_HEAD;
    const Sequence sequence = pass.sequence_of_chunk(number);
    batch = sequence.batch;
    chunk = sequence.chunk(number);
    neighbour = sequence.chunk(number ^ 1);
    const int interval = number / 2 - sequence.first_interval;
    saved[0] = Reverse::STARTED || interval < sequence.intervals() - 1;
    saved[1] = Forward::STARTED || interval > 0;
  }

  // Which checkpoint must pass the neighbour: the state, if that chunk comes first.
  DEVICE bool forward() const { return number % 2; }

  DEVICE Unit unit(u32 number) const { return unit_of(first_unit + number); }
};

// A matrix in the fewest registers.
typedef If<PARTS == 1, Operand, Accumulator> Numbers;

// A thread holds parts of two rows of each matrix, so a `Pair` also serves for one value a row.

DEVICE Pair of_rows(const float* values) { return {values[pair_row(0)], values[pair_row(1)]}; }
DEVICE float in_row(Pair values, int i) { return i % 2 ? values.second : values.first; }

DEVICE Pair from_start(const Steps& steps) { return bounded_exp2(of_rows(steps.cumsum[0])); }

DEVICE Pair to_end(Steps& steps) {
  return steps.decay([](float* sums) { return of_rows(sums); },
                     [](float* sums) { return both(sums[TILE - 1]); });
}

// This thread's parts of the dot products of two matrices' rows.
template <class Matrix> DEVICE Pair row_dots(const Accumulator& left, const Matrix& right) {
  Pair parts[2] = {};
  each_pair([&](int k, int i) { parts[i % 2] = parts[i % 2] + left.get(k, i) * right.get(k, i); });
  return {total(parts[0]), total(parts[1])};
}

// The same as the diagonal of a product, which saves unpacking the halves.
DEVICE Pair row_dots(const Fragment<Half>& left, const Fragment<Half>& right) {
  float upper[4] = {}, lower[4] = {};
#pragma unroll
  for (int k = 0; k < SLICES; ++k) {
    const u32(&words)[4] = right.word[0][k];
    mma<Half>(upper, left.word[0][k], words[0], words[2]);
    mma<Half>(lower, left.word[0][k], words[1], words[3]);
  }
  const int column = lane_id() / 4 - pair_column(0, 0);
  return column == 0 ? Pair{upper[0], lower[2]} : column == 1 ? Pair{upper[1], lower[3]} : Pair{};
}

// Adds up the threads' parts of the first `rows` rows.
DEVICE void store_row_sums(float* sums, Pair parts, int rows = TILE) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float sum = sum_over_lanes<4>(in_row(parts, i));
    if (lane_id() % 4 == 0 && pair_row(i) < rows) sums[pair_row(i)] = sum;
  }
}
