// One token of the causal convolution, with a thread for each channel of each sequence.
#include "layers/causal_conv/layer.cuh"

extern "C" __global__ void __launch_bounds__(Policy::THREADS)
causal_conv_step(const __grid_constant__ Layer layer) {
  i64 b = i64(blockIdx.x) * Policy::THREADS + threadIdx.x;
  const i64 channel = take(b, ALL_CHANNELS);
  if (b >= layer.sequences.batch) return;
  const i64 slot = GIVEN<Types::indices> ? layer.indices.get<i64>(b) : b;
  if (slot < 0 || slot >= layer.sequences.count) {
    *layer.y.at(b, 0, channel) = {};
    return;
  }

  // All is read before anything is written, since the state may be updated in place.
  Types::result window[WIDTH];
  Real sum = layer.bias.get<Real>(channel);
  const auto weigh = [&](int tap, auto input) {
    sum = fma(layer.weight.get<Real>(channel, tap), cast<Real>(input), sum);
    window[tap] = cast<Types::result>(input);
  };
#pragma unroll UNROLLED_TAPS
  for (int tap = 0; tap < HISTORY; ++tap) weigh(tap, *layer.state.at(slot, channel, tap));
  weigh(HISTORY, *layer.x.at(b, 0, channel));

#pragma unroll UNROLLED_TAPS
  for (int i = 0; i < HISTORY; ++i) *layer.result.at(slot, channel, i) = window[i + 1];
  *layer.y.at(b, 0, channel) = cast<Types::y>(activation(sum));
}
