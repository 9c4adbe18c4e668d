// Scans and reductions in which work-items share nothing. Each folds its span of a block of lines.
// On a CPU it takes up to LANES neighbouring lines at a time, in loops that can be vectorised. On a
// GPU this is the kernel for large states: it needs no local memory, and combines least often.
//
// Steps are folded in short runs, and the runs pairwise, so rounding errors grow with the
// logarithm of the length. A span has fewer than 2^DEPTH runs.

#include "fold/operands.h"

// The totals of the runs so far, in blocks whose sizes are the bits of their number.
typedef struct { State totals[DEPTH][LANES]; int depth; } Stack;

// Add the totals of run `number`, and merge the blocks that it completes.
INLINE void push(Stack* stack, State* totals, long number, int lanes, Parameters parameters) {
  for (; number & 1; number >>= 1) {
    const State* earlier = stack->totals[--stack->depth];
    for (int lane = 0; lane < lanes; lane++)
      totals[lane] = combine(earlier[lane], totals[lane], parameters);
  }
  for (int lane = 0; lane < lanes; lane++) stack->totals[stack->depth][lane] = totals[lane];
  stack->depth++;
}

INLINE Inputs inputs_at(Buffers buffers, Offsets offsets) {
  return inputs_of(load(buffers, offsets), offsets);
}

#if SCANS

INLINE void fold_lines(
    Buffers buffers, Layout layout, Offsets line, long start, int lanes, Parameters parameters) {
  const long steps = MAPS ? 1 : least(layout.span, layout.axis.size - start);
  const bool seeded = HAS_SEED && start >= layout.first_seed;
  Stack stack;
  stack.depth = 0;
  State prefixes[DEPTH + 1][LANES];  // All that comes before each block of the stack.
  State run[LANES];
  for (int lane = 0; lane < lanes; lane++) {
    const Offsets offsets = moved(line, layout.inner.stride, lane);
    prefixes[0][lane] = carried_in(buffers, offsets, seeded, parameters).state;
  }

  for (long done = 0;; done += RUN) {
    const int count = least(RUN, steps - done);
    for (int k = 0; k < count; k++) {
      const Offsets row = moved(line, layout.axis.stride, done + k);
      const bool readable = !EXCLUSIVE || start + done + k < layout.readable;
      for (int lane = 0; lane < lanes; lane++) {
        const Offsets offsets = moved(row, layout.inner.stride, lane);
        const Inputs own = readable ? inputs_at(buffers, offsets) : (Inputs){0};
        const Prefix prefix = {prefixes[stack.depth][lane], seeded || done};
        const Prefix earlier = {run[lane], k > 0};
        run[lane] = appended(earlier, lift(own, parameters), parameters);
        store(buffers, offsets, scanned(prefix, earlier, own, run[lane], parameters));
      }
    }
    if (DEPTH == 1 || done + RUN >= steps) return;
    push(&stack, run, done / RUN, lanes, parameters);
    for (int lane = 0; lane < lanes; lane++) {
      const Prefix prefix = {prefixes[stack.depth - 1][lane], seeded || stack.depth > 1};
      prefixes[stack.depth][lane] = appended(prefix, run[lane], parameters);
    }
  }
}

#else

// Fold `steps` rows of `lanes` elements into `run`.
INLINE void total_lanes(
    State* run, Buffers buffers, Offsets line, Loop steps, Loop lanes, Parameters parameters) {
  Stack stack;
  stack.depth = 0;
  for (long done = 0;; done += RUN) {
    const int count = least(RUN, steps.size - done);
    SEQUENTIAL for (int k = 0; k < count; k++) {
      const Offsets row = moved(line, steps.stride, done + k);
      for (int lane = 0; lane < lanes.size; lane++) {
        const State own = lift(inputs_at(buffers, moved(row, lanes.stride, lane)), parameters);
        run[lane] = appended((Prefix){run[lane], k > 0}, own, parameters);
      }
    }
    if (DEPTH == 1 || done + RUN >= steps.size) break;
    push(&stack, run, done / RUN, lanes.size, parameters);
  }
  if (DEPTH > 1) push(&stack, run, (1L << stack.depth) - 1, lanes.size, parameters);  // Merges all.
}

INLINE void fold_lines(
    Buffers buffers, Layout layout, Offsets line, long start, int lanes, Parameters parameters) {
  const long steps = least(layout.span, layout.axis.size - start);
  const Offsets stride = layout.axis.stride;
  State run[LANES];
#if INTERLEAVED
  // The operator commutes, so one line is dealt out to all the lanes, and they are folded in half.
  const long rows = steps / LANES;
  if (rows) {
    const Loop down = {rows, moved(stride, stride, LANES - 1)};
    total_lanes(run, buffers, line, down, (Loop){LANES, stride}, parameters);
    for (int width = LANES / 2; width; width /= 2)
      for (int lane = 0; lane < width; lane++)
        run[lane] = combine(run[lane], run[lane + width], parameters);
  }
  for (long left = rows * LANES; left < steps; left++) {
    const State own = lift(inputs_at(buffers, moved(line, stride, left)), parameters);
    run[0] = appended((Prefix){run[0], left > 0}, own, parameters);
  }
#else
  const Loop across = {lanes, layout.inner.stride};
  total_lanes(run, buffers, line, (Loop){steps, stride}, across, parameters);
#endif
  for (int lane = 0; lane < lanes; lane++)
    store(buffers, moved(line, layout.inner.stride, lane), finish(run[lane], parameters));
}

#endif

typedef char Shared;

INLINE void fold(Buffers buffers, Layout layout, local Shared* shared, Parameters parameters) {
  if (get_global_id(0) >= layout.shares) return;
  const Origin origin = origin_of(layout, buffers.start, get_global_id(0));
  const int lanes = LANES == 1 || INTERLEAVED ? 1 : least(LANES, layout.inner.size - origin.inner);
  const long lines = least(layout.height, layout.outer.size - origin.outer);
  for (long line = 0; line < lines; line++) {
    const Offsets offsets = moved(origin.offsets, layout.outer.stride, line);
    fold_lines(buffers, layout, offsets, origin.step, lanes, parameters);
  }
}

#include "fold/entry.h"
