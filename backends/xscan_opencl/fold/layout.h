// Where a share of a pass lies: that of a work-group, or in serial.cl that of a work-item.
//
// A pass has three loops that a share steps through: lines outside the axis, the axis, and lines
// inside it. The grid cuts those into blocks, and adds any other loops.

#include "include/common.h"

// How far each cursor has moved, in numbers. An operand follows one of them.
typedef struct { long of[CURSORS]; } Offsets;

typedef struct { long size; Offsets stride; } Loop;

// Where a share starts, and its index there in each of the three loops.
typedef struct { Offsets offsets; long outer, step, inner; } Origin;

typedef struct { long count; Origin jump; } GridLoop;

typedef struct {
  Loop outer, axis, inner;
  long height;      // The outer lines of one share.
  long span;        // The steps of one share.
  long readable;    // The steps that have an input.
  long first_seed;  // A span that starts before this step has no seed.
  long shares;      // The size of the grid.
  GridLoop grid[RANK];  // The fastest first.
} Layout;

// Where each array starts; any sizes that the host names; where each number of a sparse element is.
typedef struct { long of[PLACES]; } Places;

INLINE Offsets moved(Offsets offsets, Offsets stride, long times) {
  UNROLLED for (int cursor = 0; cursor < CURSORS; cursor++)
    offsets.of[cursor] += stride.of[cursor] * times;
  return offsets;
}

INLINE Origin origin_of(Layout layout, Offsets start, SHARE share) {
  Origin origin = {start, 0, 0, 0};
  SHARE rest = share;
  UNROLLED for (int level = 0; level < RANK; level++) {
    if (rest == 0) continue;  // A `break` would stop the unrolling, and spill the layout.
    const GridLoop loop = layout.grid[level];
    const SHARE count = loop.count;
    const SHARE quotient = rest < count ? 0 : rest / count;
    const SHARE index = rest - quotient * count;
    origin.offsets = moved(origin.offsets, loop.jump.offsets, index);
    origin.outer += loop.jump.outer * index;
    origin.step += loop.jump.step * index;
    origin.inner += loop.jump.inner * index;
    rest = quotient;
  }
  return origin;
}
