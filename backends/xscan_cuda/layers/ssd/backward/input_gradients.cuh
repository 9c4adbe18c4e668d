// The terms that lead from a token s to a later token t of the same chunk. With
// fade[s][t] the decay between them, and a row for each s throughout,
//
//   mixing  = step * (B @ C') * fade, with step * (B . C) + D on its diagonal
//   dx      = mixing @ dy + step * to_end * (B @ G')
//   dscores = the sum over the units of step * (x @ dy') * fade       the gradient of B @ C'
//
// Masks cost nothing per unit: `scores` is zero unless s < t, and `dscores` is masked in the end.
#pragma once
#include "layers/ssd/backward/stage.cuh"

// Otherwise the step and the diagonal are left out of `mixing`, and applied to dx afterwards. A
// float16 has not the range for them, and a diagonal cannot hold a D for each row.
constexpr bool ALL_IN_MIXING = SAME<Half, bfloat16> && !SKIP_BY_ROW;

struct InputGradients {
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(warp_rank());
  Accumulator scores, dscores;

  // This thread's parts of the sums that go into `Partials`.
  struct Terms {
    float leaving[2];               // by row
    float overlap[2];
    Pair from_earlier[2 * SLICES];  // by column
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
    if constexpr (PARTS > 1)
      each_pair([&](int k, int i) { stored_score(k, i) = scores.get(k, i); });
  }

  static DEVICE Pair& stored_score(int k, int i) {
    return shared().scores[4 * k + i][thread_rank()];
  }

  DEVICE Pair score(int k, int i) const {
    return PARTS > 1 ? stored_score(k, i) : scores.get(k, i);
  }

  // Which of its two rows' diagonal entries a thread holds, in pairs 0 and 3 of its warp's slice.
  static DEVICE bool holds_diagonal(int element) {
    return lane_id() / 4 == pair_column(0, 0) + element;
  }

