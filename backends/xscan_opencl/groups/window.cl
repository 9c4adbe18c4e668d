// COUNT windows, the first of which starts at position FIRST.
//
// A work-item has the windows that start in one run. Each is a suffix of that run, then
// WHOLE runs, then REST elements, then a prefix of what follows, so nothing is ever subtracted. The
// whole runs are a window one level up, which is this work-item's seed.

#include "groups/runs.h"

INLINE void join_windows(
    Outputs* results, const State* left, Mask in_left, Prefix middle, const State* right,
    Mask in_right, Parameters parameters) {
  Prefix suffixes[RUN], part = none();
  UNROLLED for (int k = RUN - 1; k >= 0; k--) {
    if (has(in_left, k)) part = joined(some(left[k]), part, parameters);
    suffixes[k] = part;
  }
  part = none();
  EACH_K {
    const Prefix later = joined(middle, part, parameters);
    results[k] = finish(joined(suffixes[k], later, parameters).state, parameters);
    if (has(in_right, k)) part = some(appended(part, right[k], parameters));
  }
}

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  const long start = (FIRST_RUN + line.run) * RUN, after = start + (1 + WHOLE) * RUN;
  const bool wanted = WHOLE && after > 0 && start + RUN < LENGTH && start - FIRST < COUNT;
  const Prefix whole = carried_in(buffers, at(line, line.run), wanted, parameters);

  State left[RUN], right[RUN];
  load_run(right, buffers, line, after, parameters);
  const int count = after < 0 ? 0 : clamped(LENGTH - after, REST);
  const Prefix rest = {run_total(right, count, 0, parameters), count > 0};
  const Prefix middle = joined(whole, rest, parameters);

  load_run(right, buffers, line, after + REST, parameters);
  load_run(left, buffers, line, start, parameters);
  Outputs results[RUN];
  if (start >= 0 && is_whole(after + REST, RUN, LENGTH)) {
    join_windows(results, left, (Mask){0, RUN}, middle, right, (Mask){0, RUN}, parameters);
  } else {
    const Mask in_left = mask_of(start, RUN, LENGTH), in_right = mask_of(after + REST, RUN, LENGTH);
    join_windows(results, left, in_left, middle, right, in_right, parameters);
  }
  store_run(results, buffers, line, start - FIRST, COUNT);
}

#include "fold/entry.h"
