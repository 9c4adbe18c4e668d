// The first and last kernels of SSD's backward pass, which fill the records and empty them.
//
// The caller's arrays are contiguous across heads, and records along time. So a block turns one
// chunk of 32 heads in shared memory.
#include "layers/ssd/backward/pass.cuh"

struct RecordTile {
  const Backward& pass;
  int number, first_head, batch;
  Chunk chunk;

  static DEVICE int per_chunk(const Backward& pass) { return (pass.heads + WARP - 1) / WARP; }

  DEVICE RecordTile(const Backward& pass) : pass(pass) {
    i64 index = blockIdx.x;
    first_head = WARP * take(index, per_chunk(pass));
    number = index;
    const Sequence sequence = pass.sequence_of_chunk(number);
    batch = sequence.batch;
    chunk = sequence.chunk(number);
  }

  // Calls `visit(t, exists)` with a lane for each head.
  template <class Visit> DEVICE void each_token(Visit visit) const {
#pragma unroll
    for (int first = 0; first < TILE; first += Policy::THREADS / WARP) {
      const int t = first + threadIdx.x / WARP;
      visit(t, t < chunk.count && first_head + lane_id() < pass.heads);
    }
  }

  DEVICE float& at(const Array<float>& array, int t) const {
    return *array.at(batch, chunk.start + t, first_head + lane_id());
  }

  // Calls `visit(h, record)` with a lane for each two tokens.
  template <class Visit> DEVICE void each_head(Visit visit) const {
#pragma unroll
    for (int first = 0; first < WARP; first += Policy::THREADS / WARP) {
      const int h = first + threadIdx.x / WARP;
      if (first_head + h < pass.heads) visit(h, pass.record(number, first_head + h));
    }
  }
};

typedef float Transposed[WARP][TILE + 2];  // head, token

extern "C" __global__ void __launch_bounds__(Policy::THREADS)
ssd_decays(const __grid_constant__ Backward pass) {
  __shared__ __align__(8) Transposed steps, log2_decays;
  const RecordTile tile(pass);
  tile.each_token([&](int t, bool exists) {
    const float log_decay = exists ? tile.at(pass.log_decay, t) : 0;
    steps[lane_id()][t] = exists ? tile.at(pass.step, t) : 0;
    log2_decays[lane_id()][t] = log2_decay(log_decay);
  });
  __syncthreads();
  tile.each_head([&](int h, Record& record) {
    const int t = 2 * lane_id();
    const Pair step = pair_at(steps[h], t), own = pair_at(log2_decays[h], t);
    const Cumsum first = exclusive_sum(Cumsum(own.first) + own.second) + own.first;
    const Cumsum second = first + own.second, last = __shfl_sync(ALL_LANES, second, WARP - 1);
    const Pair cumsum{float(first), float(second)}, rest{float(last - first), float(last - second)};
    pair_at(record.steps.cumsum[0], t) = cumsum;
    const Pair lost{float(first - cumsum.first), float(second - cumsum.second)};
    if constexpr (PARTS > 1) pair_at(record.steps.cumsum[1], t) = lost;
    pair_at(record.steps.step, t) = step;
    record.weights[0].of_tokens[t / 2] = Scale::by(bounded_exp2(cumsum));
    record.weights[1].of_tokens[t / 2] = Scale::by(step * bounded_exp2(rest));
    if (lane_id() < 2) record.weights[lane_id()].of_state = bounded_exp2(float(last));
    if (tile.chunk.count == 0)  // No block will take it.
      for (int i = lane_id(); i < SKIP_ROWS; i += WARP) record.gradients.dD[i] = 0;
  });
}

DEVICE void total_tokens(const Backward& pass) {
  __shared__ __align__(8) Transposed dsteps, crossings;
  const RecordTile tile(pass);
  if (tile.chunk.count == 0) return;
  tile.each_head([&](int h, Record& record) {
    const int t = 2 * lane_id();
    const Pair change = pair_at(record.gradients.change, t);
    const float first = record.gradients.entering + exclusive_sum(total(change));
    pair_at(dsteps[h], t) = pair_at(record.gradients.dstep, t);
    pair_at(crossings[h], t) = {first, first + change.first};
  });
  __syncthreads();
  tile.each_token([&](int t, bool exists) {
    if (!exists) return;
    // Nothing crosses a decay of zero, so what the running sum has left there is rounding.
    const bool forgets = fast_exp2(tile.at(pass.log_decay, t) * LOG2_E) == 0;
    tile.at(pass.dlog_decay, t) = forgets ? 0 : crossings[lane_id()][t];
    tile.at(pass.dstep, t) = dsteps[lane_id()][t];
  });
}

template <class T> DEVICE void total_skip(const Backward& pass, T* dD, int element) {
  __shared__ float sums[Policy::THREADS / WARP];
  float sum = 0;
  for (int chunk = threadIdx.x; chunk < 2 * pass.intervals; chunk += Policy::THREADS)
    sum += pass.record(chunk, element / SKIP_ROWS).gradients.dD[element % SKIP_ROWS];
  sum = sum_over_lanes(sum);
  if (lane_id() == 0) sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < Policy::THREADS / WARP; ++warp) sum += sums[warp];
  if constexpr (GIVEN<T>) dD[element] = cast<T>(sum);
}

DEVICE void total_groups(const Backward& pass, i64 element) {
  const i64 elements = i64(pass.batch) * pass.length * pass.groups * STATE_SIZE;
  if (element >= elements) return;
  float dB = 0, dC = 0;
  for (int split = 0; split < pass.splits; ++split) {
    dB += pass.split_sums[split * elements + element];
    dC += pass.split_sums[(pass.splits + split) * elements + element];
  }
  pass.dB.data[element] = cast<Types::dB>(dB);
  pass.dC.data[element] = cast<Types::dC>(dC);
}

// A block for each tile, then for each element of dD, then a thread for each element of dB and dC
// if several blocks have shared a group.
extern "C" __global__ void __launch_bounds__(Policy::THREADS)
ssd_totals(const __grid_constant__ Backward pass) {
  const int skips = GIVEN<Types::D> * pass.heads * SKIP_ROWS;
  const int block = int(blockIdx.x) - 2 * pass.intervals * RecordTile::per_chunk(pass);
  if (block < 0) total_tokens(pass);
  else if (block < skips) total_skip(pass, pass.dD.data, block);
  else total_groups(pass, i64(block - skips) * Policy::THREADS + threadIdx.x);
}
