// The gate, y * silu(z), and its gradients.
//
// A backward pass that has a gate starts with a GATE_PASS. That is the forward kernel with no gate
// and no final state, which does not write y, but makes of it
//
//   dz = dy * y * silu'(z)     and     dy * silu(z),
//
// the gradient of the ungated y, with which the rest of the pass goes on. It is written to `dx`.
#pragma once
#include "layers/ssd/forward/stage.cuh"

constexpr bool GATED = GIVEN<Types::z> && !GATE_PASS;

DEVICE Pair fast_sigmoid(Pair z) { return {fast_sigmoid(z.first), fast_sigmoid(z.second)}; }
DEVICE float fast_silu(float z) { return z * fast_sigmoid(z); }
DEVICE Pair fast_silu(Pair z) { return z * fast_sigmoid(z); }

template <class T> DEVICE void set_pair(Piece<T>& piece, int i, Pair pair) {
  if constexpr (sizeof(T) == 2)
    *reinterpret_cast<u32*>(piece.item + i) = pack<T>(pair.first, pair.second);
  else
    piece.item[i] = pair.first, piece.item[i + 1] = pair.second;
}

template <class Layout, class T> DEVICE auto tile_at(const Array<T>& array, Target target) {
  const auto [batch, chunk, head, first_row] = target.place;
  return GlobalTile<T, Layout, PARTS>(array, batch, chunk, head, first_row, target.rows);
}

#if GATE_PASS
// Asks L2 for what `differentiate_gate` will read.
DEVICE void prepare_gate(const Layer& layer, Target target) {
  const auto prepare = [](auto tile) {
    const int j = piece_index() % PIECES;
    if (tile.count(j)) prefetch(tile.start(j));
  };
  prepare(tile_at<Layouts::z>(layer.z, target));
  prepare(tile_at<Layouts::dy>(layer.dy, target));
}

// Run by the warpgroup of unit `number`, each of whose warps has left its part of y in `ungated`.
DEVICE void differentiate_gate(const Work& work, Buffer& ungated, Target target, int number) {
  auto z = tile_at<Layouts::z>(work.layer.z, target);
  auto dy = tile_at<Layouts::dy>(work.layer.dy, target);
  auto dz = tile_at<Layouts::dz>(work.layer.dz, target);
  const auto gated = tile_at<Layouts::dx>(work.layer.dx, target);
  const bool adds = !work.round.is_first();
  z.fetch();
  dy.fetch();
  if (adds) dz.fetch();
  sync_threads(INTER_CHUNK_BARRIERS + number, WARPGROUP);
#pragma unroll
  for (int j = 0; j < PIECES; ++j) {
    const auto y = ungated.result<Types::x>(j);
    Piece<Types::dz> of_gate;
    Piece<Types::dx> of_ungated;
#pragma unroll
    for (int i = 0; i < PIECE; i += 2) {
      const Pair gate = pair_of(z.fetched(j), i), rise = fast_sigmoid(gate);
      const Pair passed = pair_of(dy.fetched(j), i) * rise, scaled = passed * gate;
      const Pair slope = pair_of(y, i) * (passed + scaled * (both(1) - rise));
      set_pair(of_gate, i, adds ? slope + pair_of(dz.fetched(j), i) : slope);
      set_pair(of_ungated, i, scaled);
    }
    dz.write(j, of_gate);
    if (!adds) gated.write(j, of_ungated);
  }
}
#endif
