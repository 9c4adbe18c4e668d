// What the SSD kernels share: their arguments, and the layer's elementwise parts.

#include "layers/layer.h"

typedef struct {
  EACH_ARRAY(LAYOUT_FIELD)
  long length, heads, head_size, heads_per_group, state_size, states, spans;
  long packed;  // The indices are the offsets of sequences, not slots of a pool.
  long softplus;
  real low, high;
} Problem;

typedef struct { EACH_ARRAY(OFFSET_FIELD) } Offsets;

typedef struct {
  EACH_ARRAY(ARRAY_FIELD)
  bool softplus;
  real low, high;
} Layer;

#define LAYER {EACH_ARRAY(BIND) problem.softplus, problem.low, problem.high}

#include "layers/sequence.h"

typedef struct { uint number, group; real A, bias; } Head;

INLINE Head find_head(const Layer* l, uint number, uint heads_per_group) {
  const real A = load(l->A, number * l->A.s2), bias = load(l->dt_bias, number * l->dt_bias.s2);
  return (Head){number, number / heads_per_group, A, bias};
}

typedef struct { real step, log_decay; } Rates;

// Reads `dt` and `log_decay` as they were given.
INLINE Rates load_rates(const Layer* l, long batch, long token, Head head) {
  return (Rates){load(l->dt, offset(l->dt, batch, token, head.number, 0)),
                 load(l->log_decay, offset(l->log_decay, batch, token, head.number, 0))};
}

INLINE Rates finish_rates(const Layer* l, Rates given, Head head) {
  real step = given.step + head.bias;
  if (l->softplus) step = (step > 0 ? step : 0) + log1p(exp(-fabs(step)));
  step = step < l->low ? l->low : step > l->high ? l->high : step;  // Keeps a NaN.
  return (Rates){step, l->log_decay.type == ABSENT ? step * head.A : given.log_decay};
}

// What a log decay does to a state: `times` products by a finite `factor`. A growth too large for a
// real takes three, so that zero stays zero and all else overflows just when it should.
typedef struct {
  real factor;  // Negative if the state is forgotten, even a NaN.
  int times;
} Decay;

INLINE Decay decay_of(real log_decay) {
  const real most = sizeof(real) == 4 ? 88 : 709;
  const bool huge = log_decay > most;
  const real factor = exp(huge ? MIN(log_decay / 3, most) : log_decay);
  return (Decay){log_decay == -INFINITY ? -1 : factor, huge ? 3 : 1};
}

#define DECAY_ONCE(state, decay) ((decay).factor < 0 ? 0 : (decay).factor * (state))
