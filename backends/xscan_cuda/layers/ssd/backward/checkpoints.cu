// Scans the state forward and the adjoint back, and saves them at every interval.
//
// A block is one warpgroup. It keeps some panels of one unit in registers through one sequence.
#include "layers/ssd/backward/pass.cuh"

struct Shared {
  struct { Buffer rows, columns[Policy::PANELS]; } stages[Policy::STAGES];
  Buffer staging;
  Weights weights[Policy::STAGES];
};

static_assert(sizeof(Shared) == Policy::SHARED_BYTES);

template <bool FORWARD> struct StateScan {
  typedef Direction<FORWARD> Way;
  const Backward& pass;
  const int number, unit_number, first_panel;
  const Sequence sequence = pass.sequence(number);
  const Unit unit = unit_of(unit_number);
  const typename Way::RowSource rows =
      Way::row_source(pass, sequence.batch, 0, unit.head, unit.first_row);
  const typename Way::ColumnSource columns =
      Way::column_source(pass, sequence.batch, unit.head / (pass.heads / pass.groups), first_panel);
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  Accumulator state[Policy::PANELS];

  // The last interval need not be passed, unless it leads to the gradient of the initial state.
  static constexpr bool TO_THE_END = !FORWARD && GIVEN<Types::state>;
  const int turns = 2 * (sequence.intervals() - !TO_THE_END);

  DEVICE int chunk_number(int turn) const {
    return 2 * sequence.first_interval + (FORWARD ? turn : 2 * sequence.intervals() - 1 - turn);
  }

  // Calls `visit(value, row, column)` for each of this thread's elements of the state that exists.
  template <class Visit> DEVICE void each_element(Visit visit) {
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel)
      each_pair([&](int k, int i) {
        const int row = unit.first_row + pair_row(i);
        const int column = pass.round.column(first_panel + panel) + pair_column(k, i);
        Pair pair = state[panel].get(k, i);
        if (row < HEAD_SIZE && column < STATE_SIZE) visit(pair.first, row, column);
        if (row < HEAD_SIZE && column + 1 < STATE_SIZE) visit(pair.second, row, column + 1);
        state[panel].set(k, i, pair);
      });
  }

  DEVICE void request(int turn) const {
    if (turn < turns) {
      const int index = u32(turn) % Policy::STAGES;
      auto& stage = shared.stages[index];
      const Chunk chunk = sequence.chunk(chunk_number(turn));
      rows.at(chunk, 0, 0, unit.rows).copy_to(stage.rows);
#pragma unroll
      for (int panel = 0; panel < Policy::PANELS; ++panel) {
        const int count = pass.round.columns(first_panel + panel);
        columns.at(chunk, 0, panel * TILE, count).copy_to(stage.columns[panel]);
      }
      const Record& record = pass.record(chunk_number(turn), unit.head);
      if (warp_rank() == 0) copy_struct(shared.weights[index], record.weights[FORWARD]);
    }
    commit_copies();
  }

  DEVICE void save(int turn) const {
    Checkpoint* panels = pass.checkpoint(chunk_number(turn) / 2, unit_number, FORWARD);
#pragma unroll
    for (int panel = 0; panel < Policy::PANELS; ++panel)
      panels[first_panel + panel].store(state[panel], shared.staging);
  }

  DEVICE void run() {
#pragma unroll 1
    for (int turn = 0; turn < Policy::STAGES - 1; ++turn) request(turn);
    each_element([&](float& value, int row, int column) {
      value = FORWARD ? pass.state.get<float>(number, unit.head, row, column)
                      : pass.dstate.get<float>(number, unit.head, row, column);
    });
    for (int turn = 0; turn < turns; ++turn) {
      const int index = uniform(u32(turn) % Policy::STAGES);
      auto& stage = shared.stages[index];
      if constexpr (Policy::STAGES == 1) {  // Other blocks hide the wait.
        __syncthreads();
        request(turn);
      }
      await_copies<(Policy::STAGES > 2 ? Policy::STAGES - 2 : 0)>();
      publish_tiles();
      __syncthreads();
      Operand gains;
      Way::find_gains(gains, stage.rows, shared.weights[index]);
      const float decay = shared.weights[index].of_state;
      if (turn % 2 == 0) save(turn);
      const auto columns = [&](int i) { return Way::columns(stage.columns[i]).transposed(); };
      if constexpr (PARTS > 1) {
        static_assert(PARTS == 1 || (Policy::PANELS == 1 && Policy::STAGES == 1));
        if (turn + 1 < turns)
          rows.at(sequence.chunk(chunk_number(turn + 1)), 0, 0, unit.rows).prepare_copy();
        add_rounded(state[0], decay, gains, columns(0));
      } else {
#pragma unroll
        for (Accumulator& panel : state) panel.scale(decay);
        begin_products(state, gains);
#pragma unroll
        for (int panel = 0; panel < Policy::PANELS; ++panel)
          multiply(state[panel], gains, columns(panel), true);
        commit_products();
        request(turn + Policy::STAGES - 1);
        await_products(state, gains);
      }
    }
    if constexpr (TO_THE_END) {
      each_element([&](float value, int row, int column) {
        *pass.dinitial.at(number, unit.head, row, column) = cast<Types::dinitial>(value);
      });
    } else if (turns >= 0) {
      save(turns);
    }
  }
};

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::RESIDENT)
ssd_checkpoints(const __grid_constant__ Backward pass) {
  i64 index = blockIdx.x;  // Blocks that read the same B or C run together.
  const int first_panel = Policy::PANELS * take(index, PANELS / Policy::PANELS);
  const int unit = take(index, pass.heads * UNITS_PER_HEAD);
  if (take(index, 2)) StateScan<true>{pass, int(index), unit, first_panel}.run();
  else StateScan<false>{pass, int(index), unit, first_panel}.run();
}
