// COUNT windows, the first of which starts at position FIRST.
//
// A work-item has the windows that start in one run of SIZE. Each is a suffix of that run, then
// WHOLE runs, then REST elements, then a prefix of what follows, so nothing is ever subtracted. The
// whole runs are a window one level up, which is this work-item's seed.

#include "groups/runs.h"

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  const int size = SIZE, rest = REST;
  const long start = (FIRST_RUN + line.run) * size, after = start + (1 + WHOLE) * size;
  const bool wanted = WHOLE && after > 0 && start + size < LENGTH && start - FIRST < COUNT;
  Prefix middle = carried_in(buffers, at(line, line.run), wanted, parameters);

  State run[RUN];
  Prefix part = none(), suffixes[RUN];
  Stretch real = load_run(run, buffers, line, start, size, parameters);
  UNROLLED for (int k = RUN - 1; k >= 0; k--) {
    if (k < size && has(real, k)) part = joined(some(run[k]), part, parameters);
    suffixes[k] = part;
  }

  part = none();
  real = load_run(run, buffers, line, after, size, parameters);
  EACH_K if (k < rest && has(real, k)) part = some(appended(part, run[k], parameters));
  middle = joined(middle, part, parameters);

  part = none();
  Outputs results[RUN];
  real = load_run(run, buffers, line, after + rest, size, parameters);
  EACH_K {
    const Prefix later = joined(middle, part, parameters);
    results[k] = finish(joined(suffixes[k], later, parameters).state, parameters);
    if (has(real, k)) part = some(appended(part, run[k], parameters));
  }
  store_run(results, buffers, line, start - FIRST, size, COUNT);
}

#include "fold/entry.h"
