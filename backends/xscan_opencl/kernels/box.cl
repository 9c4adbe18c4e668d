// How a work-group of a GPU holds one box of its span.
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
#define EACH_ITEM UNROLLED for (int item = 0; item < ITEMS; item++)

// An index into a box, or a box's extent.
typedef struct { int outer, step, inner; } Cell;

typedef struct { Place place; Cell real; } Box;

// ---- Cells. Every cell is the sum of a work-item's own and one that is known when compiling.

// The remainder tells the compiler which parts of a cell are zero.
INLINE int work_item(void) { return get_local_id(0) % GROUP; }

INLINE int my_chunk(void) { return work_item() / INNER % CHUNKS; }

INLINE Cell less(Cell a, Cell b) {
  return (Cell){a.outer - b.outer, a.step - b.step, a.inner - b.inner};
}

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

INLINE Cell item_in_memory(int item) {
  return STAGED ? in_memory(item * GROUP) : item_in_runs(item);
}

INLINE Cell first_in_runs(void) { return in_run(work_item(), 0); }

INLINE Cell first_in_memory(void) { return STAGED ? in_memory(work_item()) : first_in_runs(); }

INLINE Place place_of(Layout layout, Place corner, Cell cell) {
  const Place line = moved(corner, layout.outer.stride, cell.outer);
  return moved(moved(line, layout.inner.stride, cell.inner), layout.axis.stride, cell.step);
}

INLINE bool holds(Box box, Cell cell) {
  return cell.outer < box.real.outer && cell.step < box.real.step && cell.inner < box.real.inner;
}

// The part of a box from `cell` on.
INLINE Box from(Layout layout, Box box, Cell cell) {
  return (Box){place_of(layout, box.place, cell), less(box.real, cell)};
}

// The box `done` steps past a group's corner, in a span of `steps`.
INLINE Box box_at(Layout layout, Corner corner, int done, int steps) {
  const Cell real = {
    OUTER == 1 ? 1 : least(OUTER, layout.outer.size - corner.outer),
    min(STEPS, steps - done),
    INNER == 1 ? 1 : least(INNER, layout.inner.size - corner.inner)};
  return (Box){moved(corner.place, layout.axis.stride, done), real};
}

// The place of a work-item's `item`-th cell in memory, from that of the one before. Going step by
// step keeps the compiler from holding an offset for every item in registers.
INLINE Place next_place(Layout layout, Place place, int item) {
  if (item == 0) return place;
  const Cell to = item_in_memory(item), at = item_in_memory(item - 1);
  return place_of(layout, place, less(to, at));
}

// ---- Local memory. Each member of a struct has an array to itself, so that banks do not conflict.

// Each stretch of the stage is followed by a gap that moves the next one to other banks.
#define BANKS(T) (sizeof(T) > 4 ? 16 : 32)
#define STRETCH(T) (RUN * INNER > BANKS(T) ? RUN * INNER : BANKS(T))
#define SLOTS(T) (STAGED ? GROUP * ITEMS + (GROUP * ITEMS / STRETCH(T) + 1) * INNER : 1)
#define STAGE_MEMBER(n, T) union { T value; uint bank; } m##n[SLOTS(T)];
#define TOTALS_MEMBER(n, T) T m##n[CHUNKS > 1 ? GROUP : 1];

typedef struct {
  union {
    struct { EACH_STORED(STAGE_MEMBER) } inputs;
#if SCANS
    struct { EACH_OUTPUT(STAGE_MEMBER) } outputs;
#endif
  } stage;
  struct { EACH_MEMBER(TOTALS_MEMBER) } totals;
} Shared;

INLINE int slot_of(Cell cell, uint stretch) {
  const uint index = (cell.outer * STEPS + cell.step) * INNER + cell.inner;
  return index + index / stretch * INNER;
}

#define SLOT(side, n, T, order)                                   \
  shared->stage.side.m##n[slot_of(first_in_##order(), STRETCH(T)) \
                          + slot_of(item_in_##order(item), STRETCH(T))].value

INLINE void set_total(local Shared* shared, State total) {
#define SET_TOTAL(n, T) shared->totals.m##n[work_item()] = total.m##n;
  EACH_MEMBER(SET_TOTAL)
}

// The total of another chunk of this work-item's line.
INLINE State total_of(local Shared* shared, int chunk) {
  const int owner = work_item() + (chunk - my_chunk()) * INNER;
  State total;
#define GET_TOTAL(n, T) total.m##n = shared->totals.m##n[owner];
  EACH_MEMBER(GET_TOTAL)
  return total;
}

// ---- Between global memory and the work-items' runs.

INLINE void fetch(
    Element* elements, Buffers buffers, Layout layout, Box box, local Shared* shared) {
  const Box mine = from(layout, box, first_in_memory());
  Place place = mine.place;
  // The branch also keeps the compiler from putting off a load until its value is needed.
  if (holds(mine, item_in_memory(ITEMS - 1))) {
    EACH_ITEM elements[item] = load(buffers, place = next_place(layout, place, item));
  } else {
    EACH_ITEM {
      place = next_place(layout, place, item);
      elements[item] = holds(mine, item_in_memory(item)) ? load(buffers, place) : (Element){0};
    }
  }
#if STAGED
#define STAGE_INPUT(n, T) SLOT(inputs, n, T, memory) = elements[item].m##n;
#define UNSTAGE_INPUT(n, T) elements[item].m##n = SLOT(inputs, n, T, runs);
  if (WALKS) barrier(CLK_LOCAL_MEM_FENCE);
  EACH_ITEM { EACH_STORED(STAGE_INPUT) }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_ITEM { EACH_STORED(UNSTAGE_INPUT) }
#endif
}

INLINE void deliver(
    Outputs* results, Buffers buffers, Layout layout, Box box, local Shared* shared) {
#if STAGED && SCANS
#define STAGE_OUTPUT(n, T) SLOT(outputs, n, T, runs) = results[item].m##n;
#define UNSTAGE_OUTPUT(n, T) results[item].m##n = SLOT(outputs, n, T, memory);
  if (CHUNKS == 1) barrier(CLK_LOCAL_MEM_FENCE);  // Otherwise the runs have met since `fetch`.
  EACH_ITEM { EACH_OUTPUT(STAGE_OUTPUT) }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_ITEM { EACH_OUTPUT(UNSTAGE_OUTPUT) }
#endif
  const Box mine = from(layout, box, first_in_memory());
  Place place = mine.place;
  EACH_ITEM {
    place = next_place(layout, place, item);
    if (holds(mine, item_in_memory(item))) store(buffers, place, results[item]);
  }
}
