// The gradient of normalising q and k.
#pragma once
#include "layers/delta_rule/backward/panel.cuh"

// dq and dk have been found with the norms held constant. This takes from each its part along q or
// k, which is known only in the last sweep.
struct Projection {
  Panel& panel;
  const Work& work = panel.work;
  const KeySlices slices{panel};
  float (&along)[2][TILE] = shared().keys.along;

  // Takes the last head's scores, and uses P's place for each warp's dot products.
  DEVICE void find_along(ScoreStage& scores) const {
    Pair of_q[2 * SLICES] = {}, of_k[2 * SLICES] = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const KeySlice keys = slices[k];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        of_q[2 * k + i / 2] = of_q[2 * k + i / 2] + keys.q(i) * panel.dq.get(k, i);
        of_k[2 * k + i / 2] = of_k[2 * k + i / 2] + keys.k(i) * panel.dk.get(k, i);
      }
    }
    const Pair dots[2] = {sum_each_over_lanes<8, 4>(of_q), sum_each_over_lanes<8, 4>(of_k)};
    const auto parts = reinterpret_cast<float(*)[2][TILE]>(&scores.P);
    sync_consumers();
    pair_at(parts[panel.warp()][0], 2 * lane_id()) = dots[0];
    pair_at(parts[panel.warp()][1], 2 * lane_id()) = dots[1];
    sync_consumers();
    if (panel.consumer == 0) {
      const int which = thread_rank() / TILE, t = thread_rank() % TILE;
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < CONSUMERS * WARPS; ++warp) sum += parts[warp][which][t];
      const float norm = scores.norms[which][t];
      along[which][t] = sum * norm * norm + (work.sweep > 0 ? along[which][t] : 0);
    }
    sync_consumers();
  }

  DEVICE void run(ScoreStage& scores) const {
    find_along(scores);
    if (work.sweep < SWEEPS - 1) return;
    const Columns of_q(along[0]), of_k(along[1]);
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const KeySlice keys = slices[k];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        panel.dq.set(k, i, panel.dq.get(k, i) - of_q.at(k, i) * keys.q(i));
        panel.dk.set(k, i, panel.dk.get(k, i) - of_k.at(k, i) * keys.k(i));
      }
    }
  }

  // Each thread reads back the pieces that it wrote.
  template <class Layout, class ResultLayout>
  DEVICE void mend(const Array<Half>& x, const Array<Half>& dx, int number, int which) const {
    auto rows = work.key_tile<Layout>(x, number);
    auto results = work.key_tile<ResultLayout>(dx, number);
    rows.fetch();
    results.fetch();
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      const Piece<Half> row = rows.fetched(j), result = results.fetched(j);
      PackedPiece mended;
#pragma unroll
      for (int i = 0; i < PIECE; i += 2) {
        const Pair pair = pair_of(result, i) - along[which][piece_line(j)] * pair_of(row, i);
        mended.item[i / 2] = pack<Half>(pair.first, pair.second);
      }
      results.write(j, reinterpret_cast<const Piece<Half>&>(mended));
    }
  }

  DEVICE void mend_earlier_sweeps() const {
    const Layer& layer = work.parameters.layer;
#pragma unroll 1
    for (int sweep = 0; sweep < SWEEPS - 1; ++sweep) {
      const int number = sweep * CONSUMERS + panel.consumer;
      mend<Rows::q, Rows::dq>(layer.q, layer.dq, number, 0);
      mend<Rows::k, Rows::dk>(layer.k, layer.dk, number, 1);
    }
  }
};
