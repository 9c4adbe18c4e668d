// The total of each run: of what follows its last cut, if there are CUTS. A work-group's are
// left undefined if they are not WANTED.

#include "groups/runs.h"

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
#ifdef WANTED
  if (!WANTED[line.run / PEERS]) return;
#endif
  State run[RUN];
  load_run(run, buffers, line, line.run * RUN, parameters);
  const int count = clamped(LENGTH - line.run * RUN, RUN);
  const State total = run_total(run, count, cuts_of(buffers, line), parameters);
  if (count) store(buffers, at(line, line.run), finish(total, parameters));
}

#include "fold/entry.h"
