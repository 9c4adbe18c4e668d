// COUNT windows, the first of which starts at position FIRST.
//
// A work-item has the windows that start in one run. Each is a suffix of that run, then WHOLE runs,
// then REST elements, then a prefix of what follows, so nothing is ever subtracted. The whole runs
// are a window one level up, which is this work-item's seed. But if they are fewer than the PEERS,
// those read all of them anyway, and their totals are SHARED in local memory.

#include "groups/runs.h"

#if SHARED
#define BATCH 8

// Return the total of the WHOLE runs that follow this one, given its own and that of the run after
// them. First, each BATCH of successive totals is joined.
INLINE Prefix shared_total(
    Buffers buffers, Line line, State own, State beyond, bool inside, Parameters parameters) {
  const int peer = own_peer(), lane = get_local_id(0) % LANES, whole = WHOLE;
#define TOTAL(level, run) line.shared->totals[level][run][lane]
  barrier(CLK_LOCAL_MEM_FENCE);
  if (peer <= whole) TOTAL(0, peer) = own;
  TOTAL(0, peer + 1 + whole) = beyond;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (whole >= BATCH) {
#pragma unroll 1
    for (int run = peer + 1; run + BATCH <= PEERS + whole; run += PEERS) {
      State total = TOTAL(0, run);
      UNROLLED for (int k = 1; k < BATCH; k++)
        total = combine(total, TOTAL(0, run + k), parameters);
      TOTAL(1, run) = total;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  const Mask all = {0, whole}, runs = mask_of(FIRST_RUN + line.run + 1, whole, RUNS);
  const int end = peer + 1 + (inside ? all : runs).high;
  int run = peer + 1 + (inside ? all : runs).low;
  if (run >= end) return none();
  State total = TOTAL(0, run++);
  for (; run + BATCH <= end; run += BATCH) total = combine(total, TOTAL(1, run), parameters);
  for (; run < end; run++) total = combine(total, TOTAL(0, run), parameters);
  return some(total);
}
#endif

// All loads are sent before any is used. If they are all `inside` the line, they need no masks.
INLINE void roll(
    Outputs* results, Buffers buffers, Line line, long start, bool inside, Parameters parameters) {
  const long after = start + (1 + WHOLE) * RUN;
  Element behind[RUN], between[RUN], ahead[RUN];
  fetch_run(ahead, buffers, line, after + REST, inside);
  fetch_run(between, buffers, line, after, inside);
  fetch_run(behind, buffers, line, start, inside);
#if !SHARED
  const bool meets_line = inside || (after > 0 && start + RUN < LENGTH);
  const bool wanted = WHOLE && meets_line && start - FIRST < COUNT;
  const Prefix whole = carried_in(buffers, at(line, line.run), wanted, parameters);
#endif

  State run[RUN];
  lift_run(run, between, buffers, line, after, parameters);
  const int count = inside ? RUN : after < 0 ? 0 : clamped(LENGTH - after, RUN);
  const int taken = min(count, (int)REST);
  const Prefix rest = {run_total(run, taken, 0, parameters), taken > 0};
#if SHARED
  const State beyond = run_total(run, count, 0, parameters);
#endif

  const Mask all = {0, RUN}, in_behind = inside ? all : mask_of(start, RUN, LENGTH);
  const Mask in_ahead = inside ? all : mask_of(after + REST, RUN, LENGTH);
  lift_run(run, behind, buffers, line, start, parameters);
  Prefix suffixes[RUN], part = none();
  UNROLLED for (int k = RUN - 1; k >= 0; k--) {
    if (has(in_behind, k)) part = joined(some(run[k]), part, parameters);
    suffixes[k] = part;
  }
#if SHARED
  const Prefix whole = shared_total(buffers, line, part.state, beyond, inside, parameters);
#endif

  lift_run(run, ahead, buffers, line, after + REST, parameters);
  part = joined(whole, rest, parameters);
  EACH_K {
    results[k] = finish(joined(suffixes[k], part, parameters).state, parameters);
    if (has(in_ahead, k)) part = some(appended(part, run[k], parameters));
  }
}

INLINE void fold_run(Buffers buffers, Line line, Parameters parameters) {
  const long start = (FIRST_RUN + line.run) * RUN;
  Outputs results[RUN];
  if (is_inside(buffers, start, (2 + WHOLE) * RUN + REST))
    roll(results, buffers, line, start, true, parameters);
  else roll(results, buffers, line, start, false, parameters);
  store_run(results, buffers, line, start - FIRST, line.is_copy ? 0 : COUNT);
}

#include "fold/entry.h"
