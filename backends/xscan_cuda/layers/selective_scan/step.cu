// One token. Its cost is that of reading and writing the state, once.
#include "layers/selective_scan/subwarps.cuh"

extern "C" __global__ void __launch_bounds__(Policy::THREADS)
selective_scan_step(const __grid_constant__ Layer layer) {
  const Subwarp subwarp(layer);
  const i64 b = subwarp.sequence;
  if (b >= layer.sequences.batch) return;
  const i64 slot = GIVEN<Types::indices> ? layer.indices.get<i64>(b) : b;
  if (0 <= slot && slot < layer.sequences.count) advance(layer, subwarp, layer.state, slot, b, 0);
  else if (subwarp.has_own()) *layer.y.at(b, 0, subwarp.own()) = {};
}
