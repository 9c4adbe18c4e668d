// Where a work-group's share of a pass lies. Every kernel starts here.
//
// A pass has three loops that a group steps through: lines outside the axis, the axis, and lines
// inside it. The grid cuts those into blocks, and adds any other loops.

// An offset for each track, in elements.
typedef struct { long at[TRACKS]; } Place;

typedef struct { long size; Place stride; } Loop;

// A place, and its index in each of the three loops.
typedef struct { Place place; long outer, step, inner; } Corner;

typedef struct { long count; Corner jump; } GridLoop;

typedef struct {
  Loop outer, axis, inner;
  long block;       // The outer lines of one group.
  long span;        // The steps of one group.
  long readable;    // The steps that have an input.
  long first_seed;  // A span that starts before this step has no seed.
  GridLoop grid[RANK];  // The fastest first.
} Layout;

INLINE Place moved(Place place, Place stride, long times) {
  UNROLLED for (int track = 0; track < TRACKS; track++)
    place.at[track] += stride.at[track] * times;
  return place;
}

INLINE Corner corner_of_group(Layout layout, Place origin) {
  Corner corner = {origin, 0, 0, 0};
  uint rest = get_group_id(0);
  UNROLLED for (int level = 0; level < RANK; level++) {
    if (rest == 0) continue;  // A `break` would stop the unrolling, and spill the layout.
    const GridLoop loop = layout.grid[level];
    const uint count = loop.count;
    const uint quotient = rest < count ? 0 : rest / count;
    const uint index = rest - quotient * count;
    corner.place = moved(corner.place, loop.jump.place, index);
    corner.outer += loop.jump.outer * index;
    corner.step += loop.jump.step * index;
    corner.inner += loop.jump.inner * index;
    rest = quotient;
  }
  return corner;
}
