// How `ssd_checkpoints` divides its work.
//
// A warpgroup keeps some panels of one unit in registers through one sequence, a *turn* for each
// chunk. The UNITS warpgroups of a block are of one group, and share its B or C.
#pragma once
#include "layers/ssd/backward/pass.cuh"

struct Stage {
  Buffer rows[Policy::UNITS], columns[Policy::PANELS];
  Weights weights[Policy::UNITS];
  Barrier full, empty;  // where the copy engine is used
};

typedef Pipeline<Stage, Policy::STAGES> Stages;

struct Shared {
  Stage stages[Policy::STAGES];
  Buffer staging[Policy::UNITS][MAPPED ? Policy::PANELS : 1];
};

static_assert(sizeof(Shared) == Policy::SHARED_BYTES);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

// One share.
template <bool FORWARD> struct Walk {
  const Backward& pass;
  const int number, group, first_unit, first_panel;  // `first_unit` is counted within the group
  const Sequence sequence = pass.sequence(number);
  const int units_per_group = pass.heads / pass.groups * UNITS_PER_HEAD;

  // The last interval need not be passed, unless it leads to the gradient of the initial state.
  static constexpr bool TO_THE_END = !FORWARD && GIVEN<Types::state>;
  const int turns = 2 * (sequence.intervals() - !TO_THE_END);

  // A spare warpgroup repeats the group's last unit, and saves nothing.
  DEVICE bool is_spare(int own) const { return first_unit + own >= units_per_group; }

  DEVICE int unit_number(int own) const {
    return group * units_per_group + lesser(first_unit + own, units_per_group - 1);
  }

  DEVICE int chunk_number(int turn) const {
    return 2 * sequence.first_interval + (FORWARD ? turn : 2 * sequence.intervals() - 1 - turn);
  }

  DEVICE Chunk chunk(int turn) const { return sequence.chunk(chunk_number(turn)); }

  DEVICE const Weights& weights(int turn, Unit unit) const {
    return pass.record(chunk_number(turn), unit.head).weights[FORWARD];
  }
};

// Calls `visit(walk, pipeline)` for each of a block's shares.
template <class Visit> DEVICE void each_walk(const Backward& pass, Visit visit) {
  const int units = pass.heads / pass.groups * UNITS_PER_HEAD;
  Stages pipeline;
  u32 share = blockIdx.x;
  do {
    i64 index = share;  // Blocks that read the same B or C run together.
    const int panel = Policy::PANELS * take(index, PANELS / Policy::PANELS);
    const int unit = Policy::UNITS * take(index, (units + Policy::UNITS - 1) / Policy::UNITS);
    const int group = take(index, pass.groups);
    if (take(index, 2)) visit(Walk<true>{pass, int(index), group, unit, panel}, pipeline);
    else visit(Walk<false>{pass, int(index), group, unit, panel}, pipeline);
  } while (SEVERAL_SHARES && (share += gridDim.x) < pass.shares);
}
