// Moves rows between a tile and an array of any type and layout. It is a part of tile.h.

// A rectangle in an array's second and last axes.
typedef struct {
  Array array;
  long corner;
  int rows, columns;
} Slice;

// An array of rows in local memory.
typedef struct {
  local uchar* data;
  int rows, quads;
} Rows;

#define ROWS_OF(x) \
  (Rows){(local uchar*)(x), sizeof(x) / sizeof(*(x)), sizeof(*(x)) / sizeof(quad) - PADDING}

// Columns past the slice's end become zero. Rows past it mean nothing.
#define STAGE(to, from) stage(ROWS_OF(to), from)
#define UNSTAGE(from, to) unstage(ROWS_OF(from), to)

INLINE local quad* row_of(Rows rows, int row) {
  return (local quad*)(rows.data + row * (rows.quads + PADDING) * sizeof(quad));
}

INLINE long line_of(Slice slice, int row) { return slice.corner + row * slice.array.s1; }

INLINE quad read_quad(Slice from, int row, int q) {
  return load_quad(from.array, line_of(from, row), 4 * q, from.columns);
}

INLINE void write_quad(Slice to, int row, int q, quad value) {
  store_quad(to.array, line_of(to, row), 4 * q, to.columns, value);
}

// Whether an item can move its own bands of an array, which then need not pass through a tile.
#define IS_DIRECT(array) (!CPU && WIDTH == 4 && (array).dense)

typedef union { quad as_quad; band as_band; } DirectBand;

INLINE band read_band(Slice from, int row, Coords at) {
  const DirectBand found = {read_quad(from, row, at.band)};
  return found.as_band;
}

INLINE void write_band(Slice to, int row, Coords at, band value) {
  const DirectBand made = {.as_band = value};
  write_quad(to, row, at.band, made.as_quad);
}

// The row and the quad of a job. Neighbours follow the array's contiguous axis.
INLINE int2 place_of(uint job, Rows rows, Array array) {
  const bool downwards = !array.dense && (array.s1 == 1 || array.s1 == -1);
  const int2 down = (int2)(job % rows.rows, job / rows.rows);
  const int2 across = (int2)(job / rows.quads, job % rows.quads);
  return downwards ? down : across;
}

#if CPU  // The item moves no more than it must.

INLINE void stage(Rows to, Slice from) {
  const int rows = MIN(to.rows, from.rows), dense = from.array.dense ? from.columns / 4 : 0;
  for (int row = 0; row < rows; row++) {
    local quad* quads = row_of(to, row);
    for (int q = 0; q < dense; q++) quads[q] = load_dense(from.array, line_of(from, row) + 4 * q);
    for (int q = from.columns / 4; q < to.quads; q++) quads[q] = 0;
  }
  for (int column = 4 * dense; column < from.columns; column++) {
    STREAM for (int row = 0; row < rows; row++) {
      const real value = load(from.array, line_of(from, row) + column * from.array.s3);
      ((local real*)row_of(to, row))[column] = value;
    }
  }
}

INLINE void unstage(Rows from, Slice to) {
  for (int row = 0; row < MIN(from.rows, to.rows); row++)
    for (int q = 0; 4 * q < to.columns; q++) write_quad(to, row, q, row_of(from, row)[q]);
}

#else  // Rows past the end are clamped, not branched around, so that loads overlap.

INLINE void stage(Rows to, Slice from) {
  EACH_JOB(job, to.rows * to.quads) {
    const int2 place = place_of(job, to, from.array);
    const int row = place.x, q = place.y;
    row_of(to, row)[q] = trim(read_quad(from, MIN(row, from.rows - 1), q), 4 * q, from.columns);
  }
}

INLINE void unstage(Rows from, Slice to) {
  EACH_JOB(job, from.rows * from.quads) {
    const int2 place = place_of(job, from, to.array);
    const int row = place.x, q = place.y;
    if (row < to.rows) write_quad(to, row, q, row_of(from, row)[q]);
  }
}

#endif
