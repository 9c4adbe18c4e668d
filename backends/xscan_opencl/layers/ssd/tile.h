// A state in registers, and what a tile of tokens does to it.
//
// A tile has TOKENS tokens. A work-group owns BANDS * ROWS rows of one head's state, and each item
// holds ROWS x COLUMNS of those, with SPLITS items along a row.
//
// Decay is applied lazily. The registers hold S / gain, where the gain is the decay since they were
// last rescaled, so that a token costs two multiply-adds for each element and nothing else:
//
//     S += (step / gain) * outer(x, B)        y = gain * (S @ C)
//
// They are rescaled at the end of a tile, and whenever the gain would leave exp(+-DRIFT).

#include "layers/ssd/layer.h"

#define DRIFT 8
#define ROW_QUADS (BANDS * ROWS / 4)
#define COLUMN_QUADS (SPLITS * COLUMNS / 4)

// Shares `count` jobs among the items. Each job has a `pass` as well as its number.
#define PASSES(count) (((count) + ITEMS - 1) / ITEMS)
#define SHARE(i, count)                                                            \
  STREAM for (int pass = 0, i = at.item; pass < PASSES(count); pass++, i += ITEMS) \
    if ((count) % ITEMS == 0 || i < (count))

typedef VECTOR(REAL, ROWS) column;

typedef union {
  column bands[BANDS];
  quad quads[ROW_QUADS];
} Rows;

typedef struct {
  Decay rescale;  // What is done to the registers before this token.
  real weight;    // step / gain
  real gain;
} __attribute__((aligned(16))) Scale;

typedef struct {
  Rows D, x[TOKENS], y[TOKENS][SPLITS];
  quad B[TOKENS * COLUMN_QUADS], C[TOKENS * COLUMN_QUADS];
  Rates rates[TOKENS];
  Scale scales[TOKENS];
} Tile;

// Which part of the layer an item works on.
typedef struct {
  int item, band, split;
  int P, N, first_row;
  Head head;
  long batch;
} Coords;

// Where an item's q-th quad of columns starts. Neighbours interleave, to spread over the banks.
INLINE int quad_of(Coords at, int q) { return q * SPLITS + at.split; }

// An item's share of the next tile, on its way from global memory while this one is worked on.
typedef struct {
  quad x[PASSES(TOKENS * ROW_QUADS)];
  quad B[PASSES(TOKENS * COLUMN_QUADS)], C[PASSES(TOKENS * COLUMN_QUADS)];
  Rates rates[PASSES(TOKENS)];
} Prefetch;

// The token and the quad of a tile's i-th job on x. Neighbours follow x's contiguous axis.
INLINE int2 coord_of_x(Array x, uint i) {
  const bool along_time = !x.dense && (x.s1 == 1 || x.s1 == -1);
  return along_time ? (int2)(i % TOKENS, i / TOKENS) : (int2)(i / ROW_QUADS, i % ROW_QUADS);
}

// Reads tokens `first` to `first + last`. The rest of the tile repeats the last, and is never used.
INLINE void prefetch(Prefetch* to, const Layer* l, Coords at, long first, int last, bool emit) {
  const long x = offset(l->x, at.batch, first, at.head.number, 0);
  const long B = offset(l->B, at.batch, first, at.head.group, 0);
  const long C = offset(l->C, at.batch, first, at.head.group, 0);
  SHARE(t, TOKENS) to->rates[pass] = load_rates(l, at.batch, first + MIN(t, last), at.head);
  SHARE(i, TOKENS * ROW_QUADS) {
    const int2 job = coord_of_x(l->x, i);
    to->x[pass] = load_quad(l->x, x + MIN(job.x, last) * l->x.s1, at.first_row + 4 * job.y, at.P);
  }
  SHARE(i, TOKENS * COLUMN_QUADS) {
    const int t = MIN((int)((uint)i / COLUMN_QUADS), last), n = (uint)i % COLUMN_QUADS * 4;
    to->B[pass] = load_quad(l->B, B + t * l->B.s1, n, at.N);
    if (emit) to->C[pass] = load_quad(l->C, C + t * l->C.s1, n, at.N);
  }
}

// Columns past N add nothing to y, since C is zero there.
INLINE void stage(local Tile* tile, const Prefetch* from, const Layer* l, Coords at, bool emit) {
  SHARE(i, TOKENS * ROW_QUADS) {
    const int2 job = coord_of_x(l->x, i);
    tile->x[job.x].quads[job.y] = from->x[pass];
  }
  SHARE(i, TOKENS * COLUMN_QUADS) {
    tile->B[i] = from->B[pass];
    if (emit) tile->C[i] = trim(from->C[pass], (uint)i % COLUMN_QUADS * 4, at.N);
  }
}

INLINE bool is_small(real drift) { return -DRIFT <= drift && drift <= DRIFT; }

