// The selective scan, token by token. A head is the channels that share a group of B and C.

#define OPTIONS long softplus;

#include "layers/state.h"

#define LOG2_E (real)1.4426950408889634

typedef struct {
  Line B[TOKENS], C[TOKENS];
  Channels x[TOKENS], step[TOKENS], z[TOKENS], y[TOKENS], D[1], bias[1];
  Parts parts;
} Tile;

// Zero stays zero under any growth.
INLINE band decayed(band state, band log2_decay) {
  const band kept = exp2(log2_decay) * state;
  return state == 0 ? 0 : kept;
}

// Takes the state past token t, and leaves this item's part of S @ C in slot t.
INLINE void advance(band* S, const band* rates, local Tile* tile, int t, Coords at) {
  const band step = tile->step[t].bands[at.band], input = step * tile->x[t].bands[at.band];
  band sum = 0;
  EACH_QUAD(r) {
    band* s = S + r;
    const quad B = quad_of(tile->B + t, at, r), C = quad_of(tile->C + t, at, r);
    UNROLLED for (int k = 0; k < 4; k++) s[k] = decayed(s[k], step * rates[r + k]);
    s[0] += input * B.x, s[1] += input * B.y, s[2] += input * B.z, s[3] += input * B.w;
    sum += s[0] * C.x, sum += s[1] * C.y, sum += s[2] * C.z, sum += s[3] * C.w;
  }
  tile->parts.sums[t][at.split].bands[at.band] = sum;
}

KERNEL selective_scan(PARAMETERS) {
  local Tile tile;
  const Layer l = {EACH_ARRAY(BIND)};
  Coords at = find_coords(&problem);
  at.first += at.head * problem.channels;  // The heads lie end to end on one axis.
  const Sequence s =
    find_sequence(l.indices, at.number, problem.packed, problem.length, problem.states);

  STAGE(tile.D, own(l.D, at, 0, 0, 1));
  STAGE(tile.bias, own(l.dt_bias, at, 0, 0, 1));
  Held S, rates;
  load_state(S, l.state, s.row, &tile.parts, at);
  load_state(rates, l.A, 0, &tile.parts, at);
  EACH_BAND EACH_QUAD(r) UNROLLED for (int k = 0; k < 4; k++) HELD(rates)[r + k] *= LOG2_E;

  for (long first = s.begin; first < s.end; first += TOKENS) {
    const int count = MIN(s.end - first, TOKENS);
    STAGE(tile.B, lines(l.B, at, at.head, s.batch, first, count));
    STAGE(tile.C, lines(l.C, at, at.head, s.batch, first, count));
    STAGE(tile.x, own(l.x, at, s.batch, first, count));
    STAGE(tile.step, own(l.dt, at, s.batch, first, count));
    if (l.z.type != ABSENT) STAGE(tile.z, own(l.z, at, s.batch, first, count));
    SYNC(LOCAL);

    EACH_BAND for (int t = at.split; t < count; t += SPLITS) {
      band step = tile.step[t].bands[at.band] + tile.bias->bands[at.band];
      if (problem.softplus) step = (step > 0 ? step : 0) + log1p(exp(-fabs(step)));
      tile.step[t].bands[at.band] = step;
    }
    SYNC(LOCAL);

    EACH_BAND for (int t = 0; t < count; t++) advance(HELD(S), HELD(rates), &tile, t, at);
    SYNC(LOCAL);

    EACH_BAND for (int t = at.split; t < count; t += SPLITS) {
      band y = total(&tile.parts, t, at);
      if (l.D.type != ABSENT) y += tile.D->bands[at.band] * tile.x[t].bands[at.band];
      if (l.z.type != ABSENT) y *= SILU(tile.z[t].bands[at.band]);
      tile.y[t].bands[at.band] = s.row < 0 ? 0 : y;
    }
    SYNC(LOCAL);
    UNSTAGE(tile.y, own(l.y, at, s.batch, first, count));
  }

  store_state(S, l.final, s.row, &tile.parts, at);
}
