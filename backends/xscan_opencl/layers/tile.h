// Tiles for layers whose channels are independent: rows of channels, in local memory.
//
// A work-group owns BANDS * WIDTH channels of one head. Each band of WIDTH is a vector, and has
// SPLITS items that work on ROWS rows each. On a CPU a work-group is one item, which takes the
// bands in turn. The layer defines OPTIONS, which are the last fields of its Problem.

#include "layers/layer.h"
#include "layers/sequence.h"

typedef struct {
  EACH_ARRAY(LAYOUT_FIELD)
  long length, states, packed;
  long heads, channels;  // Those of one head.
  long size;             // Of one channel's state.
  OPTIONS
} Problem;

typedef struct { EACH_ARRAY(OFFSET_FIELD) } Offsets;
typedef struct { EACH_ARRAY(ARRAY_FIELD) } Layer;

#define CHANNELS (BANDS * WIDTH)
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#if WIDTH == 1
typedef real band;
#else
typedef VECTOR(REAL, WIDTH) band;
#endif

// What an item holds of each of its bands. A loop over that is IN_REGISTERS, which have no index.
typedef band Held[CPU ? BANDS : 1][ROWS];
#define HELD(held) (held)[CPU ? at.band : 0]
#if CPU
#define EACH_BAND for (at.band = 0; at.band * WIDTH < at.channels; at.band++)
#define IN_REGISTERS _Pragma("unroll 1")
#define SYNC(fences)
#else
#define EACH_BAND
#define IN_REGISTERS UNROLLED
#define SYNC(fences) barrier(fences)
#endif
#define LOCAL CLK_LOCAL_MEM_FENCE
#define GLOBAL CLK_GLOBAL_MEM_FENCE

// Shares some jobs among the items. Once it is unrolled, only the last round has a branch.
#define EACH_JOB(job, count)                                                                     \
  STREAM for (uint done = 0, job = get_local_id(0); done < (count); done += ITEMS, job += ITEMS) \
    if (done + ITEMS <= (count) || job < (count))

// Rows are padded by some quads, so that a column is spread over the banks.
#define PADDING ((WIDTH + 3) / 4)
#define ROW_OF(size) union { quad quads[(size) / 4 + PADDING]; band bands[(size) / WIDTH]; }
typedef ROW_OF(CHANNELS) Channels;

// Which part of the layer an item works on.
typedef struct {
  int band, split;
  uint number, head;  // The number counts sequences, or their tiles if those are independent.
  long first;         // Of the group's channels.
  int channels;       // How many of those exist.
  long size;          // The problem's. A GPU has it compiled in, as SIZE.
} Coords;

INLINE Coords find_coords(const Problem* problem) {
  const uint item = get_local_id(0), id = get_group_id(0), heads = problem->heads;
  const uint blocks = (problem->channels + CHANNELS - 1) / CHANNELS;
  const long first = (long)(id % blocks) * CHANNELS;
  const int channels = MIN(problem->channels - first, CHANNELS);
  return (Coords){item % BANDS, item / BANDS, id / blocks / heads, id / blocks % heads,
                  first, channels, CPU ? problem->size : SIZE};
}

#include "layers/stage.h"

// The group's channels of array[batch, row : row + rows].
INLINE Slice own(Array array, Coords at, long batch, long row, int rows) {
  return (Slice){array, offset(array, batch, row, at.head, at.first), rows, at.channels};
}
