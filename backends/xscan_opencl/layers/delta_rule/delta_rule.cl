// The gated delta rule, token by token. The channels are those of v, and the rows those of k.

#define OPTIONS long heads_per_group, normalize; real scale, norm_floor;

#include "layers/state.h"

// What multiplies a token's lines. Normalising scales the sums that they make, and not the lines.
typedef struct { real beta, decay, q, k; } Factors;

typedef struct {
  Line q[TOKENS], k[TOKENS], decay[TOKENS];
  Channels v[TOKENS], y[TOKENS];
  Parts parts;
  Factors factors[TOKENS];
} Tile;

INLINE real inverse_norm(local const Line* line, const Problem* problem) {
  if (!problem->normalize) return 1;
  quad sum = 0;
  STREAM for (int q = 0; q < LINE / 4; q++) sum += line->quads[q] * line->quads[q];
  return 1 / sqrt((sum.x + sum.y) + (sum.z + sum.w) + problem->norm_floor);
}

// Takes the state past token t, and leaves this item's part of q @ S in slot t.
INLINE void advance(band* S, local Tile* tile, int t, Coords at) {
  band even = 0, odd = 0;
  EACH_QUAD(r) {
    band* s = S + r;
    const quad decay = quad_of(tile->decay + t, at, r), k = quad_of(tile->k + t, at, r);
    s[0] *= decay.x, s[1] *= decay.y, s[2] *= decay.z, s[3] *= decay.w;
    even += s[0] * k.x, odd += s[1] * k.y, even += s[2] * k.z, odd += s[3] * k.w;
  }
  band recalled = even + odd;
#if SPLITS > 1  // The next slot is not written again until the barrier of the next token.
  tile->parts.sums[t + 1][at.split].bands[at.band] = recalled;
  SYNC(LOCAL);
  recalled = total(&tile->parts, t + 1, at);
#endif

  const Factors by = tile->factors[t];
  const band written = by.beta * by.k * (tile->v[t].bands[at.band] - by.k * recalled);
  even = odd = 0;
  EACH_QUAD(r) {
    band* s = S + r;
    const quad k = quad_of(tile->k + t, at, r), q = quad_of(tile->q + t, at, r);
    s[0] += written * k.x, s[1] += written * k.y, s[2] += written * k.z, s[3] += written * k.w;
    even += s[0] * q.x, odd += s[1] * q.y, even += s[2] * q.z, odd += s[3] * q.w;
  }
  tile->parts.sums[t][at.split].bands[at.band] = even + odd;
}

KERNEL delta_rule(PARAMETERS) {
  local Tile tile;
  const Layer l = {EACH_ARRAY(BIND)};
  Coords at = find_coords(&problem);
  const Sequence s =
    find_sequence(l.indices, at.number, problem.packed, problem.length, problem.states);
  const uint group = at.head / (uint)problem.heads_per_group;
  const bool by_row = l.log_decay.s3 != 0;

  Held S;
  load_state(S, l.state, s.row, &tile.parts, at);

  for (long first = s.begin; first < s.end; first += TOKENS) {
    const int count = MIN(s.end - first, TOKENS);
    STAGE(tile.q, lines(l.q, at, group, s.batch, first, count));
    STAGE(tile.k, lines(l.k, at, group, s.batch, first, count));
    STAGE(tile.v, own(l.v, at, s.batch, first, count));
    if (by_row) STAGE(tile.decay, lines(l.log_decay, at, at.head, s.batch, first, count));
    EACH_JOB(t, TOKENS) {
      const long token = MIN(first + t, s.end - 1);
      const real beta = load(l.beta, offset(l.beta, s.batch, token, at.head, 0));
      const real log_decay = load(l.log_decay, offset(l.log_decay, s.batch, token, at.head, 0));
      tile.factors[t] = (Factors){beta, exp(log_decay)};
    }
    SYNC(LOCAL);

    EACH_JOB(t, TOKENS) {
      if (t >= count) continue;
      tile.factors[t].q = inverse_norm(tile.q + t, &problem) * problem.scale;
      tile.factors[t].k = inverse_norm(tile.k + t, &problem);
    }
    EACH_JOB(job, TOKENS * LINE / WIDTH) {
      const uint t = job / (LINE / WIDTH);
      local band* decay = tile.decay[t].bands + job % (LINE / WIDTH);
      if (t < count) *decay = by_row ? exp(*decay) : (band)tile.factors[t].decay;
    }
    SYNC(LOCAL);

    EACH_BAND for (int t = 0; t < count; t++) advance(HELD(S), &tile, t, at);
    SYNC(LOCAL);

    EACH_BAND for (int t = at.split; t < count; t += SPLITS)
      tile.y[t].bands[at.band] = s.row < 0 ? 0 : tile.factors[t].q * total(&tile.parts, t, at);
    SYNC(LOCAL);
    UNSTAGE(tile.y, own(l.y, at, s.batch, first, count));
  }

  store_state(S, l.final, s.row, &tile.parts, at);
}
