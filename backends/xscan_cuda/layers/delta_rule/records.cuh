// What the two passes over the states leave for the kernel that makes the gradients.
//
// A *unit* is 64 value channels of one head, and a *panel* is 64 key channels. With `S` the state
// just before token t writes to it and `dS` the gradient of the state just after, token t has
//
//   error  = v - k @ S     so that it writes outer(k, beta * error)
//   credit = k @ dS        so that dv = beta * credit, and dbeta = dot(credit, error)
#pragma once
#include "include/copies.cuh"
#include "layers/delta_rule/layer.cuh"

constexpr int PANELS = (KEY_SIZE + TILE - 1) / TILE;
constexpr int UNITS_PER_HEAD = (VALUE_SIZE + TILE - 1) / TILE;

typedef TileBuffer<Half, 1> Buffer;

// A tile, byte for byte as it lies in shared memory.
struct alignas(16) SavedTile { u8 bytes[TILE_BYTES]; };

// What multiplies each token's q and k. Where either is all zeros, its norm may be zero too.
struct alignas(16) TokenFactors {
  float beta[TILE];
  float key[TILE];    // its norm
  float query[TILE];  // its norm, times the scale
};

// One unit in one chunk. Each tile has a row for each value channel, and zeros in the place of
// channels and tokens that do not exist.
struct Record {
  SavedTile state[PANELS];     // as it enters the chunk
  SavedTile errors;            // a column for each token
  SavedTile gradient[PANELS];  // of the state that leaves the chunk
  SavedTile credits;
  TokenFactors factors;        // these two only in a head's first unit
  float cumsum[TILE];          // of the log2 decays, if the head has only one
};

// The scratch holds the records of some of the groups, so a call may take several rounds.
struct Round {
  i64 first_group, groups;

  // Chunks are numbered as pieces of TILE tokens: see packing.cuh.
  DEVICE i64 record(const Layer& layer, i64 chunk, i64 head, int unit) const {
    const i64 each = layer.heads_per_group;
    return ((chunk * groups - first_group) * each + head) * UNITS_PER_HEAD + unit;
  }
};
