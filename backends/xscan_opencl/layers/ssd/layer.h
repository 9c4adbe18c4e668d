// What the SSD kernels share: their arguments, and the layer's elementwise parts.
//
// For each array the host defines name_type and name_dense: either a constant, or the field of its
// Layout, which lets one program serve every type.

#include "include/array.h"

#define EACH_ARRAY(DO) \
  DO(x) DO(dt) DO(A) DO(B) DO(C) DO(D) DO(z) DO(dt_bias) DO(log_decay) DO(state) DO(indices) \
  DO(y) DO(final)

#define LAYOUT_FIELD(name) Layout name;
typedef struct {
  EACH_ARRAY(LAYOUT_FIELD)
  long length, heads, head_size, heads_per_group, state_size, states, spans;
  long packed;  // The indices are the offsets of sequences, not slots of a pool.
  long softplus;
  real low, high;
} Problem;

#define OFFSET_FIELD(name) long name;
typedef struct { EACH_ARRAY(OFFSET_FIELD) } Offsets;

#define ARRAY_FIELD(name) Array name;
typedef struct {
  EACH_ARRAY(ARRAY_FIELD)
  bool softplus;
  real low, high;
} Layer;

#define BUFFER(name) global uchar* name##_data,
#define PARAMETERS EACH_ARRAY(BUFFER) global real* scratch, Offsets offsets, Problem problem
#define KERNEL kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void

#define BIND(name)                                                             \
  {name##_data + offsets.name, problem.name.stride[0], problem.name.stride[1], \
   problem.name.stride[2], problem.name.stride[3], name##_type, name##_dense},
#define LAYER {EACH_ARRAY(BIND) problem.softplus, problem.low, problem.high}

typedef struct {
  long batch, begin, end;  // Where its tokens are.
  long row;                // Of the states. Negative if it has none.
} Sequence;

// Whatever the indices hold, the tokens and the row are in bounds.
INLINE Sequence find_sequence(Array indices, long number, bool packed, long length, long states) {
  Sequence s = {number, 0, length, number};
  if (packed) {
    s.batch = 0;
    s.begin = clamp(load_index(indices, number), 0L, length);
    s.end = clamp(load_index(indices, number + 1), s.begin, length);
  } else if (indices.type != ABSENT) {
    const long slot = load_index(indices, number);
    s.row = slot < states ? slot : -1;
  }
  return s;
}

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

#define SILU(z) ((z) / (1 + exp(-(z))))
