// The producer: gets each unit ready for the other warpgroups, and records their partial sums.
#pragma once
#include "layers/ssd/backward/stage.cuh"

// FORWARD says which checkpoint must pass the neighbour: the state, if that chunk comes first.
template <bool FORWARD> struct Producer {
  typedef Direction<FORWARD> Passing;
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(warp_rank());
  const Forward::RowSource x = Forward::row_source(pass, work.batch, work.chunk.start, 0, 0);
  const Reverse::RowSource dy = Reverse::row_source(pass, work.batch, work.chunk.start, 0, 0);
  const typename Passing::RowSource neighbour =
      Passing::row_source(pass, work.batch, work.neighbour.start, 0, 0);

  // One warp alone reads a stage's old steps and asks for its new ones, so needs no barrier.
  static constexpr int RECORD_WARP = 0, WEIGHTS_WARP = 1;

  template <class Way> DEVICE void request_columns(Buffer (&panels)[PANELS], Chunk chunk) const {
    const auto source = Way::column_source(pass, work.batch, work.group, 0);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      source.at(chunk, 0, panel * TILE, pass.round.columns(panel)).copy_to(panels[panel]);
  }

  DEVICE void request(Stage& stage, u32 number) const {
    const auto [head, first_row, rows] = work.unit(number);
    x.at({0, work.chunk.count}, head, first_row, rows).copy_to(stage.x);
    dy.at({0, work.chunk.count}, head, first_row, rows).copy_to(stage.dy);
    neighbour.at({0, work.neighbour.count}, head, first_row, rows).copy_to(stage.neighbour);
    const auto* saved = pass.checkpoint(work.number / 2, work.first_unit + number, false);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      saved[panel].copy_to(stage.adjoint[panel]);
      saved[PANELS + panel].copy_to(stage.state[panel]);
    }
    if (warp == RECORD_WARP) copy_struct(stage.steps, pass.record(work.number, head).steps);
    if (warp == WEIGHTS_WARP)
      copy_struct(stage.weights, pass.record(work.number ^ 1, head).weights[FORWARD]);
  }

  // Asks L2 for a unit whose copies will be waited for, since there is no stage to spare.
  DEVICE void prepare(u32 number) const {
    const auto [head, first_row, rows] = work.unit(number);
    x.at({0, work.chunk.count}, head, first_row, rows).prepare_copy();
    dy.at({0, work.chunk.count}, head, first_row, rows).prepare_copy();
    const u8* saved = pass.checkpoint(work.number / 2, work.first_unit + number, false)->bytes;
    for (int at = 128 * thread_rank(); at < 2 * sizeof(Buffer[PANELS]); at += 128 * WARPGROUP)
      prefetch(saved + at);
  }

  // Returns the matrix as it was stored.
  template <int COUNT> static DEVICE auto store(TileBuffer<Half, COUNT>& matrix, Accumulator sums) {
    if constexpr (COUNT == 1) return matrix.tile().store(sums);
    else return matrix.tile().store(sums), sums;
  }

  // Takes a checkpoint past the neighbour, in place, and takes its dot product with the other.
  DEVICE void pass_neighbour(Stage& stage) const {
    Operand gains;
    Numbers saved;
    Passing::find_gains(gains, stage.neighbour, stage.weights);
    const float decay = stage.weights.of_state;
    Pair through = {};
#pragma unroll 1
    for (int panel = 0; panel < PANELS; ++panel) {
      Buffer& moving = FORWARD ? stage.state[panel] : stage.adjoint[panel];
      Buffer& resting = FORWARD ? stage.adjoint[panel] : stage.state[panel];
      Accumulator sums;
      moving.tile().load(saved);
      each_pair([&](int k, int i) { sums.set(k, i, decay * saved.get(k, i)); });
      begin_products(sums, gains);
      multiply(sums, gains, Passing::columns(shared().neighbour[panel]).transposed(), true);
      commit_products();
      if constexpr (PARTS == 1) resting.tile().load(saved);
      await_products(sums, gains);
      if constexpr (PARTS > 1) resting.tile().load(saved);  // There were no registers before.
      __syncwarp();  // Each warp overwrites the rows that it has read.
      through = through + row_dots(store(moving, sums), saved);
    }
    const float sum = sum_over_lanes(total(through));
    if (lane_id() == 0) stage.partials.through[warp] = sum;
  }

  // What crosses the first token is all that starts at S. From one token to the next, that gains
  // what starts at the token and loses what ends there.
  DEVICE void record(Stage& stage, Unit unit) const {
    Partials& partials = stage.partials;
    const int t = 2 * lane_id();
    const Pair leaving = pair_at(partials.leaving, t), from_state = pair_at(partials.from_state, t);
    const Pair overlap = pair_at(partials.overlap, t);
    const Pair dstep = leaving + pair_at(shared().own_score, t) * overlap;
    Pair change = pair_at(stage.steps.step, t) * leaving - from_state;
    float through = 0;
#pragma unroll
    for (int other = 0; other < WARPS; ++other) {
      change = change - pair_at(partials.from_earlier[other], t);
      through += partials.through[other];
    }
    const float entering = bounded_exp2(stage.steps.cumsum[0][TILE - 1]) * through +
                           sum_over_lanes(total(from_state));
    const float dD = sum_over_lanes(total(overlap));

    TokenGradients& gradients = pass.record(work.number, unit.head).gradients;
    const bool adds = unit.first_row > 0 || !pass.round.is_first();
    pair_at(gradients.dstep, t) = adds ? pair_at(gradients.dstep, t) + dstep : dstep;
    pair_at(gradients.change, t) = adds ? pair_at(gradients.change, t) + change : change;
    if (lane_id() == 0) {
      gradients.entering = adds ? gradients.entering + entering : entering;
      if (!SKIP_BY_ROW && pass.round.is_first()) gradients.dD[0] = adds ? gradients.dD[0] + dD : dD;
    }
    __syncwarp();
  }

  // With three stages, one is being filled, one prepared and one used.
  DEVICE void run() const {
    constexpr int STAGES = Policy::STAGES, AHEAD = STAGES > 1;
    request_columns<Forward>(shared().B, work.chunk);
    request_columns<Reverse>(shared().C, work.chunk);
    request_columns<Passing>(shared().neighbour, work.neighbour);
    Stages filling, preparing;
#pragma unroll 1
    for (u32 next = 0; next < work.units + STAGES; ++next, filling.advance()) {
      Stage& stage = filling.await_empty();
      if (next >= STAGES && warp == RECORD_WARP) record(stage, work.unit(next - STAGES));
      if (next < work.units) request(stage, next);
      commit_copies();
      if (next - AHEAD >= work.units) continue;
      await_copies<AHEAD>();
      if (next == AHEAD) publish_tiles();
      sync_threads(PRODUCER_BARRIER, WARPGROUP);
      pass_neighbour(preparing.stage());
      publish_tiles();
      preparing.stage().full.arrive();
      preparing.advance();
      if (!AHEAD && next + 1 < work.units) prepare(next + 1);
    }
  }
};
