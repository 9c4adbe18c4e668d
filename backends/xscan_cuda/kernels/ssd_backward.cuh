// What the kernels of SSD's backward pass share.
//
// The *state* S is carried forward in time, and its gradient, the *adjoint* G, is carried back:
//
//   S[t] = decay[t] * S[t-1] + step[t] * outer(x[t], B[t])
//   G[t] = decay[t+1] * G[t+1] + outer(dy[t], C[t])
//
// Given S before a chunk of 64 tokens and G after it, the chunk's gradients need nothing else. So:
//
//   ssd_checkpoints  walks both through each sequence, and saves them at every second chunk
//   ssd_gradients    takes each chunk on its own, through the heads of a group in their order
//   ssd_totals       adds up what several blocks have found, in a fixed order
//
// Two chunks make a *slot*, which has S at its start and G at its end. A *unit* is up to 64 rows of
// one head's state, and a *panel* 64 of its columns. The first two kernels take PANELS panels at a
// time: a wider state takes several *rounds*, whose gradients add up.

constexpr int SLOT = 2 * TILE;
constexpr int UNITS_PER_HEAD = (HEAD_SIZE + TILE - 1) / TILE;
constexpr bool PACKED = GIVEN<Types::indices>;

// The gradient of D is found in shares: one for each element in a unit and chunk, or for each warp.
constexpr int SKIP_SHARES = SKIP_BY_ROW ? 1 : UNITS_PER_HEAD * TEAM / WARP;

// A panel of a state, as 8 x 8 matrices in the order that a team stores them without gaps.
struct Checkpoint {
  u32 word[TEAM / WARP][SLICES][4][WARP];

  DEVICE void store(const Sums& panel) {
    each_pair([&](int k, int i) {
      word[team_warp()][k][i][lane_id()] = pack<Half>(panel.get(k, i).first, panel.get(k, i).second);
    });
  }

  DEVICE void copy_to(Matrix& matrix) const {
    const int line = lane_id() % 8, i = lane_id() / 8;
#pragma unroll
    for (int k = 0; k < SLICES; ++k)
      copy_async(matrix.tile().block(0, team_warp(), k), &word[team_warp()][k][i][4 * line]);
  }
};

struct Sequence {
  int batch, begin, end, first_slot;

  DEVICE int slots() const { return (end - begin + SLOT - 1) / SLOT; }

  // One outside the sequence is empty.
  DEVICE Chunk chunk(int number) const {
    const int start = begin + number * TILE;
    return {start, number < 0 ? 0 : clamp(end - start, 0, TILE)};
  }
};

struct Unit { int head, first_row, rows; };

// Units are numbered through all the heads.
DEVICE Unit unit_of(int number) {
  const int first_row = number % UNITS_PER_HEAD * TILE;
  return {number / UNITS_PER_HEAD, first_row, lesser(HEAD_SIZE - first_row, TILE)};
}

// A lane's two tokens of a chunk. Those past its end neither decay nor add.
struct Tokens { Pair step, log_decay; };

struct Backward {
  Array<Types::x> x;                      // batch, time, head, row
  Array<Types::step> step;                // batch, time, head
  Array<Types::log_decay> log_decay;
  Array<Types::B> B;                      // batch, time, group, column
  Array<Types::C> C;
  Array<Types::dy> dy;
  Array<Types::D> D;                      // head, row
  Array<Types::state> state;              // sequence, head, row, column
  Array<Types::indices> indices;
  Array<Types::dstate> dstate;
  Array<Types::dx> dx;
  Array<Types::dstep> dstep;
  Array<Types::dlog_decay> dlog_decay;
  Array<Types::dB> dB;
  Array<Types::dC> dC;
  Array<Types::dD> dD;
  Array<Types::dinitial> dinitial;
  Checkpoint* checkpoints;                // slot, unit, direction, panel
  float* group_shares;                    // of dB, then of dC: split, batch, time, group, column
  float* skip_shares;                     // element of D, chunk, share
  int batch, length, heads, groups, sequences, slots;
  int splits;                             // how many blocks share a group's heads
  int first_column;                       // of this round

  // Where a packed sequence starts. Within the length, whatever `cu_seqlens` holds.
  DEVICE int offset(int number) const {
    if (number >= sequences) return length;
    return number == 0 ? 0 : clamp(indices.get<i64>(number), i64(0), i64(length));
  }

