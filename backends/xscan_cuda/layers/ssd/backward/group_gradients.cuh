// The gradients that a group's units have in common.
//
//   dB = dscores @ C  + the sum over the units of (step * to_end * x) @ G
//   dC = dscores' @ B + the sum over the units of (from_start * dy) @ S
#pragma once
#include "layers/ssd/backward/stage.cuh"

struct GroupGradients {
  const Work& work;
  const Backward& pass = work.pass;
  Accumulator dB[PANELS], dC[PANELS];
  Numbers B, C;  // if PRODUCTS_APART

  // sums += weight * (rows @ matrix). Returns `row_dots` of that product with `columns`.
  template <class Rows>
  static DEVICE Pair add_apart(Accumulator& sums, Rows rows, Pair weight, const Buffer& matrix,
                               const Numbers& columns) {
    Accumulator product;
    begin_products();
    multiply(product, rows, matrix.tile().transposed(), false);
    commit_products();
    await_products(product);
    each_pair([&](int k, int i) {
      sums.set(k, i, sums.get(k, i) + in_row(weight, i) * product.get(k, i));
    });
    return row_dots(product, columns);
  }

  DEVICE void add_apart(Stage& stage) {
    const Pair reach = from_start(stage.steps), fade = to_end(stage.steps);
    const Pair weight = of_rows(stage.steps.step) * fade;
    const Pair read = add_apart(dC[0], Reverse::rows(stage.dy), reach, stage.state[0], C);
    const Pair written = add_apart(dB[0], Forward::rows(stage.x), weight, stage.adjoint[0], B);
    store_row_sums(stage.partials.from_state, reach * read);
    store_row_sums(stage.partials.to_adjoint, fade * written);
  }

  // Starts `sums += (weight * rows) @ matrix`.
  static DEVICE void begin_adding(Accumulator (&sums)[PANELS], Operand& rows, Pair weight,
                                  const Buffer (&matrix)[PANELS]) {
    each_pair([&](int k, int i) { Scale::by(both(in_row(weight, i))).apply(rows, k, i); });
    begin_products(sums, rows);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(sums[panel], rows, matrix[panel].tile().transposed(), true);
    commit_products();
  }

  DEVICE void add_in_place(Stage& stage) {
    Accumulator readout;
    Operand x, dy;
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(readout, Reverse::columns(shared().C[panel]), stage.state[panel].tile(), panel > 0);
    commit_products();
    Reverse::rows(stage.dy).load(dy);
    await_products(readout);
    store_row_sums(stage.partials.from_state, from_start(stage.steps) * row_dots(readout, dy));
    begin_adding(dC, dy, from_start(stage.steps), stage.state);
    Forward::rows(stage.x).load(x);
    begin_adding(dB, x, of_rows(stage.steps.step) * to_end(stage.steps), stage.adjoint);
    await_products(dB, dC, x, dy);
  }

  DEVICE void take_unit(Stage& stage, Unit unit) {
    if constexpr (PRODUCTS_APART) add_apart(stage);
    else add_in_place(stage);
    if (SKIP_BY_ROW && pass.round.is_first()) {
      Numbers x, dy;
      Forward::rows(stage.x).transposed().load(x);
      Reverse::rows(stage.dy).transposed().load(dy);
      float* const dD = pass.record(work.number, unit.head).sums + OF_D + unit.first_row;
      store_row_sums(dD, row_dots(x, dy), unit.rows);
    }
  }

  template <class Layout, class T>
  DEVICE void write(const Array<T>& array, Buffer* staging) const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      GlobalTile<T, Layout, PARTS> tile(array, work.batch, work.chunk, work.group,
                                        pass.round.column(panel), pass.round.columns(panel));
      tile.copy_from(staging[panel], false);
    }
  }

  DEVICE void write_split_sum(int number, const Accumulator (&sums)[PANELS]) const {
    const i64 token = (i64(number) * pass.batch + work.batch) * pass.length + work.chunk.start;
    float* const first = pass.split_sums + (token * pass.groups + work.group) * STATE_SIZE;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      each_pair([&](int k, int i) {
        const int spare = pass.round.columns(panel) - pair_column(k, i);
        if (pair_row(i) >= work.chunk.count || spare <= 0) return;
        float* const row = first + i64(pair_row(i)) * pass.groups * STATE_SIZE;
        const int column = pass.round.column(panel) + pair_column(k, i);
        const Pair pair = sums[panel].get(k, i);
        if constexpr (STATE_SIZE % 2 == 0) {
          pair_at(row, column) = pair;
        } else {
          row[column] = pair.first;
          if (spare > 1) row[column + 1] = pair.second;
        }
      });
  }

  DEVICE void run() {
    Stages pipeline;
    if constexpr (PRODUCTS_APART) {
      pipeline.await_full();
      Forward::columns(shared().B[0]).load(B);
      Reverse::columns(shared().C[0]).load(C);
    }
    for (u32 number = 0;; pipeline.advance()) {
      take_unit(pipeline.await_full(), work.unit(number));
      pipeline.stage().empty.arrive();
      if (++number == work.units) break;
    }
    pipeline.stage().empty.await(pipeline.phase);
    const auto dscores = shared().neighbour[0].tile();
    begin_products(dB, dC);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      const auto B = Forward::columns(shared().B[panel]).transposed();
      const auto C = Reverse::columns(shared().C[panel]).transposed();
      multiply(dB[panel], dscores, C, true);
      multiply(dC[panel], dscores.transposed(), B, true);
    }
    commit_products();
    await_products(dB, dC);
    if (pass.splits == 1) {
      Stage& spare = shared().stages[0];
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel)
        spare.adjoint[panel].set_result(dB[panel]), spare.state[panel].set_result(dC[panel]);
      sync_threads(GROUP_BARRIER, WARPGROUP);
      write<Layouts::dB>(pass.layer.dB, spare.adjoint);
      write<Layouts::dC>(pass.layer.dC, spare.state);
    } else {
      write_split_sum(work.split, dB);
      write_split_sum(pass.splits + work.split, dC);
    }
  }
};
