// The scorer: does for each head all that needs no key channel. Its matrices have a row for each
// token i, and a column for each token j.
#pragma once
#include "layers/delta_rule/backward/stages.cuh"

struct Scorer {
  const Layer& layer;
  Units units;
  Scores scores;

  static DEVICE void sync() { sync_threads(SCORER_BARRIER, WARPGROUP); }

  // By one warp.
  DEVICE void find_factors(const UnitStage& stage) const {
    Factors& factors = shared().factors;
    const float scale = layer.scale, of_zeros = rsqrtf(float(layer.norm_floor));
#pragma unroll
    for (int t = lane_id(); t < TILE; t += WARP) {
      float query = stage.factors.query[t], key = stage.factors.key[t];
      if constexpr (NORMALIZE) {
        factors.norms[0][t] = query == 0 ? of_zeros : __fdividef(query, scale);
        factors.norms[1][t] = key = key == 0 ? of_zeros : key;
        query = query == 0 ? scale * of_zeros : query;
      }
      factors.query[t] = query, factors.key[t] = key * stage.factors.beta[t];
      factors.cumsum[t] = BY_CHANNEL ? 0 : stage.cumsum[t];
    }
  }

  static DEVICE void stage_dv(Buffer& dv, const UnitStage& stage) {
    const Block beta = Block::of([&](int i) { return both(stage.factors.beta[pair_row(i)]); });
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const Block rows = Halves::of(stage.credits.tile<true>(), warp_rank(), k).widened();
      Halves::of(beta * rows).store(dv.tile(), k, warp_rank());
    }
  }

  DEVICE void take_unit(const Work& work, int head, int unit, Accumulator& P, Accumulator& R) {
    UnitStage& stage = units.await_full();
    publish_tiles();
    begin_products(P, R);
    multiply(P, stage.dy.tile<Layouts::dy::BY_TIME>(), stage.errors.tile<true>(), true);
    multiply(R, stage.credits.tile<true>(), stage.errors.tile<true>(), true);
    commit_products();
    Buffer& dv = unit % 2 ? scores.stage().P : scores.stage().R;
    if (work.sweep == 0) stage_dv(dv, stage);
    if (unit == 0 && warp_rank() == 0) find_factors(stage);
    await_products(P, R);
    stage.empty.arrive();
    units.advance();
    sync();
    if (work.sweep == 0) work.value_tile<Rows::dv>(layer.dv, head, unit).copy_from(dv, false);
  }

  // Turns the dot products into scores, and sets their diagonals aside.
  static DEVICE void weigh(Accumulator& P, Accumulator& R) {
    Factors& factors = shared().factors;
    const int row = pair_row(0), below = row - pair_column(0, 0);
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      if (below != 16 * k && below != 16 * k + 1) continue;
      const auto own = [&](Pair pair) { return below % 2 ? pair.second : pair.first; };
      factors.diagonals[row] = {own(P.get(k, 0)), own(R.get(k, 0))};
      factors.diagonals[row + 8] = {own(P.get(k, 3)), own(R.get(k, 3))};
    }
    const Columns key(factors.key), cumsum(factors.cumsum);
    each_pair([&](int k, int i) {
      const int t = row + 8 * (i % 2), gap = 16 * k + 8 * (i / 2 - i % 2);
      Pair weight = key.at(k, i);
      if constexpr (DECAYS && !BY_CHANNEL)
        weight = weight * fade_of(both(factors.cumsum[t]) - cumsum.at(k, i));
      weight = {below > gap ? weight.first : 0, below > gap + 1 ? weight.second : 0};
      P.set(k, i, factors.query[t] * (P.get(k, i) * weight));
      R.set(k, i, -factors.key[t] * (R.get(k, i) * weight));
    });
  }

  static DEVICE void find_peak(const Accumulator& P, const Accumulator& R) {
    float peak = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i)
      peak = fmaxf(peak, fmaxf(fabsf(P.value[i / 4][i % 4]), fabsf(R.value[i / 4][i % 4])));
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2)
      peak = fmaxf(peak, exchange(peak, distance));
    if (lane_id() == 0) shared().factors.peak[warp_rank()] = peak;
  }

  // Returns the power of two that brings the largest score just below 2^15, but at most 2^40.
  static DEVICE float find_gain() {
    const float(&peak)[WARPS] = shared().factors.peak;
    const float largest = fmaxf(fmaxf(peak[0], peak[1]), fmaxf(peak[2], peak[3]));
    const int exponent = int(__float_as_uint(largest) >> 23) - 127;
    return __uint_as_float(127 + lesser(14 - exponent, 40) << 23);
  }

  // By one warp.
  static DEVICE void find_weights(ScoreStage& stage, float gain) {
    Factors& factors = shared().factors;
    const int t = 2 * lane_id();
    const Pair cumsum = pair_at(factors.cumsum, t), key = gain * pair_at(factors.key, t);
    const float last = factors.cumsum[TILE - 1];
    pair_at(stage.weights.dq, t) = gain * pair_at(factors.query, t) * fade_of(cumsum);
    pair_at(stage.weights.reader, t) = -1 * key * fade_of(cumsum);
    pair_at(stage.weights.writer, t) = key * fade_of(both(last) - cumsum);
    if (lane_id() == 0) stage.decay = gain * fade_of(last), stage.inverse_gain = 1 / gain;
  }

  // By one warp.
  DEVICE void take_diagonals(const Work& work, int head, ScoreStage& stage) const {
    const Factors& factors = shared().factors;
#pragma unroll
    for (int t = lane_id(); t < TILE; t += WARP) {
      stage.diagonal[t] = factors.diagonals[t].first * factors.query[t] * factors.key[t];
      if constexpr (NORMALIZE)
        stage.norms[0][t] = factors.norms[0][t], stage.norms[1][t] = factors.norms[1][t];
      if (work.sweep == 0 && t < work.chunk.count)
        put(layer.dbeta.at(work.batch, work.chunk.start + t, head), factors.diagonals[t].second);
    }
  }

  DEVICE void take_head(const Work& work, int head) {
    ScoreStage& stage = scores.await_empty();
    Accumulator P = {}, R = {};
#pragma unroll 1
    for (int unit = 0; unit < UNITS_PER_HEAD; ++unit) take_unit(work, head, unit, P, R);
    weigh(P, R);
    if constexpr (GAINS) find_peak(P, R);
    sync();  // After this dv has left, and only the first warp reads the tokens' factors.
    const float gain = GAINS ? find_gain() : 1;
    P.scale(gain);
    stage.P.tile().store(P);
    R.scale(gain);
    stage.R.tile().store(R);
    if (warp_rank() == 0) find_weights(stage, gain), take_diagonals(work, head, stage);
    __syncwarp();
    publish_tiles();
    stage.full.arrive();
    scores.advance();
  }

  DEVICE void take(const Work& work) {
#pragma unroll 1
    for (int head = work.first_head(); head < work.end_head(); ++head) take_head(work, head);
  }
};
