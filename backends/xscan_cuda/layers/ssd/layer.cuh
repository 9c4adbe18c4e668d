// The operands of an SSD layer, and its arithmetic for one token.
//
// The host defines `Types`, which names each array's element type, and `Real`, in which to compute.
#pragma once
#include "include/warp.cuh"
#include "layers/activations.cuh"
#include "layers/packing.cuh"

// What a head applies to every token.
struct Head { Real A, dt_bias; };

// The state becomes exp(log_decay) * state + step * outer(x, B).
struct Token { Real step, log_decay; };

// What one element of `y` is made of, besides the state.
struct Output {
  Real x, D, z;

  // From the state's product with C.
  DEVICE Types::x of(Real sum) const {
    if constexpr (GIVEN<Types::D>) sum = fma(D, x, sum);
    if constexpr (GIVEN<Types::z>) sum *= silu(z);
    return cast<Types::x>(sum);
  }
};

struct Layer {
  Array<Types::x> x;                  // batch, time, head, row
  Array<Types::dt> dt;                // batch, time, head
  Array<Types::A> A;                  // head
  Array<Types::B> B;                  // batch, time, group, column
  Array<Types::C> C;
  Array<Types::D> D;                  // head, row
  Array<Types::z> z;
  Array<Types::dt_bias> dt_bias;
  Array<Types::log_decay> log_decay;
  Array<Types::state> state;          // sequence, head, row, column
  Array<Types::indices> indices;
  Array<Types::dy> dy;                // A backward pass has these two, and then the gradients.
  Array<Types::dresult> dresult;
  Array<Types::y> y;
  Array<Types::result> result;        // the state afterwards
  Array<Types::dx> dx;
  Array<Types::ddt> ddt;
  Array<Types::dA> dA;
  Array<Types::dB> dB;
  Array<Types::dC> dC;
  Array<Types::dD> dD;
  Array<Types::dz> dz;
  Array<Types::ddt_bias> ddt_bias;
  Array<Types::dlog_decay> dlog_decay;
  Array<Types::dstate> dstate;
  i64 batch, length, states;
  i64 heads, head_size, groups, state_size, heads_per_group;
  i64 has_softplus;
  double lowest_step, highest_step;

  DEVICE Head head(i64 h) const { return {A.get<Real>(h), dt_bias.get<Real>(h)}; }

  // The producer of the fused kernel waits for this. A half `y` has no use for its last bits.
  DEVICE Real activated(Real dt) const {
    constexpr bool ROUGH = sizeof(Types::x) == 2 && SAME<Real, float>;
    return !has_softplus ? dt : ROUGH ? fast_softplus(dt) : softplus(dt);
  }

  // From a token's entries of `dt` and `log_decay`.
  DEVICE Token token(Head head, Real step, Real given_decay) const {
    if constexpr (GIVEN<Types::dt_bias>) step += head.dt_bias;
    step = clamp(activated(step), Real(lowest_step), Real(highest_step));
    return {step, GIVEN<Types::log_decay> ? given_decay : step * head.A};
  }

  // The derivative of a token's step by its entry of `dt`.
  DEVICE Real slope(Head head, Real dt) const {
    if constexpr (GIVEN<Types::dt_bias>) dt += head.dt_bias;
    const Real step = activated(dt);
    if (step < Real(lowest_step) || step > Real(highest_step)) return 0;
    return has_softplus ? 1 / (1 + exp(-dt)) : 1;
  }

  DEVICE Token token(Head head, i64 b, i64 t, i64 h) const {
    return token(head, dt.get<Real>(b, t, h), log_decay.get<Real>(b, t, h));
  }

  DEVICE Output output(i64 b, i64 t, i64 h, i64 p) const {
    return {x.get<Real>(b, t, h, p), D.get<Real>(h, p), z.get<Real>(b, t, h, p)};
  }

  DEVICE i64 offset(i64 sequence) const { return packed_offset(indices, sequence, states, length); }
};
