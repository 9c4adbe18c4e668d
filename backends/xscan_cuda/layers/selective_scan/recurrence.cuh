// The recurrence on a thread's fragment: over one token, and over whole spans.
#pragma once
#include "layers/selective_scan/staging.cuh"

template <bool VALUE> struct Flag { static constexpr bool value = VALUE; };

// Calls `body` with a flag that says whether a decay may be above one. Models' never are.
// The vote tells the compiler that the lanes agree.
template <class Body> DEVICE void guarded_if(bool may_grow, Body body) {
  if (!__any_sync(ALL_LANES, may_grow)) return body(Flag<false>());
  __syncwarp();  // Else what the branches have in common is done first, and fills the registers.
  body(Flag<true>());
}

// A tile of what drives the state, in shared memory. Padding has steps of zero.
struct Inputs {
  ChannelPlane x, step;
  StatePlane B;
  alignas(16) Real bias[CHANNELS], D[CHANNELS];
};

// One token of it, for a thread.
struct Token {
  Band step, input;
  Split B;

  DEVICE Token(Inputs& inputs, int t)
      : step(band_of(inputs.step, t)), input(band_of(inputs.x, t)), B(split_of(inputs.B, t)) {
    unrolled<WIDTH>([&](int c) { input[c] *= step[c]; });
  }

  DEVICE Fragment decays(const Fragment& rates) const {
    Fragment found;
    each_number([&](int n, int c) { found(n, c) = decay_by(step[c] * rates(n, c)); });
    return found;
  }

  template <bool MAY_GROW> DEVICE Fragment after(Fragment state, const Fragment& decays) const {
    each_number([&](int n, int c) {
      const Real decay = MAY_GROW && state(n, c) == 0 ? 0 : decays(n, c);
      state(n, c) = fma(decay, state(n, c), input[c] * B[n]);
    });
    return state;
  }
};

// The gradient of a token's `S @ C`.
DEVICE Band gated(ChannelPlane& dy, ChannelPlane& gates, int t) {
  Band product = band_of(dy, t);
  const Band gate = band_of(gates, t);
  if constexpr (GATED) unrolled<WIDTH>([&](int c) { product[c] *= gate[c]; });
  return product;
}

// The inputs on their way to shared memory.
struct InputStreams {
  STREAM(x) x;
  STREAM(dt) dt;
  STREAM(B) B;
  bool may_grow = false;  // whether this thread has seen a positive rate or a negative step

  DEVICE InputStreams(const Work& work)
      : x(work, work.layer.x), dt(work, work.layer.dt), B(work, work.layer.B) {}

  // Reads the weights, and returns the rates. It waits for memory, so other loads should go first.
  DEVICE Fragment start(const Work& work, Inputs& inputs) {
    const Real bias = work.weight(work.layer.dt_bias), D = work.weight(work.layer.D);
    const Fragment rates = work.rates();
    if (threadIdx.x < CHANNELS) inputs.bias[threadIdx.x] = bias, inputs.D[threadIdx.x] = D;
    each_number([&](int n, int c) { may_grow |= rates(n, c) > 0; });
    return rates;
  }

  DEVICE void fetch(int count) { x.fetch(count), dt.fetch(count), B.fetch(count); }

  // `slopes` may take the derivatives of the steps.
  template <class... Slopes> DEVICE void put(Inputs& inputs, int count, Slopes&... slopes) {
    x.put(inputs.x), B.put(inputs.B);
    dt.put_sloped([&](Real dt, int t, int c) {
      Sloped step = step_of(GIVEN<Types::dt_bias> ? dt + inputs.bias[c] : dt);
      if (t >= count) step.value = 0;
      may_grow |= !SOFTPLUS && step.value < 0;
      return step;
    }, inputs.step, slopes...);
  }
};

// Takes a state past tokens with this sum of `steps`, which make `added` of a state of zero.
DEVICE Fragment carried(const Fragment& state, const Fragment& rates, Band steps, Fragment added) {
  each_number([&](int n, int c) {
    added(n, c) += times<true>(decay_by(steps[c] * rates(n, c)), state(n, c));
  });
  return added;
}

// The state before a block's span, from the initial one and the summaries of the spans between.
DEVICE Fragment entering(const Work& work, const Fragment& rates, Fragment state) {
#pragma unroll 4
  for (i64 span = work.first_span; span < work.span; ++span) {
    Record& summary = work.entry(work.layer.summaries, span);
    state = carried(state, rates, summary.steps(), summary.get());
  }
  return state;
}
