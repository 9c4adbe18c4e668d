// What the forward and the backward kernels on tensor cores share: how a layer is cut into tiles.
//
// The host defines HEAD_SIZE, STATE_SIZE, PANELS, each array's layout in `Layouts`, and the type
// `Half`, PARTS of which make up one number.
#pragma once
#include "include/copies.cuh"
#include "layers/activations.cuh"

typedef TileBuffer<Half, PARTS> Buffer;
typedef Fragment<Half, PARTS> Operand;

// Up to 64 rows of one head's state.
struct Unit { int head, first_row, rows; };

constexpr int UNITS_PER_HEAD = (HEAD_SIZE + TILE - 1) / TILE;

// A *panel* is 64 columns of a state. Kernels take PANELS at a time, so a wider state takes several
// rounds of launches, whose results add up.
struct Round {
  static constexpr bool ONLY = STATE_SIZE <= PANELS * TILE;
  int number;

  DEVICE bool is_first() const { return ONLY || number == 0; }
  DEVICE int column(int panel) const { return (ONLY ? panel : number * PANELS + panel) * TILE; }

  // How many of a panel's columns exist. May be negative.
  DEVICE int columns(int panel) const {
    return STATE_SIZE % (PANELS * TILE) ? lesser(STATE_SIZE - column(panel), TILE) : TILE;
  }
};

// The type of a running sum of log2 decays, whose differences must be as good as the layer's type.
typedef If<(PARTS > 1), double, float> Cumsum;
