// The first and last kernels of SSD's backward pass, which fill the records and add them up.
#include "layers/ssd/backward/pass.cuh"

// Run by one warp, with two tokens in each lane.
DEVICE void write_steps(Record& record, Pair step, Pair slope, Pair own) {
  const int t = 2 * lane_id();
  const Cumsum first = exclusive_sum(Cumsum(own.first) + own.second) + own.first;
  const Cumsum second = first + own.second, last = __shfl_sync(ALL_LANES, second, WARP - 1);
  const Pair cumsum{float(first), float(second)}, rest{float(last - first), float(last - second)};
  pair_at(record.steps.cumsum[0], t) = cumsum;
  const Pair lost{float(first - cumsum.first), float(second - cumsum.second)};
  if constexpr (PARTS > 1) pair_at(record.steps.cumsum[1], t) = lost;
  pair_at(record.steps.step, t) = step;
  pair_at(record.steps.slope, t) = slope;
  record.weights[0].of_tokens[t / 2] = Scale::by(bounded_exp2(cumsum));
  record.weights[1].of_tokens[t / 2] = Scale::by(step * bounded_exp2(rest));
  if (lane_id() < 2) record.weights[lane_id()].of_state = bounded_exp2(float(last));
}

// The caller's arrays are contiguous across heads, and records along time. So a block turns one
// chunk of 32 heads in shared memory.
extern "C" __global__ void __launch_bounds__(Policy::THREADS)
ssd_decays(const __grid_constant__ Backward pass) {
  constexpr int AT_ONCE = Policy::THREADS / WARP;
  __shared__ __align__(8) float steps[WARP][TILE + 2], slopes[WARP][TILE + 2],
      log2_decays[WARP][TILE + 2];
  const Layer& layer = pass.layer;
  i64 number = blockIdx.x;
  const int first_head = WARP * take(number, (pass.heads + WARP - 1) / WARP);
  const Sequence sequence = pass.sequence_of_chunk(number);
  const Chunk chunk = sequence.chunk(number);
  const int warp = threadIdx.x / WARP, h = lesser(first_head + lane_id(), pass.heads - 1);
  const Head head = layer.head(h);

  float dt[TILE / AT_ONCE], log_decay[TILE / AT_ONCE];
#pragma unroll
  for (int i = 0; i < TILE / AT_ONCE; ++i) {
    const int time = lesser(chunk.start + i * AT_ONCE + warp, pass.length - 1);
    dt[i] = layer.dt.get<float>(sequence.batch, time, h);
    log_decay[i] = layer.log_decay.get<float>(sequence.batch, time, h);
  }
#pragma unroll
  for (int i = 0; i < TILE / AT_ONCE; ++i) {
    const int t = i * AT_ONCE + warp;
    const Token token = t < chunk.count ? layer.token(head, dt[i], log_decay[i]) : Token{};
    steps[lane_id()][t] = token.step;
    slopes[lane_id()][t] = layer.slope(head, dt[i]);
    log2_decays[lane_id()][t] = log2_decay(token.log_decay);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < WARP / AT_ONCE; ++i) {
    const int row = i * AT_ONCE + warp, t = 2 * lane_id();
    if (first_head + row >= pass.heads) break;
    Record& record = pass.record(number, first_head + row);
    write_steps(record, pair_at(steps[row], t), pair_at(slopes[row], t),
                pair_at(log2_decays[row], t));
    if (chunk.count == 0)  // No block will take it.
      for (int sum = lane_id(); sum < SUMS; sum += WARP) record.sums[sum] = 0;
  }
}

template <class T>
DEVICE void total(const Backward& pass, const Array<T>& array, int head, int which, int row = 0) {
  __shared__ float sums[Policy::THREADS / WARP];
  if constexpr (GIVEN<T>) {
    float sum = 0;
    for (int chunk = threadIdx.x; chunk < 2 * pass.intervals; chunk += Policy::THREADS)
      sum += pass.record(chunk, head).sums[which + row];
    sum = sum_over_lanes(sum);
    if (lane_id() == 0) sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int warp = 1; warp < Policy::THREADS / WARP; ++warp) sum += sums[warp];
    *array.at(head, row) = cast<T>(sum);
  }
}

DEVICE void total_groups(const Backward& pass, i64 element) {
  const i64 elements = i64(pass.batch) * pass.length * pass.groups * STATE_SIZE;
  if (element >= elements) return;
  float dB = 0, dC = 0;
  for (int split = 0; split < pass.splits; ++split) {
    dB += pass.split_sums[split * elements + element];
    dC += pass.split_sums[(pass.splits + split) * elements + element];
  }
  pass.layer.dB.data[element] = cast<Types::dB>(dB);
  pass.layer.dC.data[element] = cast<Types::dC>(dC);
}

// A block for each sum of each head, then a thread for each element of dB and dC if several blocks
// have shared a group.
extern "C" __global__ void __launch_bounds__(Policy::THREADS)
ssd_totals(const __grid_constant__ Backward pass) {
  const int head = blockIdx.x / SUMS, which = blockIdx.x % SUMS;
  if (head >= pass.heads)
    total_groups(pass, i64(blockIdx.x - pass.heads * SUMS) * Policy::THREADS + threadIdx.x);
  else if (which == OF_A) total(pass, pass.layer.dA, head, OF_A);
  else if (which == OF_DT_BIAS) total(pass, pass.layer.ddt_bias, head, OF_DT_BIAS);
  else total(pass, pass.layer.dD, head, OF_D, which - OF_D);
}
