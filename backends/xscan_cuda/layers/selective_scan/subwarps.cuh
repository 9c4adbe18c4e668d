// One token of the recurrence, with the state in memory.
//
// A subwarp of LANES lanes owns the states of ROWS channels of a group. A lane moves WIDTH
// neighbouring numbers at a time, and asks for all its rows before it uses any.
#pragma once
#include "include/warp.cuh"
#include "layers/selective_scan/formulas.cuh"

constexpr int ROWS = Policy::ROWS, LANES = Policy::LANES, WIDTH = Policy::WIDTH;

// A subwarp's channels. Each is looked after by the first of the lanes that will hold its sum.
struct Subwarp {
  static constexpr int SHARERS = LANES / ROWS;
  int lane, rows;
  u32 mask;
  i64 sequence, group, first;

  DEVICE Subwarp(const Layer& layer)
      : lane(threadIdx.x % LANES), mask(ALL_LANES >> (WARP - LANES) << (lane_id() - lane)),
        sequence(i64(blockIdx.x) * (Policy::THREADS / LANES) + threadIdx.x / LANES) {
    const i64 within = ROWS * take(sequence, (layer.channels + ROWS - 1) / ROWS);
    group = take(sequence, layer.groups);
    first = group * layer.channels + within;
    rows = lesser(layer.channels - within, i64(ROWS));
  }

  DEVICE bool has_own() const { return lane % SHARERS == 0 && lane / SHARERS < rows; }
  DEVICE i64 own() const { return first + lesser(lane / SHARERS, rows - 1); }
  DEVICE Real from_row(Real value, int r) const {
    return __shfl_sync(mask, value, r * SHARERS, LANES);
  }
};

// The host has seen to it that `A` and the states can be moved in such vectors.
template <class T> DEVICE Vector<T, WIDTH> numbers(const T* first) {
  if constexpr (GIVEN<T>) return *reinterpret_cast<const Vector<T, WIDTH>*>(first);
  else return {};
}

// Takes the states in a slot of `source` past one token, into that of the result.
template <class T>
DEVICE void advance(const Layer& layer, const Subwarp& subwarp, const Array<T>& source, i64 slot,
                    i64 b, i64 t) {
  const i64 own = subwarp.own();
  const Real x = layer.x.get<Real>(b, t, own), z = layer.z.get<Real>(b, t, own);
  const Real dt = layer.dt.get<Real>(b, t, own) + layer.dt_bias.get<Real>(own);
  const Real D = layer.D.get<Real>(own);
  Real sums[ROWS] = {};
#pragma unroll 1
  for (i64 start = 0; start < STATE_SIZE; start += LANES * WIDTH) {
    const i64 n = start + subwarp.lane * WIDTH;
    const int rows = n < STATE_SIZE ? subwarp.rows : 0;
    Vector<T, WIDTH> before[ROWS] = {};
    Vector<Types::A, WIDTH> A[ROWS] = {};
    Real B[WIDTH] = {}, C[WIDTH] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (r >= rows) continue;
      before[r] = numbers(source.at(slot, subwarp.first + r, n));
      A[r] = numbers(layer.A.at(subwarp.first + r, n));
    }
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      if (rows == 0) continue;
      B[i] = layer.B.get<Real>(b, t, subwarp.group, n + i);
      C[i] = layer.C.get<Real>(b, t, subwarp.group, n + i);
    }
    const Real own_step = step_of(dt).value;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const Real step = subwarp.from_row(own_step, r), input = subwarp.from_row(own_step * x, r);
      if (r >= rows) continue;
      Vector<Types::result, WIDTH> after;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) {
        const Real decay = decay_by(step * rate_of(cast<Real>(A[r].item[i])));
        const Real state = fma(input, B[i], times<true>(decay, cast<Real>(before[r].item[i])));
        sums[r] = fma(state, C[i], sums[r]);
        after.item[i] = cast<Types::result>(state);
      }
      vector_at<WIDTH>(layer.result.at(slot, subwarp.first + r, n)) = after;
    }
  }
  Real y = sum_each_over_lanes<LANES>(sums, subwarp.mask);
  if (GIVEN<Types::D>) y += D * x;
  if (GATED) y *= gate_of(z).value;
  if (subwarp.has_own()) *layer.y.at(b, t, own) = cast<Types::y>(y);
}
