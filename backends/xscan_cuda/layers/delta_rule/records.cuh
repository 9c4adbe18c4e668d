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

// One unit in one chunk, as tiles lie in shared memory. Each has a row for each value channel, and
// zeros in the place of channels and tokens that do not exist.
struct Record {
  Buffer state[PANELS];     // as it enters the chunk
  Buffer errors;            // a column for each token
  Buffer gradient[PANELS];  // of the state that leaves the chunk
  Buffer credits;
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
