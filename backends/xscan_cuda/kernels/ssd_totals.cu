// Adds up the shares that `ssd_gradients` leaves: a block for each element of D's gradient, and then
// a thread for each element of dB and dC, if several blocks had a group between them.

template <class T> DEVICE void total_skip(const Backward& pass, T* dD, int element) {
  __shared__ float sums[TOTAL_THREADS / WARP];
  const i64 count = i64(pass.slots) * 2 * SKIP_SHARES;
  float sum = 0;
  for (i64 i = threadIdx.x; i < count; i += TOTAL_THREADS) sum += pass.skip_shares[element * count + i];
  sum = sum_over_warp(sum);
  if (lane_id() == 0) sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < TOTAL_THREADS / WARP; ++warp) sum += sums[warp];
  if constexpr (GIVEN<T>) dD[element] = cast<T>(sum);
}

DEVICE void total_groups(const Backward& pass, i64 element) {
  const i64 elements = pass.group_elements();
  if (element >= elements) return;
  float dB = 0, dC = 0;
  for (int split = 0; split < pass.splits; ++split) {
    dB += pass.group_shares[split * elements + element];
    dC += pass.group_shares[(pass.splits + split) * elements + element];
  }
  pass.dB.data[element] = cast<Half>(dB);
  pass.dC.data[element] = cast<Half>(dC);
}

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS)
ssd_totals(const __grid_constant__ Backward pass) {
  const int skips = GIVEN<Types::D> * pass.heads * (SKIP_BY_ROW ? HEAD_SIZE : 1);
  if (blockIdx.x < skips) total_skip(pass, pass.dD.data, blockIdx.x);
  else total_groups(pass, i64(blockIdx.x - skips) * TOTAL_THREADS + threadIdx.x);
}
