// What the warpgroups of the fused SSD kernel hand to each other.
//
// A chunk passes through three kinds of warpgroup, in one stage of the pipeline:
//
//   Producer    copies in the operands; later copies out y
//   IntraChunk  makes the mixing matrix, which needs no state
//   InterChunk  one for each unit: keeps its state in registers, and makes y
//
// The decays are made by whichever of the first two has time to spare. In a GATE_PASS, y is not
// copied out: see gate.cuh.
#pragma once
#include "layers/ssd/forward/work.cuh"

// The step is multiplied into x or into the mixing matrix. The second saves a rounding; the first
// overflows only if the state does, which matters in float16.
constexpr bool STEP_IN_X = SAME<Half, float16>;

// One head's entries of a (batch, time, head) array for a chunk. The least that can be copied
// asynchronously is four bytes, so a half comes with its neighbour.
template <class T> struct Column {
  static constexpr int WORD = sizeof(T) < 4 ? 4 : sizeof(T);
  alignas(8) u8 words[TILE][WORD];

  DEVICE void begin_copy(int t, const T* source) {
    if constexpr (GIVEN<T>)
      copy_word_async<WORD>(shared_address(words[t]), (const u8*)source - u64(source) % WORD);
  }

  DEVICE float get(int t, const T* source) const {
    return cast<float>(*reinterpret_cast<const T*>(words[t] + u64(source) % WORD));
  }
};

struct Entries {
  Column<Types::dt> dt;
  Column<Types::log_decay> log_decay;
};

// For each token of a chunk. The chunk is cut into slices of 16 tokens.
struct alignas(16) Decays {
  float from_start[TILE];    // what is left, after this token, of the state that entered the chunk
  float to_end[TILE];        // step * the decay after this token: its share in the next state
  float step[TILE];
  float cumsum[TILE];        // the sum of the log2 decays of its slice, up to and including its own
  float cumsum_rest[TILE];   // what a float cannot hold of a wider `Cumsum`
  float to_slice_end[TILE];  // like `to_end`, for its slice; without the step if STEP_IN_X
  float over_slice[SLICES];  // the decay over each whole slice
  // So fast that a factor may overflow. `from_start` is then one, and `to_end` the token's decay.
  bool grows;
};

constexpr bool PRODUCER_MAKES_DECAYS = MAPPED && !SUMMARY;

// Whether dt comes in with B and C. Otherwise the warps that make the decays read it themselves.
constexpr bool STAGED_ENTRIES = !MAPPED && PARTS == 1;

// Where a unit's y belongs.
struct Target {
  Place place;
  int rows;
};

// Every matrix has a row for each token. Rows past the chunk's count, and spare columns, are zero.
struct Stage {
  Buffer B[PANELS];
  Buffer x[Policy::UNITS];  // y, once it is made
#if !SUMMARY
  Buffer C[PANELS];
  Buffer mixing[Policy::UNITS];
#endif
#if STAGED_GATE
  Buffer z[Policy::UNITS];
#endif
  Decays decays[Policy::UNITS];
#if !MAPPED
  Entries entries[Policy::UNITS];
#endif
  Target targets[WARPS][Policy::UNITS];  // as each warp of the producer has noted them
  Barrier loaded;  // B and C are in, and the entries or the decays if they come with them
  Barrier full;    // so are x and z, and the decays and mixing matrices are made
  Barrier empty;   // y is made
};

typedef Pipeline<Stage, Policy::STAGES> Stages;
static_assert(Policy::STAGES * sizeof(Stage) <= Policy::SHARED_BYTES);

enum HardwareBarrier { PRODUCER_BARRIER = 1, INTRA_CHUNK_BARRIER, INTER_CHUNK_BARRIERS };
