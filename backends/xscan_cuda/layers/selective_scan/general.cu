// A sequence whose state is too large for registers, as steps that update the result in place.
#include "layers/selective_scan/subwarps.cuh"

extern "C" __global__ void __launch_bounds__(Policy::THREADS)
selective_scan_general(const __grid_constant__ Layer layer) {
  static_assert(WIDTH == 1);
  const Subwarp subwarp(layer);
  const i64 slot = subwarp.sequence;
  if (slot >= layer.sequences.count) return;
  for (i64 e = subwarp.first; e < subwarp.first + subwarp.rows; ++e)
    for (i64 n = subwarp.lane; n < STATE_SIZE; n += LANES)
      *layer.result.at(slot, e, n) = layer.state.get<Real>(slot, e, n);
  const Tokens tokens = layer.sequences.whole(layer.indices, slot);
  for (i64 t = tokens.begin; t < tokens.end; ++t)
    advance(layer, subwarp, layer.result, slot, tokens.batch, t);
}
