// What the kernels of groups and windows share. A work-item has one run of a line: up to RUN
// neighbouring positions. Their totals form a shorter line, one level up, which arrives as seeds.
//
// If neighbouring work-items would not touch neighbouring memory, their runs are STAGED: a
// work-group then has consecutive runs of one line, and moves them through local memory. RUN is
// odd, so that banks do not conflict there.
//
// The host gives the LENGTH of the line. Positions count from its end if REVERSE, and index the
// table ORDER if there is one.

#include "fold/operands.h"

#define EACH_K UNROLLED for (int k = 0; k < RUN; k++)

typedef union {
  State states[STAGED ? GROUP * RUN : 1];
  Outputs outputs[STAGED ? GROUP * RUN : 1];
} Shared;

typedef struct {
  Offsets start, stride;
  local Shared* shared;
  long run;  // This work-item's. A staged line is padded with runs that do not exist.
} Line;

INLINE Offsets at(Line line, long index) { return moved(line.start, line.stride, index); }

INLINE Offsets at_position(Buffers buffers, Line line, long position) {
  if (REVERSE) position = LENGTH - 1 - position;
#ifdef ORDER
  position = ORDER[position];
#endif
  return at(line, position);
}

INLINE State lifted(Buffers buffers, Line line, long position, Parameters parameters) {
  const Offsets offsets = at_position(buffers, line, position);
  return lift(inputs_of(load(buffers, offsets), offsets), parameters);
}

// The positions from some start on, of which any number may lie outside the line.
typedef struct { long nearest; int shift, last; } Stretch;

INLINE Stretch stretch_from(long start, long length) {
  const long nearest = least(start < 0 ? 0 : start, length - 1), far = 1 << 20;
  const int shift = -least(far, -least(far, start - nearest));
  return (Stretch){nearest, shift, least(far, length - 1 - nearest)};
}

INLINE bool has(Stretch stretch, int k) { return (uint)(k + stretch.shift) <= stretch.last; }

INLINE long clamped(Stretch stretch, int k) {
  k += stretch.shift;
  return stretch.nearest + (k < 0 ? 0 : k < stretch.last ? k : stretch.last);
}

// Lift `size` elements, and say which exist. The others are copies, so that no load is branched
// around. The next work-item's `start` is `size` further on.
INLINE Stretch load_run(
    State* run, Buffers buffers, Line line, long start, int size, Parameters parameters) {
  const int item = STAGED ? get_local_id(0) : 0, step = STAGED ? GROUP : 1;
  const Stretch all = stretch_from(start - item * size, LENGTH);
  EACH_K {
    const long position = clamped(all, (k < size ? k : 0) * step + item);
    run[k] = lifted(buffers, line, position, parameters);
  }
#if STAGED
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K line.shared->states[k * GROUP + item] = run[k];
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K run[k] = line.shared->states[item * size + k];
#endif
  return stretch_from(start, LENGTH);
}

// Write those of `size` outputs that lie in a line of `length`.
INLINE void store_run(Outputs* run, Buffers buffers, Line line, long start, int size, long length) {
  const int item = STAGED ? get_local_id(0) : 0, step = STAGED ? GROUP : 1;
#if STAGED
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K if (k < size) line.shared->outputs[item * size + k] = run[k];
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K run[k] = line.shared->outputs[k * GROUP + item];
#endif
  const Stretch all = stretch_from(start - item * size, length);
  EACH_K {
    const int own = k * step + item;
    if (k < size && has(all, own))
      store(buffers, at_position(buffers, line, all.nearest + (own + all.shift)), run[k]);
  }
}

// A bit for each element of the run before which a group starts.
INLINE uint cuts_of(Buffers buffers, Line line) {
#ifdef CUTS
  if (line.run * RUN < LENGTH) return CUTS[line.run];
#endif
  return 0;
}

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters);

INLINE void fold(Buffers buffers, Layout layout, local Shared* shared, Parameters parameters) {
  if (!STAGED && get_global_id(0) >= layout.shares) return;
  const Origin origin = origin_of(layout, buffers.start, get_global_id(0));
  const Offsets stride = layout.axis.stride, start = moved(origin.offsets, stride, -origin.step);
  fold_run(buffers, (Line){start, stride, shared, origin.step}, parameters);
}