// Decides what token t does to the state's scale. A huge decay rescales at once, so it never shares
// a running sum with the small ones after it.
INLINE void find_scale(local Tile* tile, int t, int count) {
  real drift = 0;
  STREAM for (int k = 0; k < TOKENS; k++) {
    drift += k < t ? tile->rates[k].log_decay : 0;
    drift = is_small(drift) ? drift : 0;
  }
  const Rates rates = tile->rates[t];
  drift += rates.log_decay;
  Decay decay = decay_of(drift);
  const bool lazy = is_small(drift) && t < count - 1;
  const real gain = lazy ? decay.factor : 1;
  if (lazy) decay.times = 0;
  tile->scales[t] = (Scale){decay, rates.step / gain, gain};
}

// Takes the state past `count` tokens. With `emit`, leaves this item's part of each S @ C.
INLINE void recur(column* S, local Tile* tile, Coords at, int count, bool emit) {
  for (int t = 0; t < count; t++) {
    const Scale scale = tile->scales[t];
    const column x = scale.weight * tile->x[t].bands[at.band];
#pragma unroll 1
    for (int time = 0; time < scale.rescale.times; time++) {
#if CPU  // There a branch for forgetting would make compilers keep two copies of the state.
      UNROLLED for (int n = 0; n < COLUMNS; n++) S[n] = DECAY_ONCE(S[n], scale.rescale);
#else
      UNROLLED for (int n = 0; n < COLUMNS; n++) S[n] *= scale.rescale.factor;
      if (scale.rescale.factor < 0) {
        UNROLLED for (int n = 0; n < COLUMNS; n++) S[n] = 0;
      }
#endif
    }
    column even = 0, odd = 0;
    UNROLLED for (int q = 0; q < COLUMNS / 4; q++) {
      column* s = S + 4 * q;
      const quad B = tile->B[t * COLUMN_QUADS + quad_of(at, q)];
      s[0] += x * B.x, s[1] += x * B.y, s[2] += x * B.z, s[3] += x * B.w;
      if (!emit) continue;
      const quad C = tile->C[t * COLUMN_QUADS + quad_of(at, q)];
      even += s[0] * C.x, odd += s[1] * C.y, even += s[2] * C.z, odd += s[3] * C.w;
    }
    if (emit) tile->y[t][at.split].bands[at.band] = even + odd;
  }
}

INLINE void write_y(const Layer* l, local Tile* tile, Coords at, long token, int count) {
  SHARE(i, TOKENS * ROW_QUADS) {
    const int t = (uint)i / ROW_QUADS, q = (uint)i % ROW_QUADS, p = at.first_row + 4 * q;
    if (t >= count) continue;
    quad y = tile->y[t][0].quads[q];
    STREAM for (int split = 1; split < SPLITS; split++) y += tile->y[t][split].quads[q];
    y *= tile->scales[t].gain;
    if (l->D.type != ABSENT) y += tile->D.quads[q] * tile->x[t].quads[q];
    if (l->z.type != ABSENT) {
      const quad z = load_quad(l->z, offset(l->z, at.batch, token + t, at.head.number, 0), p, at.P);
      y *= SILU(z);
    }
    store_quad(l->y, offset(l->y, at.batch, token + t, at.head.number, 0), p, at.P, y);
  }
}

// Registers cannot be indexed, so the state enters and leaves them through an array that can.
typedef union {
  column columns[COLUMNS];
  real elements[COLUMNS][ROWS];
} Block;

INLINE void load_state(column* S, Array from, long row, Coords at) {
  Block block;
#pragma unroll 1
  for (int i = 0; i < ROWS * COLUMNS / 4; i++) {
    const int r = i % ROWS, q = i / ROWS, p = MIN(at.first_row + at.band * ROWS + r, at.P - 1);
    const long line = offset(from, row, at.head.number, p, 0);
    const quad s = load_quad(from, line, 4 * quad_of(at, q), at.N);
    real(*to)[ROWS] = block.elements + 4 * q;
    to[0][r] = s.x, to[1][r] = s.y, to[2][r] = s.z, to[3][r] = s.w;
  }
  UNROLLED for (int n = 0; n < COLUMNS; n++) S[n] = block.columns[n];
}

INLINE void store_state(const column* S, Array to, long row, Coords at) {
  Block block;
  UNROLLED for (int n = 0; n < COLUMNS; n++) block.columns[n] = S[n];
#pragma unroll 1
  for (int i = 0; i < ROWS * COLUMNS / 4; i++) {
    const int r = i % ROWS, q = i / ROWS, p = at.first_row + at.band * ROWS + r;
    real(*from)[ROWS] = block.elements + 4 * q;
    const quad s = (quad)(from[0][r], from[1][r], from[2][r], from[3][r]);
    const long line = offset(to, row, at.head.number, p, 0);
    if (p < at.P) store_quad(to, line, 4 * quad_of(at, q), at.N, s);
  }
}
