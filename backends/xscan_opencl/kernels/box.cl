// Scans and reductions for GPUs. A work-group walks along its span one box at a time.
//
// A box is OUTER x STEPS x INNER elements, all powers of two, and ITEMS for each work-item. Each
// of its lines is cut into CHUNKS runs. A work-item folds a run in registers, and the runs' totals
// are combined in local memory. If neighbouring work-items' runs are not neighbours in memory, the
// box is STAGED: it passes through local memory, so that loads and stores still coalesce.
//
// There is no identity to pad with. What lies past the end of a line is made up, and as it only
// ever comes later than the real elements, it reaches no real output of a scan.

#define ITEMS (OUTER * STEPS * INNER / GROUP)
#define RUN (STEPS < ITEMS ? STEPS : ITEMS)
#define RUNS (ITEMS / RUN)  // For each work-item. More than one only if a run is a whole line.
#define CHUNKS (STEPS / RUN)

// An index into a box, or a box's extent.
typedef struct { int outer, step, inner; } Cell;

typedef struct { Place place; Cell real; } Box;

typedef union { Element element; Outputs result; uint bank; } Slot;

// Each stretch of the stage is followed by a gap that moves the next one to other banks.
#define STRETCH (RUN * INNER > 32 ? RUN * INNER : 32)
#define SLOTS (STAGED ? GROUP * ITEMS + (GROUP * ITEMS / STRETCH + 1) * INNER : 1)

typedef struct { Slot stage[SLOTS]; State totals[CHUNKS > 1 ? GROUP : 1]; } Shared;

// ---- Cells. Every cell is the sum of a work-item's own and one that is known when compiling.

// The remainder tells the compiler which parts of a cell are zero.
INLINE int work_item(void) { return get_local_id(0) % GROUP; }

// The cell that comes `index`-th in memory.
INLINE Cell in_memory(uint index) {
  return (Cell){index / (STEPS * INNER), index / INNER % STEPS, index % INNER};
}

// The `k`-th cell of a run. An operator that commutes may deal a line out to its runs in turn.
INLINE Cell in_run(uint run, int k) {
  const int chunk = run / INNER % CHUNKS;
  const int step = INTERLEAVED ? k * CHUNKS + chunk : chunk * RUN + k;
  return (Cell){run / (CHUNKS * INNER), step, run % INNER};
}

// The cell of a work-item's `item`-th element, less that of its first.
INLINE Cell item_in_runs(int item) { return in_run(item / RUN * GROUP, item % RUN); }

INLINE Cell item_in_memory(int item) { return STAGED ? in_memory(item * GROUP) : item_in_runs(item); }

INLINE Cell first_in_runs(void) { return in_run(work_item(), 0); }

INLINE Cell first_in_memory(void) { return STAGED ? in_memory(work_item()) : first_in_runs(); }

INLINE int slot_of(Cell cell) {
  const uint index = (cell.outer * STEPS + cell.step) * INNER + cell.inner;
  return index + index / STRETCH * INNER;
}

INLINE Place place_of(Layout layout, Box box, Cell cell) {
  const Place line = moved(box.place, layout.outer.stride, cell.outer);
  return moved(moved(line, layout.inner.stride, cell.inner), layout.axis.stride, cell.step);
}

INLINE bool holds(Box box, Cell cell) {
  return cell.outer < box.real.outer && cell.step < box.real.step && cell.inner < box.real.inner;
}

// The part of a box from `cell` on.
INLINE Box from(Layout layout, Box box, Cell cell) {
  const Cell real = {
    box.real.outer - cell.outer, box.real.step - cell.step, box.real.inner - cell.inner};
  return (Box){place_of(layout, box, cell), real};
}

