// What the kernels of SSD's backward pass share.
//
// The *state* S is carried forward in time, and its gradient, the *adjoint* G, is carried back:
//
//   S[t] = decay[t] * S[t-1] + step[t] * outer(x[t], B[t])
//   G[t] = decay[t+1] * G[t+1] + outer(dy[t], C[t])
//
// Given S before a chunk of 64 tokens and G after it, the chunk's gradients need nothing else. So:
//
//   ssd_decays       sums the log decays of each chunk and head
//   ssd_checkpoints  walks S and G through each sequence, and saves them at every second chunk
//   ssd_gradients    takes each chunk on its own, through the heads of a group in their order
//   ssd_totals       finishes the gradients that are sums, always in the same order
//
// Two chunks make an *interval*, which has S at its start and G at its end. A *unit* is up to 64
// rows of one head's state, and a *panel* 64 of its columns. The middle kernels take PANELS panels
// at a time: a wider state takes several *rounds*, whose gradients add up.
#pragma once
#include "layers/ssd/chunks.cuh"
#include "layers/packing.cuh"

constexpr int INTERVAL = 2 * TILE;
constexpr int WARPS = WARPGROUP / WARP;
constexpr bool ONE_ROUND = STATE_SIZE <= PANELS * TILE;
constexpr bool SKIP_BY_ROW = SKIP_ROWS > 1;  // whether D is (H, P)

// 2^x, but finite even times a score, so that what is zero stays zero under any growth.
DEVICE float bounded_exp2(float x) { return fast_exp2(lesser(x, 100.0f)); }
DEVICE Pair bounded_exp2(Pair x) { return {bounded_exp2(x.first), bounded_exp2(x.second)}; }

// Two weights, to multiply a pair of halves by with one rounding.
template <class Half> struct Scale {
  Pair weights;

  static DEVICE Scale by(Pair weights) { return {weights}; }

  DEVICE u32 operator()(u32 halves) const {
    const Pair product = weights * unpack<Half>(halves);
    return pack<Half>(product.first, product.second);
  }
};

// bfloat16 has the range of a float, so two parts of it serve, and the pair need not be unpacked.
template <> struct alignas(8) Scale<bfloat16> {
  u32 high, low;

  static DEVICE Scale by(Pair weights) {
    return {take_part<bfloat16>(weights), take_part<bfloat16>(weights)};
  }

  DEVICE u32 operator()(u32 halves) const {
    return fma_bfloat16(halves, high, fma_bfloat16(halves, low, 0));
  }
};

// What is left, once S or G has passed a chunk, of each token's gain and of the matrix itself.
struct alignas(16) Weights {
  Scale<Half> of_tokens[TILE / 2];
  float of_state;
};

// `cumsum` sums the log2 decays of a chunk, up to and including each token's own.
struct alignas(16) Steps { float cumsum[TILE], step[TILE]; };

// The gradient of a token's log decay is the sum of all the terms of the loss that *cross* it: they
// start at an earlier token's input, and end at its own output or a later one.
struct alignas(16) TokenGradients {
  float dstep[TILE];
  float change[TILE];  // from what crosses a token to what crosses the next
  float entering;      // what crosses the first token
  float dD[SKIP_ROWS];
};

// One head's numbers for one chunk. In the caller's arrays they lie a cache line or more apart.
struct Record {
  Steps steps;
  Weights weights[2];  // for G, for S
  TokenGradients gradients;
};

static_assert(sizeof(Record) == RECORD_BYTES);

// A panel of S or G, byte for byte as it lies in shared memory. Each warp moves its own rows.
struct Checkpoint {
  u8 bytes[TILE_BYTES];

  static DEVICE u32 offset(int j) { return 16 * ((warp_rank() * PIECES + j) * WARP + lane_id()); }

  DEVICE void store(const Accumulator& panel, Buffer& staging) {
    staging.tile().store(panel);
    __syncwarp();
    PackedPiece pieces[PIECES];
#pragma unroll
    for (int j = 0; j < PIECES; ++j)
      pieces[j] = shared_at<PackedPiece>(shared_address(&staging) + offset(j));
#pragma unroll
    for (int j = 0; j < PIECES; ++j) store_if(true, bytes + offset(j), pieces[j].item);
    __syncwarp();
  }

  DEVICE void copy_to(Buffer& matrix) const {
#pragma unroll
    for (int j = 0; j < PIECES; ++j)
      copy_async(shared_address(&matrix) + offset(j), bytes + offset(j));
  }
};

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

