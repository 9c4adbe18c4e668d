// Takes the states through the spans' summaries in turn, in float32. A block has ROWS rows of one
// head's transposed state, and a thread one column.
#include "layers/delta_rule/chunked/work.cuh"

constexpr int ROWS = Policy::ROWS;

extern "C" __global__ void __launch_bounds__(COLUMNS)
delta_rule_carry(const __grid_constant__ Parameters parameters) {
  __shared__ Vector<float, ROWS> entering[COLUMNS];
  i64 head = blockIdx.x;
  const int first_row = ROWS * take(head, (VALUE_SIZE + ROWS - 1) / ROWS), column = threadIdx.x;
  head += parameters.round.first_group * parameters.layer.heads_per_group;

  for (int turn = 1; turn < parameters.spans - 1; ++turn) {
    const int span = REVERSE ? parameters.spans - 1 - turn : turn;
    Summary& summary = parameters.summary(span, head);
    if (!summary.continues) continue;
    const Summary& earlier = parameters.summary(span - DIRECTION, head);
    float sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      entering[column].item[r] = earlier.gain[first_row + r][column];
      sums[r] = summary.gain[first_row + r][column];
    }
    __syncthreads();
#pragma unroll 16
    for (int first = 0; first < COLUMNS; first += 4) {
      Vector<float, 4> weights;
      if constexpr (REVERSE) weights = vector_at<4>(summary.transition[column] + first);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float weight = REVERSE ? weights.item[j] : summary.transition[first + j][column];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) sums[r] = fma(entering[first + j].item[r], weight, sums[r]);
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) summary.gain[first_row + r][column] = sums[r];
    __syncthreads();
  }
}