// The box `done` steps past a group's corner, in a span of `steps`.
INLINE Box box_at(Layout layout, Corner corner, int done, int steps) {
  const Cell real = {
    OUTER == 1 ? 1 : least(OUTER, layout.outer.size - corner.outer),
    min(STEPS, steps - done),
    INNER == 1 ? 1 : least(INNER, layout.inner.size - corner.inner)};
  return (Box){moved(corner.place, layout.axis.stride, done), real};
}

// ---- Between global memory and the work-items' runs.

INLINE void fetch(Element* elements, Buffers buffers, Layout layout, Box box, local Slot* stage) {
  const Box mine = from(layout, box, first_in_memory());
  UNROLLED for (int item = 0; item < ITEMS; item++) {
    const Cell cell = item_in_memory(item);
    elements[item] = (Element){0};
    if (holds(mine, cell)) elements[item] = load(buffers, place_of(layout, mine, cell));
  }
#if STAGED
  UNROLLED for (int item = 0; item < ITEMS; item++)
    stage[slot_of(first_in_memory()) + slot_of(item_in_memory(item))].element = elements[item];
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLLED for (int item = 0; item < ITEMS; item++)
    elements[item] = stage[slot_of(first_in_runs()) + slot_of(item_in_runs(item))].element;
#endif
}

INLINE void deliver(Outputs* results, Buffers buffers, Layout layout, Box box, local Slot* stage) {
#if STAGED
  UNROLLED for (int item = 0; item < ITEMS; item++)
    stage[slot_of(first_in_runs()) + slot_of(item_in_runs(item))].result = results[item];
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLLED for (int item = 0; item < ITEMS; item++)
    results[item] = stage[slot_of(first_in_memory()) + slot_of(item_in_memory(item))].result;
#endif
  const Box mine = from(layout, box, first_in_memory());
  UNROLLED for (int item = 0; item < ITEMS; item++) {
    const Cell cell = item_in_memory(item);
    if (holds(mine, cell)) store(buffers, place_of(layout, mine, cell), results[item]);
  }
}

// ---- Across the runs of a line.

INLINE int my_chunk(void) { return work_item() / INNER % CHUNKS; }

// Where the total of a chunk of this work-item's line is kept.
INLINE int chunk_index(int chunk) { return work_item() + (chunk - my_chunk()) * INNER; }

