// The layer's elementwise functions. In float32 the special function unit bounds the kernels, so
// each of these calls on it as seldom as it can.
#pragma once
#include "layers/activations.cuh"
#include "layers/selective_scan/layer.cuh"

constexpr bool SINGLE = SAME<Real, float>;
constexpr Real LN_2 = 0.6931471805599453;

// `A` in base 2. It is finite, so that a step of zero leaves a state as it is.
DEVICE Real rate_of(Real A) {
  constexpr Real LARGEST = SINGLE ? 3.4e38 : 1.79e308;
  return clamp(A * Real(1.4426950408889634), -LARGEST, LARGEST);
}

DEVICE Real decay_by(Real power) { return SINGLE ? fast_exp2(power) : exp2(power); }

// Where a decay MAY_GROW, and so be infinite, zero stays zero.
template <bool MAY_GROW> DEVICE Real times(Real decay, Real value) {
  return MAY_GROW && value == 0 ? 0 : decay * value;
}

// A function's value, and its derivative.
struct Sloped { Real value, slope; };

// From `dt` with its bias.
DEVICE Sloped step_of(Real dt) {
  if constexpr (!SOFTPLUS) return {dt, 1};
  if constexpr (!SINGLE) return {softplus(dt), 1 / (1 + exp(-dt))};
  const float small = fast_exp2(-LOG2_E * fabsf(dt));
  return {fast_softplus(dt), (dt < 0 ? small : 1) * fast_reciprocal(1 + small)};
}

DEVICE Sloped gate_of(Real z) {
  const Real sigmoid = SINGLE ? fast_reciprocal(1 + fast_exp2(-LOG2_E * z)) : 1 / (1 + exp(-z));
  const Real gate = z * sigmoid;
  return {gate, fma(gate, 1 - sigmoid, sigmoid)};
}
