// What a printed operator calls.
#pragma once
#include "include/common.cuh"

// exp(x) for x <= 0. `__expf` takes three more instructions, to keep a subnormal result.
DEVICE float decay(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}

// Within 4 ulps, with no branch and two thirds of the library's instructions. Between 1/2 and 2,
// where the hardware's logarithm has a fixed error, this is the series of 2 atanh(x / (2 + x)).
DEVICE float quick_log1p(float x) {
  float reciprocal, binary;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(2 + x));
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(binary) : "f"(1 + x));
  const float s = x * reciprocal, z = s * s;
  const float rest = z * fma(fma(fma(0.27621326f, z, 0.2808926f), z, 0.40015492f), z, 0.6666654f);
  return fabs(x - 0.25f) < 0.75f ? fma(-s, x - rest, x) : binary * 0.693147181f;
}
DEVICE double quick_log1p(double x) { return log1p(x); }
#define log1p quick_log1p
