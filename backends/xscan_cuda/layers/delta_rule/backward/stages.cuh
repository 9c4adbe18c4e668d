// How `delta_rule_backward` divides its work, and what its warpgroups hand to each other.
//
// With `c` the running sum of a chunk's log decays, S and dS the `state` and `gradient` of a
// `Record`, and a row of E and Z for each token's errors and credits, the *scores* are
//
//   P[i][j] =  beta[j] * dot(dy[i], E[j])               for j <= i
//   R[i][j] = -beta[j] * dot(Z[i], E[j]) * beta[i]      for j < i
//
// A key both *reads* the state and *writes* to it. With fade[i][j] = exp(c[i] - c[j]),
//
//   dq[i]     = exp(c[i]) * (S @ dy[i])                + the sum over j of fade * P * k[j]
//   reader[i] = exp(c[i]) * (S @ Z[i]) * -beta[i]      + the sum over j of fade * R * k[j]
//   writer[j] = fade[last][j] * (dS @ E[j]) * beta[j]  + the sum over i of fade * (P q[i] + R k[i])
//
// and dk = reader + writer. The scale and the norms of q and k are folded into the scores.
//
// The gradient of a token's log decay is the sum of the terms of the loss that *cross* it: they
// start at S or at an earlier writer, and end at that token, a later one or dS. All that starts at
// S crosses the first token, and from each token to the next the sum changes by
// k * (writer - reader) - q * dq. A term is added and taken away with the same roundings, and P's
// diagonal, which crosses nothing, is kept apart. So a strong decay does not drown in what cancels.
//
// A block takes one chunk of one group at a time, through the group's heads in their order:
//
//   Producer   copies in each unit's record and dy, and q and k
//   Scorer     makes each head's scores, dv and dbeta
//   Consumer   one for each of CONSUMERS panels: makes dq, dk and the gradient of the decays
//
// Keys of more panels than that take several *sweeps* through the heads.
//
// The host defines `Half`, `Maps`, RECORD_BYTES, the `Layouts` of q, k and dy, and as `Rows` those
// of q, k, dq, dk and dv when they may not be transposed.
#pragma once
#include "include/blocks.cuh"
#include "include/pipeline.cuh"
#include "layers/activations.cuh"
#include "layers/delta_rule/records.cuh"

constexpr int CONSUMERS = Policy::CONSUMERS;
constexpr int SWEEPS = (PANELS + CONSUMERS - 1) / CONSUMERS;
constexpr bool DECAYS = GIVEN<Types::log_decay>;

typedef HalfBlock<Half> Halves;

struct Parameters : Maps {
  Layer layer;
  Record* records;
  void* summaries;  // only for the passes over the states
  Round round;
};

struct UnitStage {
  Buffer dy, errors, credits;
  Buffer state[CONSUMERS], gradient[CONSUMERS];
  TokenFactors factors;
  float cumsum[BY_CHANNEL ? 4 : TILE];
  Barrier full, empty;
};

struct KeyStage {
  Buffer q[CONSUMERS], k[CONSUMERS];  // in the end, dq and dk
  float along[2][TILE];               // how many times q is in dq, and k in dk
  Barrier full, empty;
};

// float16 has too little range for the scores, so they and the `weights` are multiplied by a power
// of two, the *gain*.
constexpr bool GAINS = SAME<Half, float16>;

// One head's scores. With a decay per head, they and the weights include the fades.
struct ScoreStage {
  Buffer P, R;  // below the diagonal; before that, dv on its way out
  struct {
    float dq[TILE], reader[TILE], writer[TILE];
  } weights;             // of each token's products with S and dS
  float diagonal[TILE];  // of P
  float norms[2][TILE];  // as in `Factors`
  float decay;           // of the whole chunk
  float inverse_gain;
  float entering[CONSUMERS * WARPS], change[CONSUMERS * WARPS][TILE];  // each warp's part
  Barrier full, empty;

  DEVICE float ungained(float value) const { return GAINS ? inverse_gain * value : value; }
};

typedef Pipeline<UnitStage, Policy::UNIT_STAGES> Units;
typedef Pipeline<KeyStage, 1, Policy::UNIT_STAGES * sizeof(UnitStage)> Keys;
typedef Pipeline<ScoreStage, Policy::SCORE_STAGES,
                 Policy::UNIT_STAGES * sizeof(UnitStage) + sizeof(KeyStage)> Scores;

