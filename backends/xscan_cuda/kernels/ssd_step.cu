// One token of SSD. Its cost is that of reading and writing the state, once.
//
// A warp owns ROWS rows of one head's state. A lane moves WIDTH neighbouring columns at a time, and
// asks for all its rows before it uses any, which keeps enough bytes in flight.

extern "C" __global__ void __launch_bounds__(THREADS)
ssd_step(const __grid_constant__ Layer layer) {
  const int lane = threadIdx.x % WARP;
  i64 b = i64(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;
  const i64 first_row = ROWS * take(b, (layer.head_size + ROWS - 1) / ROWS);
  const i64 h = take(b, layer.heads);
  if (b >= layer.batch) return;
  i64 group = h;
  take(group, layer.heads_per_group);
  const int rows = lesser(layer.head_size - first_row, i64(ROWS));

  // Each row of x and y is looked after by the first of the lanes that will hold its sum.
  constexpr int SHARERS = WARP / ROWS;
  const i64 my_row = first_row + lane / SHARERS;
  const bool mine = lane % SHARERS == 0 && my_row < layer.head_size;

  const i64 slot = GIVEN<Types::indices> ? layer.indices.get<i64>(b) : b;
  if (slot < 0 || slot >= layer.states) {
    if (mine) *layer.y.at(b, 0, h, my_row) = {};
    return;
  }

  Vector<Types::state, WIDTH> before[ROWS] = {};
  const auto fetch = [&](i64 n) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (r < rows && n < layer.state_size)
        before[r] = vector_at<WIDTH>(layer.state.at(slot, h, first_row + r, n));
  };
  fetch(lane * WIDTH);

  const Real x = mine ? layer.x.get<Real>(b, 0, h, my_row) : 0;
  const Token token = layer.token(layer.head(h), b, 0, h);
  const Real decay = decay_of(token.log_decay);
  Real input[ROWS], sums[ROWS] = {};
#pragma unroll
  for (int r = 0; r < ROWS; ++r) input[r] = __shfl_sync(ALL_LANES, token.step * x, r * SHARERS);

  for (i64 n = lane * WIDTH; n < layer.state_size; fetch(n += WARP * WIDTH)) {
    Real B[WIDTH], C[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      B[i] = layer.B.get<Real>(b, 0, group, n + i);
      C[i] = layer.C.get<Real>(b, 0, group, n + i);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      Vector<Types::result, WIDTH> after;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) {
        const Real state = advanced(cast<Real>(before[r].item[i]), decay, input[r], B[i]);
        sums[r] = fma(state, C[i], sums[r]);
        after.item[i] = cast<Types::result>(state);
      }
      if (r < rows) vector_at<WIDTH>(layer.result.at(slot, h, first_row + r, n)) = after;
    }
  }

  const Real sum = sum_over_warp(sums);
  if (mine) layer.emit(b, 0, h, my_row, x, sum);
}
