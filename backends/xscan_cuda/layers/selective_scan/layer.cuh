// The operands of the selective scan.
//
// The host defines `Types`, `Real`, STATE_SIZE, and whether the steps go through SOFTPLUS.
#pragma once
#include "layers/packing.cuh"

struct Layer {
  Array<Types::x> x;              // batch, time, channel
  Array<Types::dt> dt;
  Array<Types::A> A;              // channel, state
  Array<Types::B> B;              // batch, time, group, state
  Array<Types::C> C;
  Array<Types::D> D;              // channel
  Array<Types::z> z;
  Array<Types::dt_bias> dt_bias;
  Array<Types::state> state;      // sequence, channel, state
  Array<Types::indices> indices;
  Array<Types::dy> dy;
  Array<Types::dresult> dresult;
  Array<Types::y> y;
  Array<Types::result> result;    // the state afterwards
  Array<Types::dx> dx;
  Array<Types::ddt> ddt;
  Array<Types::dA> dA;
  Array<Types::dB> dB;
  Array<Types::dC> dC;
  Array<Types::dD> dD;
  Array<Types::dz> dz;
  Array<Types::ddt_bias> ddt_bias;
  Array<Types::dstate> dstate;
  Sequences sequences;
  i64 groups, channels;           // those of one group
};

constexpr bool GATED = GIVEN<Types::z>;
