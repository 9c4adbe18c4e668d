// The gatherer: the gradients that a group's units have in common.
//
//   dB = dscores @ C  + the sum over the units of (step * to_end * x) @ G
//   dC = dscores' @ B + the sum over the units of (from_start * dy) @ S

struct Gatherer {
  const Work& work;
  const Backward& pass = work.pass;
  Sums dB[PANELS], dC[PANELS];

  // Starts `sums += (weight * rows) @ state`.
  static DEVICE void gather(Sums (&sums)[PANELS], Factor<Half>& rows, Pair weight,
                            const Matrix (&state)[PANELS]) {
    each_pair([&](int k, int i) {
      u32& word = rows.word[0][k][i];
      word = Scale<Half>::by(both(in_row(weight, i)))(word);
    });
    begin_products(sums, rows);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(sums[panel], rows, state[panel].tile().transposed(), true);
    commit_products();
  }

  DEVICE void take_unit(Stage& stage, Notes& notes, Unit unit) {
    Sums readout;
    Factor<Half> x, dy;
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(readout, Reverse::columns(shared().C[panel]), stage.state[panel].tile(), panel > 0);
    commit_products();
    Reverse::rows(stage.dy).load(dy);
    await_products(readout);
    note_rows(notes.from_state, from_start(notes.levels) * row_dots(readout, dy));

    Forward::rows(stage.x).load(x);
    note_rows(notes.overlap, row_dots(x, dy));
    gather(dC, dy, from_start(notes.levels), stage.state);
    gather(dB, x, of_rows(notes.levels.step) * to_end(notes.levels), stage.adjoint);
    await_products(dB, dC, x, dy);

    if (SKIP_BY_ROW && pass.is_first_round()) {
      Forward::rows(stage.x).transposed().load(x);
      Reverse::rows(stage.dy).transposed().load(dy);
      float* const dD = pass.record(work.number, unit.head).findings.dD + unit.first_row;
      note_rows(dD, row_dots(x, dy), unit.rows);
    }
  }

  DEVICE void write(const Array<Half>& array, const Sums (&sums)[PANELS],
                    Matrix (&staging)[PANELS]) const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) store_rounded(staging[panel], sums[panel]);
    sync_threads(GATHERER_BARRIER, TEAM);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      Window<Half, Layouts::dB> window(array, work.batch, work.chunk, work.group,
                                       pass.column_of(panel), pass.columns_of(panel));
      copy_out(window, staging[panel], false);
    }
  }

  DEVICE void write_share(int number, const Sums (&sums)[PANELS]) const {
    const i64 token = (i64(number) * pass.batch + work.batch) * pass.length + work.chunk.start;
    float* const first = pass.shares + (token * pass.groups + work.group) * STATE_SIZE;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      each_pair([&](int k, int i) {
        const int spare = pass.columns_of(panel) - pair_column(k, i);
        if (pair_row(i) >= work.chunk.count || spare <= 0) return;
        float* const row = first + i64(pair_row(i)) * pass.groups * STATE_SIZE;
        const int column = pass.column_of(panel) + pair_column(k, i);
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
    for (u32 number = 0; number < work.units; ++number) {
      const Turn turn{number};
      turn.await_ready();
      take_unit(turn.stage(), turn.notes(), work.unit(turn));
      turn.notes().done.arrive();
    }
    Turn{work.units - 1}.await_done();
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
      write(pass.dB, dB, shared().stages[0].adjoint);
      write(pass.dC, dC, shared().stages[0].state);
    } else {
      write_share(work.split, dB);
      write_share(pass.splits + work.split, dC);
    }
  }
};
