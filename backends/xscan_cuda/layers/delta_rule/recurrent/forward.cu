// The gated delta rule as the plain recurrence, for any type and GPU. A STEP is one token of it.
#include "layers/delta_rule/recurrent/sweep.cuh"

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::BLOCKS)
delta_rule_recurrent(const __grid_constant__ Layer layer) {
  const Slab slab(layer, blockIdx.x);
  const Tokens sequence = STEP ? Tokens{slab.number, slab.number, 0, 1}
                               : layer.sequences.whole(layer.indices, slab.number);

  // Each column of y is written by the first of the lanes that will hold its sum.
  constexpr int SHARERS = LANES / COLUMNS;
  const bool mine = row_lane() % SHARERS == 0 && slab.has(row_lane() / SHARERS);
  Types::y* const y =
      layer.y.at(sequence.batch, 0, slab.head, slab.column() + row_lane() / SHARERS);

  constexpr bool POOLED = STEP && GIVEN<Types::indices>;
  const i64 slot = POOLED ? layer.indices.get<i64>(slab.number) : slab.number;
  if (slot < 0 || slot >= layer.sequences.count) {
    if (mine) *y = {};
    return;
  }

  State state;
  state.load(layer.state, slot, slab);
  sweep<false>(layer, layer.v, slab, sequence, [](i64) {}, [&](const Token& token, i64 t) {
    write(state, token);
    Columns parts = state.partial_product(Rows(token.q));
    const Real sum = sum_each_over_lanes<LANES, LANE_STRIDE>(parts.item);
    if (mine) y[t * layer.y.stride[1]] = cast<Types::y>(sum);
  });
  state.store(layer.result, slot, slab);
}
