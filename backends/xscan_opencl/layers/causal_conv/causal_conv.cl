// The causal convolution. A work-group has one tile of one sequence, and an item has ROWS of its
// tokens. The weights are applied TAPS at a time, so one program serves every width.

#define OPTIONS long silu;

#include "layers/tile.h"

#define TAPS 4
#define WINDOW (TOKENS + TAPS - 1)

typedef struct { Channels x[WINDOW], weights[TAPS], bias[1]; } Tile;  // y replaces x.

// Where a packed sequence's tiles start. That leaves each as many as it needs, and at least one.
INLINE long first_tile(Array offsets, long number, long length) {
  return clamp(load_index(offsets, number), 0L, length) / TOKENS + number;
}

// Returns the sequence that a tile belongs to, and which of that one's tiles it is.
INLINE long2 find_tile(Array offsets, const Problem* problem, uint tile) {
  const uint each = MAX((problem->length + TOKENS - 1) / TOKENS, 1);
  if (!problem->packed) return (long2)(tile / each, tile % each);
  long low = 0;
  for (long high = problem->states; high - low > 1;) {
    const long middle = (low + high) / 2;
    if (first_tile(offsets, middle, problem->length) <= tile) low = middle;
    else high = middle;
  }
  return (long2)(low, tile - first_tile(offsets, low, problem->length));
}

// A quad of channels at time t of a sequence, which its state extends into the past.
INLINE quad input(const Layer* l, Sequence s, Coords at, long t, int q) {
  if (t < 0) return read_quad(own(l->state, at, s.row, at.size + t, 1), 0, q);
  return read_quad(own(l->x, at, s.batch, s.begin + t, 1), 0, q);
}

KERNEL causal_conv(PARAMETERS) {
  local Tile tile;
  const Layer l = {EACH_ARRAY(BIND)};
  Coords at = find_coords(&problem);
  const long2 found = find_tile(l.indices, &problem, at.number);
  const Sequence s =
    find_sequence(l.indices, found.x, problem.packed, problem.length, problem.states);
  const long length = s.end - s.begin, first = found.y * TOKENS, history = at.size;
  const int count = first < 0 ? 0 : MIN(MAX(length - first, 0), TOKENS);
  const long width = count > 0 && s.row >= 0 ? history + 1 : 0;

  Held sums;
  EACH_BAND IN_REGISTERS for (int r = 0; r < ROWS; r++) HELD(sums)[r] = 0;

  for (long tap = 0; tap < width; tap += TAPS) {
    const long start = first - history + tap;
    const int taps = MIN(width - tap, TAPS), rows = count + taps - 1;
    const Slice window = own(l.x, at, s.batch, s.begin + start, rows);
    const bool direct = IS_DIRECT(l.x) && start >= 0;
    band mine[ROWS + TAPS - 1];
    if (direct) {
      IN_REGISTERS for (int r = 0; r < ROWS + TAPS - 1; r++)
        mine[r] = read_band(window, MIN(at.split * ROWS + r, rows - 1), at);
    } else if (start >= 0) {
      STAGE(tile.x, window);
    } else {
      EACH_JOB(job, WINDOW * CHANNELS / 4) {
        const int2 place = place_of(job, ROWS_OF(tile.x), l.x);
        const int row = place.x, q = place.y;
        if (row < rows) tile.x[row].quads[q] = input(&l, s, at, start + row, q);
      }
    }
    STAGE(tile.weights, own(l.weight, at, 0, tap, taps));
    if (tap == 0) STAGE(tile.bias, own(l.bias, at, 0, 0, 1));
    SYNC(LOCAL);

    local const Channels* x = tile.x + at.split * ROWS;
    EACH_BAND UNROLLED for (int k = 0; k < TAPS; k++) {
      if (k >= taps) continue;
      const band weight = tile.weights[k].bands[at.band];
      IN_REGISTERS for (int r = 0; r < ROWS; r++)
        HELD(sums)[r] += weight * (direct ? mine[r + k] : x[r + k].bands[at.band]);
    }
    SYNC(LOCAL | GLOBAL);  // Another item may write what one read.
  }

  const Slice outputs = own(l.y, at, s.batch, s.begin + first, count);
  EACH_BAND IN_REGISTERS for (int r = 0, t = at.split * ROWS; r < ROWS; r++, t++) {
    if (t >= count) continue;
    const band sum = width ? HELD(sums)[r] + tile.bias->bands[at.band] : 0;
    const band y = problem.silu ? SILU(sum) : sum;
    if (IS_DIRECT(l.y)) write_band(outputs, t, at, y);
    else tile.x[t].bands[at.band] = y;
  }
  if (!IS_DIRECT(l.y)) {
    SYNC(LOCAL);
    UNSTAGE(tile.x, outputs);
  }

  // An item moves whole channels, oldest first, so in place it overwrites only what it has read.
  if (first != 0 || s.row < 0) return;
  for (int q = get_local_id(0); 4 * q < at.channels; q += ITEMS) {
    for (long row = 0; row < history; row++) {
      const quad held = input(&l, s, at, length - history + row, q);
      write_quad(own(l.final, at, s.row, row, 1), 0, q, held);
    }
  }
}
