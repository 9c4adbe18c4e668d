// Scans and reductions for GPUs. A work-group walks along its span one box at a time.

// ---- Across the runs of a line.

// Leave in local memory the inclusive scan of each line's runs, by Sklansky's network.
INLINE void scan_runs(State total, local Shared* shared, Parameters parameters) {
  const int chunk = my_chunk();
  if (WALKS && !STAGED) barrier(CLK_LOCAL_MEM_FENCE);  // The last box's totals have been read.
  set_total(shared, total);
  UNROLLED for (int width = 1; width < CHUNKS; width *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (chunk & width) {
      total = combine(total_of(shared, (chunk & -width) - 1), total, parameters);
      set_total(shared, total);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Return to each line's first run the total of its first `count` runs.
INLINE State reduce_runs(State total, int count, local Shared* shared, Parameters parameters) {
  const int chunk = my_chunk();
  UNROLLED for (int round = 1; round < CHUNKS; round *= 2) {
    // Folding in half lets whole warps rest, but only joining neighbours keeps the order.
    const int width = INTERLEAVED ? CHUNKS / 2 / round : round;
    const bool takes = INTERLEAVED ? chunk < width : chunk % (2 * width) == 0;
    const bool gives = INTERLEAVED ? chunk / width == 1 : chunk % (2 * width) == width;
    if (gives) set_total(shared, total);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (takes && chunk + width < count)
      total = combine(total, total_of(shared, chunk + width), parameters);
  }
  return total;
}

// ---- A group's span. Unless the group WALKS, that is one box.

#if SCANS

INLINE void fold(
    Buffers buffers, Layout layout, Corner corner, local Shared* shared, Parameters parameters) {
  const int steps = least(layout.span, layout.axis.size - corner.step);
  const int readable = EXCLUSIVE ? least(steps, layout.readable - corner.step) : steps;

  // The carry is in two parts, so that neither is a long serial sum. `near` is the latest boxes.
  Prefix far[RUNS], near = none();
  const Box first = box_at(layout, corner, 0, steps);
  UNROLLED for (int run = 0; run < RUNS; run++) {
    Cell start = in_run(run * GROUP + work_item(), 0);
    start.step = 0;
    const bool wanted = holds(first, start) && corner.step >= layout.first_seed;
    far[run] = carried_in(buffers, place_of(layout, first.place, start), wanted, parameters);
  }

  int done = 0;
  do {
    const Box box = box_at(layout, corner, done, steps);
    const Box mine = from(layout, box, first_in_runs());
    Element elements[ITEMS];
    Outputs results[ITEMS];
    fetch(elements, buffers, layout, box_at(layout, corner, done, readable), shared);

    UNROLLED for (int run = 0; run < RUNS; run++) {
      State own[RUN], through[RUN];
      UNROLLED for (int k = 0; k < RUN; k++) {
        const int item = run * RUN + k;
        const Place place = place_of(layout, mine.place, item_in_runs(item));
        own[k] = lifted(elements[item], place, parameters);
        through[k] = k ? combine(through[k - 1], own[k], parameters) : own[k];
      }

      const Prefix carry = joined(far[run], near, parameters);
      Prefix prefix = carry;
      State total = through[RUN - 1];
#if CHUNKS > 1
      scan_runs(total, shared, parameters);
      total = total_of(shared, CHUNKS - 1);
      if (my_chunk())
        prefix = some(appended(carry, total_of(shared, my_chunk() - 1), parameters));
#endif
      if (WALKS) near = some(appended(near, total, parameters));
      if (WALKS && done / STEPS % NEAR == NEAR - 1) {
        far[run] = joined(far[run], near, parameters);
        near = none();
      }

      UNROLLED for (int k = 0; k < RUN; k++) {
        const Prefix earlier = k ? some(through[k - 1]) : none();
        results[run * RUN + k] = scanned(prefix, earlier, own[k], through[k], parameters);
      }
    }
    deliver(results, buffers, layout, box, shared);
  } while (WALKS && (done += STEPS) < steps);
}

#else

INLINE void fold(
    Buffers buffers, Layout layout, Corner corner, local Shared* shared, Parameters parameters) {
  const int steps = least(layout.span, layout.axis.size - corner.step);

  State sums[RUNS];
  int done = 0;
  do {
    const Box box = box_at(layout, corner, done, steps);
    const Box mine = from(layout, box, first_in_runs());
    Element elements[ITEMS];
    if (WALKS && !STAGED && !COMMUTES) barrier(CLK_LOCAL_MEM_FENCE);  // The totals have been read.
    fetch(elements, buffers, layout, box, shared);

    UNROLLED for (int run = 0; run < RUNS; run++) {
      State total;
      UNROLLED for (int k = 0; k < RUN; k++) {
        const Cell cell = item_in_runs(run * RUN + k);
        const Place place = place_of(layout, mine.place, cell);
        const State own = lifted(elements[run * RUN + k], place, parameters);
        const State longer = k ? combine(total, own, parameters) : own;
        if (k == 0 || cell.step < mine.real.step) total = longer;
      }
      // If the order is free, each work-item keeps its own sum until the span ends.
      if (!COMMUTES)
        total = reduce_runs(total, (box.real.step + RUN - 1) / RUN, shared, parameters);
      if (done == 0) sums[run] = total;
      else if (mine.real.step > 0) sums[run] = combine(sums[run], total, parameters);
    }
  } while (WALKS && (done += STEPS) < steps);

  const int count = INTERLEAVED ? steps : (steps + RUN - 1) / RUN;
  if (COMMUTES) sums[0] = reduce_runs(sums[0], count, shared, parameters);

  const Box mine = from(layout, box_at(layout, corner, 0, steps), first_in_runs());
  UNROLLED for (int run = 0; run < RUNS; run++) {
    const Cell cell = item_in_runs(run * RUN);
    if (my_chunk() == 0 && holds(mine, cell))
      store(buffers, place_of(layout, mine.place, cell), finish(sums[run], parameters));
  }
}

#endif
