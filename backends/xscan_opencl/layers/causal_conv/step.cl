// One token of the causal convolution on a GPU, with an item for each channel of each sequence.

#define OPTIONS long silu;

#include "layers/tile.h"

KERNEL causal_conv_step(PARAMETERS) {
  const Layer l = {EACH_ARRAY(BIND)};
  const Coords at = find_coords(&problem);
  if (at.band >= at.channels) return;
  const long channel = at.first + at.band, output = offset(l.y, at.number, 0, 0, channel);
  const long row = find_sequence(l.indices, at.number, false, 1, problem.states).row;
  if (row < 0) {
    store(l.y, output, 0);
    return;
  }

  // All is read before anything is written, since the state may be updated in place.
  real window[SIZE + 1], sum = load(l.bias, offset(l.bias, 0, 0, 0, channel));
  STREAM for (int tap = 0; tap < SIZE; tap++)
    window[tap] = load(l.state, offset(l.state, row, tap, 0, channel));
  window[SIZE] = load(l.x, offset(l.x, at.number, 0, 0, channel));
  STREAM for (int tap = 0; tap <= SIZE; tap++)
    sum += load(l.weight, offset(l.weight, 0, tap, 0, channel)) * window[tap];

  STREAM for (int i = 0; i < SIZE; i++)
    store(l.final, offset(l.final, row, i, 0, channel), window[i + 1]);
  store(l.y, output, problem.silu ? SILU(sum) : sum);
}
