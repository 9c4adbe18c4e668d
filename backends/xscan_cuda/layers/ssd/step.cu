// One token of SSD. Its cost is that of reading and writing the state, once.
//
// A subwarp of LANES lanes owns ROWS rows of one head's state. A lane moves WIDTH neighbouring
// columns at a time, and asks for all its rows before it uses any, to keep enough bytes in flight.
#include "layers/ssd/layer.cuh"

constexpr int ROWS = Policy::ROWS, LANES = Policy::LANES, WIDTH = Policy::WIDTH;

// Neighbouring elements held as plain bits, so that the compiler neither splits their moves nor
// waits for a load before they are used.
template <class T, int COUNT> struct Bits {
  static constexpr int BYTES = sizeof(T) * COUNT;
  typedef If<(BYTES > 4), If<BYTES == 16, uint4, uint2>, If<BYTES == 4, u32, u16>> Whole;
  Whole whole;

  DEVICE T& operator[](int i) { return reinterpret_cast<T*>(&whole)[i]; }
  DEVICE void read(const T* first) { whole = __ldcs(reinterpret_cast<const Whole*>(first)); }
  DEVICE void write(T* first) const { __stcs(reinterpret_cast<Whole*>(first), whole); }
};

// A subwarp's rows of a state.
template <class T> struct Rows {
  T* first;
  i64 row_stride, column_stride;

  DEVICE Rows(const Array<T>& states, i64 slot, i64 h, int first_row)
      : first(states.at(slot, h, first_row)),
        row_stride(DENSE ? STATE_SIZE : states.stride[2]),
        column_stride(DENSE ? 1 : states.stride[3]) {}

  DEVICE T* at(int r, int n) const { return first + n * column_stride + r * row_stride; }
};

extern "C" __global__ void __launch_bounds__(Policy::THREADS)
ssd_step(const __grid_constant__ Layer layer) {
  const int lane = threadIdx.x % LANES;
  const u32 subwarp = ALL_LANES >> (WARP - LANES) << (threadIdx.x % WARP - lane);
  i64 b = i64(blockIdx.x) * (Policy::THREADS / LANES) + threadIdx.x / LANES;
  const int first_row = ROWS * take(b, (HEAD_SIZE + ROWS - 1) / ROWS);
  const i64 h = take(b, layer.heads);
  if (b >= layer.batch) return;
  i64 group = h;
  take(group, layer.heads_per_group);
  const auto exists = [&](int r) { return HEAD_SIZE % ROWS == 0 || first_row + r < HEAD_SIZE; };

  // Each row of x and y is looked after by the first of the lanes that will hold its sum.
  constexpr int SHARERS = LANES / ROWS;
  const int my_row = first_row + lane / SHARERS;
  const bool mine = lane % SHARERS == 0 && exists(lane / SHARERS);

  const i64 slot = GIVEN<Types::indices> ? layer.indices.get<i64>(b) : b;
  if (slot < 0 || slot >= layer.states) {
    if (mine) *layer.y.at(b, 0, h, my_row) = {};
    return;
  }

  const Rows<Types::state> source(layer.state, slot, h, first_row);
  const Rows<Types::result> target(layer.result, slot, h, first_row);
  Bits<Types::state, WIDTH> before[ROWS] = {};
  Types::B B[WIDTH];
  Types::C C[WIDTH];
  const auto fetch = [&](int n) {
    if (n >= STATE_SIZE) return;
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (exists(r)) before[r].read(source.at(r, n));
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      B[i] = layer.B.at(b, 0, group, n)[i * layer.B.stride[3]];
      C[i] = layer.C.at(b, 0, group, n)[i * layer.C.stride[3]];
    }
  };
  fetch(lane * WIDTH);

  const Output output = mine ? layer.output(b, 0, h, my_row) : Output{};
  const Token token = layer.token(layer.head(h), b, 0, h);
  const Real decay = decay_of(token.log_decay);
  Real input[ROWS], sums[ROWS] = {};
#pragma unroll
  for (int r = 0; r < ROWS; ++r)
    input[r] = __shfl_sync(subwarp, token.step * output.x, r * SHARERS, LANES);

#pragma unroll 1
  for (int n = lane * WIDTH; n < STATE_SIZE; n += LANES * WIDTH) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      Bits<Types::result, WIDTH> after;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) {
        const Real kept = decayed(cast<Real>(before[r][i]), decay);
        const Real state = fma(input[r], cast<Real>(B[i]), kept);
        sums[r] = fma(state, cast<Real>(C[i]), sums[r]);
        after[i] = cast<Types::result>(state);
      }
      if (exists(r)) after.write(target.at(r, n));
    }
    if (STATE_SIZE <= LANES * WIDTH) break;
    fetch(n + LANES * WIDTH);
  }

  const Real sum = sum_each_over_lanes<LANES>(sums, subwarp);
  if (mine) *layer.y.at(b, 0, h, my_row) = output.of(sum);
}
