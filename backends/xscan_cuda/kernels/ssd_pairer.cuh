// The pairer: the terms that lead from a token s to a token t >= s of the same chunk. With
// fade[s][t] the decay between them, and rows for s throughout,
//
//   mixing  = (B @ C') * fade
//   dx      = step * (mixing @ dy + to_end * (B @ G')) + D * dy
//   dscores = the sum over the units of (x @ dy') * fade * step      the gradient of B @ C'

struct Pairer {
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(team_warp());
  Sums scores, dscores;

  // This thread's parts of the sums that go into `Notes`.
  struct Terms {
    float to_later[2], to_itself[2];
    float from_earlier[4 * SLICES];  // in the order of their columns
  };

  // Columns 16 * k onwards of this warp's rows, given x @ dy'.
  template <bool DIAGONAL>
  DEVICE void pair_up(int k, const Sums& products, Decays& decays, Factor<Half>& mixing,
                      Terms& terms) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (DIAGONAL && i == 1) continue;  // wholly below the diagonal
      const int s = pair_row(i), t = pair_column(k, i);
      const bool straddles = DIAGONAL && i != 2;
      Pair fade = fast_exp2((pair_at(decays.level, t) - both(decays.level[s])) +
                            (pair_at(decays.level_rest, t) - both(decays.level_rest[s])));
      if (straddles) fade = {s <= t ? fade.first : 0, s <= t + 1 ? fade.second : 0};
      const Pair faded = products.get(k, i) * fade;
      mixing.set(k, i, scores.get(k, i) * fade);
      dscores.set(k, i, dscores.get(k, i) + decays.step[s] * faded);
      Pair term = faded * scores.get(k, i);
      if (straddles) {
        terms.to_itself[i % 2] = s == t ? term.first : s == t + 1 ? term.second : 0;
        term = {s < t ? term.first : 0, s <= t ? term.second : 0};
      }
      terms.to_later[i % 2] += term.first + term.second;
      terms.from_earlier[4 * k + i / 2 * 2] += decays.step[s] * term.first;
      terms.from_earlier[4 * k + i / 2 * 2 + 1] += decays.step[s] * term.second;
    }
  }

  // Sums the columns over this warp's rows. Each exchange halves what a lane holds.
  DEVICE void note_columns(float (&note)[TILE], float (&parts)[4 * SLICES]) const {
#pragma unroll
    for (int distance = WARP / 2; distance >= 4; distance /= 2) {
      const bool upper = lane_id() & distance;
#pragma unroll
      for (int i = 0; i < 2 * SLICES; ++i) {
        if (i >= distance / 2) continue;
        const float low = parts[i], high = parts[i + distance / 2];
        parts[i] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
      }
    }
    pair_at(note, 2 * lane_id()) = {parts[0], parts[1]};
  }

  DEVICE void write_dx(Matrix& matrix, const Sums& dx, Unit unit) const {
    store_rounded(matrix, dx);
    sync_threads(PAIRER_BARRIER, TEAM);
    Window<Half, Layouts::dx> window(pass.dx, work.batch, work.chunk, unit.head, unit.first_row,
                                     unit.rows);
    const bool adds = STATE_SIZE > PANELS * TILE && pass.first_column > 0;
    if (adds) window.fetch();
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      Piece<Half> piece = shared_at<Piece<Half>>(piece_address(matrix, 0, j));
      if (adds) {
        const Piece<Half> before = window.fetched(j);
#pragma unroll
        for (int i = 0; i < PIECE; ++i)
          piece.item[i] = cast<Half>(cast<float>(piece.item[i]) + cast<float>(before.item[i]));
      }
      window.write(j, piece);
    }
  }

  DEVICE float skip(Unit unit, int row) const {
    if (pass.first_column > 0 || (SKIP_BY_ROW && row >= unit.rows)) return 0;
    return pass.D.get<float>(unit.head, SKIP_BY_ROW ? unit.first_row + row : 0);
  }

  DEVICE void take_unit(Stage& stage, Notes& notes, Unit unit) {
    Decays& decays = notes.decays;
    const auto dy = Reverse::rows(stage.dy);
    const float head_skip = skip(unit, 0);
    Sums products, dx;
    begin_products();
    multiply(products, Forward::rows(stage.x), dy, false);
    commit_products();
    await_products(products);

    Factor<Half> mixing = {};
    Terms terms = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      if (k > warp) pair_up<false>(k, products, decays, mixing, terms);
      else if (k == warp) pair_up<true>(k, products, decays, mixing, terms);
    }

    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(dx, Forward::columns(shared().B[panel]), stage.adjoint[panel].tile(), panel > 0);
    commit_products();
    note_rows(notes.to_later, {terms.to_later[0], terms.to_later[1]});
    note_rows(notes.to_itself, {terms.to_itself[0], terms.to_itself[1]});
    note_columns(notes.from_earlier[warp], terms.from_earlier);
    Factor<Half> x;
    Forward::rows(stage.x).load(x);
    await_products(dx);

    each_pair([&](int k, int i) { dx.set(k, i, decays.to_end[pair_row(i)] * dx.get(k, i)); });
    const Pair to_adjoint = row_dots(dx, x);
    begin_products(dx, mixing);
    multiply(dx, mixing, dy.transposed(), true);
    commit_products();
    note_rows(notes.to_adjoint, to_adjoint);
    Factor<Half> skipped;
    if constexpr (GIVEN<Types::D>) dy.load(skipped);
    await_products(dx, mixing);
    each_pair([&](int k, int i) {
      Pair pair = decays.step[pair_row(i)] * dx.get(k, i);
      const int row = pair_column(k, i);
      const Pair D = SKIP_BY_ROW ? Pair{skip(unit, row), skip(unit, row + 1)} : both(head_skip);
      dx.set(k, i, GIVEN<Types::D> ? pair + D * skipped.get(k, i) : pair);
    });
    write_dx(stage.neighbour, dx, unit);
  }

  DEVICE void run() {
    work.await_ready(0);
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(scores, Forward::columns(shared().B[panel]), Reverse::columns(shared().C[panel]),
               panel > 0);
    commit_products();
    await_products(scores);
    for (int turn = 0; turn < work.units; ++turn) {
      work.await_ready(turn);
      take_unit(work.stage(turn), work.notes(turn), work.unit(turn));
      arrive_as_warp(work.notes(turn).done);
    }
    store_rounded(shared().neighbour[0], dscores);
    publish_tiles();
    sync_threads(HANDOVER_BARRIER, 2 * TEAM);
  }
};
