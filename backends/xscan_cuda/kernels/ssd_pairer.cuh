// The pairer: the terms that lead from a token s to a later token t of the same chunk. With
// fade[s][t] the decay between them, and a row for each s throughout,
//
//   mixing  = (B @ C') * fade
//   dx      = step * (mixing @ dy + to_end * (B @ G')) + (step * (B . C) + D) * dy
//   dscores = the sum over the units of step * (x @ dy') * fade       the gradient of B @ C'
//
// Masks cost nothing per unit: `scores` is zero unless s < t, and `dscores` is masked in the end.

struct Pairer {
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(team_warp());
  Sums scores, dscores;

  // This thread's parts of the sums that go into `Notes`.
  struct Terms {
    Pair leaving[2];                 // by row
    Pair from_earlier[2 * SLICES];   // by column
  };

  // Zeroes what lies left of the diagonal that is `shift` columns to the right of the main one.
  static DEVICE void keep_upper(Sums& sums, int shift) {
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
  DEVICE void pair_up(int k, const Sums& products, Levels& levels, Factor<Half>& mixing,
                      Terms& terms) {
    const Pair own_level = of_rows(levels.level), step = of_rows(levels.step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Where t < s the gap is positive. Its power must stay finite for a score of zero to mask it.
      const Pair gap = pair_at(levels.level, pair_column(k, i)) - both(in_row(own_level, i));
      const Pair fade = bounded_exp2(gap);
      const Pair mixed = scores.get(k, i) * fade, stepped = in_row(step, i) * products.get(k, i);
      mixing.word[0][k][i] = pack_saturated<Half>(mixed.first, mixed.second);
      dscores.set(k, i, dscores.get(k, i) + stepped * fade);
      terms.leaving[i % 2] = terms.leaving[i % 2] + mixed * products.get(k, i);
      terms.from_earlier[2 * k + i / 2] = terms.from_earlier[2 * k + i / 2] + mixed * stepped;
    }
  }

  // Sums the columns over this warp's rows. Each exchange halves what a lane holds.
  static DEVICE void note_columns(float (&note)[TILE], Pair (&parts)[2 * SLICES]) {
#pragma unroll
    for (int kept = SLICES; kept > 0; kept /= 2) {
      const bool upper = lane_id() & 4 * kept;
#pragma unroll
      for (int i = 0; i < SLICES; ++i) {
        if (i >= kept) continue;
        const Pair low = parts[i], high = parts[i + kept], given = upper ? low : high;
        parts[i] = (upper ? high : low) + Pair{__shfl_xor_sync(ALL_LANES, given.first, 4 * kept),
                                               __shfl_xor_sync(ALL_LANES, given.second, 4 * kept)};
      }
    }
    pair_at(note, 2 * lane_id()) = parts[0];
  }

  DEVICE void write_dx(Matrix& matrix, const Sums& dx, Unit unit) const {
    store_rounded(matrix, dx);
    sync_threads(PAIRER_BARRIER, TEAM);
    Window<Half, Layouts::dx> window(pass.dx, work.batch, work.chunk, 0, 0, unit.rows);
    window.first += i64(unit.head) * HEAD_SIZE + unit.first_row;
    copy_out(window, matrix, !pass.is_first_round());
  }

  DEVICE float skip(Unit unit, int row) const {
    if (!pass.is_first_round() || (SKIP_BY_ROW && row >= unit.rows)) return 0;
    return pass.D.get<float>(unit.head, SKIP_BY_ROW ? unit.first_row + row : 0);
  }

  DEVICE void take_unit(Stage& stage, Notes& notes, Unit unit) {
    const auto dy = Reverse::rows(stage.dy);
    const float head_skip = skip(unit, 0);
    Sums products, dx;
    begin_products();
    multiply(products, Forward::rows(stage.x), dy, false);
    commit_products();
    await_products(products);
    Factor<Half> mixing = {}, rows;
    Terms terms = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k)
      if (k >= warp) pair_up(k, products, notes.levels, mixing, terms);

    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(dx, Forward::columns(shared().B[panel]), stage.adjoint[panel].tile(), panel > 0);
    commit_products();
    note_columns(notes.from_earlier[team_warp()], terms.from_earlier);
    Forward::rows(stage.x).load(rows);
    const Pair fade = to_end(notes.levels), step = of_rows(notes.levels.step);
    await_products(dx);
    each_pair([&](int k, int i) { dx.set(k, i, in_row(fade, i) * dx.get(k, i)); });
    const Pair to_adjoint = row_dots(dx, rows);

    begin_products(dx, mixing);
    multiply(dx, mixing, dy.transposed(), true);
    commit_products();
    const auto [upper, lower] = terms.leaving;
    note_rows(notes.leaving, to_adjoint + Pair{total(upper), total(lower)});
    dy.load(rows);
    const Pair own = step * of_rows(shared().own_score);
    await_products(dx, mixing);
    each_pair([&](int k, int i) {
      const int row = pair_column(k, i);
      const Pair D = SKIP_BY_ROW ? Pair{skip(unit, row), skip(unit, row + 1)} : both(head_skip);
      dx.set(k, i, in_row(step, i) * dx.get(k, i) + (both(in_row(own, i)) + D) * rows.get(k, i));
    });
    write_dx(stage.neighbour, dx, unit);
  }

  DEVICE void run() {
    Turn{0}.await_ready();
    find_scores();
    for (u32 number = 0; number < work.units; ++number) {
      const Turn turn{number};
      turn.await_ready();
      take_unit(turn.stage(), turn.notes(), work.unit(turn));
      if (number + 1 < work.units) turn.notes().done.arrive();
    }
    keep_upper(dscores, 0);
    store_rounded(shared().neighbour[0], dscores);
    publish_tiles();
    Turn{work.units - 1}.notes().done.arrive();  // The last turn also hands over `dscores`.
  }
};
