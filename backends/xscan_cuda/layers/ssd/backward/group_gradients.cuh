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

  // Starts `sums += (weight * rows) @ state`.
  static DEVICE void add_product(Accumulator (&sums)[PANELS], Accumulator& rows, Pair weight,
                                 const Buffer (&state)[PANELS]) {
    each_pair([&](int k, int i) { rows.set(k, i, in_row(weight, i) * rows.get(k, i)); });
    Operand weighted = as_operand(rows);
    add_rounded(sums[0], 1, weighted, state[0].tile().transposed());
  }

  static DEVICE void add_product(Accumulator (&sums)[PANELS], Operand& rows, Pair weight,
                                 const Buffer (&state)[PANELS]) {
    each_pair([&](int k, int i) { Scale::by(both(in_row(weight, i))).apply(rows, k, i); });
    begin_products(sums, rows);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(sums[panel], rows, state[panel].tile().transposed(), true);
    commit_products();
  }

  DEVICE void take_unit(Stage& stage, Unit unit) {
    Accumulator readout;
    Numbers x, dy;
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(readout, Reverse::columns(shared().C[panel]), stage.state[panel].tile(), panel > 0);
    commit_products();
    Reverse::rows(stage.dy).load(dy);
    await_products(readout);
    store_row_sums(stage.partials.from_state, from_start(stage.steps) * row_dots(readout, dy));

    Forward::rows(stage.x).load(x);
    store_row_sums(stage.partials.overlap, row_dots(x, dy));
    add_product(dC, dy, from_start(stage.steps), stage.state);
    if constexpr (PARTS > 1) Forward::rows(stage.x).load(x);  // It did not fit beside that.
    add_product(dB, x, of_rows(stage.steps.step) * to_end(stage.steps), stage.adjoint);
    if constexpr (PARTS == 1) await_products(dB, dC, x, dy);

    if (SKIP_BY_ROW && pass.round.is_first()) {
      Forward::rows(stage.x).transposed().load(x);
      Reverse::rows(stage.dy).transposed().load(dy);
      float* const dD = pass.record(work.number, unit.head).gradients.dD + unit.first_row;
      store_row_sums(dD, row_dots(x, dy), unit.rows);
    }
  }

  template <class Layout, class T>
  DEVICE void write(const Array<T>& array, const Accumulator* sums, Buffer* staging) const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) staging[panel].set_result(sums[panel]);
    sync_threads(GROUP_BARRIER, WARPGROUP);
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
      write<Layouts::dB>(pass.dB, dB, shared().stages[0].adjoint);
      write<Layouts::dC>(pass.dC, dC, shared().stages[0].state);
    } else {
      write_split_sum(work.split, dB);
      write_split_sum(pass.splits + work.split, dC);
    }
  }
};
