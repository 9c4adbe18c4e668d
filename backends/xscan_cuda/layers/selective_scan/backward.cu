// The gradients of a span, from its last tile to its first.
//
// A tile's states are recomputed from its checkpoint, and kept in registers while the gradient of
// the state walks back through them. Sums over the states meet in shared memory, and sums over the
// channels within a warp. What other blocks also add to is left in the scratch, for totals.cu.
#include "include/warp.cuh"
#include "layers/selective_scan/recurrence.cuh"

// A token has 2 * DEPTH sums over channels for each split. Each ends as parts in SHARERS lanes.
constexpr int SHARERS = BANDS / (2 * DEPTH);

struct Shared {
  Inputs inputs;
  ChannelPlane step_slope, dy, gate, gate_slope;
  StatePlane C;
  Parts read, dinput, dstep;
  alignas(16) Real group_parts[TOKENS][THREADS];
  // These wait here because the registers are full.
  Fragment entering[THREADS], dA[THREADS];
  Quad dD[THREADS], dbias[THREADS];
};

// What a thread has of one token's sums.
struct Sums {
  Band read, dinput, dstep;
  Real group_part;

  DEVICE void store(Shared& tile, int t) const {
    if constexpr (GATED) tile.read.own(t) = read;
    tile.dinput.own(t) = dinput, tile.dstep.own(t) = dstep;
    tile.group_parts[t][threadIdx.x] = group_part;
  }
};

struct Adjoint {
  Fragment rates, dstate, dA;

  // Takes `dstate` from after a tile to before it. Storing `dA` as it goes keeps the compiler from
  // putting off its terms, which would fill the registers.
  DEVICE void retreat(Shared& tile, const Fragment (&states)[TOKENS + 1]) {
    dA = tile.dA[threadIdx.x];
#pragma unroll
    for (int last = TOKENS - 1; last >= 0; last -= BATCH) {
      Sums sums[BATCH];
      unrolled<BATCH>([&](int i) {
        sums[i] = retreat(tile, last - i, states[last - i], states[last - i + 1]);
      });
      unrolled<BATCH>([&](int i) { sums[i].store(tile, last - i); });
      tile.dA[threadIdx.x] = dA;
    }
  }

  DEVICE Sums retreat(Shared& tile, int t, const Fragment& before, const Fragment& after) {
    const Token token(tile.inputs, t);
    const Fragment decays = token.decays(rates);
    const Band dread = gated(tile.dy, tile.gate, t);
    const Split C = split_of(tile.C, t);
    Sums sums;
    Real dBC[2 * DEPTH];
    each_number([&](int n, int c) {
      Real& gradient = dstate(n, c);
      gradient += dread[c] * C[n];
      add(dBC[n], c, gradient, token.input[c]);
      add(dBC[DEPTH + n], c, after(n, c), dread[c]);
      add(sums.read[c], n, after(n, c), C[n]);
      add(sums.dinput[c], n, gradient, token.B[n]);
      gradient *= decays(n, c);
      const Real dlog_decay = gradient * before(n, c);
      dA(n, c) += dlog_decay * token.step[c];
      add(sums.dstep[c], n, dlog_decay, rates(n, c));
    });
    sums.group_part = sum_each_over_lanes<2 * DEPTH, SHARERS>(dBC);
    return sums;
  }

  DEVICE static void add(Real& sum, int term, Real a, Real b) {
    sum = term == 0 ? a * b : fma(a, b, sum);
  }
};

// The gradient of the state after a block's span, from the final one's and the adjoints between.
DEVICE Fragment leaving(const Work& work, const Fragment& rates, Fragment dstate) {
#pragma unroll 4
  for (i64 span = work.last_span; SPLIT && span > work.span; --span) {
    const Band steps = work.entry(work.layer.summaries, span).steps();
    dstate = carried(dstate, rates, steps, work.entry(work.layer.adjoints, span).get());
  }
  return dstate;
}

// A quad of each gradient that is shaped like x, and of a token's term in that of `D`.
struct Gradients {
  Quad x, dt, z, D;

  DEVICE void make(Shared& tile, int t) {
    const auto row = [&](ChannelPlane& plane) { return quad_of(plane[t]); };
    const Quad given = row(tile.inputs.x), step = row(tile.inputs.step), dy = row(tile.dy);
    const Quad step_slope = row(tile.step_slope), skip = quad_of(tile.inputs.D);
    const Quad gate = row(tile.gate), gate_slope = row(tile.gate_slope);
    const Quad dinput = tile.dinput.total(t), dstep = tile.dstep.total(t);
    Quad read = tile.read.total(t);
    unrolled<QUAD>([&](int i) {
      const Real dread = GATED ? dy[i] * gate[i] : dy[i];
      x[i] = dinput[i] * step[i];
      if (GIVEN<Types::D>) x[i] += skip[i] * dread, read[i] += skip[i] * given[i];
      dt[i] = dinput[i] * given[i] + LN_2 * dstep[i];
      if (SOFTPLUS) dt[i] *= step_slope[i];
      z[i] = dy[i] * gate_slope[i] * read[i];
      D[i] = dread * given[i];
    });
  }
};

struct GradientSinks {
  SINK(dx) dx;
  SINK(ddt) ddt;
  SINK(dz) dz;

