// The gradients of the convolution's inputs, and each block's part of those of its weights.
//
// An input's gradient is complete once the last window that holds it has passed, so a thread writes
// the gradients of the tokens HISTORY before its own. A sequence's last run writes the rest.
#include "layers/causal_conv/backward.cuh"
#include "layers/causal_conv/walk.cuh"

template <int COUNT> struct Tiles {
  Tile<Types::x, X_AXIS, COUNT> x;
  Tile<Types::dy, DY_AXIS, COUNT> dy;
};

// The gradient of each tap's weight, and then of the bias.
typedef Channels Sums[WIDTH + 1];

struct Adjoint {
  const Layer& layer;
  const Run& run;
  Sums& sums;
  const Filter filter;
  const Types::x* const x;
  const Types::dy* const dy;
  Types::dx* const dx;
  Window inputs, slopes;  // The second holds the gradients of what the activation was given.

  template <int COUNT> DEVICE Tiles<COUNT> fetch(i64 first) const {
    Tiles<COUNT> tiles;
    tiles.x.fetch(layer.x, x, first);
    tiles.dy.fetch(layer.dy, dy, first);
    return tiles;
  }

  // What the windows gave to the oldest input of the latest.
  DEVICE Channels oldest_gradient() const {
    Channels sum = {};
    for_each_tap([&](int tap) {
      for_each_channel([&](int c) {
        const Real slope = slopes.taps[HISTORY - tap].item[c];
        sum.item[c] = fma(filter.weights[tap].item[c], slope, sum.item[c]);
      });
    });
    return sum;
  }

  template <class T> DEVICE void write_state(const Array<T>& dstate, i64 t, Channels found) const {
    if constexpr (GIVEN<T>)
      for_each_channel([&](int c) {
        *dstate.at(run.sequence.sequence, run.channel + c, t - run.sequence.begin + HISTORY) =
            cast<T>(found.item[c]);
      });
  }

  DEVICE void write(i64 t, Channels found) const {
    if (t >= run.sequence.begin) store(dx + t * ALL_CHANNELS, found);
    else write_state(layer.dstate, t, found);
  }

  template <bool OWN, int COUNT> DEVICE void advance(const Tiles<COUNT>& tiles, i64 first) {
#pragma unroll
    for (int t = 0; t < COUNT; ++t) {
      inputs.push(tiles.x[t]);
      Channels slope = tiles.dy[t];
      for_each_channel([&](int c) { slope.item[c] *= activation_slope(filter(inputs, c)); });
      slopes.push(slope);
      if (!OWN) continue;
      for_each_channel([&](int c) {
        sums[WIDTH].item[c] += slope.item[c];
        for_each_tap([&](int tap) {
          sums[tap].item[c] = fma(slope.item[c], inputs.taps[tap].item[c], sums[tap].item[c]);
        });
      });
      if (t < HISTORY) write(first + t - HISTORY, oldest_gradient());
      else store(dx + (first + t - HISTORY) * ALL_CHANNELS, oldest_gradient());
    }
  }

  // The last inputs are also the final state.
  DEVICE void drain() {
#pragma unroll UNROLLED_TAPS
    for (int i = 0; i < HISTORY; ++i) {
      slopes.push({});
      Channels found = oldest_gradient();
      for_each_channel([&](int c) {
        found.item[c] += layer.dresult.get<Real>(run.sequence.sequence, run.channel + c, i);
      });
      write(run.end - HISTORY + i, found);
    }
  }
};

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::BLOCKS)
causal_conv_backward(const __grid_constant__ Backward pass) {
  const Layer& layer = pass.layer;
  const Run run(layer);
  Sums sums = {};
  if (run.exists) {
    const i64 b = run.sequence.batch, channel = run.channel;
    Adjoint adjoint{layer, run, sums, Filter(layer, channel), layer.x.at(b, 0, channel),
                    layer.dy.at(b, 0, channel), layer.dx.at(b, 0, channel)};
    walk<HISTORY>(layer, run, adjoint);
    if (run.is_last()) adjoint.drain();
  }

  __shared__ __align__(16) Real gathered[2][RUNS][LANES * CHANNELS];
  const int lane = channel_lane();
  const i64 first_channel = run.channel - lane * CHANNELS;
#pragma unroll UNROLLED_TAPS
  for (int tap = 0; tap <= WIDTH; ++tap) {
    vector_at<CHANNELS>(&gathered[tap % 2][run_in_block()][lane * CHANNELS]) = sums[tap];
    __syncthreads();
#pragma unroll 1
    for (int c = threadIdx.x; c < LANES * CHANNELS; c += Policy::THREADS) {
      Real sum = 0;
      for (int other = 0; other < RUNS; ++other) sum += gathered[tap % 2][other][c];
      if (first_channel + c < ALL_CHANNELS)
        pass.part(run.row_of_blocks, tap, first_channel + c) = sum;
    }
  }
}
