// A scan that starts again at each of the CUTS. The seeds are the same scan of the runs' totals.

#include "groups/runs.h"

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  State run[RUN];
  Outputs results[RUN];
  const Stretch real = load_run(run, buffers, line, line.run * RUN, RUN, parameters);
  const uint cuts = cuts_of(buffers, line);
  Prefix prefix = carried_in(buffers, at(line, line.run - 1), line.run && has(real, 0), parameters);
  Prefix earlier = none();
  EACH_K {
    if (cuts >> k & 1) prefix.exists = earlier.exists = false;
    const State through = appended(earlier, run[k], parameters);
    results[k] = scanned(prefix, earlier, (Inputs){0}, through, parameters);
    earlier = some(through);
  }
  store_run(results, buffers, line, line.run * RUN, RUN, LENGTH);
}

#include "fold/entry.h"
