// What a consumer holds of its panel. Its matrices have a row for each key channel and a column for
// each token, so a warp has 16 channels to itself.
#pragma once
#include "layers/delta_rule/backward/stages.cuh"

// Loads the blocks of a tile from block row `row` on, paying for the address of the first only.
// Those of a RIGHT operand arrive in the pairs of registers that the tensor cores take them from.
template <bool TRANSPOSED, bool RIGHT = false> struct Blocks {
  const u32 first;

  DEVICE Blocks(Tile<Half, 1, TRANSPOSED> tile, int row = 0)
      : first(RIGHT ? tile.transposed().block(0, 0, row) : tile.block(0, row, 0)) {}

  // `later` skips to one of the tiles that follow.
  DEVICE Halves at(int row, int k, int later = 0) const {
    const int lines = 16 * (TRANSPOSED ? k : row), within = 32 * (TRANSPOSED ? row : k);
    u32 words[4];
    load_matrices<TRANSPOSED>(words, (first ^ within) + (lines + later * TILE) * TILE_ROW_BYTES);
    return {words[0], words[1 + RIGHT], words[2 - RIGHT], words[3]};
  }
};

// One head's products with S and dS.
struct StateTerms {
  Accumulator dq, reader, writer;
  float through[2];  // this thread's part of each of its channels' dot product of S and dS
};

// For each of this thread's tokens.
struct Weights {
  const Columns dq, reader, writer, diagonal;

  DEVICE Weights(ScoreStage& scores)
      : dq(scores.weights.dq), reader(scores.weights.reader), writer(scores.weights.writer),
        diagonal(scores.diagonal) {}
};

// A warp's q and k for the 16 tokens of one slice.
struct KeySlice {
  Halves queries, keys;

  DEVICE Pair q(int i) const { return unpack<Half>(queries.word[0][i]); }
  DEVICE Pair k(int i) const { return unpack<Half>(keys.word[0][i]); }
};

// A consumer's matrix in `channels`.
struct SharedMatrix {
  const int consumer = thread_id() / WARPGROUP - FIRST_CONSUMER;
  Channel* const channels = shared().channels + consumer * TILE + pair_row(0);
  const Columns rows[2] = {channels[0].tokens, channels[8].tokens};

  DEVICE Pair get(int k, int i) const { return rows[i % 2].at(k, i); }
  DEVICE void set(int k, int i, Pair pair) const { rows[i % 2].at(k, i) = pair; }
};

struct Panel {
  const Work& work;
  const int consumer;

  // Summed over the heads. Where `channels` is free, it spares the registers of one.
  Accumulator dq;
  If<BY_CHANNEL, Accumulator, SharedMatrix> dk;

  DEVICE int number() const { return work.panel(consumer); }
  DEVICE int warp() const { return consumer * WARPS + warp_rank(); }  // among all the consumers'
  DEVICE auto q() const { return shared().keys.q[consumer].tile<!Layouts::q::BY_TIME>(); }
  DEVICE auto k() const { return shared().keys.k[consumer].tile<!Layouts::k::BY_TIME>(); }

  // Adds a pair of a head's terms, and those of P's diagonal.
  DEVICE void add(const ScoreStage& scores, const KeySlice& keys, int k, int i, Pair diagonal,
                  Pair to_q, Pair to_k) {
    dq.set(k, i, dq.get(k, i) + scores.ungained(1) * to_q + diagonal * keys.k(i));
    dk.set(k, i, dk.get(k, i) + scores.ungained(1) * to_k + diagonal * keys.q(i));
  }
};

struct KeySlices {
  const Blocks<!Layouts::q::BY_TIME> q;
  const Blocks<!Layouts::k::BY_TIME> k;

  DEVICE KeySlices(const Panel& panel) : q(panel.q(), warp_rank()), k(panel.k(), warp_rank()) {}
  DEVICE KeySlice operator[](int index) const { return {q.at(0, index), k.at(0, index)}; }
};

DEVICE void sync_consumers() { sync_threads(CONSUMERS_BARRIER, CONSUMERS * WARPGROUP); }
