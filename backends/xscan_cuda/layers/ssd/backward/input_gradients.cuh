// The terms that lead from a token s to a later token t of the same chunk. With
// fade[s][t] the decay between them, and a row for each s throughout,
//
//   mixing  = (B @ C') * fade
//   dx      = step * (mixing @ dy + to_end * (B @ G')) + (step * (B . C) + D) * dy
//   dscores = the sum over the units of step * (x @ dy') * fade       the gradient of B @ C'
//
// Masks cost nothing per unit: `scores` is zero unless s < t, and `dscores` is masked in the end.
#pragma once
#include "layers/ssd/backward/stage.cuh"

DEVICE void set_finite(Accumulator& numbers, int k, int i, Pair pair) { numbers.set(k, i, pair); }

DEVICE void set_finite(Fragment<Half>& numbers, int k, int i, Pair pair) {
  numbers.word[0][k][i] = pack_saturated<Half>(pair.first, pair.second);
}

struct InputGradients {
  typedef GlobalTile<Types::dx, Layouts::dx, PARTS> Target;
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(warp_rank());
  Accumulator scores, dscores;

  // This thread's parts of the sums that go into `Partials`.
  struct Terms {
    Pair leaving[2];                 // by row
    Pair from_earlier[2 * SLICES];   // by column
  };

  // Zeroes what lies left of the diagonal that is `shift` columns to the right of the main one.
  static DEVICE void keep_upper(Accumulator& sums, int shift) {
    each_pair([&](int k, int i) {
      const int gap = pair_column(k, i) - pair_row(i);
      const Pair pair = sums.get(k, i);
      sums.set(k, i, {gap >= shift ? pair.first : 0, gap + 1 >= shift ? pair.second : 0});
    });
  }

  DEVICE void find_scores() {
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(scores, Forward::columns(shared().B[panel]), Reverse::columns(shared().C[panel]),
               panel > 0);
    commit_products();
    await_products(scores);
    each_pair([&](int k, int i) {
      const int gap = pair_row(i) - pair_column(k, i);
      if (gap == 0 || gap == 1) shared().own_score[pair_row(i)] = in_row(scores.get(k, i), gap);
    });
    __syncwarp();
    keep_upper(scores, 1);
  }

  // Takes the tokens t of slice `k`, given x @ dy'.
  DEVICE void pair_up(int k, const Accumulator& products, Steps& steps, Numbers& mixing,
                      Terms& terms) {
    const Pair step = of_rows(steps.step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Where t < s the gap is positive. Its power must stay finite for a score of zero to mask it.
      const Pair fade = steps.decay([&](float* sums) { return both(sums[pair_row(i)]); },
                                    [&](float* sums) { return pair_at(sums, pair_column(k, i)); });
      const Pair mixed = scores.get(k, i) * fade, stepped = in_row(step, i) * products.get(k, i);
      set_finite(mixing, k, i, mixed);
      dscores.set(k, i, dscores.get(k, i) + stepped * fade);
      terms.leaving[i % 2] = terms.leaving[i % 2] + mixed * products.get(k, i);
      terms.from_earlier[2 * k + i / 2] = terms.from_earlier[2 * k + i / 2] + mixed * stepped;
    }
  }

  DEVICE void write_dx(Buffer& matrix, const Accumulator& dx, Unit unit) const {
    matrix.set_result(dx);
    sync_threads(INPUT_BARRIER, WARPGROUP);
    Target tile(pass.dx, work.batch, work.chunk, 0, 0, unit.rows);
    tile.first += i64(unit.head) * HEAD_SIZE + unit.first_row;
    tile.copy_from(matrix, !pass.round.is_first());
  }

  DEVICE float skip(Unit unit, int row) const {
    if (!pass.round.is_first() || (SKIP_BY_ROW && row >= unit.rows)) return 0;
    return pass.D.get<float>(unit.head, SKIP_BY_ROW ? unit.first_row + row : 0);
  }

  DEVICE void take_unit(Stage& stage, Unit unit) {
    const auto dy = Reverse::rows(stage.dy);
    const float head_skip = skip(unit, 0);
    Accumulator products, dx;
    begin_products();
    multiply(products, Forward::rows(stage.x), dy, false);
    commit_products();
    await_products(products);
    Numbers mixing = {}, rows;
    Terms terms = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k)
      if (k >= warp) pair_up(k, products, stage.steps, mixing, terms);

    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(dx, Forward::columns(shared().B[panel]), stage.adjoint[panel].tile(), panel > 0);
    commit_products();
    const Pair from_earlier = sum_each_over_lanes<8, 4>(terms.from_earlier);
    pair_at(stage.partials.from_earlier[warp_rank()], 2 * lane_id()) = from_earlier;
    Forward::rows(stage.x).load(rows);
    const Pair fade = to_end(stage.steps), step = of_rows(stage.steps.step);
    await_products(dx);
    each_pair([&](int k, int i) { dx.set(k, i, in_row(fade, i) * dx.get(k, i)); });
    const Pair to_adjoint = row_dots(dx, rows);

    auto&& left = as_operand(mixing);
    begin_products(dx, left);
    multiply(dx, left, dy.transposed(), true);
    commit_products();
    const auto [upper, lower] = terms.leaving;
    store_row_sums(stage.partials.leaving, to_adjoint + Pair{total(upper), total(lower)});
    if constexpr (PARTS > 1) await_products(dx, left);  // which frees registers
    dy.load(rows);
    const Pair own = step * of_rows(shared().own_score);
    await_products(dx, left);
    each_pair([&](int k, int i) {
      const int row = pair_column(k, i);
      const Pair D = SKIP_BY_ROW ? Pair{skip(unit, row), skip(unit, row + 1)} : both(head_skip);
      dx.set(k, i, in_row(step, i) * dx.get(k, i) + (both(in_row(own, i)) + D) * rows.get(k, i));
    });
    write_dx(stage.neighbour, dx, unit);
  }

  DEVICE void run() {
    Stages pipeline;
    pipeline.await_full();
    find_scores();
    for (u32 number = 0;; pipeline.advance()) {
      take_unit(pipeline.await_full(), work.unit(number));
      if (++number == work.units) break;
      pipeline.stage().empty.arrive();
    }
    keep_upper(dscores, 0);
    shared().neighbour[0].tile().store(dscores);
    publish_tiles();
    pipeline.stage().empty.arrive();  // The last stage also hands over `dscores`.
  }
};
