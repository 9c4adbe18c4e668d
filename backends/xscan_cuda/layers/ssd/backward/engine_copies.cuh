// Where the copy engine finds the tiles of the backward kernels.
#pragma once
#include "layers/ssd/backward/pass.cuh"

template <bool FORWARD> DEVICE const auto& row_map(const Backward& pass) {
  if constexpr (FORWARD) return pass.x;
  else return pass.dy;
}

template <bool FORWARD> DEVICE const auto& column_map(const Backward& pass) {
  if constexpr (FORWARD) return pass.B;
  else return pass.C;
}

// The checkpoints are an array of (interval and direction, row, head and panel, column). It has
// only the rows of a head, and of a narrow state only the columns. Interval -1 reads as zero.
DEVICE Place checkpoint(int interval, bool forward, Unit unit, int panel, int row = 0) {
  return {2 * interval + forward, {unit.first_row + row}, unit.head * PANELS + panel};
}