  DEVICE GradientSinks(const Work& work, Shared& tile)
      : dx(work, work.layer.dx), ddt(work, work.layer.ddt), dz(work, work.layer.dz) {
    tile.dD[threadIdx.x] = tile.dbias[threadIdx.x] = {};
  }

  DEVICE void write(Shared& tile, int count) {
    Gradients of[Outputs::ROUNDS];
    Quad dD = tile.dD[threadIdx.x], dbias = tile.dbias[threadIdx.x];
    unrolled<Outputs::ROUNDS>([&](int round) {
      if (Outputs::in_tile(round)) of[round].make(tile, Outputs::line(round));
      unrolled<QUAD>([&](int i) {
        if (Outputs::line(round) < count) dD[i] += of[round].D[i], dbias[i] += of[round].dt[i];
      });
    });
    if constexpr (GIVEN<Types::D>) tile.dD[threadIdx.x] = dD;
    if constexpr (GIVEN<Types::dt_bias>) tile.dbias[threadIdx.x] = dbias;
    unrolled<Outputs::ROUNDS>([&](int round) {
      dx.write(round, count, of[round].x), ddt.write(round, count, of[round].dt);
      dz.write(round, count, of[round].z);
    });
    dx.next_tile(), ddt.next_tile(), dz.next_tile();
  }
};

DEVICE void leave_group_sums(const Work& work, Shared& tile, i64 index, int count) {
  typedef Runs<2 * STATES, 1> Share;
  const int which = Share::start() / STATES, n = Share::start() % STATES;
  const int source = n / DEPTH * BANDS + (which * DEPTH + n % DEPTH) * SHARERS;
  Real totals[Share::ROUNDS];
  unrolled<Share::ROUNDS>([&](int round) {
    if (!Share::in_tile(round)) return;
    const auto parts = reals_at<SHARERS>(&tile.group_parts[Share::line(round)][source]);
    totals[round] = parts[0];
    unrolled<SHARERS - 1>([&](int i) { totals[round] += parts[i + 1]; });
  });
  GroupSums* first = work.layer.group_sums_of(work.block, work.tokens.batch, work.tokens.begin);
  GroupSums* own = first + index * TOKENS + Share::line(0);
  unrolled<Share::ROUNDS>([&](int round) {
    if (Share::line(round) < count) own[round * Share::SPACING].of[which][n] = totals[round];
  });
}

DEVICE void leave_weight_sums(const Work& work, Shared& tile) {
  Record& record = work.entry(work.layer.weight_sums, work.span);
  record.set(tile.dA[threadIdx.x]);
  const int c = threadIdx.x;
  if (c >= CHANNELS) return;
  Real dD = 0, dbias = 0;
  for (int thread = c / QUAD; thread < THREADS; thread += Outputs::PER_LINE)
    dD += tile.dD[thread][c % QUAD], dbias += tile.dbias[thread][c % QUAD];
  record.extra[0][c] = dD, record.extra[1][c] = dbias;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
selective_scan_backward(const __grid_constant__ Parameters layer) {
  Shared& tile = shared_memory<Shared>();
  const Work work(layer);
  InputStreams inputs(work);
  STREAM(C) C(work, layer.C);
  STREAM(z) z(work, layer.z);
  STREAM(dy) dy(work, layer.dy);
  GradientSinks gradients(work, tile);
  Fragment checkpoint;
  Band steps;
  const auto fetch = [&](i64 index) {
    const int count = work.count(index);
    inputs.fetch(count), C.fetch(count), z.fetch(count), dy.fetch(count);
    Record& record = work.entry(layer.checkpoints, work.first_tile + greater(index, i64(0)));
    checkpoint = record.get();
    if constexpr (SPLIT) steps = record.steps();
  };

  if (work.tiles) fetch(work.tiles - 1);
  const Fragment initial = SPLIT ? work.read(layer.state) : Fragment{};
  const Fragment dresult = work.read(layer.dresult), rates = inputs.start(work, tile.inputs);
  if (SPLIT && work.tiles) tile.entering[threadIdx.x] = entering(work, rates, initial);
  Adjoint adjoint = {rates, leaving(work, rates, dresult)};
  tile.dA[threadIdx.x] = {};
  __syncthreads();
  for (i64 index = work.tiles - 1; index >= 0; --index) {
    const int count = work.count(index);
    inputs.put(tile.inputs, count, tile.step_slope), C.put(tile.C), dy.put(tile.dy);
    z.put_sloped([](Real z, int, int) { return gate_of(z); }, tile.gate, tile.gate_slope);

    Fragment states[TOKENS + 1];
    states[0] = SPLIT ? carried(tile.entering[threadIdx.x], rates, steps, checkpoint) : checkpoint;
    guarded_if(__syncthreads_or(inputs.may_grow), [&](auto may_grow) {
#pragma unroll
      for (int t = 0; t < TOKENS; ++t) {
        const Token token(tile.inputs, t);
        states[t + 1] = token.after<may_grow.value>(states[t], token.decays(rates));
      }
    });

    __syncwarp();  // The compiler must compute the decays again: no registers are left for them.
    adjoint.retreat(tile, states);
    __syncthreads();
    fetch(index - 1);
    gradients.write(tile, count);
    leave_group_sums(work, tile, index, count);
    __syncthreads();
  }

  if (work.span == work.first_span) work.write(layer.dstate, adjoint.dstate);
  leave_weight_sums(work, tile);
}
