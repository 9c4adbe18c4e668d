// What the kernels of SSD's backward pass share.
//
// The *state* S is carried forward in time, and its gradient, the *adjoint* G, is carried back:
//
//   S[t] = decay[t] * S[t-1] + step[t] * outer(x[t], B[t])
//   G[t] = decay[t+1] * G[t+1] + outer(dy[t], C[t])
//
// Given S before a chunk of 64 tokens and G after it, the chunk's gradients need nothing else. So:
//
//   ssd_decays       makes the steps of each chunk and head, and sums its log decays
//   ssd_checkpoints  walks S and G through each sequence, and saves them at every second chunk
//   ssd_gradients    takes each chunk on its own, through the heads of a group in their order
//   ssd_totals       adds up the gradients that are sums over blocks, always in the same order
//
// Two chunks make an *interval*, which has S at its start and G at its end. The middle two kernels
// run once for each `Round`. A gate is dealt with before them all: see forward/gate.cuh.
#pragma once
#include "layers/ssd/chunks.cuh"

constexpr int INTERVAL = 2 * TILE;
constexpr bool SKIP_BY_ROW = SKIP_ROWS > 1;  // whether D is (H, P)

// 2^x, but finite even times a score, so that what is zero stays zero under any growth.
DEVICE float bounded_exp2(float x) { return fast_exp2(lesser(x, 100.0f)); }
DEVICE Pair bounded_exp2(Pair x) { return {bounded_exp2(x.first), bounded_exp2(x.second)}; }

// Two weights, to multiply a pair of an operand by with one rounding.
struct FloatScale {
  Pair weights;

  static DEVICE FloatScale by(Pair weights) { return {weights}; }
  DEVICE void apply(Operand& to, int k, int i) const { to.set(k, i, weights * to.get(k, i)); }
};

// bfloat16 has the range of a float, so two parts of it serve, and the pair need not be unpacked.
struct alignas(8) SplitScale {
  u32 high, low;

  static DEVICE SplitScale by(Pair weights) {
    return {take_part<bfloat16>(weights), take_part<bfloat16>(weights)};
  }

  DEVICE void apply(Operand& to, int k, int i) const {
    u32& halves = to.word[0][k][i];
    halves = fma_bfloat16(halves, high, fma_bfloat16(halves, low, 0));
  }
};

typedef If<SAME<Half, bfloat16> && PARTS == 1, SplitScale, FloatScale> Scale;

// What is left, once S or G has passed a chunk, of each token's gain and of the matrix itself.
struct alignas(16) Weights {
  Scale of_tokens[TILE / 2];
  float of_state;
};

// For each token of a chunk.
struct alignas(16) Steps {
  // Of the log2 decays, up to and including the token's own. A wide one is the sum of two floats.
  float cumsum[sizeof(Cumsum) / sizeof(float)][TILE];
  float step[TILE];
  float slope[TILE];  // of the step, by dt

  // The decay between two tokens, given how to pick a pair of each from one of those rows.
  template <class From, class To> DEVICE Pair decay(From from, To to) {
    Pair gap = to(cumsum[0]) - from(cumsum[0]);
    if constexpr (PARTS > 1) gap = gap + (to(cumsum[1]) - from(cumsum[1]));
    return bounded_exp2(gap);
  }
};

// Of each token's step and log decay, as far as earlier units and rounds have found them.
struct TokenGradients { Pair dstep, dlog_decay; };

// The gradients that are sums over all tokens, by their place in `Record::sums`.
enum Sum { OF_A, OF_DT_BIAS, OF_D, SUMS = OF_D + SKIP_ROWS };

// One head's numbers for one chunk. In the caller's arrays they lie a cache line or more apart.
struct Record {
  Steps steps;
  Weights weights[2];  // for G, for S
  TokenGradients unfinished[UNITS_PER_HEAD > 1 || !Round::ONLY ? TILE / 2 : 1];
  float sums[SUMS];
};

static_assert(sizeof(Record) == RECORD_BYTES);

struct Sequence {
  int batch, begin, end, first_interval;

  DEVICE int intervals() const { return (end - begin + INTERVAL - 1) / INTERVAL; }

  // Chunks are numbered through all the intervals. One that lies outside the sequence is empty.
  DEVICE Chunk chunk(int number) const {
    const int start = begin + clamp(number - 2 * first_interval, 0, 2 * intervals()) * TILE;
    return {start, clamp(end - start, 0, TILE)};
  }
};

// Units are numbered through all the heads.
DEVICE Unit unit_of(u32 number) {
  const int first_row = number % UNITS_PER_HEAD * TILE;
  const int rows = HEAD_SIZE % TILE ? lesser(HEAD_SIZE - first_row, TILE) : TILE;
  return {int(number / UNITS_PER_HEAD), first_row, rows};
}

struct Checkpoint;

struct Backward : Maps {
  Layer layer;
  Checkpoint* checkpoints;
  Record* records;    // chunk, head
  float* split_sums;  // of dB, then of dC: split, batch, time, group, column
  int batch, length, heads, groups, sequences, intervals;
  int splits;         // how many blocks share a group's heads
  u32 shares;         // of `ssd_checkpoints`
  Round round;

  DEVICE int offset(int number) const {
    return packed_offset(layer.indices, number, sequences, length);
  }

  // A packed sequence may need one interval more than its share, so each is given a spare one.
  DEVICE Sequence sequence(int number) const {
    if constexpr (!PACKED) return {number, 0, length, number * (intervals / batch)};
    const int begin = offset(number);
    return {0, begin, greater(offset(number + 1), begin), begin / INTERVAL + number};
  }

  DEVICE Sequence sequence_of_chunk(int number) const {
    if constexpr (!PACKED) return sequence(number / 2 / (intervals / batch));
    int low = 0;
    for (int leap = 1 << (31 - __clz(sequences)); leap > 0; leap /= 2)
      if (low + leap < sequences && sequence(low + leap).first_interval <= number / 2) low += leap;
    return sequence(low);
  }

  DEVICE Record& record(u32 chunk, u32 head) const { return records[chunk * heads + head]; }
};

// One of the two recurrences. Its *rows* are x or dy, and its *columns* B or C.
template <bool FORWARD> struct Direction {
  typedef If<FORWARD, Layouts::x, Layouts::dy> RowLayout;
  typedef If<FORWARD, Layouts::B, Layouts::C> ColumnLayout;

  // Whether the recurrence starts from a given matrix. A first checkpoint of zeros is not saved.
  static constexpr bool STARTED = GIVEN<If<FORWARD, Types::state, Types::dresult>>;

  // As matrices with a row for each token.
  static DEVICE auto rows(const Buffer& matrix) { return matrix.tile<RowLayout::BY_TIME>(); }
  static DEVICE auto columns(const Buffer& matrix) { return matrix.tile<ColumnLayout::BY_TIME>(); }

  // S or G passes a chunk as `of_state * itself + gains @ columns`.
  static DEVICE void find_gains(Operand& gains, const Buffer& matrix, const Weights& weights) {
    rows(matrix).transposed().load(gains);
    each_pair([&](int k, int i) { weights.of_tokens[pair_column(k, i) / 2].apply(gains, k, i); });
  }
};

typedef Direction<true> Forward;
typedef Direction<false> Reverse;
