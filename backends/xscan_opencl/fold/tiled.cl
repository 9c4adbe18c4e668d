// Scans and reductions for GPUs. A work-group goes along its span one tile at a time.

#include "fold/tile.h"

// ---- Across the runs of a line.

// Leave in local memory the inclusive scan of each line's runs, by Sklansky's network.
INLINE void scan_runs(State total, local Shared* shared, Parameters parameters) {
  const int chunk = my_chunk();
  if (LOOPS && !STAGED) barrier(CLK_LOCAL_MEM_FENCE);  // The last tile's totals have been read.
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

// ---- A group's span. Unless the group LOOPS, that is one tile.

#if SCANS

INLINE void fold(Buffers buffers, Layout layout, local Shared* shared, Parameters parameters) {
  const Origin origin = origin_of(layout, buffers.start, get_group_id(0));
  const int steps = least(layout.span, layout.axis.size - origin.step);
  const int readable = EXCLUSIVE ? least(steps, layout.readable - origin.step) : steps;

  // The carry is in two parts, so that neither is a long serial sum. `near` is the latest tiles.
  Prefix far[RUNS], near = none();
  const Tile first = tile_at(layout, origin, 0, steps);
  UNROLLED for (int run = 0; run < RUNS; run++) {
    Coord start = in_run(run * GROUP + work_item(), 0);
    start.step = 0;
    const bool wanted = holds(first, start) && origin.step >= layout.first_seed;
    far[run] = carried_in(buffers, offsets_of(layout, first.offsets, start), wanted, parameters);
  }

  int done = 0;
  do {
    const Tile tile = tile_at(layout, origin, done, steps);
    const Tile mine = from(layout, tile, first_in_runs());
    Element elements[ITEMS];
    Outputs results[ITEMS];
    load_tile(elements, buffers, layout, tile_at(layout, origin, done, readable), shared);

    UNROLLED for (int run = 0; run < RUNS; run++) {
      Inputs own[RUN];
      State through[RUN];
      UNROLLED for (int k = 0; k < RUN; k++) {
        const int item = run * RUN + k;
        const Offsets offsets = offsets_of(layout, mine.offsets, item_in_runs(item));
        own[k] = inputs_of(elements[item], offsets);
        through[k] = lift(own[k], parameters);
        if (k) through[k] = combine(through[k - 1], through[k], parameters);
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
      if (LOOPS) near = some(appended(near, total, parameters));
      if (LOOPS && done / STEPS % NEAR == NEAR - 1) {
        far[run] = joined(far[run], near, parameters);
        near = none();
      }

      UNROLLED for (int k = 0; k < RUN; k++) {
        const Prefix earlier = k ? some(through[k - 1]) : none();
        results[run * RUN + k] = scanned(prefix, earlier, own[k], through[k], parameters);
      }
    }
    store_tile(results, buffers, layout, tile, shared);
  } while (LOOPS && (done += STEPS) < steps);
}

#else

INLINE void fold(Buffers buffers, Layout layout, local Shared* shared, Parameters parameters) {
  const Origin origin = origin_of(layout, buffers.start, get_group_id(0));
  const int steps = least(layout.span, layout.axis.size - origin.step);

  State sums[RUNS];
  int done = 0;
  do {
    const Tile tile = tile_at(layout, origin, done, steps);
    const Tile mine = from(layout, tile, first_in_runs());
    Element elements[ITEMS];
    if (LOOPS && !STAGED && !COMMUTES) barrier(CLK_LOCAL_MEM_FENCE);  // The totals have been read.
    load_tile(elements, buffers, layout, tile, shared);

    UNROLLED for (int run = 0; run < RUNS; run++) {
      State total;
      UNROLLED for (int k = 0; k < RUN; k++) {
        const Coord coord = item_in_runs(run * RUN + k);
        const Offsets offsets = offsets_of(layout, mine.offsets, coord);
        const State own = lift(inputs_of(elements[run * RUN + k], offsets), parameters);
        const State longer = k ? combine(total, own, parameters) : own;
        if (k == 0 || coord.step < mine.real.step) total = longer;
      }
      // If the order is free, each work-item keeps its own sum until the span ends.
      if (!COMMUTES)
        total = reduce_runs(total, (tile.real.step + RUN - 1) / RUN, shared, parameters);
      if (done == 0) sums[run] = total;
      else if (mine.real.step > 0) sums[run] = combine(sums[run], total, parameters);
    }
  } while (LOOPS && (done += STEPS) < steps);

  const int count = INTERLEAVED ? steps : (steps + RUN - 1) / RUN;
  if (COMMUTES) sums[0] = reduce_runs(sums[0], count, shared, parameters);

  const Tile mine = from(layout, tile_at(layout, origin, 0, steps), first_in_runs());
  UNROLLED for (int run = 0; run < RUNS; run++) {
    const Coord coord = item_in_runs(run * RUN);
    if (my_chunk() == 0 && holds(mine, coord))
      store(buffers, offsets_of(layout, mine.offsets, coord), finish(sums[run], parameters));
  }
}

#endif

#include "fold/entry.h"
