// The second half of the backward pass: a block makes the gradients of one group in one chunk.
//
// Given the errors and the credits, each number of a state follows a recurrence of its own. A lane
// takes one row, a column at a time, and a warp takes a span of SPAN tokens, which is short enough
// to keep the number's history in registers. So the gradient of a decay is the sum of the very
// terms that it scales, and nothing cancels.
#include "layers/delta_rule/recurrent/backward.cuh"
#include "layers/delta_rule/recurrent/tokens.cuh"

constexpr int SPANS = Policy::THREADS / WARP, SPAN = CHUNK / SPANS, PANEL = Policy::PANEL;
constexpr int GAP = 16 / sizeof(Real);  // Spreads a token's columns over the banks.

typedef Vector<Real, SPAN> Series;  // Something of each token of a span.

struct Shared {
  // A panel of columns, for each token.
  alignas(16) Real written[PANEL][CHUNK + GAP], dy[PANEL][CHUNK + GAP], dv[PANEL][CHUNK + GAP];
  // In the order of travel: the checkpoint, and then what each span but the last adds to it.
  Real states[SPANS][PANEL][WARP], dstates[SPANS][PANEL][WARP];
  Real span_decay[SPANS][WARP];
  Real q_factor[CHUNK], k_factor[CHUNK], beta[CHUNK];
};

// What a lane knows of its row in a span. Tokens that do not exist change nothing.
struct Row { Real q[SPAN], k[SPAN], decay[SPAN], dq[SPAN], dk[SPAN], dlog_decay[SPAN]; };

struct Warp {
  const Backward& pass;
  Shared& shared;
  const i64 chunk, group, b, begin;  // The last is the span's first token.
  const int span, count;

  DEVICE int slot(int t) const { return span * SPAN + t; }

  DEVICE Series series(Real (&columns)[PANEL][CHUNK + GAP], int j) const {
    return vector_at<SPAN>(&columns[j][slot(0)]);
  }

  // Finds the factors that normalise q and k, and clears the sums over the group's heads.
  DEVICE void start() const {
    const Layer& layer = pass.layer;
    for (int t = 0; t < count; ++t) {
      Line<Types::q, KEY_SIZE> q;
      Line<Types::k, KEY_SIZE> k;
      q.fetch(layer.q, b, begin + t, group, 0, KEY_SIZE);
      k.fetch(layer.k, b, begin + t, group, 0, KEY_SIZE);
      const Real q_factor = inverse_norm(layer, q.squares());
      const Real k_factor = inverse_norm(layer, k.squares());
      if (lane_id() == 0) shared.q_factor[slot(t)] = q_factor, shared.k_factor[slot(t)] = k_factor;
      const i64 keys = pass.keys(b, begin + t, group);
      for (int i = lane_id(); i < KEY_SIZE; i += WARP) pass.dq[keys + i] = pass.dk[keys + i] = 0;
    }
  }

  // Writes dv and dbeta.
  DEVICE void start_head(i64 head) const {
    const Layer& layer = pass.layer;
#pragma unroll 4
    for (int t = 0; t < count; ++t) {
      const Real beta = layer.beta.get<Real>(b, begin + t, head);
      const i64 values = pass.values(b, begin + t, head);
      Real dbeta = 0;
      for (int j = lane_id(); j < VALUE_SIZE; j += WARP) {
        const Real credit = __ldg(pass.credits + values + j);
        dbeta = fma(credit, __ldg(pass.errors + values + j), dbeta);
        *layer.dv.at(b, begin + t, head, j) = cast<Types::dv>(beta * credit);
      }
      dbeta = sum_over_warp(dbeta);
      if (lane_id() != 0) continue;
      *layer.dbeta.at(b, begin + t, head) = cast<Types::dbeta>(dbeta);
      shared.beta[slot(t)] = beta;
    }
    __syncwarp();
  }

