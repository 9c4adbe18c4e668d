// A first pass, which follows the state and makes no output.
//
// If sequences are SPLIT, it starts each span from zero and leaves its summary. For a backward pass
// it leaves checkpoints, and each span's adjoint too. That needs no pass from the end, and no more
// exponentials: a token's `dy * C` reaches the span's start through the decays so far.
#include "layers/selective_scan/recurrence.cuh"

constexpr bool BACKWARD = GIVEN<Types::dy>, ADJOINTS = BACKWARD && SPLIT;

struct Shared {
  Inputs inputs;
  ChannelPlane dy, gate;
  StatePlane C;
};

struct Summary {
  Fragment state, decay, adjoint;
  Band steps;

  template <bool MAY_GROW> DEVICE void advance(const Fragment& rates, Shared& tile, int t) {
    const Token token(tile.inputs, t);
    const Fragment decays = token.decays(rates);
    state = token.after<MAY_GROW>(state, decays);
    if constexpr (SPLIT) unrolled<WIDTH>([&](int c) { steps[c] += token.step[c]; });
    if constexpr (ADJOINTS) {
      const Band dread = gated(tile.dy, tile.gate, t);
      const Split C = split_of(tile.C, t);
      each_number([&](int n, int c) {
        decay(n, c) *= decays(n, c);
        adjoint(n, c) += times<MAY_GROW>(decay(n, c), dread[c] * C[n]);
      });
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
selective_scan_summaries(const __grid_constant__ Parameters layer) {
  Shared& tile = shared_memory<Shared>();
  const Work work(layer);
  if (work.span > work.last_span - !BACKWARD) return;
  InputStreams inputs(work);
  STREAM(C) C(work, layer.C);
  STREAM(z) z(work, layer.z);
  STREAM(dy) dy(work, layer.dy);
  const auto fetch = [&](i64 index) {
    const int count = work.count(index);
    inputs.fetch(count);
    if constexpr (ADJOINTS) C.fetch(count), z.fetch(count), dy.fetch(count);
  };

  fetch(0);
  Summary summary = {};
  if constexpr (!SPLIT) summary.state = work.read(layer.state);
  const Fragment rates = inputs.start(work, tile.inputs);
  each_number([&](int n, int c) { summary.decay(n, c) = 1; });
  for (i64 index = 0; index < work.tiles; ++index) {
    if constexpr (BACKWARD) {
      Record& checkpoint = work.entry(layer.checkpoints, work.first_tile + index);
      SPLIT ? checkpoint.set(summary.state, summary.steps) : checkpoint.set(summary.state);
      if (!SPLIT && index + 1 == work.tiles) return;
    }
    __syncthreads();
    inputs.put(tile.inputs, work.count(index));
    if constexpr (ADJOINTS) {
      C.put(tile.C), dy.put(tile.dy);
      z.put_sloped([](Real z, int, int) { return gate_of(z); }, tile.gate);
    }
    fetch(index + 1);
    guarded_if(__syncthreads_or(inputs.may_grow), [&](auto may_grow) {
#pragma unroll(may_grow.value ? 1 : TOKENS)
      for (int t = 0; t < TOKENS; ++t) summary.advance<may_grow.value>(rates, tile, t);
    });
  }
  if constexpr (SPLIT) work.entry(layer.summaries, work.span).set(summary.state, summary.steps);
  if constexpr (ADJOINTS) work.entry(layer.adjoints, work.span).set(summary.adjoint);
}
