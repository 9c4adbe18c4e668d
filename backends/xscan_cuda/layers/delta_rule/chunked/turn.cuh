// What taking a state through one chunk needs, in either direction. Like the state, v and y are
// transposed, so what belongs to the unit is always a left operand, which stays in registers.
#pragma once
#include "layers/delta_rule/chunked/stage.cuh"
#include "layers/delta_rule/chunked/state.cuh"

DEVICE Pair by_column(float* weights, int k, int i) { return pair_at(weights, pair_column(k, i)); }

DEVICE void scale_columns(Accumulator& x, float* weights) {
  each_pair([&](int k, int i) { x.set(k, i, x.get(k, i) * by_column(weights, k, i)); });
}

// Starts x += x * transpose(inverse).
template <int PARTS, bool TRANSPOSED>
DEVICE void begin_solving(Accumulator& x, Tile<Half, PARTS, TRANSPOSED> inverse) {
  Fragment<Half, PARTS> rounded;
  rounded.set(x);
  begin_products(x, rounded);
  multiply(x, rounded, inverse, true);
  commit_products();
}

struct Turn {
  State& state;
  Stage& stage;
  Solution& solution;
  Record& record;
  Weights& weights = solution.with_state;
  Buffer& buffer = stage.values[state.number];

  DEVICE auto values() const { return buffer.tile<Layouts::VALUES::BY_TIME>().transposed(); }
  DEVICE bool is_mild() const { return BY_CHANNEL && stage.mild.all(); }

  DEVICE void decay_state() const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      if constexpr (BY_CHANNEL) scale_columns(state.panels[panel], stage.decay + panel * TILE);
      else if constexpr (GIVEN<Types::log_decay>) state.panels[panel].scale(stage.decay[0]);
    }
  }

  // Writes a tile of the record. Each warp's rows pass through the place of the values.
  DEVICE void keep(const Fragment<Half>& matrix, SavedTile& target) const {
#pragma unroll
    for (int k = 0; k < SLICES; ++k) buffer.tile().store(k, matrix);
    __syncwarp();
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      const int offset = 16 * ((warp_rank() * PIECES + j) * WARP + lane_id());
      vector_at<4>((u32*)(target.bytes + offset)) = vector_at<4>((u32*)(buffer.bytes + offset));
    }
    __syncwarp();
  }

  DEVICE void keep(const Accumulator& matrix, SavedTile& target) const {
    Fragment<Half> rounded;
    rounded.set(matrix);
    keep(rounded, target);
  }

  // Calls `start(panel, rounded)` to start products with the rounded state, which may be KEPT. It
  // waits for the `sums` on the way only as often as it must to free registers.
  template <bool KEPT, class Start, class... Sums>
  DEVICE void read_state(Start start, Sums&... sums) const {
    constexpr int AT_ONCE = PANELS <= 2 && Policy::STATE_REGISTERS >= 32 * PANELS + 128 ? 2 : 1;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      if (panel > 0 && panel % AT_ONCE == 0) await_products(sums...);
      Fragment<Half> rounded;
      rounded.set(state.panels[panel]);
      begin_products(rounded);
      start(panel, rounded);
      commit_products();
      if constexpr (KEPT) keep(rounded, (REVERSE ? record.gradient : record.state)[panel]);
    }
  }

  // Starts state += (x * weights) @ of(panel).
  template <int PARTS, class Matrix, class Of>
  DEVICE void begin_update(const Matrix& x, float* weights, Of of) const {
    Fragment<Half, PARTS> shares;
    each_pair([&](int k, int i) { shares.set(k, i, x.get(k, i) * by_column(weights, k, i)); });
    begin_products(state.panels, shares);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(state.panels[panel], shares, of(panel).transposed(), true);
    commit_products();
  }
};