  DEVICE void load_row(Row& row, i64 head, int i) const {
    const Layer& layer = pass.layer;
    Real product = 1;
#pragma unroll
    for (int t = 0; t < SPAN; ++t) {
      row.q[t] = row.k[t] = row.dq[t] = row.dk[t] = row.decay[t] = 0;
      if (BY_CHANNEL) row.dlog_decay[t] = 0;
      if (t >= count || i >= KEY_SIZE) continue;
      const i64 keys = pass.keys(b, begin + t, group);
      const Real q_factor = Real(layer.scale) * shared.q_factor[slot(t)];
      row.q[t] = layer.q.get<Real>(b, begin + t, group, i) * q_factor;
      row.k[t] = layer.k.get<Real>(b, begin + t, group, i) * shared.k_factor[slot(t)];
      row.decay[t] = layer.log_decay.get<Real>(b, begin + t, head, i);
      row.dq[t] = pass.dq[keys + i], row.dk[t] = pass.dk[keys + i];
    }
#pragma unroll
    for (Real& decay : row.decay) product *= decay = GIVEN<Types::log_decay> ? decay_of(decay) : 1;
    shared.span_decay[span][lane_id()] = product;
  }

  template <class T> DEVICE void store_row(const Row& row, const Array<T>& dlog_decay, i64 head,
                                           int i) const {
#pragma unroll
    for (int t = 0; t < SPAN; ++t) {
      if (t >= count || i >= KEY_SIZE) continue;
      const i64 keys = pass.keys(b, begin + t, group);
      pass.dq[keys + i] = row.dq[t], pass.dk[keys + i] = row.dk[t];
      if constexpr (BY_CHANNEL) *dlog_decay.at(b, begin + t, head, i) = cast<T>(row.dlog_decay[t]);
    }
  }

  // Writes the gradient of a decay that all rows share.
  template <class T> DEVICE void finish_head(Row& row, const Array<T>& dlog_decay, i64 head) const {
    if constexpr (GIVEN<T> && !BY_CHANNEL) {
      const Real sum = sum_each_over_lanes<WARP>(row.dlog_decay);
      const int t = lane_id() / (WARP / SPAN);
      if (lane_id() % (WARP / SPAN) == 0 && t < count)
        *dlog_decay.at(b, begin + t, head) = cast<T>(sum);
    }
  }

  DEVICE void load_panel(i64 head, int first) const {
    const int j = lane_id() % PANEL;
#pragma unroll
    for (int round = 0; round < SPAN * PANEL / WARP; ++round) {
      const int t = round * (WARP / PANEL) + lane_id() / PANEL;
      const bool exists = t < count && first + j < VALUE_SIZE;
      const i64 at = pass.values(b, begin + t, head) + first + j;
      const Real beta = exists ? shared.beta[slot(t)] : 0;
      const Real error = exists ? __ldg(pass.errors + at) : 0;
      const Real credit = exists ? __ldg(pass.credits + at) : 0;
      const Real dy = exists ? pass.layer.dy.get<Real>(b, begin + t, head, first + j) : 0;
      shared.written[j][slot(t)] = beta * error;
      shared.dv[j][slot(t)] = beta * credit;
      shared.dy[j][slot(t)] = dy;
    }
    __syncwarp();
  }

  // Fills this span's part of `states` and `dstates`. The last in each direction has none, and
  // brings the checkpoint.
  DEVICE void summarize(const Row& row, i64 head, int i, int first) const {
    const int lane = lane_id();
    const auto restore = [&](Real (&target)[PANEL][WARP], const Real* checkpoints) {
      const Real* const own = checkpoints + pass.checkpoint(chunk, head, first) + i;
#pragma unroll
      for (int j = 0; j < PANEL; ++j)
        target[j][lane] = i < KEY_SIZE && first + j < VALUE_SIZE ? __ldg(own + j * PADDED_KEYS) : 0;
    };
    if (span == SPANS - 1) restore(shared.states[0], pass.states);
    if (span == 0) restore(shared.dstates[0], pass.dstates);
#pragma unroll 4
    for (int j = 0; j < PANEL && span < SPANS - 1; ++j) {
      const Series written = series(shared.written, j);
      Real state = 0;
#pragma unroll
      for (int t = 0; t < SPAN; ++t) state = fma(row.decay[t], state, row.k[t] * written.item[t]);
      shared.states[span + 1][j][lane] = state;
    }
#pragma unroll 2
    for (int j = 0; j < PANEL && span > 0; ++j) {
      const Series dy = series(shared.dy, j), dv = series(shared.dv, j);
      Real dstate = 0;
#pragma unroll
      for (int t = SPAN - 1; t >= 0; --t)
        dstate = row.decay[t] * fma(-row.k[t], dv.item[t], fma(row.q[t], dy.item[t], dstate));
      shared.dstates[SPANS - span][j][lane] = dstate;
    }
  }