  // Takes the tokens t of slice `k`, given x @ dy'.
  DEVICE void pair_up(int k, const Accumulator& products, Stage& stage, Pair diagonal,
                      Operand& mixing, Terms& terms) {
    Steps& steps = stage.steps;
    const Pair step = of_rows(steps.step);
    const bool first = k == warp && holds_diagonal(0), second = k == warp && holds_diagonal(1);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Where t < s the gap is positive. Its power must stay finite for a score of zero to mask it.
      const Pair fade = steps.decay([&](float* sums) { return both(sums[pair_row(i)]); },
                                    [&](float* sums) { return pair_at(sums, pair_column(k, i)); });
      const Pair mixed = score(k, i) * fade, stepped = in_row(step, i) * products.get(k, i);
      Pair entry = ALL_IN_MIXING ? in_row(step, i) * mixed : mixed;
      if (i == 0 || i == 3) {
        if (ALL_IN_MIXING && first) entry.first = in_row(diagonal, i);
        if (ALL_IN_MIXING && second) entry.second = in_row(diagonal, i);
        if (first) terms.overlap[i % 2] = products.get(k, i).first;
        if (second) terms.overlap[i % 2] = products.get(k, i).second;
      }
      if constexpr (PARTS > 1) mixing.set(k, i, entry);
      else mixing.word[0][k][i] = pack_saturated<Half>(entry.first, entry.second);
      dscores.set(k, i, dscores.get(k, i) + stepped * fade);
      terms.leaving[i % 2] += mixed.first * products.get(k, i).first;
      terms.leaving[i % 2] += mixed.second * products.get(k, i).second;
      Pair& from_earlier = terms.from_earlier[2 * k + i / 2];
      from_earlier = i % 2 ? from_earlier + mixed * stepped : mixed * stepped;
    }
  }

  // With the copy engine, the producer takes it from the stage.
  DEVICE void write_dx(Buffer& matrix, const Accumulator& dx, Unit unit) const {
    matrix.set_result(dx);
    if constexpr (MAPPED) return publish_tiles();
    sync_threads(INPUT_BARRIER, WARPGROUP);
    GlobalTile<Types::dx, Layouts::dx, PARTS> tile(pass.layer.dx, work.batch, work.chunk, 0, 0,
                                                   unit.rows);
    tile.first += i64(unit.head) * HEAD_SIZE + unit.first_row;
    tile.copy_from(matrix, !pass.round.is_first());
  }

  DEVICE float skip(Unit unit, int row) const {
    if (!pass.round.is_first() || (SKIP_BY_ROW && row >= unit.rows)) return 0;
    return pass.layer.D.get<float>(unit.head, SKIP_BY_ROW ? unit.first_row + row : 0);
  }

  DEVICE void take_unit(Stage& stage, Unit unit, float head_skip) {
    const auto dy = Reverse::rows(stage.dy);
    Accumulator products, dx;
    begin_products();
    multiply(products, Forward::rows(stage.x), dy, false);
    commit_products();
    const Pair step = of_rows(stage.steps.step);
    const Pair diagonal = step * of_rows(shared().own_score) + both(SKIP_BY_ROW ? 0 : head_skip);
    await_products(products);
    Operand mixing;
    Numbers rows;
    Terms terms = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      if (k >= warp || k == SLICES - 1) {
        pair_up(k, products, stage, diagonal, mixing, terms);
      } else {
#pragma unroll
        for (int i = 0; i < 4 * PARTS; ++i) mixing.word[i / 4][k][i % 4] = 0;
      }
    }

    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(dx, Forward::columns(shared().B[panel]), stage.adjoint[panel].tile(), panel > 0);
    commit_products();
    const Pair from_earlier = sum_each_over_lanes<8, 4>(terms.from_earlier);
    pair_at(stage.partials.from_earlier[warp_rank()], 2 * lane_id()) = from_earlier;
    if constexpr (!PRODUCTS_APART) Forward::rows(stage.x).load(rows);
    const Pair fade = to_end(stage.steps), weight = ALL_IN_MIXING ? step * fade : fade;
    await_products(dx);
    const Pair to_adjoint = PRODUCTS_APART ? Pair{} : fade * row_dots(dx, rows);
    each_pair([&](int k, int i) { dx.set(k, i, in_row(weight, i) * dx.get(k, i)); });

    begin_products(dx, mixing);
    multiply(dx, mixing, dy.transposed(), true);
    commit_products();
    if (holds_diagonal(0) || holds_diagonal(1))
      for (int i = 0; i < 2; ++i) stage.partials.overlap[pair_row(i)] = terms.overlap[i];
    store_row_sums(stage.partials.leaving, to_adjoint + Pair{terms.leaving[0], terms.leaving[1]});
    await_products(dx, mixing);
    if constexpr (!ALL_IN_MIXING) {
      dy.load(rows);
      each_pair([&](int k, int i) {
        const int row = pair_column(k, i);
        Pair own = both(in_row(diagonal, i));
        if constexpr (SKIP_BY_ROW) own = own + Pair{skip(unit, row), skip(unit, row + 1)};
        dx.set(k, i, in_row(step, i) * dx.get(k, i) + own * rows.get(k, i));
      });
    }
    write_dx(stage.neighbour, dx, unit);
  }

  DEVICE void run() {
    Stages pipeline;
    float head_skip = skip(work.unit(0), 0);  // read a unit ahead
    if constexpr (MAPPED) pipeline.stage().loaded.await(0);
    else pipeline.await_full();
    find_scores();
    for (u32 number = 0;; pipeline.advance()) {
      const float next_skip = skip(work.unit(lesser(number + 1, work.units - 1)), 0);
      take_unit(pipeline.await_full(), work.unit(number), head_skip);
      head_skip = next_skip;
      if (++number == work.units) break;
      pipeline.stage().empty.arrive();
    }
    keep_upper(dscores, 0);
    shared().neighbour[0].tile().store(dscores);
    publish_tiles();
    pipeline.stage().empty.arrive();  // The last stage also hands over `dscores`.
  }
};
