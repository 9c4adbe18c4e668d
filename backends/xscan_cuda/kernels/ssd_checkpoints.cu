// Walks the state forward and the adjoint back, and saves them at every slot: see ssd_backward.cuh.
//
// A block is one team. It keeps WALKED panels of one unit in registers through one sequence.

constexpr int WARPS = TEAM / WARP;

struct Shared {
  struct { Matrix rows, columns[WALKED]; } stages[STAGES];
  Weights weights[2];
};

static_assert(sizeof(Shared) == SHARED_BYTES);

template <bool FORWARD> struct Walker : Direction<FORWARD> {
  const Backward& pass;
  const int number, unit_number, first_panel;
  const Sequence sequence = pass.sequence(number);
  const Unit unit = unit_of(unit_number);
  const int group = unit.head / (pass.heads / pass.groups), slots = sequence.slots();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  Sums state[WALKED];

  // The last slot need not be passed, unless it leads to the gradient of the initial state.
  static constexpr bool TO_THE_END = !FORWARD && GIVEN<Types::state>;
  const int turns = 2 * (TO_THE_END ? slots : slots - 1);

  DEVICE Chunk chunk(int turn) const { return sequence.chunk(FORWARD ? turn : 2 * slots - 1 - turn); }

  DEVICE Tokens fetch(int turn) const { return pass.tokens(sequence.batch, chunk(turn), unit.head); }

  // Calls `visit(value, row, column)` for each of this thread's elements of the state that exists.
  template <class Visit> DEVICE void each_element(Visit visit) {
#pragma unroll
    for (int panel = 0; panel < WALKED; ++panel)
      each_pair([&](int k, int i) {
        const int row = unit.first_row + pair_row(i);
        const int column = pass.column_of(first_panel + panel) + pair_column(k, i);
        Pair pair = state[panel].get(k, i);
        if (row < HEAD_SIZE && column < STATE_SIZE) visit(pair.first, row, column);
        if (row < HEAD_SIZE && column + 1 < STATE_SIZE) visit(pair.second, row, column + 1);
        state[panel].set(k, i, pair);
      });
  }

  DEVICE void request(int turn) {
    auto& stage = shared.stages[turn % STAGES];
    if (turn < turns) {
      this->copy_rows(stage.rows, pass, sequence.batch, chunk(turn), unit);
#pragma unroll
      for (int panel = 0; panel < WALKED; ++panel)
        this->copy_columns(stage.columns[panel], pass, sequence.batch, chunk(turn), group,
                           first_panel + panel);
    }
    commit_copies();
  }

  DEVICE void save(int passed) const {
    const int slot = sequence.first_slot + (FORWARD ? passed : slots - 1 - passed);
#pragma unroll
    for (int panel = 0; panel < WALKED; ++panel)
      pass.checkpoint(slot, unit_number, FORWARD)[first_panel + panel].store(state[panel]);
  }

  DEVICE void run() {
    for (int turn = 0; turn < STAGES - 1; ++turn) request(turn);

    // The warps take turns to make the weights, one chunk ahead.
    const int warp = uniform(team_warp());
    Tokens tokens = fetch(warp);
    const auto prepare = [&](int turn) {
      if (turn % WARPS != warp) return;
      const Tokens arrived = tokens;
      tokens = fetch(turn + WARPS);
      this->weigh(shared.weights[turn % 2], arrived);
    };
    prepare(0);

    each_element([&](float& value, int row, int column) {
      value = FORWARD ? pass.state.get<float>(number, unit.head, row, column)
                      : pass.dstate.get<float>(number, unit.head, row, column);
    });
    for (int turn = 0; turn < turns; ++turn) {
      auto& stage = shared.stages[turn % STAGES];
      Weights& weights = shared.weights[turn % 2];
      await_copies<STAGES - 2>();
      publish_tiles();
      __syncthreads();
      if (turn % 2 == 0) save(turn / 2);
      Factor<Half> shares;
      this->find_shares(shares, stage.rows, weights);
      const float decay = weights.of_state;
#pragma unroll
      for (Sums& panel : state)
        each_pair([&](int k, int i) { panel.set(k, i, decay * panel.get(k, i)); });
      begin_products(state, shares);
#pragma unroll
      for (int panel = 0; panel < WALKED; ++panel)
        multiply(state[panel], shares, this->columns(stage.columns[panel]).transposed(), true);
      commit_products();
      request(turn + STAGES - 1);
      prepare(turn + 1);
      await_products(state);
    }
    if constexpr (TO_THE_END) {
      each_element([&](float value, int row, int column) {
        *pass.dinitial.at(number, unit.head, row, column) = cast<Types::dinitial>(value);
      });
    } else if (slots > 0) {
      save(slots - 1);
    }
  }
};

extern "C" __global__ void __launch_bounds__(TEAM, 3)
ssd_checkpoints(const __grid_constant__ Backward pass) {
  i64 index = blockIdx.x;  // Blocks that read the same B or C run together.
  const int first_panel = WALKED * take(index, PANELS / WALKED);
  const int unit = take(index, pass.heads * UNITS_PER_HEAD);
  if (take(index, 2)) Walker<true>{{}, pass, int(index), unit, first_panel}.run();
  else Walker<false>{{}, pass, int(index), unit, first_panel}.run();
}
