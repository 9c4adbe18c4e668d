// SSD with the state in registers: a work-group takes one head through a sequence, tile by tile.

#include "layers/ssd/tile.h"

// When there are too few heads to fill the device, each sequence is cut into spans. The scratch
// then holds a checkpoint at each cut: a state, (cuts, heads, P, N), and a log decay.
typedef struct {
  Array states;
  global real* log_decays;
} Checkpoints;

INLINE Checkpoints find_checkpoints(global real* scratch, const Problem* problem) {
  const long P = problem->head_size, N = problem->state_size, size = problem->heads * P * N;
  const int type = sizeof(real) == 4 ? F32 : F64;
  const Array states = {(global uchar*)scratch, size, P * N, N, 1, type, N > 0 && N % 4 == 0};
  return (Checkpoints){states, scratch + problem->states * (problem->spans - 1) * size};
}

INLINE real add_log_decays(real before, local Tile* tile, int count) {
  real sum = 0;
  for (int t = 0; t < count; t++) {
    const real log_decay = tile->rates[t].log_decay;
    if (log_decay == -INFINITY) before = sum = 0;  // Forgets a NaN too.
    sum += log_decay;
  }
  return before + sum;
}

// With `emit`, runs every span from the state before it. Without, summarises every span but the
// last: the state that it makes from zero, and the decay across it.
INLINE void run_span(
  const Layer* l, const Problem* problem, local Tile* tile, global real* scratch, bool emit) {
  const uint spans = problem->spans;
  const int item = get_local_id(0), P = problem->head_size, N = problem->state_size;
  const uint blocks = (P + BANDS * ROWS - 1) / (BANDS * ROWS), heads = problem->heads;
  const uint id = get_group_id(0), head = id / blocks % heads, taken = emit ? spans : spans - 1;
  const uint span = id / blocks / heads % taken, number = id / blocks / heads / taken;
  const Sequence s =
    find_sequence(l->indices, number, problem->packed, problem->length, problem->states);
  const Coords at = {item, item % BANDS, item / BANDS, P, N, id % blocks * BANDS * ROWS,
                   find_head(l, head, problem->heads_per_group), s.batch};

  const Checkpoints saved = find_checkpoints(scratch, problem);
  const long cut = (long)number * (spans - 1) + span;  // The one after this span.
  const long length = (s.end - s.begin + spans * TOKENS - 1) / (spans * TOKENS) * TOKENS;
  const long begin = s.begin + span * length, end = MIN(begin + length, s.end);

  Array from = span == 0 ? l->state : saved.states;
  if (!emit) from.type = ABSENT;
  column S[COLUMNS];
  load_state(S, from, span == 0 ? s.row : cut - 1, at);

  for (int q = item; q < ROW_QUADS; q += ITEMS)
    tile->D.quads[q] = load_quad(l->D, head * l->D.s2, at.first_row + 4 * q, P);

  // Each turn works on `count` tokens, and brings in the `coming` ones. The first only brings in.
  real across = 0;
  int count = 0;
  for (long next = begin; next < end || count > 0; next += TOKENS) {
    const long first = MIN(next, end - 1);
    const int last = MIN(end - 1 - first, TOKENS - 1), coming = next < end ? last + 1 : 0;
    Prefetch fetched;
    prefetch(&fetched, l, at, first, last, emit);
    recur(S, tile, at, count, emit);
    SHARE(t, TOKENS) tile->rates[t] = finish_rates(l, fetched.rates[pass], at.head);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (emit) write_y(l, tile, at, next - TOKENS, count);
    if (!emit && item == 0) across = add_log_decays(across, tile, coming);
    barrier(CLK_LOCAL_MEM_FENCE);

    stage(tile, &fetched, l, at, emit);
    SHARE(t, TOKENS) find_scale(tile, t, coming);
    barrier(CLK_LOCAL_MEM_FENCE);
    count = coming;
  }

  if (!emit) {
    store_state(S, saved.states, cut, at);
    if (item == 0 && at.first_row == 0) saved.log_decays[cut * heads + head] = across;
  } else if (span == spans - 1) {
    store_state(S, l->final, s.row, at);
  }
}

KERNEL ssd_outputs(PARAMETERS) {
  local Tile tile;
  const Layer l = LAYER;
  run_span(&l, &problem, &tile, scratch, true);
}

#if CHECKPOINTS
KERNEL ssd_span_states(PARAMETERS) {
  local Tile tile;
  const Layer l = LAYER;
  run_span(&l, &problem, &tile, scratch, false);
}

// Turns the summaries into the states at the cuts. An item has one element of one sequence's state.
KERNEL ssd_pass_states(PARAMETERS) {
  const Layer l = LAYER;
  const long heads = problem.heads, P = problem.head_size, N = problem.state_size;
  const long id = get_global_id(0), size = heads * P * N, cuts = problem.spans - 1;
  const long number = id / size, element = id % size, head = element / (P * N);
  if (number >= problem.states) return;
  const Checkpoints saved = find_checkpoints(scratch, &problem);
  real state = load(l.state, offset(l.state, number, head, element / N % P, element % N));
  for (long cut = number * cuts; cut < (number + 1) * cuts; cut++) {
    const Decay across = decay_of(saved.log_decays[cut * heads + head]);
    if (across.times > 1) state = state * across.factor * across.factor;
    state = DECAY_ONCE(state, across) + scratch[cut * size + element];
    scratch[cut * size + element] = state;
  }
}
#endif
