// The reduction of each group of OFFSETS, by one work-item.
//
// The seeds are every level of totals, one after another. A group takes its two ragged ends from
// each level and leaves the whole runs between them to the next, so even a huge one is little work.

#include "groups/runs.h"

#define AHEAD (SHORTCUTS && RUN > 3 ? 8 : 1)  // Loads that are in flight together.

// An element, or if `base` is not negative, a total of the level that starts there.
INLINE State state_at(
    Buffers buffers, Line line, long base, long start, int k, Parameters parameters) {
  if (base >= 0) {
    const Offsets offsets = moved(at(line, base + start), line.stride, k);
    return carried_in(buffers, offsets, true, parameters).state;
  }
  const Offsets offsets = at_position(buffers, line, start, k);
  return lift(inputs_of(load(buffers, offsets), offsets), parameters);
}

INLINE Prefix total_of(
    Buffers buffers, Line line, long base, long start, int count, Parameters parameters) {
  Prefix total = none();
#pragma unroll 1
  SEQUENTIAL for (; count > 0; count -= AHEAD, start += AHEAD) {
    State own[AHEAD];
    UNROLLED for (int k = 0; k < AHEAD; k++)
      own[k] = k < count ? state_at(buffers, line, base, start, k, parameters) : none().state;
    UNROLLED for (int k = 1; k < AHEAD; k++)
      if (k < count) own[0] = combine(own[0], own[k], parameters);
    total = some(appended(total, own[0], parameters));
  }
  return total;
}

typedef struct { Prefix left, right; long low, high; } Range;

// Fold in the ends of a range, and return what is left of it one level up.
INLINE Range narrowed(Buffers buffers, Line line, long base, Range r, Parameters parameters) {
  const bool last = r.high - r.low <= DIRECT;
  const long low = last ? 0 : (ulong)(r.low + RUN - 1) / RUN, high = last ? 0 : (ulong)r.high / RUN;
  const int head = (last ? r.high : low * RUN) - r.low, tail = last ? 0 : r.high - high * RUN;
  const Prefix left = total_of(buffers, line, base, r.low, head, parameters);
  const Prefix right = total_of(buffers, line, base, high * RUN, tail, parameters);
  return (Range){joined(r.left, left, parameters), joined(right, r.right, parameters), low, high};
}

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  const long first = OFFSETS[line.run * STRIDE], next = OFFSETS[(line.run + 1) * STRIDE];
  const long low = clamped(first, LENGTH), high = next < low ? low : least(next, LENGTH);
  if (SHORTCUTS && low < high && high - low <= DIRECT) {
    const State total = total_of(buffers, line, -1, low, high - low, parameters).state;
    store(buffers, at(line, line.run), finish(total, parameters));
    return;
  }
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
