// What the forward and the backward kernels on tensor cores share: how a layer is cut into tiles.
//
// The host defines HEAD_SIZE, STATE_SIZE, PANELS, each array's layout in `Layouts`, and the type
// `Half`, PARTS of which make up one number. If MAPPED, the copy engine moves the tiles, by `Maps`.
#pragma once
#include "include/pipeline.cuh"
#include "include/tile_maps.cuh"
#include "layers/ssd/layer.cuh"

// Whether a block of a scan may take one share after another. Without the copy engine its
// producer has no registers for that.
constexpr bool SEVERAL_SHARES = MAPPED;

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
  DEVICE bool is_last() const { return column(PANELS - 1) + TILE >= STATE_SIZE; }
  DEVICE int column(int panel) const { return (ONLY ? panel : number * PANELS + panel) * TILE; }

  // How many of a panel's columns exist. May be negative.
  DEVICE int columns(int panel) const {
    return STATE_SIZE % (PANELS * TILE) ? lesser(STATE_SIZE - column(panel), TILE) : TILE;
  }
};

// The type of a running sum of log2 decays, whose differences must be as good as the layer's type.
typedef If<(PARTS > 1), double, float> Cumsum;

// Run at the start of a kernel, so that the copy engine waits for all its maps at once.
DEVICE void prefetch_maps(const Maps& maps) {
  if (MAPPED && uniform(threadIdx.x / WARP) == 1 && is_elected())
#pragma unroll
    for (int i = 0; i < sizeof(Maps) / sizeof(TensorMap); ++i)
      prefetch_map(reinterpret_cast<const TensorMap*>(&maps)[i]);
}