// Leave in `totals` the inclusive scan of the runs' totals along each line (Sklansky's network).
INLINE void scan_runs(State total, local State* totals, Parameters parameters) {
  const int chunk = my_chunk();
  barrier(CLK_LOCAL_MEM_FENCE);  // The last box's totals have been read.
  totals[work_item()] = total;
  UNROLLED for (int width = 1; width < CHUNKS; width *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (chunk & width) {
      total = combine(totals[chunk_index((chunk & -width) - 1)], total, parameters);
      totals[work_item()] = total;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Return to each line's first run the total of its first `count` runs.
INLINE State reduce_runs(State total, int count, local State* totals, Parameters parameters) {
  const int chunk = my_chunk();
  UNROLLED for (int round = 1; round < CHUNKS; round *= 2) {
    // Halving lets whole warps retire, but only neighbours keep the order.
    const int width = INTERLEAVED ? CHUNKS / 2 / round : round;
    const int role = INTERLEAVED ? chunk : chunk % (2 * width);
    if (width <= role && role < (INTERLEAVED ? 2 * width : width + 1))
      totals[work_item()] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (role < (INTERLEAVED ? width : 1) && chunk + width < count)
      total = combine(total, totals[chunk_index(chunk + width)], parameters);
  }
  return total;
}

// ---- A group's span. Unless the group WALKS, that is one box.

#if SCANS

INLINE void fold(
    Buffers buffers, Layout layout, Corner corner, local Shared* shared, Parameters parameters) {
  local State* totals = shared->totals;
  const int steps = least(layout.span, layout.axis.size - corner.step);
  const int readable = EXCLUSIVE ? least(steps, layout.readable - corner.step) : steps;

  Prefix carries[RUNS];
  const Box first = box_at(layout, corner, 0, steps);
  UNROLLED for (int run = 0; run < RUNS; run++) {
    Cell start = in_run(run * GROUP + work_item(), 0);
    start.step = 0;
    const bool wanted = holds(first, start) && corner.step >= layout.first_seed;
    carries[run] = carried_in(buffers, place_of(layout, first, start), wanted, parameters);
  }

  int done = 0;
  do {
    const Box box = box_at(layout, corner, done, steps);
    const Box mine = from(layout, box, first_in_runs());
    Element elements[ITEMS];
    Outputs results[ITEMS];
    fetch(elements, buffers, layout, box_at(layout, corner, done, readable), shared->stage);

    UNROLLED for (int run = 0; run < RUNS; run++) {
      State own[RUN], through[RUN];
      UNROLLED for (int k = 0; k < RUN; k++) {
        const int item = run * RUN + k;
        const Place place = place_of(layout, mine, item_in_runs(item));
        own[k] = lifted(elements[item], place, parameters);
        through[k] = k ? combine(through[k - 1], own[k], parameters) : own[k];
      }

      const Prefix carry = carries[run];
      Prefix prefix = carry;
      State total = through[RUN - 1];
#if CHUNKS > 1
      scan_runs(total, totals, parameters);
      total = totals[chunk_index(CHUNKS - 1)];
      if (my_chunk())
        prefix = some(appended(carry, totals[chunk_index(my_chunk() - 1)], parameters));
#endif
      carries[run] = some(appended(carry, total, parameters));

      UNROLLED for (int k = 0; k < RUN; k++) {
        const Prefix earlier = k ? some(through[k - 1]) : none();
        results[run * RUN + k] = scanned(prefix, earlier, own[k], through[k], parameters);
      }
    }
    deliver(results, buffers, layout, box, shared->stage);
  } while (WALKS && (done += STEPS) < steps);
}

#else

INLINE void fold(
    Buffers buffers, Layout layout, Corner corner, local Shared* shared, Parameters parameters) {
  local State* totals = shared->totals;
  const int steps = least(layout.span, layout.axis.size - corner.step);

  State sums[RUNS];
  int done = 0;
  do {
    const Box box = box_at(layout, corner, done, steps);
    const Box mine = from(layout, box, first_in_runs());
    Element elements[ITEMS];
    if (WALKS && (STAGED || !COMMUTES)) barrier(CLK_LOCAL_MEM_FENCE);  // Local memory is free.
    fetch(elements, buffers, layout, box, shared->stage);

    UNROLLED for (int run = 0; run < RUNS; run++) {
      State total;
      UNROLLED for (int k = 0; k < RUN; k++) {
        const Cell cell = item_in_runs(run * RUN + k);
        const Place place = place_of(layout, mine, cell);
        const State own = lifted(elements[run * RUN + k], place, parameters);
        const State longer = k ? combine(total, own, parameters) : own;
        if (k == 0 || cell.step < mine.real.step) total = longer;
      }
      // If the order is free, each work-item keeps its own sum until the span ends.
      if (!COMMUTES)
        total = reduce_runs(total, (box.real.step + RUN - 1) / RUN, totals, parameters);
      if (done == 0) sums[run] = total;
      else if (mine.real.step > 0) sums[run] = combine(sums[run], total, parameters);
    }
  } while (WALKS && (done += STEPS) < steps);

  const int count = INTERLEAVED ? steps : (steps + RUN - 1) / RUN;
  if (COMMUTES) sums[0] = reduce_runs(sums[0], count, totals, parameters);

  const Box mine = from(layout, box_at(layout, corner, 0, steps), first_in_runs());
  UNROLLED for (int run = 0; run < RUNS; run++) {
    const Cell cell = item_in_runs(run * RUN);
    if (my_chunk() == 0 && holds(mine, cell))
      store(buffers, place_of(layout, mine, cell), finish(sums[run], parameters));
  }
}

#endif
