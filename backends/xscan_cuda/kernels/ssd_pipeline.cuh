// How the fused SSD kernel divides its work, and what its teams hand to each other.
//
// A *unit* is up to 64 rows of one head's state. A block takes UNITS units of one group through a
// *span* of the length, in *chunks* of 64 tokens. A chunk passes through three kinds of team, in
// one of STAGES slots of shared memory:
//
//   mover    copies in the operands; later copies out y                     (ssd_mover.cuh)
//   mixer    makes the decays and the mixing matrix, which need no state    (ssd_mixer.cuh)
//   carrier  one for each unit: keeps its state in registers, and makes y   (ssd_carrier.cuh)
//
// If SUMMARY, the kernel makes no y. It finds what each span would add to a state of zero, and how
// much the span decays a state, so that the full pass can then start every span at once.

constexpr int PANELS = (STATE_SIZE + TILE - 1) / TILE;

// The step is multiplied into x or into the mixing matrix. The second saves a rounding; the first
// overflows only if the state does, which matters in float16.
constexpr bool STEP_IN_X = SAME<Half, float16>;

struct Summary {
  Vector<float, 4> state[PANELS][2 * SLICES][TEAM];  // as the carrier's threads hold it
  float decay[4];  // the first; the others keep the size a multiple of 16 bytes
};

struct Parameters {
  Layer layer;
  Summary* summaries;  // batch, span, unit
  i64 spans, span_length, blocks_per_group;
  i64 whole_blocks;  // Later ones come in halves, which evens out a last, partial wave.
};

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

// The part of one sequence that lies in a span. It may be empty.
struct Run {
  int sequence, begin, end;
  int first_span;  // where the sequence starts
  bool last;       // whether the sequence ends here
};

// One block's share.
struct Work {
  const Parameters& parameters;
  const Layer& layer;
  int batch, span, group, first_unit, begin, end;
  int units = UNITS;  // those that are not spare, but at least one

  DEVICE Work(const Parameters& parameters) : parameters(parameters), layer(parameters.layer) {
    const i64 half = blockIdx.x - parameters.whole_blocks;
    const bool halved = UNITS == 2 && !SUMMARY && half >= 0;
    i64 index = halved ? parameters.whole_blocks + half / 2 : blockIdx.x;
    // Blocks that read the same B and C run together.
    first_unit = UNITS * take(index, parameters.blocks_per_group) + (halved ? half % 2 : 0);
    if (halved || first_unit + 1 == layer.heads_per_group * UNITS_PER_HEAD) units = 1;
    group = take(index, layer.groups);
    span = take(index, parameters.spans - SUMMARY);
    batch = index;
    begin = span * parameters.span_length;
    end = lesser(begin + parameters.span_length, layer.length);
  }

  // A spare unit has no rows.
  DEVICE Unit unit(int number) const {
    const int head = (first_unit + number) / UNITS_PER_HEAD, heads = layer.heads_per_group;
    const int first_row = (first_unit + number) % UNITS_PER_HEAD * TILE;
    const int rows = number < units && head < heads ? lesser(HEAD_SIZE - first_row, TILE) : 0;
    return {group * heads + lesser(head, heads - 1), first_row, rows};
  }

  DEVICE Summary& summary(int of_span, Unit unit) const {
    const i64 head = (batch * (parameters.spans - 1) + of_span) * layer.heads + unit.head;
    return parameters.summaries[head * UNITS_PER_HEAD + unit.first_row / TILE];
  }

  DEVICE int sequence_holding(int time) const {
    int low = 0, high = layer.states - 1;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (layer.offset(middle + 1) > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  // Calls `visit(run)` in order. A summary needs only the run that goes on into the next span.
  // An empty sequence belongs to the span that holds the token before it.
  template <class Visit> DEVICE void each_run(Visit visit) const {
    if constexpr (!PACKED) {
      visit(Run{batch, begin, end, 0, end == layer.length});
    } else if constexpr (SUMMARY) {
      const int sequence = sequence_holding(end);
      visit(Run{sequence, clamp(int(layer.offset(sequence)), begin, end), end, span, false});
    } else {
      Run run{span ? sequence_holding(begin) : 0, begin};
      run.first_span = lesser(int(layer.offset(run.sequence)) / int(parameters.span_length), span);
      for (; run.sequence < layer.states; ++run.sequence) {
        const int stop = greater(int(layer.offset(run.sequence + 1)), run.begin);
        run.end = lesser(stop, end);
        run.last = stop <= end;
        visit(run);
        if (!run.last) break;
        run.begin = run.end;
        run.first_span = span;
      }
    }
  }

  // Calls `visit(chunk)` in order. Each chunk starts where the one before ended, and no chunk holds
  // two sequences, which keeps a NaN inside its own.
  template <class Visit> DEVICE void each_chunk(Visit visit) const {
    each_run([&](Run run) {
      for (int start = run.begin; start < run.end; start += TILE)
        visit(Chunk{start, lesser(run.end - start, TILE)});
    });
  }
};
