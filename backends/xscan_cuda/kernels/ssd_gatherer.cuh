// The gatherer: the gradients that a group's units have in common.
//
//   dB = dscores @ C  + the sum over the units of step * to_end * (x @ G)
//   dC = dscores' @ B + the sum over the units of from_start * (dy @ S)

struct Gatherer {
  const Work& work;
  const Backward& pass = work.pass;
  Sums dB[PANELS], dC[PANELS];

  // Starts `total += (weight * rows) @ state`.
  static DEVICE void gather(Sums (&total)[PANELS], Factor<Half>& rows, Pair weight,
                            const Matrix (&state)[PANELS]) {
    each_pair([&](int k, int i) {
      rows.set(k, i, (i % 2 ? weight.second : weight.first) * rows.get(k, i));
    });
    begin_products(total, rows);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(total[panel], rows, state[panel].tile().transposed(), true);
    commit_products();
  }

  DEVICE void take_unit(Stage& stage, Notes& notes, Unit unit) {
    Decays& decays = notes.decays;
    Sums readout;
    Factor<Half> x, dy;
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(readout, Reverse::columns(shared().C[panel]), stage.state[panel].tile(), panel > 0);
    commit_products();
    Reverse::rows(stage.dy).load(dy);
    await_products(readout);
    note_rows(notes.from_state, of_rows(decays.from_start) * row_dots(readout, dy));

    Forward::rows(stage.x).load(x);
    if (GIVEN<Types::D> && !SKIP_BY_ROW) share_skip(row_dots(x, dy), unit);
    gather(dC, dy, of_rows(decays.from_start), stage.state);
    gather(dB, x, of_rows(decays.step) * of_rows(decays.to_end), stage.adjoint);
    await_products(dB, dC, x, dy);
    if constexpr (SKIP_BY_ROW) {
      Forward::rows(stage.x).transposed().load(x);
      Reverse::rows(stage.dy).transposed().load(dy);
      share_skip(row_dots(x, dy), unit);
    }
  }

  // Leaves this chunk's share of the gradient of D, which is the sum of x * dy.
  DEVICE void share_skip(Pair dots, Unit unit) const {
    const auto shares = [&](i64 element) {
      return pass.skip_shares + (2 * (element * pass.slots + work.slot) + work.is_second) * SKIP_SHARES;
    };
    if constexpr (SKIP_BY_ROW) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float sum = sum_over_row(i ? dots.second : dots.first);
        if (lane_id() % 4 == 0 && pair_row(i) < unit.rows)
          *shares(i64(unit.head) * HEAD_SIZE + unit.first_row + pair_row(i)) = sum;
      }
    } else {
      const float sum = sum_over_warp(dots.first + dots.second);
      if (lane_id() == 0) shares(unit.head)[unit.first_row / TILE * WARPS + team_warp()] = sum;
    }
  }

  // To an array that is laid out like dB.
  template <class T> DEVICE void write(T* array, const Sums (&total)[PANELS]) const {
    const i64 token = i64(work.batch) * pass.length + work.chunk.start + pair_row(0);
    T* const upper = array + (token * pass.groups + work.group) * STATE_SIZE + pass.first_column;
    T* const lower = upper + i64(8 * STATE_SIZE) * pass.groups;
    const int columns = STATE_SIZE % (PANELS * TILE) ? STATE_SIZE - pass.first_column : STATE_SIZE;
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      each_pair([&](int k, int i) {
        const int column = panel * TILE + pair_column(k, i);
        if (pair_row(i) >= work.chunk.count || column >= columns) return;
        T* const target = (i % 2 ? lower : upper) + column;
        const Pair pair = total[panel].get(k, i);
        if constexpr (STATE_SIZE % 2) {
          target[0] = cast<T>(pair.first);
          if (column + 1 < columns) target[1] = cast<T>(pair.second);
        } else if constexpr (SAME<T, float>) {
          pair_at(target, 0) = pair;
        } else {
          *reinterpret_cast<u32*>(target) = pack<T>(pair.first, pair.second);
        }
      });
  }

  DEVICE void run() {
    for (int turn = 0; turn < work.units; ++turn) {
      work.await_ready(turn);
      take_unit(work.stage(turn), work.notes(turn), work.unit(turn));
      arrive_as_warp(work.notes(turn).done);
    }
    sync_threads(HANDOVER_BARRIER, 2 * TEAM);
    const auto dscores = shared().neighbour[0].tile();
    begin_products(dB, dC);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      multiply(dB[panel], dscores, Reverse::columns(shared().C[panel]).transposed(), true);
      multiply(dC[panel], dscores.transposed(), Forward::columns(shared().B[panel]).transposed(), true);
    }
    commit_products();
    await_products(dB, dC);
    if (pass.splits == 1) {
      write(pass.dB.data, dB);
      write(pass.dC.data, dC);
    } else {
      write(pass.group_shares + work.split * pass.group_elements(), dB);
      write(pass.group_shares + (pass.splits + work.split) * pass.group_elements(), dC);
    }
  }
};
