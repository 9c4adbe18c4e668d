// How a work-group of a GPU holds one tile of its span.
//
// A tile is OUTER x STEPS x INNER elements, all powers of two, and ITEMS for each work-item. Each
// of its lines is cut into CHUNKS runs. A work-item folds a run in registers, and the runs' totals
// are combined in local memory. If neighbouring work-items' runs are not neighbours in memory, the
// tile is STAGED: it passes through local memory, so that loads and stores still coalesce.
//
// There is no identity to pad with. What lies past the end of a line is made up, and as it only
// ever comes later than the real elements, it reaches no real output of a scan.

#include "fold/operands.h"

#define ITEMS (OUTER * STEPS * INNER / GROUP)
#define RUN (STEPS < ITEMS ? STEPS : ITEMS)
#define RUNS (ITEMS / RUN)  // For each work-item. More than one only if a run is a whole line.
#define CHUNKS (STEPS / RUN)
#define EACH_ITEM UNROLLED for (int item = 0; item < ITEMS; item++)

// An index into a tile, or a tile's extent.
typedef struct { int outer, step, inner; } Coord;

typedef struct { Offsets offsets; Coord real; } Tile;

// ---- Coordinates. Each is the sum of a work-item's own and one that is known when compiling.

// The remainder tells the compiler which parts of a `Coord` are zero.
INLINE int work_item(void) { return get_local_id(0) % GROUP; }

INLINE int my_chunk(void) { return work_item() / INNER % CHUNKS; }

INLINE Coord less(Coord a, Coord b) {
  return (Coord){a.outer - b.outer, a.step - b.step, a.inner - b.inner};
}

// The element that comes `index`-th in memory.
INLINE Coord in_memory(uint index) {
  return (Coord){index / (STEPS * INNER), index / INNER % STEPS, index % INNER};
}

// The `k`-th element of a run. An operator that commutes may deal a line out to its runs in turn.
INLINE Coord in_run(uint run, int k) {
  const int chunk = run / INNER % CHUNKS;
  const int step = INTERLEAVED ? k * CHUNKS + chunk : chunk * RUN + k;
  return (Coord){run / (CHUNKS * INNER), step, run % INNER};
}

// The coordinates of a work-item's `item`-th element, less those of its first.
INLINE Coord item_in_runs(int item) { return in_run(item / RUN * GROUP, item % RUN); }

INLINE Coord item_in_memory(int item) {
  return STAGED ? in_memory(item * GROUP) : item_in_runs(item);
}

INLINE Coord first_in_runs(void) { return in_run(work_item(), 0); }

INLINE Coord first_in_memory(void) { return STAGED ? in_memory(work_item()) : first_in_runs(); }

INLINE Offsets offsets_of(Layout layout, Offsets origin, Coord coord) {
  const Offsets line = moved(origin, layout.outer.stride, coord.outer);
  return moved(moved(line, layout.inner.stride, coord.inner), layout.axis.stride, coord.step);
}

INLINE bool holds(Tile tile, Coord at) {
  return at.outer < tile.real.outer && at.step < tile.real.step && at.inner < tile.real.inner;
}

// The part of a tile from `coord` on.
INLINE Tile from(Layout layout, Tile tile, Coord coord) {
  return (Tile){offsets_of(layout, tile.offsets, coord), less(tile.real, coord)};
}

// The tile `done` steps past a group's origin, in a span of `steps`.
INLINE Tile tile_at(Layout layout, Origin origin, int done, int steps) {
  const Coord real = {
    OUTER == 1 ? 1 : least(OUTER, layout.outer.size - origin.outer),
    min(STEPS, steps - done),
    INNER == 1 ? 1 : least(INNER, layout.inner.size - origin.inner)};
  return (Tile){moved(origin.offsets, layout.axis.stride, done), real};
}

// The offsets of a work-item's `item`-th element in memory, from those of the one before. Going
// step by step keeps the compiler from holding an offset for every item in registers.
INLINE Offsets next_offsets(Layout layout, Offsets offsets, int item) {
  if (item == 0) return offsets;
  const Coord to = item_in_memory(item), at = item_in_memory(item - 1);
  return offsets_of(layout, offsets, less(to, at));
}

// ---- Local memory. Each member of a struct has an array to itself, so that banks do not conflict.

// Each stretch of the stage is followed by a gap that moves the next one to other banks.
#define BANKS(T) (sizeof(T) > 4 ? 16 : 32)
#define STRETCH(T) (RUN * INNER > BANKS(T) ? RUN * INNER : BANKS(T))
#define SLOTS(T) (STAGED ? GROUP * ITEMS + (GROUP * ITEMS / STRETCH(T) + 1) * INNER : 1)
#define STAGE_MEMBER(n, T, number) union { T value; uint bank; } m##n[SLOTS(T)];
#define TOTALS_MEMBER(n, T) T m##n[CHUNKS > 1 ? GROUP : 1];

typedef struct {
  union {
    struct { EACH_STORED(STAGE_MEMBER) } inputs;
#if SCANS
    struct { EACH_RESULT(STAGE_MEMBER) } outputs;
#endif
  } stage;
  struct { EACH_MEMBER(TOTALS_MEMBER) } totals;
} Shared;

INLINE int slot_of(Coord coord, uint stretch) {
  const uint index = (coord.outer * STEPS + coord.step) * INNER + coord.inner;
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

INLINE void load_tile(
    Element* elements, Buffers buffers, Layout layout, Tile tile, local Shared* shared) {
  const Tile mine = from(layout, tile, first_in_memory());
  Offsets offsets = mine.offsets;
  // The branch also keeps the compiler from putting off a load until its value is needed.
  if (holds(mine, item_in_memory(ITEMS - 1))) {
    EACH_ITEM elements[item] = load(buffers, offsets = next_offsets(layout, offsets, item));
  } else {
    EACH_ITEM {
      offsets = next_offsets(layout, offsets, item);
      elements[item] = holds(mine, item_in_memory(item)) ? load(buffers, offsets) : (Element){0};
    }
  }
#if STAGED
#define STAGE_INPUT(n, T, number) SLOT(inputs, n, T, memory) = elements[item].m##n;
#define UNSTAGE_INPUT(n, T, number) elements[item].m##n = SLOT(inputs, n, T, runs);
  if (LOOPS) barrier(CLK_LOCAL_MEM_FENCE);
  EACH_ITEM { EACH_STORED(STAGE_INPUT) }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_ITEM { EACH_STORED(UNSTAGE_INPUT) }
#endif
}

INLINE void store_tile(
    Outputs* results, Buffers buffers, Layout layout, Tile tile, local Shared* shared) {
#if STAGED && SCANS
#define STAGE_OUTPUT(n, T, number) SLOT(outputs, n, T, runs) = results[item].m##n;
#define UNSTAGE_OUTPUT(n, T, number) results[item].m##n = SLOT(outputs, n, T, memory);
  if (CHUNKS == 1) barrier(CLK_LOCAL_MEM_FENCE);  // Otherwise the runs have met since `load_tile`.
  EACH_ITEM { EACH_RESULT(STAGE_OUTPUT) }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_ITEM { EACH_RESULT(UNSTAGE_OUTPUT) }
#endif
  const Tile mine = from(layout, tile, first_in_memory());
  Offsets offsets = mine.offsets;
  EACH_ITEM {
    offsets = next_offsets(layout, offsets, item);
    if (holds(mine, item_in_memory(item))) store(buffers, offsets, results[item]);
  }
}
