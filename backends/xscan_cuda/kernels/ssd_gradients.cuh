// How `ssd_gradients` divides its work, and what its teams hand to each other.
//
// A block takes one chunk through a run of one group's units. Each unit passes through three teams,
// in one of STAGES slots of shared memory:
//
//   supplier  copies in the operands, brings S and G to the chunk's two ends, and afterwards
//             records what the others have noted                              (ssd_supplier.cuh)
//   pairer    takes each pair of tokens within the chunk, and writes dx       (ssd_pairer.cuh)
//   gatherer  keeps dB and dC in registers, and adds every unit to them       (ssd_gatherer.cuh)
//
// One of the slot's two checkpoints lies at an end of the chunk already. The other must first pass
// the slot's other chunk, the *neighbour*.
//
// The three loops must fit in the instruction cache together: about 2,000 instructions.

struct Stage {
  Matrix x, dy;
  Matrix neighbour;  // its x or dy; dx once the pairer is done
  Matrix state[PANELS], adjoint[PANELS];
};

// The terms of the loss, by the token where they start or end.
struct Notes {
  Levels levels;
  Weights neighbour;
  float leaving[TILE];              // from each token to later ones and to G, without its step
  float from_earlier[WARPS][TILE];  // to each token from earlier ones
  float from_state[TILE];           // to each token from S
  float overlap[TILE];              // x . dy of each token
  float through[WARPS];             // from S to G, without the decay
  Barrier ready, done;
};

struct Shared {
  Matrix B[PANELS], C[PANELS];
  Matrix neighbour[PANELS];  // its B or C; in the end, the gradient of B @ C'
  Stage stages[STAGES];
  Notes notes[STAGES];
  float own_score[TILE];     // B . C of each token
};

static_assert(sizeof(Shared) == SHARED_BYTES);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

enum HardwareBarrier { SUPPLIER_BARRIER = 1, PAIRER_BARRIER, GATHERER_BARRIER };

// A unit's turn in a block.
struct Turn {
  u32 number;
  int index = uniform(number % STAGES);

  DEVICE Stage& stage() const { return shared().stages[index]; }
  DEVICE Notes& notes() const { return shared().notes[index]; }
  DEVICE void await_ready() const { notes().ready.await(number / STAGES % 2); }
  DEVICE void await_done() const { notes().done.await(number / STAGES % 2); }
};

// One block's share.
struct Work {
  const Backward& pass;
  int number;  // of the chunk
  int group, split, batch, first_unit;
  u32 units;
  Chunk chunk, neighbour;

  DEVICE Work(const Backward& pass) : pass(pass) {
    i64 index = blockIdx.x;  // A slot's two blocks run together, so that L2 serves one of them.
    number = take(index, 2);
    split = take(index, pass.splits);
    group = take(index, pass.groups);
    number += 2 * index;
    const int heads = pass.heads / pass.groups;
    const int least = heads / pass.splits, rest = heads % pass.splits;
    first_unit = (group * heads + split * least + lesser(split, rest)) * UNITS_PER_HEAD;
    units = (least + (split < rest)) * UNITS_PER_HEAD;
    const Sequence sequence = pass.sequence_of_chunk(number);
    batch = sequence.batch;
    chunk = sequence.chunk(number);
    neighbour = sequence.chunk(number ^ 1);
  }

  DEVICE Unit unit(Turn turn) const { return unit_of(first_unit + turn.number); }
};

// A thread holds parts of two rows of each matrix, so a `Pair` also serves for one value a row.

DEVICE Pair of_rows(const float* values) { return {values[pair_row(0)], values[pair_row(1)]}; }
DEVICE float in_row(Pair values, int i) { return i % 2 ? values.second : values.first; }

DEVICE Pair from_start(const Levels& levels) { return bounded_exp2(of_rows(levels.level)); }

DEVICE Pair to_end(const Levels& levels) {
  return bounded_exp2(both(levels.level[TILE - 1]) - of_rows(levels.level));
}

// This thread's parts of the dot products of two matrices' rows.
DEVICE Pair row_dots(const Sums& left, const Factor<Half>& right) {
  Pair parts[2] = {};
  each_pair([&](int k, int i) { parts[i % 2] = parts[i % 2] + left.get(k, i) * right.get(k, i); });
  return {total(parts[0]), total(parts[1])};
}

// The same as the diagonal of a product, which saves unpacking the halves.
DEVICE Pair row_dots(const Factor<Half>& left, const Factor<Half>& right) {
  float upper[4] = {}, lower[4] = {};
#pragma unroll
  for (int k = 0; k < SLICES; ++k) {
    const u32(&words)[4] = right.word[0][k];
    mma<Half>(upper, left.word[0][k], words[0], words[2]);
    mma<Half>(lower, left.word[0][k], words[1], words[3]);
  }
  const int place = lane_id() / 4 - pair_column(0, 0);
  return place == 0 ? Pair{upper[0], lower[2]} : place == 1 ? Pair{upper[1], lower[3]} : Pair{};
}

// Adds up the threads' parts of the first `rows` rows.
DEVICE void note_rows(float* note, Pair parts, int rows = TILE) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float sum = sum_over_lanes<4>(in_row(parts, i));
    if (lane_id() % 4 == 0 && pair_row(i) < rows) note[pair_row(i)] = sum;
  }
}

// Writes a matrix to global memory, or adds it to what is there.
template <class Layout>
DEVICE void copy_out(Window<Half, Layout>& window, const Matrix& matrix, bool adds) {
  if (adds) window.fetch();
#pragma unroll
  for (int j = 0; j < PIECES; ++j) {
    Piece<Half> piece = shared_at<Piece<Half>>(piece_address(matrix, 0, j));
    if (adds) {
      const Piece<Half> before = window.fetched(j);
#pragma unroll
      for (int i = 0; i < PIECE; i += 2) {
        const Pair sum = pair_of(piece, i) + pair_of(before, i);
        *reinterpret_cast<u32*>(piece.item + i) = pack<Half>(sum.first, sum.second);
      }
    }
    window.write(j, piece);
  }
}