  // A packed sequence may need one slot more than its share, so each is given a spare one.
  DEVICE Sequence sequence(int number) const {
    if constexpr (!PACKED) return {number, 0, length, number * (slots / batch)};
    const int begin = offset(number);
    return {0, begin, greater(offset(number + 1), begin), begin / SLOT + number};
  }

  DEVICE Sequence sequence_holding(int slot) const {
    if constexpr (!PACKED) return sequence(slot / (slots / batch));
    int low = 0;
    for (int stride = 1 << (31 - __clz(sequences)); stride > 0; stride /= 2)
      if (low + stride < sequences && sequence(low + stride).first_slot <= slot) low += stride;
    return sequence(low);
  }

  DEVICE Checkpoint* checkpoint(int slot, int unit, bool forward) const {
    return checkpoints + ((i64(slot) * heads * UNITS_PER_HEAD + unit) * 2 + forward) * PANELS;
  }

  DEVICE int column_of(int panel) const { return first_column + panel * TILE; }

  DEVICE i64 group_elements() const { return i64(batch) * length * groups * STATE_SIZE; }

  DEVICE Tokens tokens(int b, Chunk chunk, int head) const {
    const auto pair = [&](const Array<float>& array) {
      const int t = 2 * lane_id();
      return Pair{t < chunk.count ? *array.at(b, chunk.start + t, head) : 0,
                  t + 1 < chunk.count ? *array.at(b, chunk.start + t + 1, head) : 0};
    };
    return {pair(step), pair(log_decay)};
  }
};

// What is left to add to a state of each token of a chunk, and of the state itself.
struct alignas(8) Weights {
  float of_token[TILE];
  float of_state;
};

template <bool FIRST, class A, class B> struct Choice { typedef B Type; };
template <class A, class B> struct Choice<true, A, B> { typedef A Type; };

// One of the two recurrences. They differ only in what they read.
template <bool FORWARD> struct Direction {
  typedef typename Choice<FORWARD, Layouts::x, Layouts::dy>::Type RowLayout;
  typedef typename Choice<FORWARD, Layouts::B, Layouts::C>::Type ColumnLayout;

  // x or dy, and B or C, with a row for each token.
  static DEVICE auto rows(const Matrix& matrix) { return matrix.tile<RowLayout::BY_TIME>(); }
  static DEVICE auto columns(const Matrix& matrix) { return matrix.tile<ColumnLayout::BY_TIME>(); }

  static DEVICE void copy_rows(Matrix& matrix, const Backward& pass, int b, Chunk chunk, Unit unit) {
    Window<Half, RowLayout> window(FORWARD ? pass.x : pass.dy, b, chunk, unit.head, unit.first_row,
                                   unit.rows);
    window.begin_copy();
    window.end_copy(matrix);
  }

  static DEVICE void copy_columns(Matrix& matrix, const Backward& pass, int b, Chunk chunk,
                                  int group, int panel) {
    const int column = pass.column_of(panel);
    Window<Half, ColumnLayout> window(FORWARD ? pass.B : pass.C, b, chunk, group, column,
                                      lesser(STATE_SIZE - column, TILE));
    window.begin_copy();
    window.end_copy(matrix);
  }

  // By one warp.
  static DEVICE void weigh(Weights& weights, Tokens tokens) {
    const LaneDecays decays = decays_of(tokens.step, tokens.log_decay);
    pair_at(weights.of_token, 2 * lane_id()) = FORWARD ? decays.to_end : decays.from_start;
    if (lane_id() == WARP - 1) weights.of_state = decays.from_start.second;
  }

  // A state passes a chunk as `of_state * state + shares @ columns`.
  static DEVICE void find_shares(Factor<Half>& shares, const Matrix& matrix, Weights& weights) {
    rows(matrix).transposed().load(shares);
    each_pair([&](int k, int i) {
      shares.set(k, i, shares.get(k, i) * pair_at(weights.of_token, pair_column(k, i)));
    });
  }
};

typedef Direction<true> Forward;
typedef Direction<false> Reverse;

// Sums over the lanes whose numbers differ only in bits FIRST up to, but without, LAST.
template <int FIRST, int LAST> DEVICE float sum_over_lanes(float value) {
#pragma unroll
  for (int distance = FIRST; distance < LAST; distance *= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

DEVICE float sum_over_row(float value) { return sum_over_lanes<1, 4>(value); }
DEVICE float sum_over_warp(float value) { return sum_over_lanes<1, WARP>(value); }
