// SSD with the state in registers: a work-group walks one head through a sequence, tile by tile.

// When there are too few heads to fill the device, each sequence is cut into `parts`. The scratch
// then holds a state for each cut, (sequences * cuts, heads, P, N), and a log decay for each.
typedef struct {
  Array states;
  global real* log_decays;
} Cuts;

INLINE Cuts find_cuts(global real* scratch, long count, long heads, long P, long N) {
  const int type = sizeof(real) == 4 ? F32 : F64;
  const Cuts cuts = {
    {(global uchar*)scratch, heads * P * N, P * N, N, 1, type, N > 0 && N % 4 == 0},
    scratch + count * heads * P * N};
  return cuts;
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

// With `emit`, runs every part from the state before it. Without, summarises every part but the
// last: the state that it makes from zero, and the decay across it.
INLINE void walk(
  const Layer* l, const Problem* problem, local Tile* tile, global real* scratch, uint parts,
  bool emit) {
  const int item = get_local_id(0), P = problem->head_size, N = problem->state_size;
  const uint blocks = (P + BANDS * ROWS - 1) / (BANDS * ROWS), heads = problem->heads;
  const uint id = get_group_id(0), head = id / blocks % heads, walked = emit ? parts : parts - 1;
  const uint part = id / blocks / heads % walked, number = id / blocks / heads / walked;
  const Sequence s =
    find_sequence(l->indices, number, problem->packed, problem->length, problem->states);
  const Seat at = {item, item % BANDS, item / BANDS, P, N, id % blocks * BANDS * ROWS,
                   find_head(l, head, problem->heads_per_group), s.batch};

  const Cuts cuts = find_cuts(scratch, problem->states * (parts - 1), heads, P, N);
  const long cut = (long)number * (parts - 1) + part;  // The one after this part.
  const long span = ((s.end - s.begin) / (parts * TOKENS) + 1) * TOKENS;
  const long begin = s.begin + part * span, end = MIN(begin + span, s.end);

  Array from = part == 0 ? l->initial : cuts.states;
  if (!emit) from.type = ABSENT;
  column S[COLUMNS];
  load_state(S, from, part == 0 ? s.row : cut - 1, at);

  for (int q = item; q < ROW_QUADS; q += ITEMS)
    tile->D.quads[q] = load_quad(l->D, head * l->D.s2, at.first_row + 4 * q, P);

  // Each turn works on `count` tokens, and brings in the `coming` ones. The first only brings in.
  real across = 0;
  int count = 0;
  for (long next = begin; next < end || count > 0; next += TOKENS) {
    const long first = MIN(next, end - 1);
    const int last = MIN(end - 1 - first, TOKENS - 1), coming = next < end ? last + 1 : 0;
    Fetched fetched;
    fetch(&fetched, l, at, first, last, emit);
    recur(S, tile, at, count, emit);
    SHARE(t, TOKENS) tile->rates[t] = finish_rates(l, fetched.rates[pass], at.head);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (emit) write_y(l, tile, at, next - TOKENS, count);
    if (!emit && item == 0) across = add_log_decays(across, tile, coming);
    barrier(CLK_LOCAL_MEM_FENCE);

    stage(tile, &fetched, l, at, emit);
    SHARE(t, TOKENS) settle_scale(tile, t, coming);
    barrier(CLK_LOCAL_MEM_FENCE);
    count = coming;
  }

  if (!emit) {
    store_state(S, cuts.states, cut, at);
    if (item == 0 && at.first_row == 0) cuts.log_decays[cut * heads + head] = across;
  } else if (part == parts - 1) {
    store_state(S, l->final, s.row, at);
  }
}

#define TILED kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void

TILED ssd_walk(PARAMETERS, global real* scratch, uint parts) {
  local Tile tile;
  const Layer l = LAYER;
  walk(&l, &problem, &tile, scratch, parts, true);
}

#if CUT
TILED ssd_summarise(PARAMETERS, global real* scratch, uint parts) {
  local Tile tile;
  const Layer l = LAYER;
  walk(&l, &problem, &tile, scratch, parts, false);
}

// Turns the summaries into the states at the cuts. An item has one element of one sequence's state.
kernel void ssd_carry(PARAMETERS, global real* scratch, uint parts) {
  const Layer l = LAYER;
  const long heads = problem.heads, P = problem.head_size, N = problem.state_size;
  const long id = get_global_id(0), size = heads * P * N;
  const long number = id / size, element = id % size, head = element / (P * N);
  if (number >= problem.states) return;
  const Cuts cuts = find_cuts(scratch, problem.states * (parts - 1), heads, P, N);
  real state = load(l.initial, place(l.initial, number, head, element / N % P, element % N));
  for (long cut = number * (parts - 1); cut < (number + 1) * (parts - 1); cut++) {
    const Decay across = decay_of(cuts.log_decays[cut * heads + head]);
    state = DECAY(state, across) + scratch[cut * size + element];
    scratch[cut * size + element] = state;
  }
}
#endif
