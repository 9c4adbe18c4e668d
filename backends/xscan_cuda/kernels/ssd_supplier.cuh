// The supplier: gets each unit ready for the other teams, and records their notes on it.

// FORWARD says which checkpoint must pass the neighbour: the state, if that chunk comes first.
template <bool FORWARD> struct Supplier {
  typedef Direction<FORWARD> Passing;
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(team_warp());
  const Source<Layouts::x> x = Forward::row_source(pass, work.batch, work.chunk.start, 0, 0);
  const Source<Layouts::dy> dy = Reverse::row_source(pass, work.batch, work.chunk.start, 0, 0);
  const Source<typename Passing::RowLayout> neighbour =
      Passing::row_source(pass, work.batch, work.neighbour.start, 0, 0);

  // One warp alone reads a stage's old levels and asks for its new ones, so needs no barrier.
  static constexpr int RECORDER = 0, WEIGHER = 1;

  template <class Way> DEVICE void request_columns(Matrix (&panels)[PANELS], Chunk chunk) const {
    const auto source = Way::column_source(pass, work.batch, work.group, 0);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      source.copy_to(panels[panel], chunk, 0, panel * TILE, pass.columns_of(panel));
  }

  DEVICE void request(Turn turn) const {
    Stage& stage = turn.stage();
    const auto [head, first_row, rows] = work.unit(turn);
    x.copy_to(stage.x, {0, work.chunk.count}, head, first_row, rows);
    dy.copy_to(stage.dy, {0, work.chunk.count}, head, first_row, rows);
    neighbour.copy_to(stage.neighbour, {0, work.neighbour.count}, head, first_row, rows);
    const auto* saved = pass.checkpoint(work.number / 2, work.first_unit + turn.number, false);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      saved[panel].copy_to(stage.adjoint[panel]);
      saved[PANELS + panel].copy_to(stage.state[panel]);
    }
    if (warp == RECORDER) copy_struct(turn.notes().levels, pass.record(work.number, head).levels);
    if (warp == WEIGHER)
      copy_struct(turn.notes().neighbour, pass.record(work.number ^ 1, head).weights[FORWARD]);
  }

  // Takes a checkpoint past the neighbour, in place, and notes its dot product with the other.
  DEVICE void pass_neighbour(Stage& stage, Notes& notes) const {
    Factor<Half> gains, saved;
    Passing::find_gains(gains, stage.neighbour, notes.neighbour);
    const float decay = notes.neighbour.of_state;
    Pair through = {};
#pragma unroll 1
    for (int panel = 0; panel < PANELS; ++panel) {
      Matrix& moving = FORWARD ? stage.state[panel] : stage.adjoint[panel];
      Matrix& resting = FORWARD ? stage.adjoint[panel] : stage.state[panel];
      Sums sums;
      moving.tile().load(saved);
      each_pair([&](int k, int i) { sums.set(k, i, decay * saved.get(k, i)); });
      begin_products(sums, gains);
      multiply(sums, gains, Passing::columns(shared().neighbour[panel]).transposed(), true);
      commit_products();
      resting.tile().load(saved);
      await_products(sums, gains);
      __syncwarp();  // Each warp overwrites the rows that it has read.
      through = through + row_dots(store_rounded(moving, sums), saved);
    }
    const float sum = sum_over_lanes(total(through));
    if (lane_id() == 0) notes.through[warp] = sum;
  }

  // What crosses the first token is all that starts at S. From one token to the next, that gains
  // what starts at the token and loses what ends there.
  DEVICE void record(Notes& notes, Unit unit) const {
    const int t = 2 * lane_id();
    const Pair leaving = pair_at(notes.leaving, t), from_state = pair_at(notes.from_state, t);
    const Pair overlap = pair_at(notes.overlap, t);
    const Pair dstep = leaving + pair_at(shared().own_score, t) * overlap;
    Pair change = pair_at(notes.levels.step, t) * leaving - from_state;
    float through = 0;
#pragma unroll
    for (int other = 0; other < WARPS; ++other) {
      change = change - pair_at(notes.from_earlier[other], t);
      through += notes.through[other];
    }
    const float entering = bounded_exp2(notes.levels.level[TILE - 1]) * through +
                           sum_over_lanes(total(from_state));
    const float dD = sum_over_lanes(total(overlap));

    Findings& findings = pass.record(work.number, unit.head).findings;
    const bool adds = unit.first_row > 0 || !pass.is_first_round();
    pair_at(findings.dstep, t) = adds ? pair_at(findings.dstep, t) + dstep : dstep;
    pair_at(findings.change, t) = adds ? pair_at(findings.change, t) + change : change;
    if (lane_id() == 0) {
      findings.entering = adds ? findings.entering + entering : entering;
      if (!SKIP_BY_ROW && pass.is_first_round()) findings.dD[0] = adds ? findings.dD[0] + dD : dD;
    }
    __syncwarp();
  }

  // With three stages, one is being filled, one prepared and one used.
  DEVICE void run() const {
    constexpr int AHEAD = STAGES > 1;
    request_columns<Forward>(shared().B, work.chunk);
    request_columns<Reverse>(shared().C, work.chunk);
    request_columns<Passing>(shared().neighbour, work.neighbour);
#pragma unroll 1
    for (u32 next = 0; next < work.units + STAGES; ++next) {
      if (next >= STAGES) {
        const Turn old{next - STAGES};
        old.await_done();
        if (warp == RECORDER) record(old.notes(), work.unit(old));
      }
      if (next < work.units) request(Turn{next});
      commit_copies();
      if (next < AHEAD || next - AHEAD >= work.units) continue;
      const Turn turn{next - AHEAD};
      await_copies<AHEAD>();
      if (turn.number == 0) publish_tiles();
      sync_threads(SUPPLIER_BARRIER, TEAM);
      pass_neighbour(turn.stage(), turn.notes());
      publish_tiles();
      turn.notes().ready.arrive();
    }
  }
};
