// What a printed operator calls.
#pragma once
#include "include/common.cuh"

// exp(x) for x <= 0. `__expf` takes three more instructions, to keep a subnormal result.
DEVICE float decay(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}
