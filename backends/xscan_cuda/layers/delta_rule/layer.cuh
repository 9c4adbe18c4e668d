// The operands of the gated delta rule.
//
// The host defines `Types`, `Real`, KEY_SIZE, VALUE_SIZE, whether the decay is BY_CHANNEL, and
// whether to NORMALIZE q and k.
#pragma once
#include "layers/packing.cuh"

struct Layer {
  Array<Types::q> q;                  // batch, time, group, key channel
  Array<Types::k> k;
  Array<Types::v> v;                  // batch, time, head, value channel
  Array<Types::beta> beta;            // batch, time, head
  Array<Types::log_decay> log_decay;  // batch, time, head, and perhaps key channel
  Array<Types::state> state;          // sequence, head, key channel, value channel
  Array<Types::indices> indices;
  Array<Types::dy> dy;
  Array<Types::dresult> dresult;
  Array<Types::y> y;
  Array<Types::result> result;        // the state afterwards
  Array<Types::dq> dq;
  Array<Types::dk> dk;
  Array<Types::dv> dv;
  Array<Types::dbeta> dbeta;
  Array<Types::dlog_decay> dlog_decay;
  Array<Types::dstate> dstate;
  Sequences sequences;
  i64 heads, groups, heads_per_group;
  double scale, norm_floor;
};
