// What the warpgroups hand to each other. A chunk passes through three kinds:
//
//   Producer    copies the operands into a `Stage`; later copies y out of it
//   IntraChunk  makes a `Solution` from them, which needs no state
//   InterChunk  one for each unit: keeps its state in registers, and uses both
#pragma once
#include "include/blocks.cuh"
#include "include/pipeline.cuh"
#include "include/tile_maps.cuh"
#include "layers/delta_rule/chunked/work.cuh"

// Whether the producer's threads move any tiles themselves: see copies.cuh.
constexpr bool THREADS_COPY = !MAPPED || PACKED;

// Each warpgroup has the hardware barrier after its own number.
DEVICE void sync_warpgroup() { sync_threads(1 + threadIdx.x / WARPGROUP, WARPGROUP); }

// What the four warps of a warpgroup have found.
struct alignas(4) Votes {
  bool of_warp[WARPS];

  // Waits for the other warps.
  DEVICE const Votes& vote(int warp, bool mine) {
    if (lane_id() == 0) of_warp[warp] = mine;
    sync_warpgroup();
    return *this;
  }

  DEVICE int word() const { return uniform(*reinterpret_cast<const int*>(of_warp)); }
  DEVICE bool any() const { return word() != 0; }
  DEVICE bool all() const { return word() == 0x01010101; }
};

// Log2 decays by channel are held in float16, times this, so that slow ones are not subnormal.
constexpr float DECAY_SCALE = 128;

// When keys are alike, what their tokens write nearly cancels, and one half holds too few digits.
// Such a chunk is *precise*: its matrices and its errors have this many parts.
constexpr int PRECISE_PARTS = 2;

// Keys are exact in one part, but not once they have decayed.
constexpr int WRITER_PARTS = BY_CHANNEL && !REVERSE ? PRECISE_PARTS : 1;

// Every matrix has a row for each token. Rows past the chunk's count, and spare columns, are zero.
struct Stage {
  // The keys, the queries, and any decays by channel. Those then go into all three: the first two
  // get the decay since the chunk's start, and the last become the keys times the decay until its
  // end. If the chunk is mild (by_channel.cuh), they lack its whole decay, and the state gets that.
  Buffer matrices[(1 + NEEDS_QUERIES + BY_CHANNEL * WRITER_PARTS) * PANELS];
  Buffer values[Policy::UNITS];  // v, and y once it is made; or in reverse, dy
  alignas(8) float beta[TILE];
  alignas(8) float cumsum[TILE];                    // of the log2 decays, if the head has only one
  alignas(8) float decay[BY_CHANNEL ? COLUMNS : 1];  // over the whole chunk
  Votes mild;
  struct { int batch; Chunk chunk; } origin[WARPS];  // by each warp of the producer
  Barrier loaded;  // all but the values are in
  Barrier full;
  Barrier empty;

  DEVICE Buffer& keys(int panel) { return matrices[panel]; }
  DEVICE Buffer& queries(int panel) { return matrices[PANELS + panel]; }

  DEVICE Buffer& decays(int panel) {
    return matrices[(1 + NEEDS_QUERIES) * PANELS + panel * WRITER_PARTS];
  }

  DEVICE auto recallers(int panel) { return keys(panel).tile<Layouts::k::BY_TIME>(); }
  DEVICE auto readers(int panel) { return queries(panel).tile<Layouts::q::BY_TIME>(); }

  template <int PARTS = 1> DEVICE auto writers(int panel) {
    if constexpr (!BY_CHANNEL) return recallers(panel);
    else return Tile<Half, PARTS, Layouts::log_decay::BY_TIME>{decays(panel).tile().address};
  }
};

// What multiplies each token's row of the stage's recallers, readers and writers.
struct alignas(8) Weights {
  float recall[TILE], read[TILE], write[TILE];

  DEVICE void set(int t, float recalling, float reading, float writing) {
    recall[t] = recalling, read[t] = reading, write[t] = writing;
  }
};

struct Solution {
  TileBuffer<Half, PRECISE_PARTS> matrices[1 + NEEDS_QUERIES];
  Weights in_scores, with_state;
  Votes precise;
  Barrier full, empty;

  // Both are lower triangular, with a row for the later token of a pair. recalls[t][s] is what
  // token t's key recalls of token s's error, and reads[t][s] what its query reads of that.

  // Of I + recalls, less I.
  template <int PARTS> DEVICE Tile<Half, PARTS> inverse() const {
    return {shared_address(matrices)};
  }

  template <int PARTS> DEVICE Tile<Half, PARTS, true> reads() const {
    return {shared_address(matrices + NEEDS_QUERIES)};
  }
};

typedef Pipeline<Stage, Policy::STAGES> Stages;
typedef Pipeline<Solution, Policy::SOLUTIONS, Policy::STAGES * sizeof(Stage)> Solutions;
static_assert(Policy::STAGES * sizeof(Stage) + Policy::SOLUTIONS * sizeof(Solution) <=
              Policy::SHARED_BYTES);
