// The causal convolution. Its cost is that of reading x and writing y.
#include "layers/causal_conv/walk.cuh"

struct Convolution {
  const Layer& layer;
  const Filter filter;
  const Types::x* const x;
  Types::y* const y;
  Window inputs;

  template <int COUNT> DEVICE Tile<Types::x, X_AXIS, COUNT> fetch(i64 first) const {
    Tile<Types::x, X_AXIS, COUNT> tile;
    tile.fetch(layer.x, x, first);
    return tile;
  }

  template <bool OWN, int COUNT>
  DEVICE void advance(const Tile<Types::x, X_AXIS, COUNT>& tile, i64 first) {
    Types::y* target = y + first * ALL_CHANNELS;
#pragma unroll
    for (int t = 0; t < COUNT; ++t, target += ALL_CHANNELS) {
      inputs.push(tile[t]);
      Channels outputs;
      for_each_channel([&](int c) { outputs.item[c] = activation(filter(inputs, c)); });
      if (OWN) store(target, outputs);
    }
  }
};

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::BLOCKS)
causal_conv(const __grid_constant__ Layer layer) {
  const Run run(layer);
  if (!run.exists) return;
  const i64 b = run.sequence.batch;
  Convolution convolution{layer, Filter(layer, run.channel), layer.x.at(b, 0, run.channel),
                          layer.y.at(b, 0, run.channel)};
  walk<0>(layer, run, convolution);

  if (!run.is_last()) return;
  Types::result* const result = layer.result.at(run.sequence.sequence, run.channel);
  for_each_channel([&](int c) {
    for_each_tap([&](int tap) {
      const Real held = convolution.inputs.taps[tap].item[c];
      if (tap > 0) result[c * HISTORY + tap - 1] = cast<Types::result>(held);
    });
  });
}