// What the scorer knows of each token.
struct Factors {
  float norms[2][TILE];          // what normalising multiplies q and k by
  float query[TILE], key[TILE];  // the same times the scale, and times beta
  float cumsum[TILE];
  Pair diagonals[TILE];          // dot(dy, E) and dot(Z, E)
  float peak[WARPS];             // of each warp's scores
};

// A number for each token of one key channel. The padding keeps channels in different banks.
struct alignas(16) Channel { float tokens[TILE + 8]; };

struct Shared {
  UnitStage units[Policy::UNIT_STAGES];
  KeyStage keys;
  ScoreStage scores[Policy::SCORE_STAGES];
  Factors factors;
  Channel channels[CONSUMERS * TILE];  // the running sums of the decays by channel, or else dk
};

static_assert(sizeof(Shared) == Policy::SHARED_BYTES && sizeof(Record) == RECORD_BYTES);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

enum Warpgroup { PRODUCER, SCORER, FIRST_CONSUMER };

// Each consumer has a barrier of its own after these.
enum HardwareBarrier { SCORER_BARRIER = 1, CONSUMERS_BARRIER, OWN_BARRIERS };

// How many of the 64 columns from tile `index` on exist, of SIZE in all. May be negative.
template <int SIZE> DEVICE int columns_of(int index) {
  return SIZE % (CONSUMERS * TILE) ? lesser(SIZE - index * TILE, TILE) : TILE;
}

// One sweep of one chunk of one group.
struct Work {
  const Parameters& parameters;
  int number, batch, group, sweep;
  Chunk chunk;

  DEVICE int first_head() const { return group * int(parameters.layer.heads_per_group); }
  DEVICE int end_head() const { return (group + 1) * int(parameters.layer.heads_per_group); }
  DEVICE int panel(int consumer) const { return sweep * CONSUMERS + consumer; }

  DEVICE const Record& record(int head, int unit) const {
    return parameters.records[parameters.round.record(parameters.layer, number, head, unit)];
  }

  template <class Layout>
  DEVICE GlobalTile<Half, Layout> key_tile(const Array<Half>& array, int panel) const {
    return {array, batch, chunk, group, panel * TILE, columns_of<KEY_SIZE>(panel)};
  }

  template <class Layout>
  DEVICE GlobalTile<Half, Layout> value_tile(const Array<Half>& array, int head, int unit) const {
    return {array, batch, chunk, head, unit * TILE, columns_of<VALUE_SIZE>(unit)};
  }
};

// Calls `visit(work)` for all of this block's work.
template <class Visit> DEVICE void each_work(const Parameters& parameters, Visit visit) {
  const Sequences& sequences = parameters.layer.sequences;
  const u32 chunks = PACKED ? sequences.length / TILE + sequences.count
                            : (sequences.length + TILE - 1) / TILE * sequences.count;
  const u32 groups = parameters.round.groups;
#pragma unroll 1
  for (u32 index = blockIdx.x; index < chunks * groups; index += gridDim.x) {
    const int number = index / groups, group = parameters.round.first_group + index % groups;
    const Tokens owner = sequences.owner(parameters.layer.indices, number, TILE);
    const Tokens tokens = sequences.piece_of(owner, number, TILE);
    const Chunk chunk = {int(tokens.begin), int(tokens.count())};
    if (chunk.count == 0) continue;
#pragma unroll 1
    for (int sweep = 0; sweep < SWEEPS; ++sweep)
      visit(Work{parameters, number, int(tokens.batch), group, sweep, chunk});
  }
}

// 2^x, but finite even times a weight, so that what is zero stays zero under any growth.
DEVICE float fade_of(float x) { return fast_exp2(fminf(x, GAINS ? 60.0f : 100.0f)); }
DEVICE Pair fade_of(Pair x) { return {fade_of(x.first), fade_of(x.second)}; }

// This thread's pairs of an array with a number for each column, at the cost of one address.
struct Columns {
  float* const first;

  DEVICE Columns(float* numbers) : first(numbers + pair_column(0, 0)) {}
  DEVICE Pair& at(int k, int i) const { return pair_at(first, 16 * k + 8 * (i / 2)); }
};

// Writes one number of a gradient, if there is one, or adds to it.
template <class T> DEVICE void put(T* target, float value, bool adds = false) {
  if constexpr (GIVEN<T>) *target = cast<T>(adds ? cast<float>(*target) + value : value);
}
