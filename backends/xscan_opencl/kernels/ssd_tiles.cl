// SSD with the state in registers.
//
// A work-group walks one head through one part of a sequence, TOKENS at a time. It owns
// BANDS * ROWS rows of the state, and each item holds ROWS x COLUMNS of those, with SPLITS items
// along a row.
//
// Decay is applied lazily. The registers hold S / gain, where the gain is the decay since they were
// last rescaled, so that a token costs two multiply-adds for each element and nothing else:
//
//     S += (step / gain) * outer(x, B)        y = gain * (S @ C)
//
// They are rescaled at the end of a tile, and whenever the gain would leave exp(+-DRIFT).

#define DRIFT 8
#define FORGET -1

#define ITEMS (BANDS * SPLITS)
#define ROW_QUADS (BANDS * ROWS / 4)
#define COLUMN_QUADS (SPLITS * COLUMNS / 4)

// Shares `count` jobs among the items.
#define SHARE(i, count) \
    _Pragma(SHARE_HINT) for (int pass = 0, i = item; pass < ((count) + ITEMS - 1) / ITEMS; \
                             pass++, i += ITEMS) if ((count) % ITEMS == 0 || i < (count))

typedef VECTOR(REAL, ROWS) column;

typedef union {
    column bands[BANDS];
    quad quads[ROW_QUADS];
} Line;

typedef struct {
    Line x[TOKENS], y[TOKENS][SPLITS];
    quad B[TOKENS][COLUMN_QUADS], C[TOKENS][COLUMN_QUADS];
    Rates rates[TOKENS];
    struct {
        real weight;   // step / gain
        real rescale;  // What to multiply the state by first, or FORGET.
    } input[TOKENS];
    real gain[TOKENS];
} Tile;

typedef struct {
    int item, band, split;
    int P, N, first_row;
    uint head, group;
    long batch;
} Seat;

// Where an item's q-th quad of columns starts. Neighbours interleave, to spread over the banks.
INLINE int quad_of(Seat at, int q) { return q * SPLITS + at.split; }

// Rows past the sequence's end repeat its last token, and are never used.
INLINE void stage_projection(
    local quad (*to)[COLUMN_QUADS], Array from, Seat at, long token, int count) {
    const int item = at.item;
    const long origin = place(from, at.batch, token, at.group, 0);
    SHARE(i, TOKENS * COLUMN_QUADS) {
        const int t = i / COLUMN_QUADS, q = i % COLUMN_QUADS;
        to[t][q] = load_quad(from, origin + min(t, count - 1) * from.s1, 4 * q, at.N);
    }
}

INLINE void stage_x(local Line *to, Array x, Seat at, long token, int count) {
    const int item = at.item;
    const long origin = place(x, at.batch, token, at.head, 0);
    const bool along_time = !x.dense && abs(x.s1) < abs(x.s3);
    SHARE(i, TOKENS * ROW_QUADS) {
        const int t = along_time ? i % TOKENS : i / ROW_QUADS;
        const int q = along_time ? i / TOKENS : i % ROW_QUADS;
        to[t].quads[q] = load_quad(x, origin + min(t, count - 1) * x.s1, at.first_row + 4 * q, at.P);
    }
}

// Decides what token t does to the state's scale. A huge decay rescales at once, so it never shares
// a running sum with the small ones after it.
INLINE void settle_scale(local Tile *tile, int t, int count) {
    real drift = 0;
    for (int k = 0; k < t; k++) {
        drift += tile->rates[k].log_decay;
        drift = fabs(drift) <= DRIFT ? drift : 0;
    }
    const Rates rates = tile->rates[t];
    drift += rates.log_decay;
    const real decay = exp(drift);
    const bool lazy = fabs(drift) <= DRIFT && t < count - 1;
    tile->input[t].weight = lazy ? rates.step / decay : rates.step;
    tile->input[t].rescale = lazy ? 1 : rates.log_decay == -INFINITY ? FORGET : decay;
    tile->gain[t] = lazy ? decay : 1;
}