struct Backward {
  Array<Types::x> x;                      // batch, time, head, row
  Array<Types::step> step;                // batch, time, head
  Array<Types::log_decay> log_decay;
  Array<Types::B> B;                      // batch, time, group, column
  Array<Types::C> C;
  Array<Types::dy> dy;
  Array<Types::D> D;                      // head, row
  Array<Types::state> state;              // sequence, head, row, column
  Array<Types::indices> indices;
  Array<Types::dstate> dstate;
  Array<Types::dx> dx;
  Array<Types::dstep> dstep;
  Array<Types::dlog_decay> dlog_decay;
  Array<Types::dB> dB;
  Array<Types::dC> dC;
  Array<Types::dD> dD;
  Array<Types::dinitial> dinitial;
  Checkpoint* checkpoints;                // interval, unit, direction, panel
  Record* records;                        // chunk, head
  float* split_sums;                      // of dB, then of dC: split, batch, time, group, column
  int batch, length, heads, groups, sequences, intervals;
  int splits;                             // how many blocks share a group's heads
  int round;

  DEVICE int offset(int number) const { return packed_offset(indices, number, sequences, length); }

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

  DEVICE Checkpoint* checkpoint(u32 interval, u32 unit, bool forward) const {
    return checkpoints + u64((interval * heads * UNITS_PER_HEAD + unit) * 2 + forward) * PANELS;
  }

  DEVICE bool is_first_round() const { return ONE_ROUND || round == 0; }

  DEVICE int column_of(int panel) const {
    return (ONE_ROUND ? panel : round * PANELS + panel) * TILE;
  }

  // How many of a panel's columns exist. May be negative.
  DEVICE int columns_of(int panel) const {
    return STATE_SIZE % (PANELS * TILE) ? lesser(STATE_SIZE - column_of(panel), TILE) : TILE;
  }
};

// Copies tiles of one array, paying for the address of the first one only.
template <class Layout> struct Source {
  const Array<Half>& array;
  Half* const origin;

  DEVICE Source(const Array<Half>& array, int batch, int time, int head, int column)
      : array(array),
        origin(GlobalTile<Half, Layout>(array, batch, {time}, head, column, 0).first) {}

  // The position is relative to the first.
  DEVICE void copy_to(Buffer& matrix, Chunk chunk, u32 head, u32 column, int columns) const {
    GlobalTile<Half, Layout> tile(array, 0, chunk, 0, 0, columns);
    tile.first = origin + u32(chunk.start) * array.stride[1] + head * array.stride[2] +
                   column * (Layout::CONTIGUOUS && !Layout::BY_TIME ? 1 : array.stride[3]);
    tile.copy_to(matrix);
  }
};

// Copies a small struct, by one warp.
template <class T> DEVICE void copy_struct(T& target, const T& source) {
  const int offset = 16 * lane_id();
  if (offset < sizeof(T)) copy_async(shared_address(&target) + offset, (const u8*)&source + offset);
}

// One of the two recurrences. Its *rows* are x or dy, and its *columns* B or C.
template <bool FORWARD> struct Direction {
  typedef If<FORWARD, Layouts::x, Layouts::dy> RowLayout;
  typedef If<FORWARD, Layouts::B, Layouts::C> ColumnLayout;

  // As matrices with a row for each token.
  static DEVICE auto rows(const Buffer& matrix) { return matrix.tile<RowLayout::BY_TIME>(); }
  static DEVICE auto columns(const Buffer& matrix) { return matrix.tile<ColumnLayout::BY_TIME>(); }

  static DEVICE auto row_source(const Backward& pass, int batch, int time, int head, int row) {
    return Source<RowLayout>(FORWARD ? pass.x : pass.dy, batch, time, head, row);
  }

  static DEVICE auto column_source(const Backward& pass, int batch, int group, int panel) {
    return Source<ColumnLayout>(FORWARD ? pass.B : pass.C, batch, 0, group, pass.column_of(panel));
  }

  // S or G passes a chunk as `of_state * itself + gains @ columns`.
  static DEVICE void find_gains(Operand& gains, const Buffer& matrix, const Weights& weights) {
    rows(matrix).transposed().load(gains);
    each_pair([&](int k, int i) {
      u32& word = gains.word[0][k][i];
      word = weights.of_tokens[pair_column(k, i) / 2](word);
    });
  }
};

typedef Direction<true> Forward;
typedef Direction<false> Reverse;