  // Adds one column's terms to the row's gradients.
  DEVICE void follow(Row& row, int j) const {
    const int lane = lane_id();
    Real state = shared.states[0][j][lane], dstate = shared.dstates[0][j][lane];
#pragma unroll
    for (int s = 1; s < SPANS; ++s) {
      if (s <= span) state = fma(shared.span_decay[s - 1][lane], state, shared.states[s][j][lane]);
      if (s < SPANS - span)
        dstate = fma(shared.span_decay[SPANS - s][lane], dstate, shared.dstates[s][j][lane]);
    }
    const Series written = series(shared.written, j), dy = series(shared.dy, j);
    Real history[SPAN];
#pragma unroll
    for (int t = 0; t < SPAN; ++t) {
      history[t] = row.decay[t] * state;
      state = fma(row.k[t], written.item[t], history[t]);
      row.dq[t] = fma(state, dy.item[t], row.dq[t]);
    }
    const Series dv = series(shared.dv, j);
#pragma unroll
    for (int t = SPAN - 1; t >= 0; --t) {
      dstate = fma(row.q[t], dy.item[t], dstate);
      row.dk[t] = fma(dstate, written.item[t], fma(-history[t], dv.item[t], row.dk[t]));
      dstate = fma(-row.k[t], dv.item[t], dstate);
      row.dlog_decay[t] = fma(dstate, history[t], row.dlog_decay[t]);
      dstate *= row.decay[t];
    }
  }

  // Takes the gradient of q or k back before it was normalised and scaled.
  template <class T, class U>
  DEVICE void finish(const Array<T>& x, const Array<U>& dx, const Real* sums, const Real* factors,
                     Real scale) const {
    for (int t = 0; t < count; ++t) {
      const Real* const found = sums + pass.keys(b, begin + t, group);
      const Real factor = factors[slot(t)];
      const T* const given = x.at(b, begin + t, group);
      const auto unit = [&](int i) { return factor * cast<Real>(given[i * x.stride[3]]); };
      Real along = 0;
      if constexpr (NORMALIZE) {
        for (int i = lane_id(); i < KEY_SIZE; i += WARP) along = fma(unit(i), found[i], along);
        along = sum_over_warp(along);
      }
      for (int i = lane_id(); i < KEY_SIZE; i += WARP) {
        const Real across = NORMALIZE ? fma(-along, unit(i), found[i]) : found[i];
        *dx.at(b, begin + t, group, i) = cast<U>(scale * factor * across);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(Policy::THREADS, Policy::BLOCKS)
delta_rule_gradients(const __grid_constant__ Backward pass) {
  __shared__ Shared shared;
  const Layer& layer = pass.layer;
  i64 chunk = blockIdx.x;
  const i64 group = take(chunk, layer.groups);
  const Tokens owner = layer.sequences.owner(layer.indices, chunk, CHUNK);
  const Tokens tokens = layer.sequences.piece_of(owner, chunk, CHUNK);
  if (!tokens.count()) return;
  const int span = threadIdx.x / WARP, count = clamp(int(tokens.count()) - span * SPAN, 0, SPAN);
  const i64 begin = tokens.begin + span * SPAN, first_head = group * layer.heads_per_group;
  const Warp warp{pass, shared, chunk, group, tokens.batch, begin, span, count};

  warp.start();
  __syncwarp();
  for (i64 head = first_head; head < first_head + layer.heads_per_group; ++head) {
    warp.start_head(head);
    Row row = {};
    for (int i = lane_id(); i - lane_id() < KEY_SIZE; i += WARP) {
      warp.load_row(row, head, i);
      for (int first = 0; first < VALUE_SIZE; first += PANEL) {
        warp.load_panel(head, first);
        warp.summarize(row, head, i, first);
        __syncthreads();
#pragma unroll 1
        for (int j = 0; j < lesser(PANEL, VALUE_SIZE - first); ++j) warp.follow(row, j);
        __syncthreads();
      }
      warp.store_row(row, layer.dlog_decay, head, i);
    }
    warp.finish_head(row, layer.dlog_decay, head);
    __syncwarp();
  }
  warp.finish(layer.q, layer.dq, pass.dq, shared.q_factor, layer.scale);
  warp.finish(layer.k, layer.dk, pass.dk, shared.k_factor, 1);
}
