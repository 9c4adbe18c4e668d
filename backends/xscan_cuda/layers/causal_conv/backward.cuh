// The parameter of the backward pass's kernels.
#pragma once
#include "layers/causal_conv/layer.cuh"

struct Backward {
  Layer layer;
  Real* parts;  // For each row of blocks, its sums for each tap and then for the bias.
  i64 rows;

  DEVICE Real& part(i64 row, int tap, i64 channel) const {
    return parts[(row * (WIDTH + 1) + tap) * ALL_CHANNELS + channel];
  }
};
