// The reduction of each group of OFFSETS, by one work-item.
//
// The seeds are every level of totals, one after another. A group takes its two ragged ends from
// each level and leaves the whole runs between them to the next, so even a huge one is little work.

#include "groups/runs.h"

#define AHEAD (RUN < 7 ? 1 : 4)  // Loads that are in flight together.

// Fold `count` elements, or if `base` is not negative, totals of the level that starts there.
INLINE Prefix total_of(
    Buffers buffers, Line line, long base, long start, int count, Parameters parameters) {
  Prefix total = none();
#pragma unroll 1
  for (int done = 0; done < count; done += AHEAD) {
    State own[AHEAD];
    UNROLLED for (int k = 0; k < AHEAD; k++) {
      const long position = start + (done + k < count ? done + k : done);
      own[k] = base < 0 ? lifted(buffers, line, position, parameters)
                        : carried_in(buffers, at(line, base + position), true, parameters).state;
    }
    UNROLLED for (int k = 0; k < AHEAD; k++)
      if (done + k < count) total = some(appended(total, own[k], parameters));
  }
  return total;
}

typedef struct { Prefix left, right; long low, high; } Range;

// Fold in the ends of a range, and return what is left of it one level up.
INLINE Range narrowed(Buffers buffers, Line line, long base, Range r, Parameters parameters) {
  const bool last = r.high - r.low <= 2 * RUN;
  const long low = last ? 0 : (ulong)(r.low + RUN - 1) / RUN, high = last ? 0 : (ulong)r.high / RUN;
  const int head = (last ? r.high : low * RUN) - r.low, tail = last ? 0 : r.high - high * RUN;
  const Prefix left = total_of(buffers, line, base, r.low, head, parameters);
  const Prefix right = total_of(buffers, line, base, high * RUN, tail, parameters);
  return (Range){joined(r.left, left, parameters), joined(right, r.right, parameters), low, high};
}

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  const long first = OFFSETS[line.run * STRIDE], next = OFFSETS[(line.run + 1) * STRIDE];
  const long low = least(first < 0 ? 0 : first, LENGTH);
  const long high = least(next < low ? low : next, LENGTH);
  Range range = narrowed(buffers, line, -1, (Range){none(), none(), low, high}, parameters);
  for (ulong base = 0, length = LENGTH; range.low < range.high; base += length) {
    length = (length + RUN - 1) / RUN;
    range = narrowed(buffers, line, base & LONG_MAX, range, parameters);
  }
  const Prefix total = joined(range.left, range.right, parameters);
#if HAS_EMPTY
  const Outputs outputs = total.exists ? finish(total.state, parameters) : empty(parameters);
#else
  const Outputs outputs = finish(total.state, parameters);
#endif
  store(buffers, at(line, line.run), outputs);
}

#include "fold/entry.h"
