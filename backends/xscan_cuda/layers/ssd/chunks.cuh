// What the forward and the backward kernels on tensor cores share: how a layer is cut into tiles.
//
// The host defines HEAD_SIZE, STATE_SIZE, each array's layout in `Layouts`, and the type `Half`,
// PARTS of which make up one number.
#pragma once
#include "include/copies.cuh"

typedef TileBuffer<Half, PARTS> Buffer;
typedef Fragment<Half, PARTS> Operand;

// Up to 64 rows of one head's state.
struct Unit { int head, first_row, rows; };

constexpr int UNITS_PER_HEAD = (HEAD_SIZE + TILE - 1) / TILE;

// A decay of 2^-256 leaves nothing of a float. Stronger ones, -inf too, are raised to it, so that
// they cannot swallow the small ones that follow them in a running sum.
DEVICE float log2_decay(float log_decay) { return greater(log_decay * LOG2_E, -256.0f); }
