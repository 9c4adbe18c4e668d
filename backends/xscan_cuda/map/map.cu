// The map engine. Elements are numbered in memory order, and each thread takes ITEMS vectors of
// VECTOR neighbours. The grid's first loop counts vectors.
#include "fold/direct.cuh"

constexpr int VECTOR = Policy::VECTOR, ITEMS = Policy::ITEMS;

struct Arguments {
  Grid grid;
  i64 vectors, row;  // in all, and the elements in the first loop
};

DEVICE Index first_of(const Grid& grid, Uint vector) {
  Index index;
  grid.unravel<0, RANK>(vector, index);
  index.at[0] *= VECTOR;
  return index;
}

// Maps COUNT elements from each index. Every load is under way before the first is needed.
template <int COUNT, int INDICES>
DEVICE void map_all(const Grid& grid, const Index (&indices)[INDICES]) {
  Inputs inputs[INDICES][COUNT];
#pragma unroll
  for (int item = 0; item < INDICES; ++item) {
#define READ(n, member, T, NUMBERS)                    \
  Elements<n, T, NUMBERS, COUNT> operand##n;           \
  operand##n.load(grid, indices[item]);                \
  _Pragma("unroll") for (int at = 0; at < COUNT; ++at) \
    scatter(inputs[item][at].member, operand##n.elements[at]);
    EACH_INPUT_OPERAND(READ)
#undef READ
  }
#pragma unroll
  for (int item = 0; item < INDICES; ++item) {
    Outputs outputs[COUNT];
#pragma unroll
    for (int at = 0; at < COUNT; ++at)
      outputs[at] = finish(lift(inputs[item][at], grid.parameters), grid.parameters);
    write_outputs(grid, indices[item], outputs);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) map(Arguments args) {
  const Int vectors = args.vectors, row = args.row;
  const Int first = Int(blockIdx.x) * THREADS * ITEMS + threadIdx.x;
  if constexpr (VECTOR * ITEMS > 1) {
    Index indices[ITEMS];
    bool whole = first + (ITEMS - 1) * THREADS < vectors;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      indices[item] = first_of(args.grid, first + item * THREADS);
      if (VECTOR > 1) whole &= indices[item].at[0] + VECTOR <= row;
    }
    if (whole) return map_all<VECTOR>(args.grid, indices);
  }
  // At the end of a row or of the array, one element at a time.
#pragma unroll 1
  for (int at = 0; at < ITEMS * VECTOR; ++at) {
    const Int vector = first + at / VECTOR * THREADS;
    Index index = first_of(args.grid, vector);
    index.at[0] += at % VECTOR;
    if (vector < vectors && index.at[0] < row) map_all<1, 1>(args.grid, {index});
  }
}
