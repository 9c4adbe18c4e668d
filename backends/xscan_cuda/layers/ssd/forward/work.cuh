// How the fused SSD kernel divides a layer among its blocks.
//
// A *share* is UNITS units of one group through a *span* of the length. A block may take one share
// after another, without draining its pipeline. Where a sequence goes on into another span, its
// state crosses in a *summary*: what the span adds to a state of zero, and how much it decays one.
// There are two ways to make it:
//
//   ahead     by a pass of its own (SUMMARY), which makes no y. All spans can then start at once.
//   by relay  for a packed sequence that is shorter than a span. A block takes its sequences last
//             to first, so it hands that state on long before the next block needs it.
#pragma once
#include "layers/ssd/chunks.cuh"

// Laid out as a warpgroup holds it in registers.
struct Summary {
  Vector<float, 4> state[PANELS * 2 * SLICES][WARPGROUP];
  u32 arrived[WARPGROUP];  // in a relay, whether each thread's share of the state is there
  float decay;
  u32 tickets;  // in the first summary alone
};

struct Parameters : Maps {
  Layer layer;
  Summary* summaries;  // batch, span, unit
  i64 spans, span_work, shares_per_group, shares;
  i64 whole_shares;  // Later ones come in halves, which evens out a last, partial wave.
  Round round;
};

// Where there are relays, blocks take their numbers from a counter. They wait only for lower
// numbers, whose blocks are running already, so there can be no deadlock.
DEVICE u32 take_number(const Parameters& parameters) {
  if (!PACKED || parameters.spans == 1) return blockIdx.x;
  u32& tickets = parameters.summaries->tickets;
  if constexpr (SUMMARY) {
    if (blockIdx.x == 0 && threadIdx.x == 0) tickets = 0;
    return blockIdx.x;
  }
  u32& ticket = shared_at<u32>(shared_address(shared_memory));  // no stage is in use yet
  if (threadIdx.x == 0) ticket = atomicAdd(&tickets, 1);
  __syncthreads();
  return uniform(ticket);
}

// Where a span begins.
struct Cut { int sequence, time; };

// The part of one sequence that lies in a span. It may be empty.
struct Run {
  int sequence, begin, end;
  int first_span;  // where the sequence starts
  bool last;       // whether it ends here
  bool relayed;    // whether it is short enough for a relay
};

// One share.
struct Work {
  const Parameters& parameters;
  const Layer& layer;
  const Round& round = parameters.round;
  int batch, span, group, first_unit;
  int units = Policy::UNITS;  // those that are not spare, but at least one
  Cut begin, end;

  DEVICE Work(const Parameters& parameters, u32 number)
      : parameters(parameters), layer(parameters.layer) {
    const i64 half = number - parameters.whole_shares;
    const bool halved = Policy::UNITS == 2 && !SUMMARY && half >= 0;
    i64 index = halved ? parameters.whole_shares + half / 2 : number;
    // Blocks that read the same B and C run together.
    first_unit = Policy::UNITS * take(index, parameters.shares_per_group) + (halved ? half % 2 : 0);
    if (halved || first_unit + 1 == layer.heads_per_group * UNITS_PER_HEAD) units = 1;
    group = take(index, layer.groups);
    span = take(index, parameters.spans - SUMMARY);
    batch = index;
    begin = cut(span);
    end = cut(span + 1);
  }

  // A spare unit has no rows.
  DEVICE Unit unit(int number) const {
    const int head = (first_unit + number) / UNITS_PER_HEAD, heads = layer.heads_per_group;
    const int first_row = (first_unit + number) % UNITS_PER_HEAD * TILE;
    const int rows = number < units && head < heads ? lesser(HEAD_SIZE - first_row, TILE) : 0;
    return {group * heads + lesser(head, heads - 1), first_row, rows};
  }

  DEVICE Place place(Chunk chunk, Unit unit) const {
    return {batch, chunk, unit.head, unit.first_row};
  }

  DEVICE Summary& summary(int of_span, Unit unit) const {
    const i64 head = (batch * (parameters.spans - 1) + of_span) * layer.heads + unit.head;
    return parameters.summaries[head * UNITS_PER_HEAD + unit.first_row / TILE];
  }

  // Spans are equal in work. That is counted in tokens, and SEQUENCE_WORK before each packed
  // sequence.
  DEVICE i64 work_before(int sequence) const {
    return layer.offset(sequence) + i64(Policy::SEQUENCE_WORK) * sequence;
  }

  // Searches with a lane for each of 32 probes, so a whole warp must call it.
  DEVICE int sequence_at(i64 work) const {
    int low = 0;
    for (int high = layer.states; high - low > 1;) {
      const int stride = (high - low + WARP - 1) / WARP, probe = low + (lane_id() + 1) * stride;
      const u32 beyond = __ballot_sync(ALL_LANES, probe >= high || work_before(probe) > work);
      low += (__ffs(beyond) - 1) * stride;
      high = lesser(low + stride, high);
    }
    return low;
  }

  // A cut leaves whole chunks of its sequence before it.
  DEVICE Cut cut(int number) const {
    const i64 work = number * parameters.span_work;
    if constexpr (!PACKED) return {batch, int(lesser(work, layer.length))};
    if (number == 0) return {};
    if (number == parameters.spans) return {int(layer.states), int(layer.length)};
    const int sequence = sequence_at(work);
    const i64 tokens = greater(work - work_before(sequence) - Policy::SEQUENCE_WORK, i64(0));
    return {sequence, int(layer.offset(sequence) + tokens / TILE * TILE)};
  }

  DEVICE Run packed_run(int sequence) const {
    const int start = layer.offset(sequence), stop = layer.offset(sequence + 1);
    Run run{sequence, start, stop, span, sequence < end.sequence};
    run.relayed = stop - start + Policy::SEQUENCE_WORK <= parameters.span_work;
    if (sequence == begin.sequence) {
      run.begin = begin.time;
      run.first_span = work_before(sequence) / parameters.span_work;
    }
    if (!run.last) run.end = end.time;
    return run;
  }

  // Calls `visit(run)` for each. A summary needs only the one that goes on into the next span.
  template <class Visit> DEVICE void each_run(Visit visit) const {
    if constexpr (!PACKED) {
      visit(Run{batch, begin.time, end.time, 0, end.time == layer.length});
    } else if constexpr (SUMMARY) {
      Run run = packed_run(end.sequence);
      if (run.relayed) run.end = run.begin;
      visit(run);
    } else {
      const int last = lesser(end.sequence, int(layer.states) - 1);
      for (int sequence = last; sequence >= begin.sequence; --sequence) visit(packed_run(sequence));
    }
  }

  // Calls `visit(chunk)` for each. No chunk holds two sequences, which keeps a NaN inside its own.
  template <class Visit> DEVICE void each_chunk(Visit visit) const {
    each_run([&](Run run) {
      for (int start = run.begin; start < run.end; start += TILE)
        visit(Chunk{start, lesser(run.end - start, TILE)});
    });
  }
};

// One block's shares.
struct Shares {
  const Parameters& parameters;
  const Work first{parameters, take_number(parameters)};

  // Calls `visit(work)` for each.
  template <class Visit> DEVICE void each(Visit visit) const {
    if constexpr (!SEVERAL_SHARES) return visit(first);
    u32 number = blockIdx.x;
    do visit(Work(parameters, number));
    while ((number += gridDim.x) < u32(parameters.shares));
  }
};
