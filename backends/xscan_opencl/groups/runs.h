// What the kernels of groups and windows share. A work-item has one run of a line: RUN
// neighbouring positions. Their totals form a shorter line, one level up, which arrives as seeds.
//
// If neighbouring work-items would not touch neighbouring memory, their runs are STAGED: a
// work-group then has consecutive runs of one line, and moves them through local memory. An odd
// RUN keeps banks from conflicting there. A work-group may instead have consecutive runs of each of
// LANES neighbouring lines.
//
// The host gives the LENGTH of the line. Positions count from its end if REVERSE, and index the
// table ORDER if there is one.

#include "fold/operands.h"

#define PEERS (STAGED || SHARED ? GROUP / LANES : 1)  // The runs of a line that work together.
#define EACH_K UNROLLED for (int k = 0; k < RUN; k++)

typedef union {
  Element elements[STAGED ? GROUP * RUN : 1];
  Outputs outputs[STAGED ? GROUP * RUN : 1];
#if SHARED
  State totals[2][2 * PEERS][LANES];
#endif
} Shared;

typedef struct {
  Offsets start, stride;
  local Shared* shared;
  long run;  // This work-item's. A staged line is padded with runs that do not exist.
  bool is_copy;  // Whether its lane lies past the last line, which it reads again.
} Line;

INLINE int own_peer(void) { return PEERS > 1 ? get_local_id(0) / LANES : 0; }

INLINE Offsets at(Line line, long index) { return moved(line.start, line.stride, index); }

// The offsets of the position `k` after `start`.
INLINE Offsets at_position(Buffers buffers, Line line, long start, int k) {
  if (REVERSE) start = LENGTH - 1 - start, k = -k;
#ifdef ORDER
  return at(line, ORDER[start + k]);
#else
  return moved(at(line, start), line.stride, k);
#endif
}

INLINE long clamped(long value, long high) { return value < 0 ? 0 : least(value, high); }

// Which of `size` positions from `start` on lie in a line: from `low` up to `high`.
typedef struct { int low, high; } Mask;

INLINE Mask mask_of(long start, int size, long length) {
  return (Mask){clamped(-start, size), clamped(length - start, size)};
}

INLINE bool has(Mask mask, int k) { return mask.low <= k && k < mask.high; }

// Masks take most of a GPU's instructions, so there whole runs have SHORTCUTS.
INLINE bool is_whole(long start, long size, long length) {
  return SHORTCUTS && start >= 0 && start + size <= length;
}

// Whether `size` positions from the `start` of a run lie in the line, for all its peers too.
INLINE bool is_inside(Buffers buffers, long start, long size) {
  return is_whole(start - own_peer() * RUN, size + (PEERS - 1) * RUN, LENGTH);
}

// Ask for RUN elements. Those outside the line are copies, so that no load needs a branch.
INLINE void fetch_run(Element* elements, Buffers buffers, Line line, long start, bool inside) {
  const int item = STAGED ? get_local_id(0) : 0, step = STAGED ? GROUP : 1;
  const long first = start - item * RUN + item;
  if (inside || is_inside(buffers, start, RUN)) {
    EACH_K elements[k] = load(buffers, at_position(buffers, line, first, k * step));
  } else if (SHORTCUTS && (first + RUN * step <= 0 || first >= LENGTH)) {
    EACH_K elements[k] = (Element){0};
  } else {
    const long nearest = clamped(first, LENGTH - 1);
    const Mask mask = mask_of(first, RUN * step, LENGTH);
    EACH_K {
      const int ahead = has(mask, k * step) ? k * step - mask.low : 0;
      elements[k] = load(buffers, at_position(buffers, line, nearest, ahead));
    }
  }
}

// Lift the run that was fetched.
INLINE void lift_run(
    State* run, Element* elements, Buffers buffers, Line line, long start, Parameters parameters) {
#if STAGED
  const int item = get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K line.shared->elements[k * GROUP + item] = elements[k];
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K elements[k] = line.shared->elements[item * RUN + k];
#endif
  EACH_K {
    const Offsets offsets = at_position(buffers, line, clamped(start + k, LENGTH - 1), 0);
    run[k] = lift(inputs_of(elements[k], offsets), parameters);
  }
}

INLINE void load_run(State* run, Buffers buffers, Line line, long start, Parameters parameters) {
  Element elements[RUN];
  fetch_run(elements, buffers, line, start, false);
  lift_run(run, elements, buffers, line, start, parameters);
}

// Write those of RUN outputs that lie in a line of `length`.
INLINE void store_run(Outputs* run, Buffers buffers, Line line, long start, long length) {
  const int item = STAGED ? get_local_id(0) : 0, step = STAGED ? GROUP : 1;
#if STAGED
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K line.shared->outputs[item * RUN + k] = run[k];
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_K run[k] = line.shared->outputs[k * GROUP + item];
#endif
  const long first = start - item * RUN + item;
  if (is_whole(first - item, RUN * step, length)) {
    EACH_K store(buffers, at_position(buffers, line, first, k * step), run[k]);
  } else {
    const Mask mask = mask_of(first, RUN * step, length);
    EACH_K if (has(mask, k * step))
      store(buffers, at_position(buffers, line, first, k * step), run[k]);
  }
}

// Fold a run's first `count` elements, starting again at any `cuts`.
INLINE State run_total(const State* run, int count, uint cuts, Parameters parameters) {
  State total = run[0];
  EACH_K if (k && k < count) total = cuts >> k & 1 ? run[k] : combine(total, run[k], parameters);
  return total;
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
#if LANES > 1
  const Origin origin = origin_of(layout, buffers.start, get_group_id(0));
  const int lane = get_local_id(0) % LANES;
  const int last = least(layout.inner.size - origin.inner, LANES) - 1;
  const Offsets own = moved(origin.offsets, layout.inner.stride, min(lane, last));
  const Offsets stride = layout.axis.stride, start = moved(own, stride, -origin.step);
  const Line line = {start, stride, shared, origin.step + own_peer(), lane > last};
#else
  if (!STAGED && get_global_id(0) >= layout.shares) return;
  const Origin origin = origin_of(layout, buffers.start, get_global_id(0));
  const Offsets stride = layout.axis.stride, start = moved(origin.offsets, stride, -origin.step);
  const Line line = {start, stride, shared, origin.step, false};
#endif
  fold_run(buffers, line, parameters);
}
