// Scans the state forward and the adjoint back, and saves them at every interval: see walk.cuh.
#include "layers/ssd/backward/walk.cuh"

#if MAPPED
#include "layers/ssd/backward/engine_copies.cuh"

// Run by one further warp.
template <bool FORWARD> DEVICE void produce(const Walk<FORWARD>& walk, Stages& pipeline) {
  const Backward& pass = walk.pass;
  for (int turn = 0; turn < walk.turns; ++turn, pipeline.advance()) {
    Stage& stage = pipeline.await_empty();
    if (!is_elected()) continue;
    const int batch = walk.sequence.batch;
#pragma unroll
    for (int own = 0; own < Policy::UNITS; ++own) {
      const Unit unit = unit_of(walk.unit_number(own));
      const Place place{batch, walk.chunk(turn), unit.head, unit.first_row};
      row_map<FORWARD>(pass).load(stage.rows[own], place, stage.full);
      load_struct(stage.weights[own], walk.weights(turn, unit), stage.full);
    }
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel) {
      const int column = pass.round.column(walk.first_panel + panel);
      const Place place{batch, walk.chunk(turn), walk.group, column};
      column_map<FORWARD>(pass).load(stage.columns[panel], place, stage.full);
    }
    stage.full.arrive();
  }
}

DEVICE void await_saves() {
  if (is_elected()) await_committed_stores();
  __syncwarp();
}

template <bool FORWARD> struct Copies {
  const Walk<FORWARD>& walk;
  const Unit unit;
  const int own, warp = uniform(warp_rank());

  DEVICE void start() const {}
  DEVICE Stage& await(const Stages& pipeline, int) const { return pipeline.await_full(); }
  DEVICE void look_ahead(int) const {}
  DEVICE void release(Stage& stage) const { stage.empty.arrive(); }

  // Each warp saves its own rows.
  DEVICE void save(const Accumulator (&state)[Policy::PANELS], int interval) const {
    Buffer(&staging)[Policy::PANELS] = shared().staging[own];
    await_saves();
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel) staging[panel].tile().store(state[panel]);
    publish_tiles();
    __syncwarp();
    if (!is_elected()) return;
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel) {
      const Place place = checkpoint(interval, FORWARD, unit, walk.first_panel + panel, 16 * warp);
      walk.pass.saving.store(staging[panel].bytes[16 * warp * TILE_ROW_BYTES], place);
    }
    commit_stores();
  }
};

#else
#include "layers/ssd/backward/thread_copies.cuh"

// A block is one warpgroup, which makes its own copies.
template <bool FORWARD> struct Copies {
  static constexpr int STAGES = Policy::STAGES;
  const Walk<FORWARD>& walk;
  const Unit unit;
  const int own;
  const Backward& pass = walk.pass;
  const RowSource<FORWARD> rows =
      row_source<FORWARD>(pass, FORWARD, walk.sequence.batch, 0, unit.head, unit.first_row);
  const ColumnSource<FORWARD> columns =
      column_source<FORWARD>(pass, FORWARD, walk.sequence.batch, walk.group, walk.first_panel);

  DEVICE void request(int turn) const {
    if (turn < walk.turns) {
      Stage& stage = shared().stages[u32(turn) % STAGES];
      if (warp_rank() == 0) copy_struct(stage.weights[0], walk.weights(turn, unit));
      rows.at(walk.chunk(turn), 0, 0, unit.rows).copy_to(stage.rows[0]);
#pragma unroll
      for (int panel = 0; panel < Policy::PANELS; ++panel) {
        const int count = pass.round.columns(walk.first_panel + panel);
        columns.at(walk.chunk(turn), 0, panel * TILE, count).copy_to(stage.columns[panel]);
      }
    }
    commit_copies();
  }

  DEVICE void start() const {
#pragma unroll 1
    for (int turn = 0; turn < STAGES - 1; ++turn) request(turn);
  }

  DEVICE Stage& await(const Stages& pipeline, int turn) const {
    if constexpr (STAGES == 1) {  // Other blocks hide the wait.
      __syncthreads();
      request(turn);
      if (turn + 1 < walk.turns) rows.at(walk.chunk(turn + 1), 0, 0, unit.rows).prepare_copy();
    }
    await_copies<(STAGES > 2 ? STAGES - 2 : 0)>();
    publish_tiles();
    __syncthreads();
    return pipeline.stage();
  }

  DEVICE void look_ahead(int turn) const { request(turn + STAGES - 1); }
  DEVICE void release(Stage&) const {}

  DEVICE void save(const Accumulator (&state)[Policy::PANELS], int interval) const {
    Checkpoint* panels = checkpoint(pass, interval, walk.unit_number(own), FORWARD);
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel)
      panels[walk.first_panel + panel].store(state[panel], shared().staging[0][0]);
  }
};
#endif

