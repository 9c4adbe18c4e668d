// A thread slides a window along a run of at most RUN tokens of one sequence.
//
// A block has LANES threads across the channels, for each of RUNS runs in a row. ABREAST of those
// runs go to neighbouring threads, which then share lines of an array whose time is contiguous.
// Runs and their tiles of TOKENS tokens start at multiples of their lengths, so that vectors along
// time are aligned even in packed sequences. What is left over goes a token at a time.
#pragma once
#include "layers/causal_conv/tile.cuh"

constexpr int RUN = Policy::RUN, TOKENS = Policy::TOKENS, LANES = Policy::LANES;
constexpr int RUNS = Policy::THREADS / LANES, ABREAST = Policy::ABREAST;

DEVICE int channel_lane() { return threadIdx.x / ABREAST % LANES; }

DEVICE int run_in_block() {
  return threadIdx.x / (ABREAST * LANES) * ABREAST + threadIdx.x % ABREAST;
}

template <class Visit> DEVICE void for_each_channel(Visit visit) {
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) visit(c);
}

template <class Visit> DEVICE void for_each_tap(Visit visit) {
#pragma unroll UNROLLED_TAPS
  for (int tap = 0; tap < WIDTH; ++tap) visit(tap);
}

// Something of the last WIDTH tokens, oldest first.
struct Window {
  Channels taps[WIDTH] = {};

  DEVICE void push(Channels newest) {
    for_each_tap([&](int tap) { taps[tap] = tap < HISTORY ? taps[tap + 1] : newest; });
  }
};

struct Filter {
  Channels weights[WIDTH], bias;

  DEVICE Filter(const Layer& layer, i64 channel) {
    typedef Packed<Types::weight, DENSE_WEIGHTS ? CHANNELS * WIDTH : 1> Weights;
    const Weights all = *reinterpret_cast<const Weights*>(layer.weight.at(channel));
    for_each_channel([&](int c) {
      bias.item[c] = layer.bias.get<Real>(channel + c);
      for_each_tap([&](int tap) {
        weights[tap].item[c] =
            DENSE_WEIGHTS ? all[c * WIDTH + tap] : layer.weight.get<Real>(channel + c, tap);
      });
    });
  }

  // What the activation is given.
  DEVICE Real operator()(const Window& inputs, int c) const {
    Real sum = bias.item[c];
    for_each_tap([&](int tap) { sum = fma(weights[tap].item[c], inputs.taps[tap].item[c], sum); });
    return sum;
  }
};

// What a thread works on.
struct Run {
  i64 row_of_blocks, channel, begin, end;
  Tokens sequence;
  bool exists;  // An empty sequence has one run, with no tokens.

  DEVICE explicit Run(const Layer& layer) : row_of_blocks(blockIdx.x) {
    const i64 column = take(row_of_blocks, (ALL_CHANNELS / CHANNELS + LANES - 1) / LANES);
    const i64 piece = row_of_blocks * RUNS + run_in_block();
    channel = (column * LANES + channel_lane()) * CHANNELS;
    sequence = layer.sequences.owner(layer.indices, piece, RUN);
    const i64 number = piece - layer.sequences.first_piece(sequence, RUN);
    const i64 start = (sequence.begin / RUN + number) * RUN;
    begin = greater(start, sequence.begin);
    end = greater(lesser(start + RUN, sequence.end), begin);
    exists = channel < ALL_CHANNELS && sequence.sequence < layer.sequences.count &&
             (number == 0 || begin < end);
  }

  DEVICE bool is_last() const { return end >= sequence.end; }
};

// Takes a `Walker` along a run, from LEAD tokens before it. That has a window of `inputs`, a
// `fetch<COUNT>(t)` of some tokens, and an `advance<OWN>(tiles, t)` past those that it fetched.
template <int LEAD, class Walker>
DEVICE void walk(const Layer& layer, const Run& run, Walker& walker) {
  const i64 first_whole = lesser((run.begin + TOKENS - 1) / TOKENS * TOKENS, run.end);
  decltype(walker.template fetch<TOKENS>(0)) next;
  if (Policy::PREFETCH && first_whole + TOKENS <= run.end)
    next = walker.template fetch<TOKENS>(first_whole);

  i64 t = run.begin;
  if (LEAD + HISTORY <= TOKENS && t - TOKENS >= run.sequence.begin) {
    walker.template advance<false>(walker.template fetch<TOKENS>(t - TOKENS), t - TOKENS);
  } else {
    t = greater(t - LEAD, run.sequence.begin);
    for_each_tap([&](int tap) {
      if (tap > 0) for_each_channel([&](int c) {
        walker.inputs.taps[tap].item[c] =
            layer.input<Real>(run.sequence, t - WIDTH + tap, run.channel + c);
      });
    });
#pragma unroll 1
    for (; t < run.begin; ++t) walker.template advance<false>(walker.template fetch<1>(t), t);
  }

#pragma unroll 1
  for (; t < first_whole; ++t) walker.template advance<true>(walker.template fetch<1>(t), t);
#pragma unroll 1
  for (; t + TOKENS <= run.end; t += TOKENS) {
    const auto tiles = Policy::PREFETCH ? next : walker.template fetch<TOKENS>(t);
    if (Policy::PREFETCH && t + 2 * TOKENS <= run.end)
      next = walker.template fetch<TOKENS>(t + TOKENS);
    walker.template advance<true>(tiles, t);
  }
#pragma unroll 1
  for (; t < run.end; ++t) walker.template advance<true>(walker.template fetch<1>(t), t);
}