INLINE void recur(column *S, local Tile *tile, Seat at, int count, bool emit) {
    for (int t = 0; t < count; t++) {
        const real rescale = tile->input[t].rescale;
        const column x = tile->input[t].weight * tile->x[t].bands[at.band];
        if (rescale != 1) {
#pragma unroll
            for (int n = 0; n < COLUMNS; n++) S[n] = rescale == FORGET ? 0 : rescale * S[n];
        }
        column even = 0, odd = 0;
#pragma unroll
        for (int q = 0; q < COLUMNS / 4; q++) {
            column *s = S + 4 * q;
            const quad B = tile->B[t][quad_of(at, q)];
            s[0] += x * B.x, s[1] += x * B.y, s[2] += x * B.z, s[3] += x * B.w;
            if (!emit) continue;
            const quad C = tile->C[t][quad_of(at, q)];
            even += s[0] * C.x, odd += s[1] * C.y, even += s[2] * C.z, odd += s[3] * C.w;
        }
        if (emit) tile->y[t][at.split].bands[at.band] = even + odd;
    }
}

INLINE void write_y(const Layer *l, local Tile *tile, Seat at, long token, int count) {
    const int item = at.item;
    SHARE(i, TOKENS * ROW_QUADS) {
        const int t = i / ROW_QUADS, q = i % ROW_QUADS, p = at.first_row + 4 * q;
        if (t >= count) continue;
        quad y = tile->y[t][0].quads[q];
        for (int split = 1; split < SPLITS; split++) y += tile->y[t][split].quads[q];
        y *= tile->gain[t];
        if (l->D.type != ABSENT)
            y += load_quad(l->D, at.head * l->D.s2, p, at.P) * tile->x[t].quads[q];
        if (l->z.type != ABSENT) {
            const quad z = load_quad(l->z, place(l->z, at.batch, token + t, at.head, 0), p, at.P);
            y *= SILU(z);
        }
        store_quad(l->y, place(l->y, at.batch, token + t, at.head, 0), p, at.P, y);
    }
}

// Registers cannot be indexed, so the state enters and leaves them through an array that can.
typedef union {
    column columns[COLUMNS];
    real elements[COLUMNS][ROWS];
} Block;

INLINE void load_state(column *S, Array from, long row, Seat at) {
    Block block;
#pragma unroll 1
    for (int i = 0; i < ROWS * COLUMNS / 4; i++) {
        const int r = i % ROWS, q = i / ROWS, p = min(at.first_row + at.band * ROWS + r, at.P - 1);
        const quad s = load_quad(from, place(from, row, at.head, p, 0), 4 * quad_of(at, q), at.N);
        real(*to)[ROWS] = block.elements + 4 * q;
        to[0][r] = s.x, to[1][r] = s.y, to[2][r] = s.z, to[3][r] = s.w;
    }
#pragma unroll
    for (int n = 0; n < COLUMNS; n++) S[n] = block.columns[n];
}

INLINE void store_state(const column *S, Array to, long row, Seat at) {
    Block block;
#pragma unroll
    for (int n = 0; n < COLUMNS; n++) block.columns[n] = S[n];
#pragma unroll 1
    for (int i = 0; i < ROWS * COLUMNS / 4; i++) {
        const int r = i % ROWS, q = i / ROWS, p = at.first_row + at.band * ROWS + r;
        real(*from)[ROWS] = block.elements + 4 * q;
        const quad s = (quad)(from[0][r], from[1][r], from[2][r], from[3][r]);
        if (p < at.P) store_quad(to, place(to, row, at.head, p, 0), 4 * quad_of(at, q), at.N, s);
    }
}

// When there are too few heads to fill the device, each sequence is cut into `parts`. The scratch
// then holds a state for each cut, (sequences * cuts, heads, P, N), and a log decay for each.
typedef struct {
    Array states;
    global real *log_decays;
} Cuts;

INLINE Cuts find_cuts(global real *scratch, long count, long heads, long P, long N) {
    const int type = sizeof(real) == 4 ? F32 : F64;
    const Cuts cuts = {
        {(global uchar *)scratch, heads * P * N, P * N, N, 1, type, N > 0 && N % 4 == 0},
        scratch + count * heads * P * N};
    return cuts;
}

