// A scan that starts again at each of the CUTS. The seeds are the same scan of the runs' totals.

#include "groups/runs.h"

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  State run[RUN];
  Outputs results[RUN];
  load_run(run, buffers, line, line.run * RUN, parameters);
  const uint cuts = cuts_of(buffers, line);
  const bool wanted = line.run && line.run * RUN < LENGTH;
  Prefix prefix = carried_in(buffers, at(line, line.run - 1), wanted, parameters), earlier = none();
  EACH_K {
    if (cuts >> k & 1) prefix.exists = earlier.exists = false;
    const State through = appended(earlier, run[k], parameters);
    results[k] = scanned(prefix, earlier, (Inputs){0}, through, parameters);
    earlier = some(through);
  }
  store_run(results, buffers, line, line.run * RUN, LENGTH);
}

#include "fold/entry.h"
