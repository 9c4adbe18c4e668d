// Adds up the parts of the gradients of the weights and the bias, in a fixed order.
//
// A block has one tap of WARP channels, and its warps take turns at the rows.
#include "layers/causal_conv/backward.cuh"

constexpr int WARPS = Policy::THREADS / WARP;

template <class T> DEVICE void put(const Array<T>& array, i64 channel, i64 tap, Real total) {
  if constexpr (GIVEN<T>) *array.at(channel, tap) = cast<T>(total);
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS)
causal_conv_totals(const __grid_constant__ Backward pass) {
  __shared__ Real sums[WARPS][WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, tap = blockIdx.x % (WIDTH + 1);
  const i64 channel = i64(blockIdx.x / (WIDTH + 1)) * WARP + lane;
  const i64 rows = channel < ALL_CHANNELS ? pass.rows : 0;
  Real sum = 0;
#pragma unroll 8
  for (i64 row = warp; row < rows; row += WARPS) sum += pass.part(row, tap, channel);
  sums[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || channel >= ALL_CHANNELS) return;
  for (int other = 1; other < WARPS; ++other) sum += sums[other][lane];
  if (tap < WIDTH) put(pass.layer.dweight, channel, tap, sum);
  else put(pass.layer.dbias, channel, 0, sum);
}
