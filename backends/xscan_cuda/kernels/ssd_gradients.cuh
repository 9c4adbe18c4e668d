// How `ssd_gradients` divides its work, and what its teams hand to each other.
//
// A block takes one chunk through a run of one group's units. Each unit passes through three teams,
// in one of STAGES slots of shared memory:
//
//   supplier  copies in the operands, brings S and G to the chunk's two ends, and afterwards
//             finishes dstep and dlog_decay                                   (ssd_supplier.cuh)
//   pairer    takes each pair of tokens within the chunk, and writes dx       (ssd_pairer.cuh)
//   gatherer  keeps dB and dC in registers, and adds every unit to them       (ssd_gatherer.cuh)
//
// One of the slot's two checkpoints lies at an end of the chunk already. The other must first pass
// the slot's other chunk, the *neighbour*.

constexpr int WARPS = TEAM / WARP;

struct Stage {
  Matrix x, dy;
  Matrix neighbour;  // its x or dy; dx once the pairer is done
  Matrix state[PANELS], adjoint[PANELS];
};

// log_decay[t] scales whatever passes from before token t to token t or later. Its gradient is the
// sum of all those terms of the loss, which the teams note by where they start and end.
struct Notes {
  Decays decays;                  // `to_end` is without the step
  Weights neighbour;
  float from_state[TILE];         // from S to each token
  float to_adjoint[TILE];         // from each token to G, without its step
  float to_later[TILE];           // from each token to later ones, without its step
  float to_itself[TILE];          // likewise; only dstep has a use for it
  float from_earlier[WARPS][TILE];
  float through[WARPS];           // from S to G, without the decay
  Barrier ready, done;
};

struct Shared {
  Matrix B[PANELS], C[PANELS];
  Matrix neighbour[PANELS];  // its B or C; in the end, the gradient of B @ C'
  Stage stages[STAGES];
  Notes notes[STAGES];
};

static_assert(sizeof(Shared) == SHARED_BYTES);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

enum HardwareBarrier { SUPPLIER_BARRIER = 1, PAIRER_BARRIER, HANDOVER_BARRIER };

// One block's share.
struct Work {
  const Backward& pass;
  int slot, group, split, batch, first_unit, units;
  bool is_second;  // whether the chunk is the later one of its slot
  Chunk chunk, neighbour;

  DEVICE Work(const Backward& pass) : pass(pass) {
    i64 index = blockIdx.x;  // A slot's two blocks run together, so that L2 serves one of them.
    is_second = take(index, 2);
    split = take(index, pass.splits);
    group = take(index, pass.groups);
    slot = index;
    const i64 heads = pass.heads / pass.groups;
    const int first = heads * split / pass.splits, last = heads * (split + 1) / pass.splits;
    first_unit = (group * heads + first) * UNITS_PER_HEAD;
    units = (last - first) * UNITS_PER_HEAD;
    const Sequence sequence = pass.sequence_holding(slot);
    const int number = 2 * lesser(slot - sequence.first_slot, sequence.slots());
    batch = sequence.batch;
    chunk = sequence.chunk(number + is_second);
    neighbour = sequence.chunk(number + !is_second);
  }

  DEVICE Unit unit(int turn) const { return unit_of(first_unit + turn); }
  DEVICE Stage& stage(int turn) const { return shared().stages[turn % STAGES]; }
  DEVICE Notes& notes(int turn) const { return shared().notes[turn % STAGES]; }
  DEVICE void await_ready(int turn) const { notes(turn).ready.await(turn / STAGES % 2); }
  DEVICE void await_done(int turn) const { notes(turn).done.await(turn / STAGES % 2); }
};

// A thread holds parts of two rows of each matrix, so a `Pair` also serves for one value a row.

DEVICE Pair of_rows(const float (&values)[TILE]) { return {values[pair_row(0)], values[pair_row(1)]}; }

// This thread's parts of the dot products of two matrices' rows.
template <class Left, class Right> DEVICE Pair row_dots(const Left& left, const Right& right) {
  Pair parts[2] = {};
  each_pair([&](int k, int i) { parts[i % 2] = parts[i % 2] + left.get(k, i) * right.get(k, i); });
  return {parts[0].first + parts[0].second, parts[1].first + parts[1].second};
}

DEVICE void note_rows(float (&note)[TILE], Pair parts) {
  const Pair sums{sum_over_row(parts.first), sum_over_row(parts.second)};
  if (lane_id() % 4 == 0) note[pair_row(0)] = sums.first, note[pair_row(1)] = sums.second;
}

DEVICE void store_rounded(Matrix& matrix, const Sums& sums) {
  Factor<Half> rounded;
  each_pair([&](int k, int i) { rounded.set(k, i, sums.get(k, i)); });
#pragma unroll
  for (int k = 0; k < SLICES; ++k) matrix.tile().store(k, rounded);
}