template <bool FORWARD> struct StateScan {
  typedef Direction<FORWARD> Way;
  const Walk<FORWARD>& walk;
  const Copies<FORWARD>& copies;
  const Layer& layer = walk.pass.layer;
  const Unit unit = copies.unit;
  const bool spare = walk.is_spare(copies.own);
  Accumulator state[Policy::PANELS];

  // Calls `visit(value, row, column)` for each of this thread's elements of the state that exists.
  template <class Visit> DEVICE void each_element(Visit visit) {
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel)
      each_pair([&](int k, int i) {
        const int row = unit.first_row + pair_row(i);
        const int column = walk.pass.round.column(walk.first_panel + panel) + pair_column(k, i);
        Pair pair = state[panel].get(k, i);
        if (row < HEAD_SIZE && column < STATE_SIZE) visit(pair.first, row, column);
        if (row < HEAD_SIZE && column + 1 < STATE_SIZE) visit(pair.second, row, column + 1);
        state[panel].set(k, i, pair);
      });
  }

  DEVICE void save(int turn) const {
    if (!spare && (Way::STARTED || turn > 0)) copies.save(state, walk.chunk_number(turn) / 2);
  }

  DEVICE void run(Stages& pipeline) {
    copies.start();
    each_element([&](float& value, int row, int column) {
      value = FORWARD ? layer.state.get<float>(walk.number, unit.head, row, column)
                      : layer.dresult.get<float>(walk.number, unit.head, row, column);
    });
    for (int turn = 0; turn < walk.turns; ++turn, pipeline.advance()) {
      Stage& stage = copies.await(pipeline, turn);
      Operand gains;
      Way::find_gains(gains, stage.rows[copies.own], stage.weights[copies.own]);
      const float decay = stage.weights[copies.own].of_state;
      if (turn % 2 == 0) save(turn);
      const auto columns = [&](int i) { return Way::columns(stage.columns[i]).transposed(); };
      if constexpr (PARTS > 1) {
        static_assert(PARTS == 1 || (Policy::PANELS == 1 && Policy::STAGES == 1));
        add_rounded(state[0], decay, gains, columns(0));
      } else {
#pragma unroll
        for (Accumulator& panel : state) panel.scale(decay);
        begin_products(state, gains);
#pragma unroll
        for (int panel = 0; panel < Policy::PANELS; ++panel)
          multiply(state[panel], gains, columns(panel), true);
        commit_products();
        copies.look_ahead(turn);
        await_products(state, gains);
      }
      copies.release(stage);
    }
    if constexpr (Walk<FORWARD>::TO_THE_END) {
      each_element([&](float value, int row, int column) {
        const auto gradient = cast<Types::dstate>(value);
        if (!spare) *layer.dstate.at(walk.number, unit.head, row, column) = gradient;
      });
    } else if (walk.turns >= 0) {
      save(walk.turns);
    }
  }
};

template <bool FORWARD> DEVICE void scan(const Walk<FORWARD>& walk, Stages& pipeline, int own) {
  const Copies<FORWARD> copies{walk, unit_of(walk.unit_number(own)), own};
  StateScan<FORWARD>{walk, copies}.run(pipeline);
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::RESIDENT)
ssd_checkpoints(const __grid_constant__ Backward pass) {
#if MAPPED
  prefetch_maps(pass);
  Stages::start([](Stage& stage) {
    stage.full.expect(1);
    stage.empty.expect(Policy::UNITS * WARPGROUP);
    publish_tiles();
  });
  const int own = warpgroup_id();
  if (own == Policy::UNITS)
    return each_walk(pass, [](const auto& walk, Stages& pipeline) { produce(walk, pipeline); });
  each_walk(pass, [&](const auto& walk, Stages& pipeline) { scan(walk, pipeline, own); });
  await_saves();
#else
  each_walk(pass, [](const auto& walk, Stages& pipeline) { scan(walk, pipeline, 0); });
#endif
}
