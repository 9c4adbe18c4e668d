// A state in registers, which a work-group takes through a sequence in tiles of TOKENS tokens.
//
// The state has a column for each channel, and is padded with zeros to SPLITS * ROWS rows. The
// items of a band take turns at quads of rows, and add up what they read through `Parts`.

#include "layers/tile.h"

#define LINE (SPLITS * ROWS)

// The first of each quad of an item's rows. A CPU stops at the padding.
#define EACH_QUAD(r) IN_REGISTERS for (int r = 0; r < (CPU ? at.size : ROWS); r += 4)

// What a token has for each row, which all channels share.
typedef ROW_OF(LINE) Line;

INLINE Slice lines(Array array, Coords at, uint head, long batch, long t, int count) {
  return (Slice){array, offset(array, batch, t, head, 0), count, at.size};
}

// What a line has for an item's rows r to r + 3.
INLINE quad quad_of(local const Line* line, Coords at, int r) {
  return line->quads[r / 4 * SPLITS + at.split];
}

typedef union {
  Channels sums[TOKENS + 1][SPLITS];
  Channels rows[4 * SPLITS];  // Of a state on its way in or out.
} Parts;

INLINE band total(local const Parts* parts, int slot, Coords at) {
  band sum = parts->sums[slot][0].bands[at.band];
  STREAM for (int split = 1; split < SPLITS; split++)
    sum += parts->sums[slot][split].bands[at.band];
  return sum;
}

// Which row of the state an item's row r is.
INLINE int state_row(Coords at, int r) { return (r / 4 * SPLITS + at.split) * 4 + r % 4; }

// Reads array[row], or zeros if `row` is negative.
INLINE void load_state(Held S, Array array, long row, local Parts* parts, Coords at) {
  if (IS_DIRECT(array)) {
    const Slice all = own(array, at, row, 0, row < 0 || 4 * at.band >= at.channels ? 0 : at.size);
    IN_REGISTERS for (int r = 0; r < ROWS; r++)
      HELD(S)[r] = state_row(at, r) < all.rows ? read_band(all, state_row(at, r), at) : 0;
    return;
  }
  EACH_QUAD(r) {
    const int first = r * SPLITS, rows = row < 0 ? 0 : at.size - first;
    if (rows > 0) STAGE(parts->rows, own(array, at, row, first, rows));
    SYNC(LOCAL);
    EACH_BAND UNROLLED for (int k = 0, mine = 4 * at.split; k < 4; k++, mine++)
      HELD(S)[r + k] = mine < rows ? parts->rows[mine].bands[at.band] : 0;
    SYNC(LOCAL | GLOBAL);  // Another item may write what one read.
  }
}

INLINE void store_state(Held S, Array array, long row, local Parts* parts, Coords at) {
  if (IS_DIRECT(array)) {
    const Slice all = own(array, at, row, 0, row < 0 ? 0 : at.size);
    IN_REGISTERS for (int r = 0; r < ROWS; r++)
      if (state_row(at, r) < all.rows) write_band(all, state_row(at, r), at, HELD(S)[r]);
    return;
  }
  EACH_QUAD(r) {
    const int first = r * SPLITS, rows = row < 0 ? 0 : at.size - first;
    EACH_BAND UNROLLED for (int k = 0; k < 4; k++)
      parts->rows[4 * at.split + k].bands[at.band] = HELD(S)[r + k];
    SYNC(LOCAL);
    UNSTAGE(parts->rows, own(array, at, row, first, rows));
    SYNC(LOCAL);
  }
}
