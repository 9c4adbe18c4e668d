// SSD as the plain recurrence, for any size, type and GPU.
//
// A warp owns ROWS rows of one head's state, with its lanes across the columns. The state lives in
// the result array, so it can be of any width; each element is read and written once for a run of
// TOKENS tokens. Lane `ROWS * t + r` looks after token `t` and row `r` of x and y.
#include "layers/ssd/layer.cuh"

constexpr int ROWS = Policy::ROWS, TOKENS = WARP / ROWS;

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 16 / sizeof(Real))
ssd_general(const __grid_constant__ Layer layer) {
  const int lane = lane_id();
  i64 sequence = i64(blockIdx.x) * (Policy::THREADS / WARP) + threadIdx.x / WARP;
  const i64 first_row = ROWS * take(sequence, (layer.head_size + ROWS - 1) / ROWS);
  const i64 h = take(sequence, layer.heads), group = h / layer.heads_per_group;
  if (sequence >= layer.states) return;
  const i64 b = PACKED ? 0 : sequence;
  const i64 begin = PACKED ? layer.offset(sequence) : 0;
  const i64 end = PACKED ? layer.offset(sequence + 1) : layer.length;
  const int rows = lesser(layer.head_size - first_row, i64(ROWS));
  const Head head = layer.head(h);

  for (i64 n = lane; n < layer.state_size; n += WARP)
    for (i64 p = first_row; p < first_row + rows; ++p)
      *layer.result.at(sequence, h, p, n) = layer.state.get<Real>(sequence, h, p, n);

  for (i64 start = begin; start < end; start += TOKENS) {
    const int tokens = lesser(end - start, i64(TOKENS));
    const i64 my_time = start + lane / ROWS, my_row = first_row + lane % ROWS;
    const bool mine = my_time < end && my_row < layer.head_size;
    const Token token = mine ? layer.token(head, b, my_time, h) : Token{};
    const Output output = mine ? layer.output(b, my_time, h, my_row) : Output{};
    const Real my_decay = decay_of(token.log_decay);
    const bool extreme = __any_sync(ALL_LANES, is_extreme(my_decay));

    Real input[WARP], decay[TOKENS], sums[WARP] = {};
#pragma unroll
    for (int i = 0; i < WARP; ++i) input[i] = __shfl_sync(ALL_LANES, token.step * output.x, i);
#pragma unroll
    for (int t = 0; t < TOKENS; ++t) decay[t] = __shfl_sync(ALL_LANES, my_decay, ROWS * t);

    for (i64 n = lane; n < layer.state_size; n += WARP) {
      // Rows and tokens that do not exist read the last that does, so that no load needs a branch.
      Real* const column = layer.result.at(sequence, h, first_row, n);
      const Types::B* next_B = layer.B.at(b, start, group, n);
      const Types::C* next_C = layer.C.at(b, start, group, n);
      Real state[ROWS], B[TOKENS], C[TOKENS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) state[r] = column[lesser(r, rows - 1) * layer.state_size];
#pragma unroll
      for (int t = 0; t < TOKENS; ++t) {
        B[t] = cast<Real>(*next_B), C[t] = cast<Real>(*next_C);
        if (t >= tokens) B[t] = 0;
        if (t + 1 < tokens) next_B += layer.B.stride[1], next_C += layer.C.stride[1];
      }
      const auto advance = [&](auto times) {
#pragma unroll
        for (int i = 0; i < WARP; ++i) {
          const int t = i / ROWS, r = i % ROWS;
          state[r] = fma(input[i], B[t], times(state[r], decay[t]));
          sums[i] = fma(state[r], C[t], sums[i]);
        }
      };
      if (extreme) advance([](Real state, Real decay) { return decayed(state, decay); });
      else advance([](Real state, Real decay) { return decay * state; });
#pragma unroll
      for (int r = 0; r < ROWS; ++r)
        if (r < rows) column[r * layer.state_size] = state[r];
    }

    const Real sum = sum_each_over_lanes<WARP>(sums);
    if (mine) *layer.y.at(b, my_time, h, my_row) = output.of(sum);
  }
}
