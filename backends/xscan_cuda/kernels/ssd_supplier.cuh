// The supplier: gets each unit ready for the other teams, and finishes its per-token gradients.

// FORWARD says which checkpoint must pass the neighbour: the state, if that chunk comes first.
template <bool FORWARD> struct Supplier {
  typedef Direction<FORWARD> Passing;
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(team_warp());

  // Three of the warps each have a job of their own.
  enum Job { OWN_DECAYS, NEIGHBOURS_WEIGHTS, FINISHING };

  DEVICE void request_shared() const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      Forward::copy_columns(shared().B[panel], pass, work.batch, work.chunk, work.group, panel);
      Reverse::copy_columns(shared().C[panel], pass, work.batch, work.chunk, work.group, panel);
      Passing::copy_columns(shared().neighbour[panel], pass, work.batch, work.neighbour, work.group,
                            panel);
    }
  }

  DEVICE void request(int turn) const {
    Stage& stage = work.stage(turn);
    const Unit unit = work.unit(turn);
    Forward::copy_rows(stage.x, pass, work.batch, work.chunk, unit);
    Reverse::copy_rows(stage.dy, pass, work.batch, work.chunk, unit);
    Passing::copy_rows(stage.neighbour, pass, work.batch, work.neighbour, unit);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      pass.checkpoint(work.slot, work.first_unit + turn, true)[panel].copy_to(stage.state[panel]);
      pass.checkpoint(work.slot, work.first_unit + turn, false)[panel].copy_to(stage.adjoint[panel]);
    }
  }

  DEVICE Tokens fetch(int turn) const {
    if (warp >= FINISHING || turn >= work.units) return {};
    const Chunk chunk = warp == OWN_DECAYS ? work.chunk : work.neighbour;
    return pass.tokens(work.batch, chunk, work.unit(turn).head);
  }

  DEVICE void weigh(Notes& notes, Tokens tokens) const {
    if (warp == OWN_DECAYS) {
      LaneDecays decays = decays_of(both(1), tokens.log_decay);
      decays.step = tokens.step;
      decays.store(notes.decays);
    } else if (warp == NEIGHBOURS_WEIGHTS) {
      Passing::weigh(notes.neighbour, tokens);
    }
  }

  // Takes a checkpoint past the neighbour, in place, and notes its dot product with the other.
  DEVICE void pass_neighbour(Stage& stage, Notes& notes) const {
    Factor<Half> shares, saved;
    Passing::find_shares(shares, stage.neighbour, notes.neighbour);
    Pair through = {};
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      Matrix& moving = FORWARD ? stage.state[panel] : stage.adjoint[panel];
      Matrix& resting = FORWARD ? stage.adjoint[panel] : stage.state[panel];
      Sums sums;
      moving.tile().load(saved);
      each_pair([&](int k, int i) { sums.set(k, i, notes.neighbour.of_state * saved.get(k, i)); });
      begin_products(sums, shares);
      multiply(sums, shares, Passing::columns(shared().neighbour[panel]).transposed(), true);
      commit_products();
      resting.tile().load(saved);
      await_products(sums, shares);
      store_rounded(moving, sums);
      through = through + row_dots(sums, saved);
    }
    const float sum = sum_over_warp(through.first + through.second);
    if (lane_id() == 0) notes.through[warp] = sum;
  }

  // What crosses the first token is all that starts at S. From one token to the next, that gains
  // what starts at the token and loses what ends there.
  DEVICE void finish(int turn) const {
    work.await_done(turn);
    if (warp != FINISHING) return;
    Notes& notes = work.notes(turn);
    Decays& decays = notes.decays;
    const int t = 2 * lane_id();
    const Pair starting = pair_at(notes.to_later, t) + pair_at(notes.to_adjoint, t);
    const Pair from_state = pair_at(notes.from_state, t);
    Pair change = pair_at(decays.step, t) * starting - from_state;
    float crossing = sum_over_warp(from_state.first + from_state.second);
#pragma unroll
    for (int other = 0; other < WARPS; ++other) {
      change = change - pair_at(notes.from_earlier[other], t);
      crossing += decays.from_start[TILE - 1] * notes.through[other];
    }
    float running = change.first + change.second;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
      const float earlier = __shfl_up_sync(ALL_LANES, running, distance);
      if (lane_id() >= distance) running += earlier;
    }
    running = __shfl_up_sync(ALL_LANES, running, 1);
    if (lane_id() > 0) crossing += running;

    const Pair dstep = starting + pair_at(notes.to_itself, t);
    write(turn, t, dstep.first, crossing);
    write(turn, t + 1, dstep.second, crossing + change.first);
  }

  DEVICE void write(int turn, int t, float dstep, float dlog_decay) const {
    if (t >= work.chunk.count) return;
    // Nothing crosses a decay of zero, so what the running sum has left there is rounding.
    const float* level = work.notes(turn).decays.level;
    if (fast_exp2(level[t] - (t ? level[t - 1] : 0)) == 0) dlog_decay = 0;
    const Unit unit = work.unit(turn);
    const bool adds = unit.first_row > 0 || pass.first_column > 0;
    const auto put = [&](const Array<float>& array, float value) {
      float& target = *array.at(work.batch, work.chunk.start + t, unit.head);
      target = adds ? target + value : value;
    };
    put(pass.dstep, dstep);
    put(pass.dlog_decay, dlog_decay);
  }

  // With three stages, one is being filled, one prepared and one used.
  DEVICE void run() const {
    constexpr int AHEAD = STAGES > 1;
    Tokens tokens = fetch(0);
    request_shared();
#pragma unroll 1
    for (int next = 0; next < work.units + STAGES; ++next) {
      if (next >= STAGES) finish(next - STAGES);
      if (next < work.units) request(next);
      commit_copies();
      const int turn = next - AHEAD;
      if (turn < 0 || turn >= work.units) continue;
      if constexpr (!AHEAD) sync_threads(SUPPLIER_BARRIER, TEAM);
      weigh(work.notes(turn), tokens);
      await_copies<AHEAD>();
      publish_tiles();
      tokens = fetch(turn + 1);
      sync_threads(SUPPLIER_BARRIER, TEAM);
      pass_neighbour(work.stage(turn), work.notes(turn));
      publish_tiles();
      arrive_as_warp(work.notes(turn).ready);
    }
  }
};