// With `emit`, runs every part from the state before it. Without, summarises every part but the
// last: the state that it makes from zero, and the decay across it.
INLINE void walk(
    const Layer *l, const Problem *problem, local Tile *tile, global real *scratch, uint parts,
    bool emit) {
    const int item = get_local_id(0), P = problem->head_size, N = problem->state_size;
    const uint blocks = (P + BANDS * ROWS - 1) / (BANDS * ROWS), heads = problem->heads;
    const uint id = get_group_id(0), head = id / blocks % heads, walked = emit ? parts : parts - 1;
    const uint part = id / blocks / heads % walked, number = id / blocks / heads / walked;
    const Sequence s =
        find_sequence(l->indices, number, problem->packed, problem->length, problem->states);
    const Seat at = {item, item % BANDS, item / BANDS, P, N, id % blocks * BANDS * ROWS,
                     head, head / (uint)problem->heads_per_group, s.batch};

    const Cuts cuts = find_cuts(scratch, problem->states * (parts - 1), heads, P, N);
    const long cut = (long)number * (parts - 1) + part;  // The one after this part.
    const long span = ((s.end - s.begin) / (parts * TOKENS) + 1) * TOKENS;
    const long begin = s.begin + part * span, end = min(begin + span, s.end);

    Array from = part == 0 ? l->initial : cuts.states;
    if (!emit) from.type = ABSENT;
    column S[COLUMNS];
    load_state(S, from, part == 0 ? s.row : cut - 1, at);

    real across = 0;
    for (long token = begin; token < end; token += TOKENS) {
        const int count = min(end - token, (long)TOKENS);
        stage_x(tile->x, l->x, at, token, count);
        stage_projection(tile->B, l->B, at, token, count);
        if (emit) stage_projection(tile->C, l->C, at, token, count);
        for (int t = item; t < count; t += ITEMS)
            tile->rates[t] = rates_of(l, s.batch, token + t, head);
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int t = item; t < count; t += ITEMS) settle_scale(tile, t, count);
        barrier(CLK_LOCAL_MEM_FENCE);

        recur(S, tile, at, count, emit);
        barrier(CLK_LOCAL_MEM_FENCE);

        if (emit) {
            write_y(l, tile, at, token, count);
        } else if (item == 0) {
            real sum = 0;
            for (int t = 0; t < count; t++) {
                const real log_decay = tile->rates[t].log_decay;
                if (log_decay == -INFINITY) across = sum = 0;  // Forgets a NaN too.
                sum += log_decay;
            }
            across += sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (!emit) {
        store_state(S, cuts.states, cut, at);
        if (item == 0 && at.first_row == 0) cuts.log_decays[cut * heads + head] = across;
    } else if (part == parts - 1) {
        store_state(S, l->final, s.row, at);
    }
}

#define TILED kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void

TILED ssd_tiles(PARAMETERS, global real *scratch, uint parts) {
    local Tile tile;
    const Layer l = LAYER;
    walk(&l, &problem, &tile, scratch, parts, true);
}

#if CUT
TILED ssd_summarise(PARAMETERS, global real *scratch, uint parts) {
    local Tile tile;
    const Layer l = LAYER;
    walk(&l, &problem, &tile, scratch, parts, false);
}

// Turns the summaries into the states at the cuts. An item has one element of one sequence's state.
kernel void ssd_carry(PARAMETERS, global real *scratch, uint parts) {
    const Layer l = LAYER;
    const long heads = problem.heads, P = problem.head_size, N = problem.state_size;
    const long id = get_global_id(0), size = heads * P * N;
    const long number = id / size, element = id % size, head = element / (P * N);
    if (number >= problem.states) return;
    const Cuts cuts = find_cuts(scratch, problem.states * (parts - 1), heads, P, N);
    real state = load(l.initial, place(l.initial, number, head, element / N % P, element % N));
    for (long cut = number * (parts - 1); cut < (number + 1) * (parts - 1); cut++) {
        const real across = cuts.log_decays[cut * heads + head];
        state = (across == -INFINITY ? 0 : exp(across) * state) + scratch[cut * size + element];
        scratch[cut * size + element] = state;
    }
}
#endif
