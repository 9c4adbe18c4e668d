// The first and last kernels of SSD's backward pass, which fill the records and empty them.
//
// The caller's arrays are contiguous across heads, and records along time. So a block turns one
// chunk of 32 heads, a *sheet*, in shared memory.

struct Sheet {
  const Backward& pass;
  int number, first_head, batch;
  Chunk chunk;

  static DEVICE int per_chunk(const Backward& pass) { return (pass.heads + WARP - 1) / WARP; }

  DEVICE Sheet(const Backward& pass) : pass(pass) {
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
    for (int first = 0; first < TILE; first += THREADS / WARP) {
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
    for (int first = 0; first < WARP; first += THREADS / WARP) {
      const int h = first + threadIdx.x / WARP;
      if (first_head + h < pass.heads) visit(h, pass.record(number, first_head + h));
    }
  }
};

typedef float Turned[WARP][TILE + 2];  // head, token

// The sum over the earlier lanes.
DEVICE float sum_before(float own) {
  float sum = 0;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const float earlier = __shfl_up_sync(ALL_LANES, own + sum, distance);
    if (lane_id() >= distance) sum += earlier;
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
ssd_decays(const __grid_constant__ Backward pass) {
  __shared__ __align__(8) Turned steps, log2_decays;
  const Sheet sheet(pass);
  sheet.each_token([&](int t, bool exists) {
    const float log_decay = exists ? sheet.at(pass.log_decay, t) : 0;
    steps[lane_id()][t] = exists ? sheet.at(pass.step, t) : 0;
    log2_decays[lane_id()][t] = log2_decay(log_decay);
  });
  __syncthreads();
  sheet.each_head([&](int h, Record& record) {
    const int t = 2 * lane_id();
    const Pair step = pair_at(steps[h], t), own = pair_at(log2_decays[h], t);
    const float first = sum_before(total(own)) + own.first;
    const Pair level{first, first + own.second};
    const float last = __shfl_sync(ALL_LANES, level.second, WARP - 1);
    pair_at(record.levels.level, t) = level;
    pair_at(record.levels.step, t) = step;
    record.weights[0].of_tokens[t / 2] = Scale<Half>::by(bounded_exp2(level));
    record.weights[1].of_tokens[t / 2] = Scale<Half>::by(step * bounded_exp2(both(last) - level));
    if (lane_id() < 2) record.weights[lane_id()].of_state = bounded_exp2(last);
    if (sheet.chunk.count == 0)  // No block will take it.
      for (int i = lane_id(); i < SKIP_ROWS; i += WARP) record.findings.dD[i] = 0;
  });
}

DEVICE void total_tokens(const Backward& pass) {
  __shared__ __align__(8) Turned dsteps, crossings;
  const Sheet sheet(pass);
  if (sheet.chunk.count == 0) return;
  sheet.each_head([&](int h, Record& record) {
    const int t = 2 * lane_id();
    const Pair change = pair_at(record.findings.change, t);
    const float first = record.findings.entering + sum_before(total(change));
    pair_at(dsteps[h], t) = pair_at(record.findings.dstep, t);
    pair_at(crossings[h], t) = {first, first + change.first};
  });
  __syncthreads();
  sheet.each_token([&](int t, bool exists) {
    if (!exists) return;
    // Nothing crosses a decay of zero, so what the running sum has left there is rounding.
    const bool forgets = fast_exp2(sheet.at(pass.log_decay, t) * LOG2_E) == 0;
    sheet.at(pass.dlog_decay, t) = forgets ? 0 : crossings[lane_id()][t];
    sheet.at(pass.dstep, t) = dsteps[lane_id()][t];
  });
}

template <class T> DEVICE void total_skip(const Backward& pass, T* dD, int element) {
  __shared__ float sums[THREADS / WARP];
  float sum = 0;
  for (int chunk = threadIdx.x; chunk < 2 * pass.slots; chunk += THREADS)
    sum += pass.record(chunk, element / SKIP_ROWS).findings.dD[element % SKIP_ROWS];
  sum = sum_over_lanes(sum);
  if (lane_id() == 0) sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < THREADS / WARP; ++warp) sum += sums[warp];
  if constexpr (GIVEN<T>) dD[element] = cast<T>(sum);
}

DEVICE void total_groups(const Backward& pass, i64 element) {
  const i64 elements = i64(pass.batch) * pass.length * pass.groups * STATE_SIZE;
  if (element >= elements) return;
  float dB = 0, dC = 0;
  for (int split = 0; split < pass.splits; ++split) {
    dB += pass.shares[split * elements + element];
    dC += pass.shares[(pass.splits + split) * elements + element];
  }
  pass.dB.data[element] = cast<Half>(dB);
  pass.dC.data[element] = cast<Half>(dC);
}

// A block for each sheet, then for each element of dD, then a thread for each element of dB and dC
// if several blocks have shared a group.
extern "C" __global__ void __launch_bounds__(THREADS)
ssd_totals(const __grid_constant__ Backward pass) {
  const int skips = GIVEN<Types::D> * pass.heads * SKIP_ROWS;
  const int block = int(blockIdx.x) - 2 * pass.slots * Sheet::per_chunk(pass);
  if (block < 0) total_tokens(pass);
  else if (block < skips) total_skip(pass, pass.dD.data, block);
  else total_groups(pass, i64(block - skips) * THREADS + threadIdx.x);
}
