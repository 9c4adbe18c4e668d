// Takes a block through a sequence, in either direction, in tiles of TOKENS tokens.
//
// Each warp fetches some tokens of the next tile while the block works on this one.
#pragma once
#include "layers/delta_rule/recurrent/state.cuh"
#include "layers/delta_rule/recurrent/tokens.cuh"

constexpr int TOKENS = Policy::TOKENS, WARPS = Policy::THREADS / WARP;
constexpr int DECAYS = BY_CHANNEL ? ALL_ROWS : 1;

// In shared memory. `q` and `k` are normalised, and `q` is scaled.
struct alignas(16) Token {
  Real q[ALL_ROWS], k[ALL_ROWS], values[SLAB], decay[DECAYS], beta;

  DEVICE Columns own_values() const {
    return vector_at<COLUMNS>(const_cast<Real*>(values) + column_in_slab());
  }
};

static_assert(2 * TOKENS * sizeof(Token) <= Policy::SHARED_BYTES);

// A token on its way there. `Value` is the type of `v` or of `dy`.
template <class Value> struct Fetched {
  Line<Types::q, ALL_ROWS> q;
  Line<Types::k, ALL_ROWS> k;
  Line<Value, SLAB> values;
  Line<Types::log_decay, DECAYS> log_decay;
  Types::beta beta;

  DEVICE void fetch(const Layer& layer, const Array<Value>& source, Slab slab, i64 b, i64 t) {
    q.fetch(layer.q, b, t, slab.group, 0, KEY_SIZE);
    k.fetch(layer.k, b, t, slab.group, 0, KEY_SIZE);
    values.fetch(source, b, t, slab.head, slab.first_column, VALUE_SIZE);
    log_decay.fetch(layer.log_decay, b, t, slab.head, 0, BY_CHANNEL ? KEY_SIZE : 1);
    beta = *layer.beta.at(b, t, slab.head);
  }

  DEVICE void publish(const Layer& layer, Token& token) const {
    const Real q_factor = Real(layer.scale) * inverse_norm(layer, q.squares());
    const Real k_factor = inverse_norm(layer, k.squares());
    q.publish(token.q, [&](Real x) { return x * q_factor; });
    k.publish(token.k, [&](Real x) { return x * k_factor; });
    values.publish(token.values, [](Real x) { return x; });
    log_decay.publish(token.decay, [](Real x) { return decay_of(x); });
    if (lane_id() == 0) token.beta = cast<Real>(beta);
  }
};

// Calls `enter` with the place of each tile in the sequence, and then `advance` with its tokens.
template <bool REVERSE, class Value, class Enter, class Advance>
DEVICE void sweep(const Layer& layer, const Array<Value>& values, Slab slab, Tokens sequence,
                  Enter enter, Advance advance) {
  extern __shared__ __align__(16) u8 shared[];
  constexpr int EACH = (TOKENS + WARPS - 1) / WARPS;
  const int warp = threadIdx.x / WARP;
  const i64 length = sequence.count(), tiles = (length + TOKENS - 1) / TOKENS;
  const auto place_of = [&](i64 n) { return (REVERSE ? tiles - 1 - n : n) * TOKENS; };

  Fetched<Value> next[EACH];
  const auto for_own_tokens = [&](i64 n, auto visit) {
#pragma unroll
    for (int i = 0, t = warp; i < EACH; ++i, t += WARPS)
      if (n < tiles && t < TOKENS && place_of(n) + t < length) visit(next[i], t);
  };
  const auto fetch = [&](i64 n) {
    for_own_tokens(n, [&](Fetched<Value>& token, int t) {
      token.fetch(layer, values, slab, sequence.batch, sequence.begin + place_of(n) + t);
    });
  };

  fetch(0);
  for (i64 n = 0; n < tiles; ++n) {
    Token* const tile = reinterpret_cast<Token*>(shared) + n % 2 * TOKENS;
    for_own_tokens(n, [&](Fetched<Value>& token, int t) { token.publish(layer, tile[t]); });
    __syncthreads();
    fetch(n + 1);
    enter(place_of(n));
    const int count = lesser(length - place_of(n), i64(TOKENS));
#pragma unroll Policy::UNROLL
    for (int i = 0; i < count; ++i) {
      const int t = REVERSE ? count - 1 - i : i;
      advance(tile[t], sequence.begin + place_of(n) + t);
    }
  }
}

// Takes a state past a token, and returns by how much `v` differed from what it held.
DEVICE Columns write(State& state, const Token& token) {
  const Rows k(token.k);
  state.decay(token.decay);
  const Columns recalled = state.product(k);
  Columns error = token.own_values(), written;
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c) {
    error.item[c] -= recalled.item[c];
    written.item[c] = token.beta * error.item[c];
  }
  state.add_outer(k, written);
  return error;
}
