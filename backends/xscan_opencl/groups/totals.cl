// The total of each run: of what follows its last cut, if there are CUTS.

#include "groups/runs.h"

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  State run[RUN];
  const Stretch real = load_run(run, buffers, line, line.run * RUN, RUN, parameters);
  const uint cuts = cuts_of(buffers, line);
  State total = run[0];
  EACH_K if (k && has(real, k)) total = cuts >> k & 1 ? run[k] : combine(total, run[k], parameters);
  if (has(real, 0)) store(buffers, at(line, line.run), finish(total, parameters));
}

#include "fold/entry.h"
