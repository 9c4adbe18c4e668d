// Which tokens, and which part of which state, a block works on.
//
// The chunks of all sequences are numbered as pieces (packing.cuh), and each *span* takes an equal
// share of the numbers. A short sequence goes whole to one span. A long one is cut where the shares
// meet, and a *run* is the part of one sequence in one span. A block takes a few units of one head
// through the runs of one span.
//
// A run that does not open its sequence starts from what the span before it left. A SUMMARY pass
// finds that beforehand: what the span makes of a state of zeros, and of the identity matrix. It
// has no need of the last span, and may fill the GPU by cutting each of the others in `pieces`.
//
// The host says whether a pass is a SUMMARY, whether it leaves RECORDS in place of y, and whether
// it takes the states' gradients in REVERSE.
#pragma once
#include "layers/delta_rule/records.cuh"

#define MAKES_Y (!SUMMARY && !RECORDS)
#define NEEDS_QUERIES (MAKES_Y || REVERSE)

// The array that comes into the place of a stage's values.
#if REVERSE
#define VALUES dy
#else
#define VALUES v
#endif

constexpr int COLUMNS = PANELS * TILE;

DEVICE int channels_from(int panel) { return KEY_SIZE - panel * TILE; }

// The units of a summary go on with the rows of the identity matrix. In reverse there is no need:
// the transitions are the transposes of those that the forward pass has left.
constexpr int UNITS = UNITS_PER_HEAD + (SUMMARY && !REVERSE ? PANELS : 0);
constexpr int BLOCKS_PER_HEAD = (UNITS + Policy::UNITS - 1) / Policy::UNITS;

// What one span does to one head's transposed state: it becomes state @ transition + gain. If the
// run opens its sequence, and in any case after carry.cu, the gain is the whole of it.
struct alignas(16) Summary {
  float gain[UNITS_PER_HEAD * TILE][COLUMNS];
  float transition[COLUMNS][COLUMNS];
  bool continues;  // whether a sequence enters the span and leaves it again
};

struct Parameters : Maps {
  Layer layer;
  Record* records;
  Summary* summaries;
  Round round;
  i64 spans, share;
  i64 longest_whole;  // in tokens, of a sequence that is not cut
  i64 pieces;         // how many spans of the summary pass make one of the pass after it

  DEVICE Summary& summary(int span, int head) const {
    const i64 each = layer.heads_per_group;
    return summaries[(span * round.groups - round.first_group) * each + head];
  }
};

constexpr int DIRECTION = REVERSE ? -1 : 1;

struct Run {
  int sequence, batch, begin, end;
  int first_chunk;
  bool opens, closes;  // in the direction of the pass

  DEVICE int chunks() const { return (end - begin + TILE - 1) / TILE; }
  DEVICE int place(int turn) const { return REVERSE ? chunks() - 1 - turn : turn; }

  DEVICE Chunk chunk(int turn) const {
    const int start = begin + place(turn) * TILE;
    return {start, lesser(end - start, TILE)};
  }
};

// So many tokens into a sequence.
struct Cut { int sequence, offset; };

DEVICE Cut start_of(const Parameters& parameters, int span) {
  const Layer& layer = parameters.layer;
  if (span == 0) return {0, 0};
  if (span == parameters.spans) return {int(layer.sequences.count), 0};
  const i64 chunk = span * parameters.share;
  const Tokens owner = layer.sequences.owner(layer.indices, chunk, TILE);
  const i64 offset = (chunk - layer.sequences.first_piece(owner, TILE)) * TILE;
  if (offset < owner.count() && owner.count() > parameters.longest_whole)
    return {int(owner.sequence), int(offset)};
  return {int(owner.sequence) + (2 * offset > owner.count()), 0};
}

// A block keeps this in shared memory, since no warpgroup has registers to spare.
struct Assignment {
  int first_unit, units, head, group, span;
  Cut from, to;

  DEVICE void find(const Parameters& parameters) {
    const i64 each = parameters.layer.heads_per_group;
    i64 index = blockIdx.x;
    first_unit = Policy::UNITS * take(index, BLOCKS_PER_HEAD);
    units = lesser(UNITS - first_unit, Policy::UNITS);
    head = parameters.round.first_group * each + take(index, parameters.round.groups * each);
    group = head / int(each), span = index;
    from = start_of(parameters, span), to = start_of(parameters, span + 1);
  }
};

struct Work {
  const Parameters& parameters;
  const Assignment& mine;
  const Layer& layer = parameters.layer;
  const Cut &from = mine.from, &to = mine.to;

  DEVICE int units() const { return UNITS % Policy::UNITS ? mine.units : Policy::UNITS; }

  DEVICE Run run(int sequence) const {
    const Tokens whole = layer.sequences.whole(layer.indices, sequence);
    const int skipped = sequence == from.sequence ? from.offset : 0;
    const bool first = skipped == 0, last = sequence != to.sequence;
    return {sequence, int(whole.batch), int(whole.begin) + skipped,
            int(last ? whole.end : whole.begin + to.offset),
            int(layer.sequences.first_piece(whole, TILE)) + skipped / TILE,
            REVERSE ? last : first, REVERSE ? first : last};
  }

  DEVICE bool continues() const { return from.sequence == to.sequence && from.offset && to.offset; }

  // A summary takes only the run that the next span goes on with.
  DEVICE const Cut& exit() const { return REVERSE ? from : to; }

  DEVICE bool has_summary() const {
    return exit().offset && (mine.first_unit < UNITS_PER_HEAD || continues());
  }

  template <class Visit> DEVICE void each_run(Visit visit) const {
    if constexpr (SUMMARY) {
      visit(run(exit().sequence));
    } else {
#pragma unroll 1
      for (int sequence = from.sequence; sequence < to.sequence + (to.offset > 0); ++sequence)
        visit(run(sequence));
    }
  }

  // Calls `visit(batch, chunk)`.
  template <class Visit> DEVICE void each_chunk(Visit visit) const {
    each_run([&](Run run) {
#pragma unroll 1
      for (int turn = 0; turn < run.chunks(); ++turn) visit(run.batch, run.chunk(turn));
    });
  }
};
