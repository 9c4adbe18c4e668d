// The selective scan over a span, from the state that enters it.
#include "layers/selective_scan/recurrence.cuh"

struct Shared {
  Inputs inputs;
  ChannelPlane gate;
  StatePlane C;
  Parts read;  // S @ C
};

// The stores follow a BATCH of tokens, since no load can be moved ahead of one.
template <bool MAY_GROW>
DEVICE void advance(Fragment& state, const Fragment& rates, Shared& tile, int count) {
  constexpr int COUNT = MAY_GROW ? 1 : BATCH;
#pragma unroll(MAY_GROW ? 1 : TOKENS)
  for (int first = 0; first < TOKENS; first += COUNT) {
    if (first >= count) break;
    Band read[COUNT] = {};
    unrolled<COUNT>([&](int i) {
      const Token token(tile.inputs, first + i);
      const Split C = split_of(tile.C, first + i);
      state = token.after<MAY_GROW>(state, token.decays(rates));
      each_number([&](int n, int c) { read[i][c] += state(n, c) * C[n]; });
    });
    unrolled<COUNT>([&](int i) { tile.read.own(first + i) = read[i]; });
  }
}

DEVICE Quad output(Shared& tile, int t) {
  Quad y = tile.read.total(t);
  const Quad x = quad_of(tile.inputs.x[t]), D = quad_of(tile.inputs.D);
  const Quad gate = quad_of(tile.gate[t]);
  unrolled<QUAD>([&](int i) {
    if (GIVEN<Types::D>) y[i] += D[i] * x[i];
    if (GATED) y[i] *= gate[i];
  });
  return y;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
selective_scan_forward(const __grid_constant__ Parameters layer) {
  Shared& tile = shared_memory<Shared>();
  const Work work(layer);
  if (work.span > work.last_span) return;
  InputStreams inputs(work);
  STREAM(C) C(work, layer.C);
  STREAM(z) z(work, layer.z);
  SINK(y) y(work, layer.y);
  const auto fetch = [&](i64 index) {
    const int count = work.count(index);
    inputs.fetch(count), C.fetch(count), z.fetch(count);
  };

  fetch(0);
  const Fragment initial = work.read(layer.state), rates = inputs.start(work, tile.inputs);
  Fragment state = entering(work, rates, initial);
  for (i64 index = 0; index < work.tiles; ++index) {
    const int count = work.count(index);
    __syncthreads();
    inputs.put(tile.inputs, count), C.put(tile.C);
    z.put_sloped([](Real z, int, int) { return gate_of(z); }, tile.gate);
    fetch(index + 1);
    guarded_if(__syncthreads_or(inputs.may_grow), [&](auto may_grow) {
      advance<may_grow.value>(state, rates, tile, count);
    });
    __syncthreads();
    unrolled<Outputs::ROUNDS>([&](int round) {
      if (Outputs::in_tile(round)) y.write(round, count, output(tile, Outputs::line(round)));
    });
    y.next_tile();
  }
  if (work.span == work.last_span) work.write(layer.result, state);
}
