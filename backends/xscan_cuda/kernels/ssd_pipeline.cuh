// What the teams of the fused SSD kernel hand to each other.
//
// A chunk passes through three kinds of team, in one of STAGES slots of shared memory:
//
//   mover    copies in the operands; later copies out y                     (ssd_mover.cuh)
//   mixer    makes the decays and the mixing matrix, which need no state    (ssd_mixer.cuh)
//   carrier  one for each unit: keeps its state in registers, and makes y   (ssd_carrier.cuh)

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

// The type of a running sum of log2 decays, whose differences must be as good as the layer's type.
template <bool WIDE> struct LevelType { typedef float type; };
template <> struct LevelType<true> { typedef double type; };
typedef LevelType<(PARTS > 1)>::type Level;

// For each token of a chunk. The chunk is cut into slices of 16 tokens.
struct alignas(16) Decays {
  float from_start[TILE];    // what is left, after this token, of the state that entered the chunk
  float to_end[TILE];        // step * the decay after this token: its share in the next state
  float step[TILE];
  float level[TILE];         // the sum of the log2 decays of its slice, up to and including its own
  float level_rest[TILE];    // what a float cannot hold of a wider `Level`
  float to_slice_end[TILE];  // like `to_end`, for its slice; without the step if STEP_IN_X
  float over_slice[SLICES];  // the decay over each whole slice
  bool grows;                // so fast that a factor may overflow: the chunk goes token by token
};

// Every matrix has a row for each token. Rows past the chunk's count, and spare columns, are zero.
struct Stage {
  Matrix B[PANELS];
  Matrix x[UNITS];  // y, once the carrier is done
#if !SUMMARY
  Matrix C[PANELS];
  Matrix mixing[UNITS];
#endif
#if STAGED_GATE
  Matrix z[UNITS];
#endif
  Decays decays[UNITS];
  Entries entries[UNITS];
  Chunk chunk[TEAM / WARP];  // a note by each warp of the mover to itself
  Barrier loaded;  // B, C and the entries are in
  Barrier ready;   // so are x and z, and the mixer is done
  Barrier done;    // the carriers are done
};

static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES);

enum HardwareBarrier { MOVER_BARRIER = 1, MIXER_BARRIER, CARRIER_BARRIERS };

// A team's place in the cycle of stages.
struct Ring {
  int index = 0;
  u32 lap = 0;  // its parity

  DEVICE Stage& stage() const { return reinterpret_cast<Stage*>(shared_memory)[index]; }

  DEVICE void advance() {
    if (++index == STAGES) index = 0, lap ^= 1;
  }
};
