// How a block of the tiled kernels divides its work.
//
// A block takes CHANNELS channels of one group through a span of one sequence, TOKENS at a time.
// The states stay in registers. A thread holds DEPTH numbers of the states of a band of WIDTH
// channels, so SPLITS threads share a band, and those of the BANDS bands lie within one warp.
#pragma once
#include "layers/selective_scan/formulas.cuh"

constexpr int TOKENS = Policy::TOKENS, BATCH = Policy::BATCH, THREADS = Policy::THREADS;
constexpr int WIDTH = Policy::WIDTH, BANDS = Policy::BANDS, CHANNELS = WIDTH * BANDS;
constexpr int DEPTH = Policy::DEPTH, SPLITS = THREADS / BANDS;
constexpr int STATES = DEPTH * SPLITS;  // STATE_SIZE, padded with numbers that stay zero

// The blocks that a multiprocessor has registers for. Some GPUs take no more than 16.
constexpr int RESIDENT = 65536 / Policy::REGISTERS / (THREADS < 64 ? 64 : THREADS);

template <int COUNT> struct Reals : Vector<Real, COUNT> {
  DEVICE Real& operator[](int i) { return this->item[i]; }
  DEVICE Real operator[](int i) const { return this->item[i]; }
};

template <int COUNT> DEVICE Reals<COUNT>& reals_at(Real* first) {
  return *reinterpret_cast<Reals<COUNT>*>(first);
}

typedef Reals<WIDTH> Band;
typedef Reals<DEPTH> Split;

DEVICE int band_start() { return threadIdx.x % BANDS * WIDTH; }
DEVICE int split_index() { return threadIdx.x / BANDS; }
DEVICE int split_start() { return split_index() * DEPTH; }

// A thread's part of anything shaped like the state.
struct Fragment {
  Band row[DEPTH];

  DEVICE Real& operator()(int n, int c) { return row[n][c]; }
  DEVICE Real operator()(int n, int c) const { return row[n][c]; }
};

template <int COUNT, class Body> DEVICE void unrolled(Body body) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) body(i);
}

// Calls `body(n, c)` for each number of a fragment.
template <class Body> DEVICE void each_number(Body body) {
  unrolled<DEPTH>([&](int n) { unrolled<WIDTH>([&](int c) { body(n, c); }); });
}

// A block's fragments in the scratch, and up to two more numbers for each channel.
struct Record {
  Real rows[STATES][CHANNELS], extra[2][CHANNELS];

  DEVICE Band& row(int n) { return reals_at<WIDTH>(&rows[split_start() + n][band_start()]); }
  DEVICE Band& steps() { return reals_at<WIDTH>(&extra[0][band_start()]); }

  DEVICE Fragment get() {
    Fragment fragment;
    unrolled<DEPTH>([&](int n) { fragment.row[n] = row(n); });
    return fragment;
  }

  DEVICE void set(const Fragment& fragment) {
    unrolled<DEPTH>([&](int n) { row(n) = fragment.row[n]; });
  }

  // With the sum of the steps that led to it.
  DEVICE void set(const Fragment& fragment, const Band& sum) {
    set(fragment);
    if (split_index() == 0) steps() = sum;
  }
};

// What a token has for the gradients of B and of C, from one block's channels.
struct GroupSums { Real of[2][STATES]; };

struct Parameters : Layer {
  // The scratch, in which each block of channels has entries of its own.
  Record* summaries;      // by span: the state that it makes of zero
  Record* adjoints;       // by span: what its outputs give the gradient of the state before it
  Record* checkpoints;    // by tile: the state before it
  Record* weight_sums;    // by span: its part of the gradients of A, D and dt_bias
  GroupSums* group_sums;  // by token
  i64 span, spans;        // the tokens of a whole one, and how many there are

  DEVICE i64 blocks_per_group() const { return (channels + CHANNELS - 1) / CHANNELS; }
  DEVICE i64 blocks() const { return groups * blocks_per_group(); }

  DEVICE GroupSums* group_sums_of(i64 block, i64 b, i64 t) const {
    return group_sums + (block * sequences.batch + b) * sequences.length + t;
  }
};

// What a block works on.
struct Work {
  const Parameters& layer;
  i64 block, group, channel;  // the first
  int channels;               // how many exist
  i64 span, first_span, last_span;
  Tokens tokens;
  i64 first_tile, tiles;

  DEVICE Work(const Parameters& layer) : layer(layer), span(blockIdx.x) {
    group = block = take(span, layer.blocks());
    const i64 within = CHANNELS * take(group, layer.blocks_per_group());
    channel = group * layer.channels + within;
    channels = lesser(layer.channels - within, i64(CHANNELS));
    const Tokens sequence = layer.sequences.owner(layer.indices, span, layer.span);
    first_span = layer.sequences.first_piece(sequence, layer.span);
    last_span = first_span + greater(sequence.count() - 1, i64(0)) / layer.span;
    tokens = layer.sequences.piece_of(sequence, span, layer.span);
    first_tile =
        layer.sequences.first_piece(sequence, TOKENS) + (tokens.begin - sequence.begin) / TOKENS;
    tiles = (tokens.count() + TOKENS - 1) / TOKENS;
  }

  // How many tokens a tile has. Those before and after the span have none.
  DEVICE int count(i64 tile) const {
    return u64(tile) < u64(tiles) ? lesser(tokens.count() - tile * TOKENS, i64(TOKENS)) : 0;
  }

  template <class T> DEVICE T& entry(T* entries, i64 index) const {
    return entries[index * layer.blocks() + block];
  }

  // Calls `body(n, c, channel, state)` for each number of a fragment that is not padding.
  template <class Body> DEVICE void each_existing(Body body) const {
    each_number([&](int n, int c) {
      if (band_start() + c < channels && split_start() + n < STATE_SIZE)
        body(n, c, channel + band_start() + c, split_start() + n);
    });
  }

  DEVICE Fragment rates() const {
    Fragment found = {};
    each_existing([&](int n, int c, i64 e, int i) { found(n, c) = layer.A.get<Real>(e, i); });
    each_number([&](int n, int c) { found(n, c) = rate_of(found(n, c)); });
    return found;
  }

  template <class T> DEVICE Fragment read(const Array<T>& states) const {
    Fragment found = {};
    each_existing([&](int n, int c, i64 e, int i) {
      found(n, c) = states.template get<Real>(tokens.sequence, e, i);
    });
    return found;
  }

  template <class T> DEVICE void write(const Array<T>& states, const Fragment& fragment) const {
    if constexpr (GIVEN<T>)
      each_existing([&](int n, int c, i64 e, int i) {
        *states.at(tokens.sequence, e, i) = cast<T>(fragment(n, c));
      });
  }

  // The `D` or `dt_bias` of the channel that has this thread's number.
  template <class T> DEVICE Real weight(const Array<T>& weights) const {
    return threadIdx.x < channels ? weights.template get<Real>(channel + threadIdx.x) : 0;
  }
};
