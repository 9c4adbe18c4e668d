// The operands of the causal convolution.
//
// The host defines `Types`, `Real`, the number of ALL_CHANNELS, the WIDTH of the window, and
// whether the activation is SILU.
#pragma once
#include "layers/activations.cuh"
#include "layers/packing.cuh"

constexpr int HISTORY = WIDTH - 1;
constexpr int UNROLLED_TAPS = WIDTH <= 16 ? WIDTH + 1 : 1;  // A wider window leaves the registers.

struct Layer {
  Array<Types::x> x;              // batch, time, channel
  Array<Types::weight> weight;    // channel, tap
  Array<Types::bias> bias;        // channel
  Array<Types::state> state;      // sequence, channel, time
  Array<Types::indices> indices;
  Array<Types::dy> dy;
  Array<Types::dresult> dresult;
  Array<Types::y> y;
  Array<Types::result> result;    // the state afterwards
  Array<Types::dx> dx;
  Array<Types::dweight> dweight;
  Array<Types::dbias> dbias;
  Array<Types::dstate> dstate;
  Sequences sequences;

  // The input at a time of a sequence, whose state extends it into the past.
  template <class As> DEVICE As input(Tokens sequence, i64 t, i64 channel) const {
    if (t >= sequence.begin) return x.get<As>(sequence.batch, t, channel);
    return state.get<As>(sequence.sequence, channel, t - sequence.begin + HISTORY);
  }
};

DEVICE Real activation(Real z) { return SILU ? z * fast_sigmoid(z) : z; }

DEVICE Real activation_slope(Real z) {
  const Real gate = fast_sigmoid(z);
  return SILU ? fma(z * gate, 1 - gate, gate) : 1;
}
