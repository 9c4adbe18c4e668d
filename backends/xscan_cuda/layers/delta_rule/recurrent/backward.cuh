// What the sweeps of checkpoints.cu leave for gradients.cu. With `S` the state just before a token
// writes to it and `dS` the gradient of the state just after, the token has
//
//   error  = v - k @ S     so that it writes outer(k, beta * error)
//   credit = k @ dS        so that dv = beta * credit, and dbeta = dot(credit, error)
#pragma once
#include "layers/delta_rule/layer.cuh"

constexpr int PADDED_KEYS = (KEY_SIZE + 3) / 4 * 4, PADDED_VALUES = (VALUE_SIZE + 3) / 4 * 4;

struct Backward {
  Layer layer;
  Real* states;    // chunk, head, value channel, key channel: as the chunk is entered
  Real* dstates;   // likewise, of the state that leaves it
  Real* errors;    // batch, time, head, value channel
  Real* credits;
  Real* dq;        // batch, time, group, key channel: as if nothing were normalised or scaled
  Real* dk;

  // Chunks are numbered as pieces of CHUNK tokens: see packing.cuh.
  DEVICE i64 checkpoint(i64 chunk, i64 head, i64 column) const {
    return ((chunk * layer.heads + head) * VALUE_SIZE + column) * PADDED_KEYS;
  }

  DEVICE i64 values(i64 b, i64 t, i64 head) const {
    return ((b * layer.sequences.length + t) * layer.heads + head) * PADDED_VALUES;
  }

  DEVICE i64 keys(i64 b, i64 t, i64 group) const {
    return ((b * layer.sequences.length + t) * layer.groups + group) * KEY_SIZE;
  }
};
