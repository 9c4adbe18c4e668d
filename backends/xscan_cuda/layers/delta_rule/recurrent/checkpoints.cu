// The first half of the backward pass. Even blocks take the state forwards, and odd blocks take its
// gradient backwards: neither needs the other.
#include "layers/delta_rule/recurrent/backward.cuh"
#include "layers/delta_rule/recurrent/sweep.cuh"

static_assert(CHUNK % TOKENS == 0);

// Takes the gradient of a state back past a token, and returns the token's credit.
DEVICE Columns unwrite(State& dstate, const Token& token) {
  dstate.add_outer(Rows(token.q), token.own_values());
  const Rows k(token.k);
  const Columns credit = dstate.product(k);
  Columns drecalled;
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c) drecalled.item[c] = -token.beta * credit.item[c];
  dstate.add_outer(k, drecalled);
  dstate.decay(token.decay);
  return credit;
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::BLOCKS)
delta_rule_checkpoints(const __grid_constant__ Backward pass) {
  const Layer& layer = pass.layer;
  const Slab slab(layer, blockIdx.x / 2);
  const Tokens sequence = layer.sequences.whole(layer.indices, slab.number);
  const i64 first_chunk = layer.sequences.first_piece(sequence, CHUNK);
  State state;

  const auto save = [&](Real* checkpoints, i64 place) {
    Real* const own =
        checkpoints + pass.checkpoint(first_chunk + place / CHUNK, slab.head, slab.column());
    State::for_each([&](int r, int c) {
      if (r % RUN || row_of(r) >= KEY_SIZE || !slab.has(c)) return;
      const auto& s = state.item;
      vector_at<RUN>(own + c * PADDED_KEYS + row_of(r)) =
          {s[r][c], s[r + 1][c], s[r + 2][c], s[r + 3][c]};
    });
  };
  const i64 first_note = pass.values(sequence.batch, 0, slab.head) + slab.column();
  const auto note = [&](Real* notes, i64 t, Columns found) {
    if (row_lane() == 0 && slab.has(0))
      vector_at<COLUMNS>(notes + first_note + t * (layer.heads * PADDED_VALUES)) = found;
  };

  if (blockIdx.x % 2 == 0) {
    state.load(layer.state, slab.number, slab);
    sweep<false>(
        layer, layer.v, slab, sequence,
        [&](i64 place) { if (place % CHUNK == 0) save(pass.states, place); },
        [&](const Token& token, i64 t) { note(pass.errors, t, write(state, token)); });
  } else {
    state.load(layer.dresult, slab.number, slab);
    sweep<true>(
        layer, layer.dy, slab, sequence,
        [&](i64 place) {
          const i64 end = place + TOKENS;
          if (end % CHUNK == 0 || end >= sequence.count()) save(pass.dstates, place);
        },
        [&](const Token& token, i64 t) { note(pass.credits, t, unwrite(state, token)); });
    state.store(layer.dstate, slab.number, slab);
  }
}
