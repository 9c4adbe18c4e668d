// The elementwise functions that several layers share.
#pragma once
#include "include/ptx.cuh"

template <class T> DEVICE T softplus(T x) { return greater(x, T(0)) + log1p(exp(-fabs(x))); }

// log(1 + x) for x from 0 to 1, with a relative error of 4e-7.
DEVICE float log1p_of_fraction(float x) {
  constexpr float TERMS[] = {-0.008778943f, 0.044986602f, -0.109022856f, 0.17847204f,
                             -0.24536864f,  0.33284065f,  -0.4999818f,   1};
  float sum = TERMS[0];
#pragma unroll
  for (int i = 1; i < sizeof(TERMS) / sizeof(float); ++i) sum = fmaf(sum, x, TERMS[i]);
  return sum * x;
}

DEVICE float fast_softplus(float x) {
  return fmaxf(x, 0) + log1p_of_fraction(fast_exp2(-LOG2_E * fabsf(x)));
}

template <class T> DEVICE T silu(T z) { return z / (1 + exp(-z)); }

DEVICE float fast_sigmoid(float z) { return fast_reciprocal(1 + fast_exp2(-LOG2_E * z)); }
DEVICE double fast_sigmoid(double z) { return 1 / (1 + exp(-z)); }

// Near one, where the same error is made at token after token, this rounds better than `exp`.
template <class T> DEVICE T decay_of(T log_decay) {
  return fabs(log_decay) < T(0.25) ? 1 + expm1(log_decay) : exp(log_decay);
}

// Whether a decay is zero or has overflowed, so that a plain product with it could be a NaN.
template <class T> DEVICE bool is_extreme(T decay) { return decay == 0 || isinf(decay); }

// A decay of zero forgets even a state that is not finite, and no growth makes anything of zero.
template <class T> DEVICE T decayed(T state, T decay) {
  return decay == 0 || (isinf(decay) && state == 0) ? T(0) : decay * state;
}

// A decay of 2^-256 leaves nothing of a float. Stronger ones, -inf too, are raised to it, so that
// they cannot swallow the small ones that follow them in a running sum.
DEVICE float log2_decay(float log_decay) { return greater(log_decay * LOG2_E, -256.0f); }
