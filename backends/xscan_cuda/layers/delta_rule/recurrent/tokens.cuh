// What a token's operands become before a kernel uses them.
#pragma once
#include "include/warp.cuh"
#include "layers/activations.cuh"
#include "layers/delta_rule/layer.cuh"

template <class T> DEVICE T sum_over_warp(T value) {
  T values[] = {value};
  return sum_each_over_lanes<WARP>(values);
}

// What normalises a `q` or `k` whose squares are spread over a warp.
DEVICE Real inverse_norm(const Layer& layer, Real squares) {
  if constexpr (NORMALIZE) return rsqrt(sum_over_warp(squares) + Real(layer.norm_floor));
  return 1;
}

// Up to SIZE elements along an array's last axis, spread over a warp, and then zeros. They keep
// their type until they are used, so that nothing waits for them before that.
template <class T, int SIZE> struct Line {
  static constexpr int EACH = SIZE ? (SIZE + WARP - 1) / WARP : 1;
  T item[EACH];

  DEVICE void fetch(const Array<T>& array, i64 b, i64 t, i64 h, i64 first, i64 end) {
    const T* const own = array.at(b, t, h, first + lane_id());
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      const bool exists = GIVEN<T> && first + i * WARP + lane_id() < end;
      item[i] = exists ? own[i * WARP * array.stride[3]] : T{};
    }
  }

  DEVICE Real operator[](int i) const { return cast<Real>(item[i]); }

  DEVICE Real squares() const {
    Real sum = 0;
#pragma unroll
    for (int i = 0; i < EACH; ++i) sum = fma((*this)[i], (*this)[i], sum);
    return sum;
  }

  template <class Map> DEVICE void publish(Real* target, Map map) const {
#pragma unroll
    for (int i = 0; i < EACH; ++i)
      if (SIZE % WARP == 0 || i * WARP + lane_id() < SIZE)
        target[i * WARP + lane_id()] = map((*this)[i]);
  }
};
