// Adds up, in a fixed order, the parts of the gradients that several blocks of backward.cu share.
// A thread makes one number: first those of A, D and dt_bias, and then those of B and C.
#include "layers/selective_scan/tile.cuh"

DEVICE Real total(const Real* first, i64 count, i64 stride_bytes) {
  Real sum = 0;
#pragma unroll 16
  for (i64 i = 0; i < count; ++i) sum += first[i * (stride_bytes / i64(sizeof(Real)))];
  return sum;
}

template <class T, class... Index>
DEVICE void set(const Array<T>& array, Real sum, Index... index) {
  if constexpr (GIVEN<T>) *array.at(index...) = cast<T>(sum);
}

DEVICE void total_of_weight(const Parameters& layer, i64 index) {
  const i64 c = take(index, CHANNELS), row = take(index, STATES + 2);
  const Record& record = layer.weight_sums[index];
  const i64 within = CHANNELS * take(index, layer.blocks_per_group()) + c;
  if (within >= layer.channels) return;
  const Real* first = row < STATES ? &record.rows[row][c] : &record.extra[row - STATES][c];
  const Real sum = total(first, layer.spans, layer.blocks() * sizeof(Record));
  const i64 channel = index * layer.channels + within;
  if (row < STATE_SIZE) set(layer.dA, sum, channel, row);
  if (row == STATES) set(layer.dD, sum, channel);
  if (row == STATES + 1) set(layer.ddt_bias, sum, channel);
}

DEVICE void total_of_group(const Parameters& layer, i64 index) {
  const i64 n = take(index, STATES), which = take(index, 2), blocks = layer.blocks_per_group();
  const i64 t = take(index, layer.sequences.length), group = take(index, layer.groups);
  if (n >= STATE_SIZE) return;
  const GroupSums* first = layer.group_sums_of(group * blocks, index, t);
  const i64 tokens = layer.sequences.batch * layer.sequences.length;
  const Real sum = total(&first->of[which][n], blocks, tokens * sizeof(GroupSums));
  which ? set(layer.dC, sum, index, t, group, n) : set(layer.dB, sum, index, t, group, n);
}

extern "C" __global__ void __launch_bounds__(THREADS)
selective_scan_totals(const __grid_constant__ Parameters layer) {
  const i64 index = i64(blockIdx.x) * THREADS + threadIdx.x;
  const i64 weights = layer.blocks() * (STATES + 2) * CHANNELS;
  const i64 shared = layer.sequences.batch * layer.sequences.length * layer.groups * 2 * STATES;
  if (index < weights) total_of_weight(layer, index);
  else if (index - weights < shared) total_of_group(layer, index - weights);
}
